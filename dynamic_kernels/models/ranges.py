"""The range of each column of a context: finding it, and scaling by it."""

from collections.abc import Iterable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from .._utils.scaling import ROUNDING, varies
from .._utils.tensors import Tensor, to_numpy

# Found batch by batch, a column's range is final once this many rows have fallen within it.
ROWS = 256
# Any row counts this much, also one that is not within the range so far, as sorted rows never are.
_ANY_ROW = 0.01
# A column is refused if rounding moves it by more than this share of its range.
_COARSEST = 1e-3
_ENOUGH_SETTINGS = 100_000


class Ranges(NamedTuple):
    low: Tensor
    high: Tensor
    # How many rows have counted towards `ROWS`. With 0 there is no range yet.
    rows: Tensor


def of_batches(batches: Iterable[Tensor], dtype: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Each column's lowest and highest value, and about how many different rows there are."""
    settings: set[bytes] = set()
    kept, rounding = [], 0.0
    for batch in batches:
        given = np.asarray(to_numpy(batch) if ops.is_tensor(batch) else batch)
        if given.ndim < 2:
            raise ValueError(f"The context must have a batch axis. Received: shape {given.shape}")
        values = given.astype("float64").reshape(-1, given.shape[-1])
        if not np.isfinite(values).all():
            raise ValueError("The contexts must be finite. Received: NaN or infinity")
        if not len(values):
            continue
        rounding = np.maximum(rounding, np.abs(values - values.astype(dtype)).max(axis=0))
        kept += list(np.quantile(values, [0.3, 0.7, 0, 1], axis=0, method="nearest"))
        if given.dtype == "int64" and keras.backend.backend() == "jax":
            _refuse(np.abs(kept[-2:]).max(axis=0) >= 2**31, "JAX cuts integers to 32 bits")
        if len(settings) < _ENOUGH_SETTINGS:
            settings.update(row.tobytes() for row in values[:: 1 + len(values) // _ENOUGH_SETTINGS])
    if not kept:
        raise ValueError("`adapt` needs at least one context. Received: none")
    low, high, free = np.min(kept, axis=0), np.max(kept, axis=0), varies(np.array(kept))
    _refuse(free & (rounding > _COARSEST * (high - low)), f"{dtype} cannot tell its values apart")
    return low, np.where(free, high, low), len(settings)


def _refuse(columns: np.ndarray, reason: str) -> None:
    if columns.any():
        raise ValueError(
            f"Column {columns.argmax()} of the context is too far from zero: {reason}. "
            "Subtract a fixed value from it, such as the first time, and pass floats"
        )


def widened(ranges: Ranges, context: Tensor, counts: Tensor) -> Ranges:
    """With those entries of a matrix that `counts` marks, in each column that is not final."""
    low, high, rows = ranges
    counts = ops.logical_and(counts, ops.logical_and(ops.isfinite(context), rows < ROWS))
    # The range so far joins as two more rows, which also serves an empty batch.
    marked = ops.concatenate([counts, ops.stack([rows > 0] * 2)])
    values = ops.concatenate([context, ops.stack([low, high])])
    far, known = ops.full_like(values, 1e38), ops.any(marked, axis=0)
    lowest = ops.where(known, ops.min(ops.where(marked, values, far), axis=0), low)
    highest = ops.where(known, ops.max(ops.where(marked, values, -far), axis=0), high)
    # A column that begins to vary late keeps its centre, and so what the model has learnt there.
    late = ops.logical_and(ops.any(rows >= ROWS), ops.logical_and(rows > 0, rows < ROWS))
    centre = (low + high) / 2
    reach = ops.maximum(highest - centre, centre - lowest)
    lowest, highest = (
        ops.where(late, centre - reach, lowest),
        ops.where(late, centre + reach, highest),
    )
    free = highest - lowest > ROUNDING * ops.maximum(ops.abs(lowest), ops.abs(highest))
    free = ops.logical_or(free, rows >= ROWS)
    inside, at_low, at_high, present = (
        ops.sum(ops.cast(ops.logical_and(counts, each), rows.dtype), axis=0)
        for each in (
            ops.logical_and(context > low, context < high),
            ops.equal(context, low),
            ops.equal(context, high),
            counts,
        )
    )
    gained = (
        inside
        + 2 * ops.minimum(at_low, at_high) * ops.cast(high > low, rows.dtype)
        + _ANY_ROW * present
    )
    rows = ops.maximum(rows + gained * ops.cast(free, rows.dtype), ops.cast(known, rows.dtype))
    lowest = ops.where(ops.logical_and(late, ops.logical_not(free)), low, lowest)
    return Ranges(lowest, ops.where(free, highest, lowest), rows)


def scaled(ranges: Ranges, context: Tensor, certain: Tensor) -> Tensor:
    """From -1 to 1. A column without a range gives 0 if it is `certain` to have been constant."""
    low, high, _ = ranges
    centre, free = (low + high) / 2, high > low
    size = ops.where(free, (high - low) / 2, ops.abs(centre))
    h = (context - centre) / ops.where(size > 0, size, ops.ones_like(size))
    return ops.where(free, h, ops.tanh(h) * (1 - certain))


def bent(ranges: Ranges, context: Tensor, h: Tensor, wanted: Tensor) -> Tensor:
    """`h`, with columns that are never negative and span a decade on a scale like a logarithm."""
    low, high, _ = ranges
    bends = ops.logical_and(wanted, ops.logical_and(low >= 0, high > 10 * low))
    knee = ops.where(bends, high / 100, ops.ones_like(high))
    value, first, middle, last = (
        _arcsinh(ops.where(bends, each / knee, ops.zeros_like(each)))
        for each in (context, low, (low + high) / 2, high)
    )
    return ops.where(bends, 2 * (value - middle) / ops.where(bends, last - first, knee), h)


def _arcsinh(z: Tensor) -> Tensor:
    # Spelled out, since PyTorch exports no arcsinh to ONNX. `sign` would have no slope at zero.
    side = ops.where(z < 0, -ops.ones_like(z), ops.ones_like(z))
    return side * ops.log(side * z + ops.sqrt(z * z + 1))
