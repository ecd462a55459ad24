"""The Cayley step for a gradient whose rank is at most the batch size.

The paper takes this step from its reference 20, doi 10.1109/TNNLS.2021.3130756.
"""

from keras import ops

from .._utils.tensors import Tensor
from ..orthogonal.manifold import cayley_change, is_wide, rotation


def batch_cayley_change(factor: Tensor, left: Tensor, right: Tensor, nu: float) -> Tensor:
    """The step for the gradient leftᵀ·right, through a system of at most twice the batch."""
    if is_wide(factor):
        return ops.transpose(batch_cayley_change(ops.transpose(factor), right, left, nu))

    def through_the_batch() -> Tensor:
        return rotation(factor, left, right @ ops.transpose(factor), nu)

    def through_the_rank() -> Tensor:
        return cayley_change(factor, ops.transpose(left) @ right, nu)

    rows, rank = left.shape[0], factor.shape[1]
    if isinstance(rows, int):
        return through_the_batch() if rows < rank else through_the_rank()
    # Below this size a branch costs more than the worse choice does.
    if rank < 64:
        return through_the_rank()
    return ops.cond(ops.shape(left)[0] < rank, through_the_batch, through_the_rank)
