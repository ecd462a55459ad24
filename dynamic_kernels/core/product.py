"""The factored product ((xU) ⊙ s*)Vᵀ, in the parts that layers and adapters put together."""

import sys

import keras
from keras import ops

from .._utils.tensors import LARGE, Tensor, as_rows, on_rows, read, spread, times_transposed


def reduced(x: Tensor, u: Tensor) -> Tensor:
    """xU, on the last axis."""
    return on_rows(lambda rows: rows @ ops.cast(u, x.dtype), x)


def expanded(a: Tensor, s_star: Tensor, v: Tensor, groups: int = 1) -> Tensor:
    """(a ⊙ s*)Vᵀ, for a = xU.

    With `groups`, a has R columns for each group in turn, and those meet that group's rows of V.
    """
    s_star, v = spread(ops.cast(s_star, a.dtype), len(a.shape)), ops.cast(v, a.dtype)
    if groups == 1:
        return on_rows(lambda rows: _times_transposed(rows, v), a * s_star)
    units, rank = v.shape
    scaled = as_rows(a * ops.tile(s_star, [*[1] * (len(s_star.shape) - 1), groups]))
    apart = ops.reshape(scaled, (-1, groups, rank)), ops.reshape(v, (groups, -1, rank))
    return ops.reshape(ops.einsum("bgr,gmr->bgm", *apart), (*ops.shape(a)[:-1], units))


def _times_transposed(rows: Tensor, v: Tensor) -> Tensor:
    """Gives TensorFlow the true gradient in a form that needs no transposed copy of V's."""
    if keras.backend.backend() != "tensorflow":
        return times_transposed(rows, v)
    if min(v.shape) < LARGE:
        # As quick here as the custom gradient, which would keep each traced graph in memory.
        return sys.modules["tensorflow"].matmul(rows, v, transpose_b=True)

    @ops.custom_gradient
    def product(rows: Tensor, v: Tensor) -> Tensor:
        return times_transposed(rows, v), lambda g: (g @ v, ops.transpose(g) @ rows)

    return product(rows, v)


def assembled(u: Tensor, s_star: Tensor, v: Tensor) -> Tensor:
    """U·diag(s*)·Vᵀ for each row of s*."""
    return reduced(read(u) * ops.expand_dims(s_star, -2), ops.transpose(v))
