"""An ensemble in one network: each member is one more context of the same kernels."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from .._utils.aliases import Config
from ..layers import DynamicDense
from ..layers.film import FiLM
from .features import Feature

# The widths of an id's vector, of the context's code and of a member's.
_ID, _CODE, _MEMBER = 32, 32, 8
_RANK = 32
# How differently the members scale and shift the first layer at the start.
_SPREAD = 1.5
# The penalty on the ids' vectors, per training row. It keeps a rare id near the average.
_SHRINKAGE = 0.5
# The arguments of `DynamicDense`, for each `way` that uses it.
_DYNAMIC: dict[str, Config] = {
    "residual": {"residual": True},
    "additive": {},
    "multiplicative": {"mode": "multiplicative"},
}


@dataclass(frozen=True)
class Sizes:
    members: int
    units: int
    depth: int
    bins: int


def members_network(
    features: Sequence[Feature],
    context_columns: Collection[str],
    seen: np.ndarray,
    sizes: Sizes,
    resting: np.ndarray,
    way: str = "residual",
) -> keras.Model:
    """From `[numbers, ids]` to each member's outputs, which start near `resting`.

    `seen` holds the training rows' numbers. Every column enters the first layer, and the context
    then steers each layer in this `way`: a dynamic one, "film", "gate", or for "concat" none.
    """
    counts = [len(feature.categories) for feature in features if feature.embedded]
    # The context's places in each input, after that of the zeros.
    steering = [
        np.flatnonzero([1, *(f.column in context_columns for f in side for _ in range(f.width))])
        for side in ([f for f in features if f.embedded == ids] for ids in (False, True))
    ]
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
    h = _activated(h, context, way)
    for _ in range(sizes.depth - 1):
        h = _layer(h, context, way, sizes.units)
        h = _silu(h) if way in _DYNAMIC else _activated(h, context, way)
    outputs = ops.add(_layer(h, context, way, len(resting)), np.float32(resting))
    return keras.Model([numbers, ids], outputs)


def _layer(h: KerasTensor, context: KerasTensor, way: str, units: int) -> KerasTensor:
    if way not in _DYNAMIC:
        return layers.Dense(units)(h)
    return DynamicDense(units, rank=_RANK, **_DYNAMIC[way])([h, context])


def _silu(h: KerasTensor) -> KerasTensor:
    """SiLU without TensorFlow's custom gradient, which never frees a fit's graph."""
    return h * ops.sigmoid(h)


def _activated(h: KerasTensor, context: KerasTensor, way: str) -> KerasTensor:
    if way == "gate":
        return _silu(h) * layers.Dense(h.shape[-1], "sigmoid")(context)
    if way != "concat":
        h = (film := FiLM())([h, context])
        for kernel in film.weights if h.shape[1] > 1 else ():
            rows = keras.initializers.RandomNormal(stddev=_SPREAD)((_MEMBER, h.shape[-1]))
            kernel.assign(ops.pad(rows, ((0, kernel.shape[0] - _MEMBER), (0, 0))))
    return _silu(h)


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
