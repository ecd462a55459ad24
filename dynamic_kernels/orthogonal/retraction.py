"""Bringing a matrix back to orthonormal, by Newton-Schulz passes or exactly."""

import numpy as np
from keras import ops

from .._utils.tensors import Tensor
from .manifold import along_shorter_side, overlaps
from .probe import signed_buckets

# A pass converges for squared singular values below 7/3.
_LARGEST_SAFE_SQUARE = 2.0
# A small singular value grows by half or more in a pass, so this covers float32's precision twice.
MOST_PASSES = 100
# About the correlation between the drift before a pass and after it, under Adam.
_OVERSHOOT = 0.7


def newton_schulz(factor: Tensor) -> tuple[Tensor, Tensor]:
    """One pass, X·(I − E/2 + 3E²/8) for E = XᵀX − I, and a bound on the norm of that E.

    A bound below 1 leaves an error of at most its cube. Passes need only products, so they are
    fast under XLA, and scaling X first makes them converge after a step of any size.
    """
    identity = ops.eye(min(factor.shape), dtype=factor.dtype)
    gram = overlaps(factor, factor)
    error = gram - identity
    bound = ops.sqrt(ops.max(ops.sum(ops.abs(error @ error), axis=1)))
    shrink = ops.cast(ops.minimum(_LARGEST_SAFE_SQUARE / (1 + bound), 1.0), factor.dtype)
    error = shrink * gram - identity
    change = error @ (0.375 * error - 0.5 * identity)
    # X itself goes through no product, where a GPU's rounding (TF32) would wipe out a small step.
    return (factor + along_shorter_side(factor, change)) * ops.sqrt(shrink), bound


def overshooting_pass(factor: Tensor, limit: Tensor) -> Tensor:
    """A cheaper pass for a small error, which overcorrects it by up to 0.7·`limit`.

    Momentum goes on pushing the same way, so the next pass is then due later.
    """
    size = min(factor.shape)
    error = overlaps(factor, factor) - ops.eye(size, dtype=factor.dtype)
    share = 1 + _OVERSHOOT * ops.minimum(limit / ops.max(ops.abs(error)), 1.0)
    # Small entries can still add up along one direction, whose sign a full step would flip.
    sketch = ops.convert_to_tensor(signed_buckets(size), factor.dtype)
    norm = ops.sum(ops.square(error @ (error @ sketch))) ** 0.25
    step = ops.cast(ops.minimum(share / 2, 0.5 / norm), factor.dtype)
    return factor - along_shorter_side(factor, step * error)


def retract(factor: Tensor, tolerance: float) -> Tensor:
    """Move towards the nearest orthonormal matrix until the error is within `tolerance`."""
    return ops.while_loop(
        lambda _, bound: bound > tolerance ** (1 / 3),
        lambda x, _: newton_schulz(x),
        (factor, ops.convert_to_tensor(1.0, factor.dtype)),
        maximum_iterations=MOST_PASSES,
    )[0]


def nearest_orthonormal(matrix: np.ndarray) -> np.ndarray:
    """The polar factor, in float64. Unlike `retract` it copes with a matrix of low rank."""
    left, _, right = np.linalg.svd(matrix.astype("float64"), full_matrices=False)
    return left @ right
