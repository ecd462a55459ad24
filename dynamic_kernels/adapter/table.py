"""Looking up each sample's numbers from its id or vector, and writing an id's numbers."""

import functools
import threading
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from .._utils import checks
from .._utils.keras_private import stored
from .._utils.tensors import Shape, Tensor, read, to_numpy
from .isolation import Table

MOST_CONTEXTS = 2**31 - 1
# This replaces an id that is not a 32-bit integer. It is in no table.
_NO_ID = -(2**31)
# It is held while a row is read or written.
_lock = threading.RLock()


def refuse_inexact(dtype: str, count: int) -> None:
    if dtype == "string":
        raise ValueError(
            "An id must be an integer. Turn names into ids with `keras.layers.StringLookup`, and "
            "subtract 1, so that an unknown name gets the base. Received: ids that are strings"
        )
    if count > {"float32": 2**24}.get(dtype, 0 if dtype.endswith("float16") else count):
        raise ValueError(
            'Ids must reach the adapter as integers: use `dtype="int64"` for their array and '
            f"their `keras.Input`. Received: {dtype}, which may have rounded an id to another"
        )


def exact_ids(ids: object, count: int) -> object:
    """Convert NumPy or Python ids to int32, before the back end can wrap or round them."""
    if ops.is_tensor(ids) or isinstance(ids, keras.KerasTensor | keras.Variable):
        return ids
    array = np.asarray(ids)
    refuse_inexact("string" if array.dtype.kind in "OSU" else array.dtype.name, count)
    wide = array.astype("float64")
    is_id = (abs(wide) < MOST_CONTEXTS) & (wide == wide.round())
    return np.where(is_id, wide, _NO_ID).astype("int32")


class Ids:
    """`count` ids, of which `held` lists those with a row in the table, or None if all have one."""

    def __init__(self, count: int, held: Sequence[int] | None) -> None:
        self.count, self.held = count, held
        self.size = count if held is None else len(held)
        self._held = None if held is None else ops.convert_to_tensor(held, "int32")

    def numbers(self, ids: Tensor, table: keras.Variable, training: bool) -> tuple[Tensor, Tensor]:
        """Return the ids' rows, with zeros for an unknown id, and a record of the unknown ids.

        The record is `[highest + 1, -(lowest + 1)]`, with 0 where there is none. Both are non-
        negative, so records of several batches combine by their maximum, and the id -1 leaves no
        trace.
        """
        if any(size != 1 for size in ids.shape[1:]):
            raise ValueError(
                "With `num_contexts`, the context must be one id per sample, of shape (batch,) or "
                f"(batch, 1). Received: context of shape {tuple(ids.shape)}"
            )
        refuse_inexact(dtype := keras.backend.standardize_dtype(ids.dtype), self.count)
        # Any operation but a cast may narrow 64 bits to 32 without a word.
        narrow = ops.cast(ids, "int32")
        if dtype != "int32":
            narrow = ops.where(ops.cast(narrow, dtype) == ids, narrow, _NO_ID)
        rows = ids = ops.reshape(narrow, (-1,))
        known = (ids >= 0) & (ids < self.count)
        if self.held is not None:
            hits = ops.equal(ids[:, None], self._held)
            known, rows = ops.any(hits, axis=1), ops.argmax(ops.cast(hits, "int32"), axis=1)
        rows = ops.where(known, rows, 0)
        with _lock:
            # TensorFlow's direct gather has a sparse gradient, and the reshape a dense one.
            direct = table.value is stored(table)[0] and not training
            found = _gathered(table.value if direct else ops.reshape(table, table.shape), rows)
        beyond = ops.where(known, 0, ops.minimum(ids, MOST_CONTEXTS - 1) + 1)
        unknown = ops.max(ops.pad(ops.stack([beyond, -beyond]), ((0, 0), (0, 1))), axis=1)
        return ops.where(known[:, None], found, ops.zeros_like(found)), unknown

    def refuse_unknown(self, unknown: np.ndarray) -> None:
        i = int(unknown[0]) - 1 if unknown[0] else -int(unknown[1]) - 1
        name = "one that is no 32-bit integer" if i == _NO_ID else f"id {i}"
        raise ValueError(
            f"Training needs ids {self._range()}. Nothing is learned for another, so give -1 "
            f"to a sample that belongs to no id. Received: {name}"
        )

    def row(self, name: str, given: object) -> int:
        given = to_numpy(given) if ops.is_tensor(given) else given
        ids = np.ravel(np.asarray(exact_ids(given, self.count)))
        if len(ids) != 1:
            raise ValueError(f"`{name}` must be one number. Received: {name}={given!r}")
        held = range(self.count) if self.held is None else self.held
        if int(ids[0]) not in held:
            raise ValueError(f"`{name}` must be an id {self._range()}. Received: {name}={given!r}")
        return held.index(int(ids[0]))

    def _range(self) -> str:
        if self.held is None:
            return f"from 0 to {self.count - 1}; `grown` gives a larger adapter"
        return f"of the subset, {checks.listed(list(map(str, self.held)))}"


def rows_of(table: keras.Variable, rows: Sequence[int] | np.ndarray) -> np.ndarray:
    with _lock:
        return to_numpy(_gathered(stored(table)[0], ops.convert_to_tensor(rows, "int32")))


def _gathered(table: Tensor, rows: Tensor) -> Tensor:
    """`ops.take` would copy the whole of a TensorFlow variable that has been written by row."""
    return table.sparse_read(rows) if hasattr(table, "sparse_read") else ops.take(table, rows, 0)


def write(table: Table, rows: Sequence[int] | np.ndarray, numbers: np.ndarray) -> None:
    """Write these rows in place. `keras.ops` would copy the whole table."""
    index = ops.convert_to_tensor(rows, "int32")
    values = ops.convert_to_tensor(numbers, table.dtype)
    with _lock:
        # An optimizer would otherwise blend the new numbers with its average of the old ones.
        for average in table.averages():
            average.assign(ops.scatter_update(read(average), index[:, None], values))
        for value in stored(table):
            if keras.backend.backend() == "tensorflow":
                value.scatter_nd_update(index[:, None], values)
            elif keras.backend.backend() == "torch":
                value.data[index] = values
            else:
                table.assign(_writer_for_jax()(value, index, values))


@functools.cache
def _writer_for_jax() -> Callable[..., Tensor]:
    import jax

    return jax.jit(lambda table, index, values: table.at[index].set(values), donate_argnums=0)


def vector_width(shape: Shape, expected: int | None = None) -> int:
    if len(shape) < 2 or any(size != 1 for size in shape[1:-1]):
        raise ValueError(
            "The context must be one vector per sample, of shape (batch, width) or "
            "(batch, 1, width). For ids, give the adapter `num_contexts`. "
            f"Received: context of shape {tuple(shape)}"
        )
    return checks.known_width("context", shape, expected)


def numbers_of_vectors(vectors: Tensor, kernel: keras.Variable) -> Tensor:
    width = vector_width(tuple(vectors.shape), kernel.shape[0])
    return ops.cast(ops.reshape(vectors, (-1, width)), kernel.dtype) @ read(kernel)


def one_row(name: str, given: object, *sizes: int) -> np.ndarray:
    """Finite numbers as a batch of one, from any shape with at most one axis longer than 1."""
    try:
        row = np.asarray(to_numpy(given) if ops.is_tensor(given) else given, "float64")
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be numeric. Received: {name}={given!r}") from None
    if row.squeeze().ndim > 1 or row.size not in (sizes or [row.size or 1]):
        raise ValueError(
            f"`{name}` must be a flat array of {sizes[0] if sizes else 'some'} numbers. "
            f"Received: {name} of shape {row.shape}"
        )
    if not np.isfinite(row).all():
        raise ValueError(f"`{name}` must be finite. Received: {name}={given!r}")
    return row.reshape(1, -1)
