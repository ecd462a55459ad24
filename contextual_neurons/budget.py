"""The threshold at which a layer reads a given share of its connections.

A step is reached only if the threshold lies above every earlier score. So each step's connections
have a level, the highest of those scores, and the share read is the share of connections whose
level lies below the threshold. The threshold for a budget is therefore a quantile of the levels.

It is taken from a histogram of recent batches. An average of each batch's own quantile would be
biased when batches are small.
"""

import math

import keras
import numpy as np
from keras import ops

from .annotations import Tensor
from .constants import constant

# Bins are 3% wide and cover ±(1e-7 to 8e6), so the scale of the inputs does not matter. The middle
# one holds 0. A saved histogram depends on these numbers.
_SMALLEST, _BINS_PER_E_FOLD, _MIDDLE = 1e-7, 32, 1024
BINS = 2 * _MIDDLE + 1

# The histogram averages over about 256 samples, but over 3 to 48 steps: fewer would be noisy, and
# more would lag behind the weights.
_MEMORY_SAMPLES, _MEMORY_STEPS = 256, (3, 48)


def first_steps(bounds: np.ndarray, num_groups: int) -> np.ndarray:
    """Returns the step that first reads each place in the order; `len(bounds)` if none does."""
    place = np.arange(num_groups)
    in_step = (bounds[:, :1] <= place) & (place < bounds[:, 1:])
    return np.where(in_step.any(axis=0), in_step.argmax(axis=0), len(bounds)).astype(np.int32)


def check_reachable(target: float, bounds: np.ndarray, sizes_by_place: np.ndarray) -> None:
    """Refuses a budget below what the first step reads, or above what all the steps do."""
    steps, shares = first_steps(bounds, len(sizes_by_place)), sizes_by_place / sizes_by_place.sum()
    least, most = shares[steps == 0].sum() - 1e-9, shares[steps < len(bounds)].sum() + 1e-9
    if target < least:
        raise ValueError(
            f"`target_read` must be at least {math.ceil(1000 * least) / 1000}, the share that this "
            "layer reads in its first step. To read less, raise `num_groups` or lower `window`. "
            f"Received: target_read={target}"
        )
    if target > most:
        raise ValueError(
            f"`target_read` must be at most {math.floor(1000 * most) / 1000}, since the attention "
            f"function never reads the rest. Received: target_read={target}"
        )


def histogram(
    scores: Tensor, step_of_group: Tensor, connections: np.ndarray, counted: Tensor
) -> Tensor:
    """Returns the share of connections with a level in each bin, summed over the samples.

    Args:
        scores: What each step compares with the threshold, (blocks, steps, samples).
        step_of_group: The step that first reads each group, (blocks, groups, samples or 1).
        connections: How many each group holds, (blocks, groups).
        counted: 1 for a sample and 0 for padding, (samples,).
    """
    scores = ops.cast(scores, "float32")
    is_finite = ops.isfinite(ops.sum(scores, axis=1))
    weights = ops.cast(is_finite, "float32") * counted
    shares = constant(connections[:, :, None] / connections.sum(), "float32")
    first, *later, never = (
        ops.sum(shares * ops.cast(ops.equal(step_of_group, step), "float32"), axis=1) * weights
        for step in range(scores.shape[1] + 1)
    )
    always, never = ops.sum(first)[None], ops.sum(never)[None]
    counts = ops.concatenate([always, ops.zeros(BINS - 2, "float32"), never])
    level = scores[:, 0]
    for step, share in enumerate(later):
        level = ops.maximum(level, scores[:, step])
        counts = counts + _sums_by_bin(ops.reshape(share, (-1,)), ops.reshape(_bin(level), (-1,)))
    return counts


def _sums_by_bin(values: Tensor, bins: Tensor) -> Tensor:
    if keras.backend.backend() == "torch":  # its `segment_sum` reads a size back from the device
        return ops.scatter(bins[:, None], values, (BINS,))
    return ops.segment_sum(values, bins, BINS)


def moving_histogram(recent: Tensor, batch: Tensor, samples: Tensor) -> Tensor:
    """Decays the histogram of recent batches and adds this batch's, unless that is empty."""
    steps = ops.clip(_MEMORY_SAMPLES / ops.maximum(samples, 1.0), *_MEMORY_STEPS)
    return ops.where(ops.sum(batch) > 0, recent * (1 - 1 / steps) + batch, recent)


def quantile(counts: Tensor, share: float) -> Tensor:
    """Returns the level below which `share` of the histogram lies, interpolated within its bin."""
    missing = share * ops.sum(counts) - (ops.cumsum(counts) - counts)
    bins_below = ops.sum(ops.clip(missing / ops.maximum(counts, 1e-20), 0.0, 1.0))
    position = (bins_below - 0.5 - _MIDDLE) / _BINS_PER_E_FOLD
    return ops.sign(position) * _SMALLEST * ops.expm1(ops.abs(position))


def _bin(level: Tensor) -> Tensor:
    position = ops.sign(level) * ops.log(1 + ops.minimum(ops.abs(level), 1e7) / _SMALLEST)
    return ops.clip(ops.cast(position * _BINS_PER_E_FOLD + _MIDDLE + 0.5, "int32"), 0, BINS - 1)
