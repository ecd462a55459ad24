"""Small tensor helpers shared by the mathematics and the layers."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

# The back end's own tensor. Its class is known only at run time.
Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
# From this size of its shorter side, a matrix is costly to transpose.
LARGE = 256


def on_accelerator() -> bool:
    """Whether steps run on a GPU or a TPU, which must wait for the host to decide any branch."""
    return any(not device.startswith("cpu") for device in keras.distribution.list_devices())


def read(variable: Tensor) -> Tensor:
    """A variable's value. On TensorFlow `convert_to_tensor` would return the variable itself."""
    return ops.cast(variable, variable.dtype)


def to_numpy(value: Tensor) -> np.ndarray:
    """A copy: on JAX, assigning a variable's own buffer would tie two models together."""
    return ops.convert_to_numpy(value).copy()


def as_rows(x: Tensor) -> Tensor:
    """Merge every axis but the last."""
    return x if len(x.shape) == 2 else ops.reshape(x, (-1, x.shape[-1]))


def on_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of a matrix to the last axis of `x`."""
    result = function(as_rows(x))
    if len(x.shape) == 2:
        return result
    return ops.reshape(result, (*ops.shape(x)[:-1], result.shape[-1]))


def transposed_product(large: Tensor, narrow: Tensor) -> Tensor:
    """(large·narrow)ᵀ. The two signs keep XLA from swapping the operands, which is slower."""
    return ops.transpose(-(large @ -narrow))


def times_transposed(rows: Tensor, matrix: Tensor) -> Tensor:
    """rows·matrixᵀ. On a CPU it is faster to transpose a small batch twice than a large matrix."""
    few = not isinstance(rows.shape[0], int) or rows.shape[0] <= 128
    if few and min(matrix.shape) >= LARGE:
        return transposed_product(matrix, ops.transpose(rows))
    return rows @ ops.transpose(matrix)


def spread(per_sample: Tensor, ndim: int) -> Tensor:
    """Insert axes before the last, so that a per-sample tensor broadcasts over `ndim` axes.

    A vector, which serves every sample, broadcasts as it is.
    """
    while 1 < len(per_sample.shape) < ndim:
        per_sample = ops.expand_dims(per_sample, -2)
    return per_sample


def moved_axis(x: Tensor, source: int, destination: int) -> Tensor:
    """As `ops.moveaxis`, which `torch.func.vmap` refuses."""
    order = list(range(len(x.shape)))
    order.insert(destination % len(x.shape), order.pop(source))
    return ops.transpose(x, order)


def upstream_of(args: tuple[Tensor, ...], upstream: Tensor | None) -> Tensor:
    """The upstream gradient: PyTorch passes it by name, the other back ends by position."""
    return args[0] if upstream is None else upstream


def batch_mean(values: Tensor, present: Tensor | None = None) -> Tensor:
    """The mean of the rows whose `present`, of shape (B, 1), is 1. It is 0 if there are none."""
    if present is None:
        present = ops.ones_like(values[:, :1])
    return ops.sum(values * present, axis=0) / ops.maximum(ops.sum(present), 1.0)
