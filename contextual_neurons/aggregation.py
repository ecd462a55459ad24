"""A contextual neuron's sums, as functions on tensors.

Partial sums have the shape (blocks, groups, block, samples). With the samples last, each way of
making them, and the scan over them, is a plain matrix product.

Generalized backpropagation needs no custom gradient. The stop is found on detached sums, and φ is
linear in the sums that it keeps, so an unused connection gets a gradient of exactly 0.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from .annotations import Stop, Tensor
from .constants import constant
from .grouping import in_blocks, inverted


def split_kernel(kernel: Tensor, ranks: Tensor, sizes: np.ndarray, block: int) -> Tensor:
    """Returns a copy of the kernel per group, 0 outside it: (blocks * groups * block, inputs)."""
    # The first `longer` groups have one input more. Adding 0.5 guards against rounding errors.
    size, longer = divmod(int(sizes.sum()), len(sizes))
    middle = ops.expand_dims(ranks, 1) + 0.5
    group = ops.cast(ops.maximum(middle / (size + 1), (middle - longer) / size), "int32")
    # Not `one_hot`, which PyTorch cannot export to ONNX along an inner axis.
    numbers = ops.arange(len(sizes), dtype="int32")[:, None, None]
    member = ops.cast(ops.equal(ops.expand_dims(group, 1), numbers), kernel.dtype)
    weights = ops.expand_dims(ops.transpose(in_blocks(kernel, block), (1, 2, 0)), 1)
    return ops.reshape(weights * member, (-1, kernel.shape[0]))


def sums_by_splitting(
    x: Tensor, kernel: Tensor, ranks: Tensor, sizes: np.ndarray, block: int
) -> Tensor:
    """Returns the partial sums from one product, `groups` times as wide as the dense one."""
    sums = ops.matmul(split_kernel(kernel, ranks, sizes, block), ops.transpose(x))
    return ops.reshape(sums, (ranks.shape[0], len(sizes), block, -1))


def sums_by_gathering(
    x: Tensor, kernel: Tensor, ranks: Tensor, sizes: np.ndarray, block: int
) -> Tensor:
    """Returns the partial sums from a sorted copy of x per block, at a dense product's cost."""
    blocks, num_inputs = ranks.shape
    block_number = ops.arange(blocks, dtype="int32")[:, None]
    slots = ops.cast(ranks, "int32") + block_number * num_inputs
    ranking = inverted(ops.cast(ranks, "int32"))

    rows = ops.reshape(in_blocks(kernel, block), (-1, block))
    weights = _permute(rows, ranking * blocks + block_number, ops.transpose(slots))
    # A gather per group needs no padding, and its result is small enough for malloc to reuse.
    columns = ops.transpose(x)
    groups = zip(_cut(weights, sizes), _cut(ranking, sizes), strict=True)
    sums = [_product(group, ops.take(columns, inputs, axis=0)) for group, inputs in groups]
    return ops.stack(sums, axis=1)


def _cut(ranked: Tensor, sizes: np.ndarray) -> list[Tensor]:
    """Cuts axis 1 into the groups, by even splits: PyTorch cannot export an uneven one."""
    size, longer = divmod(int(sizes.sum()), len(sizes))
    if not longer:
        return ops.split(ranked, len(sizes), axis=1)
    edge = longer * (size + 1)
    return [
        *ops.split(ranked[:, :edge], longer, axis=1),
        *ops.split(ranked[:, edge:], len(sizes) - longer, axis=1),
    ]


def _permute(rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    """Returns `rows[order]`. Its gradient is another gather, not a slow segment sum."""

    def gradient(upstream: Tensor, rows: Tensor) -> Tensor:
        return ops.take(ops.reshape(upstream, rows.shape), ops.reshape(inverse, (-1,)), axis=0)

    return _with_gradient(lambda rows: ops.take(rows, order, axis=0), gradient, rows)


def _product(weights: Tensor, x: Tensor) -> Tensor:
    """Returns weightsᵀ x per block. Transposing the large x in its gradient takes twice as long."""

    def transposed(matrices: Tensor) -> Tensor:
        return ops.transpose(matrices, (0, 2, 1))

    def gradient(upstream: Tensor, weights: Tensor, x: Tensor) -> Tensor:
        return ops.matmul(x, transposed(upstream)), ops.matmul(weights, upstream)

    return _with_gradient(lambda w, x: ops.matmul(transposed(w), x), gradient, weights, x)


def _with_gradient(function: Callable, gradient: Callable, *arguments: Tensor) -> Tensor:
    """Gives TensorFlow a quicker form of the true gradient. The other back ends need none."""
    if keras.backend.backend() != "tensorflow":
        return function(*arguments)

    @ops.custom_gradient
    def apply(*arguments: Tensor) -> tuple[Tensor, Callable]:
        return function(*arguments), lambda upstream: gradient(upstream, *arguments)

    return apply(*arguments)


def places_in(orders: Tensor) -> Tensor:
    """Returns each group's place in its block's order, by comparison: ONNX has no stable sort."""
    numbers = ops.arange(orders.shape[1], dtype="int32")
    holds = ops.equal(ops.expand_dims(ops.cast(orders, "int32"), 1), numbers[:, None])
    return ops.sum(ops.cast(holds, "int32") * numbers, axis=2)


def in_range(places: Tensor, lower: Tensor, upper: Tensor, dtype: str) -> Tensor:
    """Returns 1 for each group whose place in the order lies within the bounds, and else 0."""
    inside = ops.logical_and(ops.greater_equal(places, lower), ops.less(places, upper))
    return ops.cast(inside, dtype)


def weighted_sum(sums: Tensor, weights: Tensor) -> Tensor:
    """Adds up the groups, given their weights as (blocks, groups, samples)."""
    return ops.sum(sums * ops.expand_dims(weights, 2), axis=1)


def step_activations(
    sums: Tensor, places: Tensor, bounds: np.ndarray, contribution: Tensor
) -> Tensor:
    """Returns φ for every step, (blocks, steps, block, samples).

    `places` is (blocks, groups) or, with an order per sample, (blocks, groups, samples).
    """
    blocks, groups, block = sums.shape[:3]
    if len(places.shape) == 3:
        scale = ops.expand_dims(contribution, 1)
        steps = (in_range(places, low, high, sums.dtype) * scale for low, high in bounds.tolist())
        return ops.stack([weighted_sum(sums, weights) for weights in steps], axis=1)
    lower, upper = (constant(ends[:, None], "int32") for ends in bounds.T)
    path = in_range(ops.expand_dims(places, 1), lower, upper, sums.dtype)
    activations = ops.matmul(path * contribution, ops.reshape(sums, (blocks, groups, -1)))
    return ops.reshape(activations, (blocks, len(bounds), block, -1))


def scores(activations: Tensor, widths: np.ndarray, stop: Stop) -> Tensor:
    """Returns what must reach the threshold, a block's mean |φ| or φ: (blocks, steps, samples)."""
    score = ops.abs(activations) if stop == "absolute" else activations
    if activations.shape[2] == 1:
        return ops.squeeze(score, 2)
    if "16" in str(score.dtype):  # a wide block's sum would overflow or round badly
        score = ops.cast(score, "float32")
    return ops.sum(score, axis=2) / constant(widths[:, None, None], score.dtype)


def stopping_step(scores: Tensor, threshold: float | Tensor) -> Tensor:
    """Returns k* as (blocks, samples): the first step whose score passes, or else the last."""
    convert = ops.cast if ops.is_tensor(threshold) else ops.convert_to_tensor
    threshold, last = convert(threshold, scores.dtype), scores.shape[1] - 1
    stops = ops.zeros_like(scores[:, last], "int32") + last
    for step in reversed(range(last)):
        stops = ops.where(scores[:, step] >= threshold, step, stops)
    return stops
