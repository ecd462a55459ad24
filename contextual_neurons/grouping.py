"""Grouping: rank a neuron's inputs by weight, and cut the ranking into near-equal groups."""

import numpy as np
from keras import ops

from .annotations import Tensor


def group_sizes(num_inputs: int, num_groups: int) -> np.ndarray:
    """Returns each group's size. The first groups take the remainder, and none is empty."""
    num_groups = min(num_groups, num_inputs)
    size, remainder = divmod(num_inputs, num_groups)
    return size + (np.arange(num_groups) < remainder)


def group_of_rank(sizes: np.ndarray) -> np.ndarray:
    """Returns the group of the strongest input, of the second strongest, and so on."""
    return np.repeat(np.arange(len(sizes)), sizes)


def in_blocks(kernel: Tensor, block: int) -> Tensor:
    """Reshapes (inputs, units) to (inputs, blocks, block), filling the last block with zeros."""
    num_inputs, units = kernel.shape
    if units % block:
        # Not `pad`, whose gradient fails in float64 on JAX.
        zeros = ops.zeros((num_inputs, -units % block), kernel.dtype)
        kernel = ops.concatenate([kernel, zeros], axis=1)
    return ops.reshape(kernel, (num_inputs, -1, block))


def rank_inputs(kernel: Tensor, block: int) -> Tensor:
    """Returns each input's rank in each block, (blocks, inputs): 0 for the largest summed |w|."""
    strength = ops.transpose(ops.sum(ops.abs(in_blocks(kernel, block)), axis=2))
    # Every back end's argsort is stable, so ties go by index.
    return inverted(ops.cast(ops.argsort(-strength, axis=1), "int32"))


def inverted(orders: Tensor) -> Tensor:
    """Returns the inverse of each row's permutation. A scatter is quicker than another sort."""
    rows, size = orders.shape
    slots = orders + ops.arange(rows, dtype="int32")[:, None] * size
    numbers = ops.tile(ops.arange(size, dtype="float32"), [rows])
    places = ops.scatter(ops.reshape(slots, (-1, 1)), numbers, (rows * size,))
    return ops.reshape(ops.cast(places, "int32"), (rows, size))
