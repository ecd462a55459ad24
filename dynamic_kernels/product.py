"""The factored product ((xU) ⊙ s*)Vᵀ, in the parts that layers and adapters put together."""

from keras import ops

from .stiefel import tangent_product
from .tensors import Tensor, on_rows, read, spread


def times(x: Tensor, factor: Tensor, *, transpose: bool, orthogonal: bool) -> Tensor:
    """xF or xFᵀ on the last axis. The gradient of an `orthogonal` factor is kept tangent."""
    factor = ops.cast(factor, x.dtype)
    if orthogonal:
        return on_rows(lambda rows: tangent_product(rows, factor, transpose=transpose), x)
    return on_rows(lambda rows: rows @ (ops.transpose(factor) if transpose else factor), x)


def expanded(a: Tensor, s_star: Tensor, v: Tensor, *, orthogonal: bool) -> Tensor:
    """(a ⊙ s*)Vᵀ, for a = xU."""
    s_star = spread(ops.cast(s_star, a.dtype), len(a.shape))
    return times(a * s_star, v, transpose=True, orthogonal=orthogonal)


def assembled(u: Tensor, s_star: Tensor, v: Tensor) -> Tensor:
    """U·diag(s*)·Vᵀ for each row of s*."""
    return times(read(u) * ops.expand_dims(s_star, -2), v, transpose=True, orthogonal=False)
