"""An ensemble in one network: each member is one more context of the same kernels."""

import itertools
from dataclasses import dataclass

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ..layers import DynamicDense
from ..layers.film import FiLM

# The widths of an id's vector, of the context's code and of a member's.
_ID, _CODE, _MEMBER = 32, 32, 8
_RANK = 32
# How differently the members scale and shift the first layer at the start.
_SPREAD = 1.5
# The penalty on the ids' vectors, per training row. It keeps a rare id near the average.
_SHRINKAGE = 0.5


@dataclass(frozen=True)
class Sizes:
    members: int
    units: int
    depth: int
    bins: int


def members_network(
    seen: np.ndarray, counts: list[int], steering: list[np.ndarray], sizes: Sizes, outputs: int
) -> keras.Model:
    """From `[numbers, ids]` to each member's outputs.

    `seen` holds the training rows' numbers, `counts` each id column's number of labels, and
    `steering` the places of the context in both inputs.
    """
    numbers = keras.Input(seen.shape[1:], name="numbers")
    ids = keras.Input((1 + len(counts),), dtype="int32", name="ids")
    vectors = _embedded(ids, counts, len(seen))

    def projected(of_numbers: np.ndarray, of_ids: np.ndarray, units: int) -> KerasTensor:
        plain = ops.take(numbers, of_numbers, axis=1)
        looked_up = layers.Flatten()(ops.take(vectors, of_ids, axis=1))
        h = layers.Dense(units)(ops.concatenate([plain, looked_up], axis=1))
        if (ramps := _ramps(plain, seen[:, of_numbers], sizes.bins)) is not None:
            h += layers.Dense(units, use_bias=False, kernel_initializer="zeros")(ramps)
        return layers.RepeatVector(sizes.members)(h)

    h = projected(np.arange(seen.shape[1]), np.arange(1 + len(counts)), sizes.units)
    member = ops.add(ops.zeros_like(ids[:, :1]), np.arange(sizes.members, dtype="int32"))
    start = keras.initializers.RandomNormal(stddev=_MEMBER**-0.5)
    context = layers.Embedding(sizes.members, _MEMBER, start)(member)
    if any(side.any() for side in steering):
        code = projected(steering[0], steering[1], _CODE) * _CODE**-0.5
        context = ops.concatenate([context, code], axis=2)
    h = (film := FiLM("silu"))([h, context])
    for kernel in film.weights:
        rows = keras.initializers.RandomNormal(stddev=_SPREAD)((_MEMBER, sizes.units))
        kernel.assign(ops.pad(rows, ((0, kernel.shape[0] - _MEMBER), (0, 0))))
    for units, activation in [*[(sizes.units, "silu")] * (sizes.depth - 1), (outputs, None)]:
        layer = DynamicDense(units, activation, rank=_RANK, residual=True, orthogonal=False)
        h = layer([h, context])
    return keras.Model([numbers, ids], h)


def _embedded(ids: KerasTensor, counts: list[int], rows: int) -> KerasTensor:
    """A vector for each id, and zeros for the unknown id 0."""
    lengths = np.array([0, *counts]) + 1
    penalty = keras.regularizers.L2(_SHRINKAGE / rows)
    table = layers.Embedding(int(lengths.sum()), _ID, embeddings_regularizer=penalty)
    # Keras builds a model by calling it on ones, which a column may not have.
    ids = ops.minimum(ids, (lengths - 1).astype("int32"))
    vectors = table(ops.add(ids, (lengths.cumsum() - lengths).astype("int32")))
    return vectors * ops.expand_dims(ops.cast(ops.greater(ids, 0), vectors.dtype), 2)


def _ramps(numbers: KerasTensor, seen: np.ndarray, bins: int) -> KerasTensor | None:
    """A ramp over each quantile bin of each column (Gorishniy et al. 2022)."""
    edges = [np.unique(np.quantile(column, np.linspace(0, 1, bins + 1))) for column in seen.T]
    ramps = [
        (i, *ends) for i, e in enumerate(edges) if len(e) > 2 for ends in itertools.pairwise(e)
    ]
    if not ramps:
        return None
    columns, low, high = map(np.array, zip(*ramps, strict=True))
    centered = ops.subtract(ops.take(numbers, columns, axis=1), np.float32((low + high) / 2))
    heights = ops.clip(ops.divide(centered, np.float32(np.maximum(high - low, 1e-4))), -0.5, 0.5)
    # Adam moves every weight alike, so many ramps together would move the layer too fast.
    return heights * min(0.5, 4 / len(ramps) ** 0.5)
