"""Attention's own mathematics, on sequences of shape (batch, steps, heads, features)."""

import functools
import math
import operator

import keras
from keras import ops

from .._utils.tensors import Tensor


class Positions:
    """Flattens an input's attention `axes`, such as an image's, into one sequence of steps.

    All its other axes, except the last, are flattened into the batch.
    """

    def __init__(self, x: Tensor, axes: tuple[int, ...]) -> None:
        sizes = ops.shape(x)[:-1]
        others = [axis for axis in range(len(sizes)) if axis not in axes]
        self.order = [*others, *axes]
        self.batch, self.steps = ([sizes[axis] for axis in part] for part in (others, axes))

    def as_sequences(self, values: Tensor | None, *last: int) -> Tensor | None:
        """Reshape values or a mask from the input's leading axes to (batch, steps, *last)."""
        if values is None or not last and len(self.order) == 2:
            return values
        # Use the input's sizes: tf2onnx miscompiles a second reshape by a tensor's own shape.
        flat = (functools.reduce(operator.mul, part) for part in (self.batch, self.steps))
        return ops.reshape(_transposed(values, self.order), (*flat, *last))

    def from_sequences(self, sequences: Tensor, width: int) -> Tensor:
        """Undo `as_sequences`, leaving a last axis of the given width."""
        values = ops.reshape(sequences, (*self.batch, *self.steps, width))
        return _transposed(values, [*map(self.order.index, range(len(self.order)))])


def _transposed(values: Tensor, order: list[int]) -> Tensor:
    if order == list(range(len(order))):
        return values
    return ops.transpose(values, [*order, *range(len(order), len(values.shape))])


def pair_mask_of(mask: Tensor | None, queries: Positions, values: Positions) -> Tensor | None:
    """Reshape Keras' `attention_mask` to broadcast to (batch, heads, queries, values)."""
    if mask is None:
        return None
    heads_axis = len(queries.batch)
    pair = (*queries.steps, *values.steps)
    while len(mask.shape) <= heads_axis + len(pair):
        mask = ops.expand_dims(mask, -len(pair) - 1)
    if len(mask.shape) == 4:
        return mask
    heads = ops.shape(mask)[heads_axis]
    mask = ops.broadcast_to(mask, (*queries.batch, heads, *pair))
    batch, *steps = map(math.prod, (queries.batch, queries.steps, values.steps))
    return ops.reshape(mask, (batch, heads, *steps))


def visible_pairs(
    q: Tensor,
    v: Tensor,
    query_mask: Tensor | None,
    source_masks: list[Tensor | None],
    pair_mask: Tensor | None,
    causal: bool,
) -> Tensor | None:
    """Combine all the masks into one, which broadcasts to (batch, heads, queries, values)."""
    masks = [mask[:, None, None, :] for mask in source_masks if mask is not None]
    if query_mask is not None:
        masks.append(query_mask[:, None, :, None])
    if pair_mask is not None:
        masks.append(pair_mask)
    if causal:
        earlier = ops.arange(ops.shape(q)[1])[:, None] >= ops.arange(ops.shape(v)[1])
        masks.append(earlier[None, None])
    if not masks:
        return None
    return functools.reduce(ops.logical_and, [ops.cast(mask, "bool") for mask in masks])


def attention_scores(q: Tensor, k: Tensor, visible: Tensor | None) -> Tensor:
    logits = ops.einsum("bthk,bshk->bhts", q * q.shape[-1] ** -0.5, k)
    if visible is None:
        return ops.softmax(logits)
    # Low enough to vanish in the softmax, and still finite in half precision.
    scores = ops.softmax(ops.where(visible, logits, ops.full_like(logits, -3e4)))
    return scores * ops.cast(visible, scores.dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, flash: bool | None) -> Tensor:
    """Compute attention, with the back end's fused operation where that is suitable."""
    backend = keras.backend.backend()
    if backend == "jax" and q.dtype == "float64":  # its softmax would be in float32
        return ops.einsum("bhts,bshv->bthv", attention_scores(q, k, visible), v)
    if backend != "torch" or flash or "16" in str(q.dtype):
        return ops.dot_product_attention(q, k, v, mask=visible, flash_attention=flash)
    # PyTorch's fused kernels have neither a forward mode nor a second derivative. Going one head
    # at a time keeps the scores small enough for the allocator to reuse their memory.
    mixed = []
    for index in range(q.shape[2]):
        head = slice(index, index + 1)
        own = visible if visible is None or visible.shape[1] == 1 else visible[:, head]
        scores = attention_scores(q[:, :, head], k[:, :, head], own)
        mixed.append(ops.einsum("bhts,bshv->bthv", scores, v[:, :, head]))
    return ops.concatenate(mixed, axis=2)
