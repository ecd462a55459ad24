"""From a batch of ids or vectors to each sample's numbers, cΛ."""

import numpy as np
from keras import ops

from .._utils import checks
from .._utils.tensors import Shape, Tensor, read, to_numpy


def numbers_of_ids(ids: Tensor, table: Tensor) -> Tensor:
    """The ids' rows of the table, and zeros for an id that has none."""
    if any(size != 1 for size in ids.shape[1:]):
        raise ValueError(
            "With `num_contexts`, the context must be one id per sample, of shape (batch,) or "
            f"(batch, 1). Received: context of shape {tuple(ids.shape)}"
        )
    # A narrow integer cannot be compared with the table's size. A `keras.Input` gives floats.
    ids = ops.cast(ops.reshape(ids, (-1,)), "float32")
    known = (ids >= 0) & (ids < table.shape[0]) & (ids == ops.floor(ids))
    # The reshape makes TensorFlow's gradient dense. Keras' optimizers would square a sparse one
    # before adding up the samples that share an id.
    table = ops.reshape(read(table), table.shape)
    rows = ops.take(table, ops.cast(ops.where(known, ids, 0.0), "int32"), axis=0)
    return ops.where(ops.expand_dims(known, 1), rows, ops.zeros_like(rows))


def vector_width(shape: Shape, expected: int | None = None) -> int:
    if len(shape) < 2 or any(size != 1 for size in shape[1:-1]):
        raise ValueError(
            "The context must be one vector per sample, of shape (batch, width) or "
            "(batch, 1, width). For ids, give the adapter `num_contexts`. "
            f"Received: context of shape {tuple(shape)}"
        )
    return checks.known_width("context", shape, expected)


def numbers_of_vectors(vectors: Tensor, kernel: Tensor) -> Tensor:
    width = vector_width(tuple(vectors.shape), kernel.shape[0])
    return ops.cast(ops.reshape(vectors, (-1, width)), kernel.dtype) @ read(kernel)


def one_row(name: str, given: object, size: int | None) -> np.ndarray:
    """Finite numbers as a batch of one, from any shape with at most one axis longer than 1."""
    try:
        row = np.asarray(to_numpy(given) if ops.is_tensor(given) else given, "float64")
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must be numeric. Received: {name}={given!r}") from None
    if row.squeeze().ndim > 1 or size not in (None, row.size):
        wanted = "one number" if size == 1 else f"a flat array of {size or 'some'} numbers"
        raise ValueError(f"`{name}` must be {wanted}. Received: {name} of shape {row.shape}")
    if not np.isfinite(row).all():
        raise ValueError(f"`{name}` must be finite. Received: {name}={given!r}")
    return row.reshape(1, -1)
