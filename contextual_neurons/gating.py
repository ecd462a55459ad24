"""The relu stop: a block whose sums fall far enough stops reading, and outputs 0.

A hard stop has no gradient, so a block could not learn which samples to leave to the others.
The gate therefore is a step function in the forward pass and a sigmoid in the backward pass.
"""

import functools

import numpy as np
from keras import ops

from . import aggregation
from .annotations import Tensor
from .constants import constant

# The sigmoid's slope. The margins are divided by their root mean square first.
_SLOPE = 3.0


def scores(
    sums: Tensor, places: Tensor, bounds: np.ndarray, z: Tensor, widths: np.ndarray
) -> Tensor:
    """Returns minus each block's mean φ, (blocks, steps, samples). It keeps the gradient."""
    dtype = "float64" if "64" in str(sums.dtype) else "float32"  # a block's sum may be large
    totals = ops.sum(ops.cast(sums, dtype), axis=2, keepdims=True)
    phi = aggregation.step_activations(totals, places, bounds, ops.cast(z, dtype))
    return -phi[:, :, 0] / constant(widths[:, None, None], dtype)


def surrogate(scores: Tensor, threshold: float | Tensor, counted: Tensor) -> Tensor:
    """Returns zeros, (blocks, samples), that carry the gradient of a soft gate.

    Args:
        scores: What each step compares with the threshold, (blocks, steps, samples).
        threshold: The score at which a block stops and outputs 0.
        counted: 1 for a sample and 0 for padding, (samples,).
    """
    convert = ops.cast if ops.is_tensor(threshold) else ops.convert_to_tensor
    # `ops.max` refuses an empty batch.
    highest = functools.reduce(ops.maximum, ops.unstack(scores, axis=1)[:-1])
    margins = convert(threshold, scores.dtype) - highest
    margins = ops.where(ops.isfinite(margins), margins, 0.0)
    counted = ops.cast(counted, margins.dtype)
    squares = ops.mean(ops.square(ops.stop_gradient(margins)), axis=0)
    spread = ops.sqrt(ops.sum(squares * counted) / ops.maximum(ops.sum(counted), 1.0))
    soft = ops.sigmoid(_SLOPE * margins / ops.where(spread > 0, spread, 1.0))
    return soft - ops.stop_gradient(soft)
