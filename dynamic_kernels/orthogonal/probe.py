"""A cheap estimate of how far a large factor's vectors are from orthogonal."""

import numpy as np
from keras import ops

from .._utils.tensors import Tensor, transposed_product
from .manifold import is_wide

_BUCKETS = 16
_EXACT_ROWS = 16
# The largest of a million normal values lies about this many standard deviations from the mean.
_LARGEST_DEVIATION = 4.8


def signed_buckets(size: int) -> np.ndarray:
    """A matrix that adds up `size` columns in a few random groups, with random signs."""
    random = np.random.default_rng(size)
    sketch = np.zeros((size, _BUCKETS))
    sketch[np.arange(size), random.permutation(size) % _BUCKETS] = random.choice([-1, 1], size)
    return sketch


def estimated_overlap(factor: Tensor) -> Tensor:
    """Estimate the largest entry of |XᵀX − I| for unit vectors, in O(NR) instead of O(NR²).

    Signed sums of the residual's columns point to its worst rows, which are then computed
    exactly. Their largest entry catches an isolated overlap, and their spread a diffuse one.
    """
    size = min(factor.shape)
    tall = ops.transpose(factor) if is_wide(factor) else factor

    # In this order the large matrix is never transposed, which halves the time on a CPU.
    sketch = ops.convert_to_tensor(signed_buckets(size), factor.dtype)
    sums = transposed_product(tall, sketch) @ tall - ops.transpose(sketch)
    _, worst = ops.top_k(ops.max(ops.abs(sums), axis=0), _EXACT_ROWS)
    vectors = ops.transpose(ops.take(tall, worst, axis=1))
    exact = vectors @ tall - ops.one_hot(worst, size, dtype=factor.dtype)
    spread = ops.sqrt(ops.max(ops.mean(exact * exact, axis=1)))
    return ops.maximum(ops.max(ops.abs(exact)), _LARGEST_DEVIATION * spread)
