"""The factored product ((xU) ⊙ s*)Vᵀ, in the parts that layers and adapters put together."""

import sys
from collections.abc import Callable

import keras
from keras import ops

from .._utils.tensors import LARGE, Tensor, as_rows, on_rows, read, spread, times_transposed

# Up to this many entries, a recurrent kernel is quickest when it is built once for each sequence.
LARGEST_KERNEL_PER_SEQUENCE = 1024


def reduced(x: Tensor, u: Tensor) -> Tensor:
    """xU, on the last axis."""
    return on_rows(lambda rows: rows @ ops.cast(u, x.dtype), x)


def expanded(a: Tensor, s_star: Tensor, v: Tensor, groups: int = 1) -> Tensor:
    """(a ⊙ s*)Vᵀ, for a = xU.

    With `groups`, a has R columns per group, which are multiplied by that group's rows of V.
    """
    s_star, v = spread(ops.cast(s_star, a.dtype), len(a.shape)), ops.cast(v, a.dtype)
    if groups == 1:
        return on_rows(lambda rows: _times_transposed(rows, v), a * s_star)
    units, rank = v.shape
    scaled = as_rows(a * ops.tile(s_star, [*[1] * (len(s_star.shape) - 1), groups]))
    apart = ops.reshape(scaled, (-1, groups, rank)), ops.reshape(v, (groups, -1, rank))
    return ops.reshape(ops.einsum("bgr,gmr->bgm", *apart), (*ops.shape(a)[:-1], units))


def _times_transposed(rows: Tensor, v: Tensor) -> Tensor:
    """rows·Vᵀ. On TensorFlow, a custom gradient saves transposing the gradient of a large V."""
    if keras.backend.backend() != "tensorflow":
        return times_transposed(rows, v)
    if min(v.shape) < LARGE:
        # For a small V this is as quick, and a custom gradient keeps each traced graph in memory.
        return sys.modules["tensorflow"].matmul(rows, v, transpose_b=True)

    @ops.custom_gradient
    def product(rows: Tensor, v: Tensor) -> Tensor:
        return times_transposed(rows, v), lambda g: (g @ v, ops.transpose(g) @ rows)

    return product(rows, v)


def assembled(u: Tensor, s_star: Tensor, v: Tensor) -> Tensor:
    """U·diag(s*)·Vᵀ for each row of s*."""
    return reduced(read(u) * ops.expand_dims(s_star, -2), ops.transpose(v))


def repeated_product(
    w: Tensor | None, u: Tensor, v: Tensor, s_star: Tensor
) -> Callable[[Tensor, Tensor, slice | None], Tensor]:
    """Prepare h(W + U·diag(s*)·Vᵀ) for the steps of a loop, with s* per sequence or per step.

    The result takes h, that step's s*, and a range of the kernel's columns or None for all.
    """
    u, v = ops.cast(u, s_star.dtype), ops.cast(v, s_star.dtype)
    w = None if w is None else ops.cast(w, s_star.dtype)

    def cut(matrix: Tensor, columns: slice | None) -> Tensor:
        return matrix if columns is None else matrix[..., columns]

    if len(s_star.shape) == 2 and u.shape[0] * v.shape[0] <= LARGEST_KERNEL_PER_SEQUENCE:
        kernels = assembled(u, s_star, v)
        kernels = kernels if w is None else kernels + w
        return lambda h, _, columns: ops.squeeze(ops.expand_dims(h, 1) @ cut(kernels, columns), 1)

    vt = ops.transpose(v)

    def factored(h: Tensor, s_star: Tensor, columns: slice | None) -> Tensor:
        dynamic = ((h @ u) * s_star) @ cut(vt, columns)
        return dynamic if w is None else dynamic + h @ cut(w, columns)

    return factored
