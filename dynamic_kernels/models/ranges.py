"""The range of each column of a context: finding it, and scaling by it."""

import warnings
from collections.abc import Iterable

import keras
import numpy as np
from keras import ops

from .._utils.keras_private import mask_of
from .._utils.scaling import ROUNDING, varies
from .._utils.tensors import Tensor, to_numpy

# A column is refused if rounding moves it by more than this share of its range.
_COARSEST = 1e-3
_ENOUGH_DISTINCT_ROWS = 100_000


def of_batches(batches: Iterable[np.ndarray], dtype: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Each column's lowest and highest value, and about how many different rows there are.

    Both ends are NaN for a column that has only missing values.
    """
    distinct: set[bytes] = set()
    quantiles, rounding = [], 0.0
    for given in filter(len, batches):
        values = given.astype("float64")
        if np.isinf(values).any():
            raise ValueError("A context must be finite, or NaN if missing. Received: infinity")
        rounding = np.fmax(rounding, np.fmax.reduce(np.abs(values - values.astype(dtype))))
        # `varies` needs two inner values, besides the ends, to tell a clock from rounding.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            quantiles += list(np.nanquantile(values, [0.3, 0.7, 0, 1], axis=0, method="nearest"))
        if given.dtype == "int64" and keras.backend.backend() == "jax":
            _refuse(np.abs(quantiles[-2:]).max(axis=0) >= 2**31, "JAX cuts integers to 32 bits")
        if len(distinct) < _ENOUGH_DISTINCT_ROWS:
            sample = values[:: 1 + len(values) // _ENOUGH_DISTINCT_ROWS]
            distinct.update(row.tobytes() for row in sample)
    if not quantiles:
        raise ValueError("`adapt` needs at least one context. Received: none")
    low, high = (np.array(ends.reduce(quantiles)) for ends in (np.fmin, np.fmax))
    zero = _is_zero(low, high)
    varying = varies(np.where(np.isnan(low), 0, quantiles)) & ~zero
    too_coarse = varying & (rounding > _COARSEST * (high - low))
    _refuse(too_coarse, f"{dtype} cannot tell its values apart")
    low[zero] = 0
    return low, np.where(varying, high, low), len(distinct)


def _is_zero(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A value that should be zero comes out as a few times 1e-16, on either side of it."""
    return (np.maximum(-low, high) <= 1e-15) & (low <= 0) & (high >= 0)


def half_width_around(centre: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far a range must reach from `centre` to cover these ends. Rounding counts as 0."""
    low, high = np.fmin(low, centre), np.fmax(high, centre)
    reach = np.maximum(high - centre, centre - low)
    return np.where((reach > ROUNDING * np.abs(centre)) & ~_is_zero(low, high), reach, 0)


def unpadded_rows(contexts: Tensor, mask: Tensor = None) -> np.ndarray:
    """The contexts as a matrix, without the steps that this mask, or their own, marks as False."""
    values = np.asarray(to_numpy(contexts) if ops.is_tensor(contexts) else contexts)
    if values.ndim < 2:
        raise ValueError(f"The context must have a batch axis. Received: shape {values.shape}")
    if mask is None and (mask := mask_of(contexts)) is None:
        return values.reshape(-1, values.shape[-1])
    if (mask := to_numpy(ops.convert_to_tensor(mask, "bool"))).shape != values.shape[:-1]:
        raise ValueError(
            f"`mask` must have the contexts' shape without its last axis, {values.shape[:-1]}. "
            f"Received: shape {mask.shape}"
        )
    return values[mask]


def _refuse(columns: np.ndarray, reason: str) -> None:
    if columns.any():
        raise ValueError(
            f"Column {columns.argmax()} of the context is too far from zero: {reason}. "
            "Subtract a fixed value from it, such as the first time, and pass floats"
        )


def scaled(context: Tensor, low: Tensor, high: Tensor, has_range: Tensor) -> Tensor:
    """Map each range to -1 to 1, and a constant column to 0. Before `adapt`, tanh bounds it."""
    centre, varying = (low + high) / 2, high > low
    size = ops.where(varying, (high - low) / 2, ops.abs(centre))
    h = (context - centre) / ops.where(size > 0, size, ops.ones_like(size))
    return ops.where(varying, h, ops.tanh(h) * (1 - has_range))


def log_scaled(context: Tensor, low: Tensor, high: Tensor, h: Tensor, wanted: Tensor) -> Tensor:
    """Return `h`, but on a near-logarithmic scale in non-negative columns that span a decade."""
    chosen = ops.logical_and(wanted, ops.logical_and(low >= 0, high > 10 * low))
    knee = ops.where(chosen, high / 100, ops.ones_like(high))
    value, first, middle, last = (
        _arcsinh(ops.where(chosen, each / knee, ops.zeros_like(each)))
        for each in (context, low, (low + high) / 2, high)
    )
    return ops.where(chosen, 2 * (value - middle) / ops.where(chosen, last - first, knee), h)


def _arcsinh(z: Tensor) -> Tensor:
    # Spelled out, since PyTorch exports no arcsinh to ONNX. `sign` would have no slope at zero.
    side = ops.where(z < 0, -ops.ones_like(z), ops.ones_like(z))
    return side * ops.log(side * z + ops.sqrt(z * z + 1))
