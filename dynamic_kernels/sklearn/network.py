"""An ensemble in one network: each member is one more context of the same kernels."""

from dataclasses import dataclass

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ..layers import DynamicDense
from ..layers.film import FiLM

K = dict(
    embed=8,
    code=16,
    member=8,
    rank=16,
    drop=0.1,
    id_drop=0.1,
    pieces=0.5,
    l2=1.0,
    res=1,
    ms=0.5,
    film=1,
)


@dataclass(frozen=True)
class Shape:
    members: int
    units: int
    depth: int
    bins: int
    outputs: int


def members_network(
    inputs: list[np.ndarray], counts: list[int], steering: list[np.ndarray], shape: Shape
) -> keras.Model:
    """From `[numbers, ids]` to each member's outputs. `inputs` are the training rows."""
    numbers = keras.Input(inputs[0].shape[1:], name="numbers")
    ids = keras.Input(inputs[1].shape[1:], dtype="int32", name="ids")
    vectors = _embedded(ids, counts, len(inputs[0]))

    def projected(of_numbers: np.ndarray, of_ids: np.ndarray, units: int) -> KerasTensor:
        plain = ops.take(numbers, of_numbers, axis=1)
        looked_up = layers.Flatten()(ops.take(vectors, of_ids, axis=1))
        h = layers.Dense(units)(ops.concatenate([plain, looked_up], axis=1))
        pieces = _pieces(plain, inputs[0][:, of_numbers], shape.bins)
        if pieces is None:
            return h
        return h + layers.Dense(units, use_bias=False, kernel_initializer="zeros")(pieces)

    def for_each_member(x: KerasTensor) -> KerasTensor:
        return layers.RepeatVector(shape.members)(x)

    h = for_each_member(projected(*(np.arange(len(side)) for side in steering), shape.units))
    # The first column of ids is zeros.
    which = ops.add(ids[:, :1], np.arange(shape.members, dtype="int32"))
    start = keras.initializers.RandomNormal(stddev=K["member"] ** -0.5)
    context = layers.Embedding(shape.members, K["member"], start)(which)
    if any(side.any() for side in steering):
        code = projected(*(np.array([0, *np.flatnonzero(side)]) for side in steering), K["code"])
        context = ops.concatenate([context, for_each_member(code * K["code"] ** -0.5)], axis=2)
    film = FiLM("relu")
    h = film([h, context])
    start = keras.initializers.RandomNormal(stddev=K["ms"])
    for kernel in film.weights:
        kernel.assign(start(kernel.shape) * (np.arange(kernel.shape[0]) < K["member"])[:, None])
    for units in [shape.units] * (shape.depth - 1) + [shape.outputs]:
        h = layers.Dropout(K["drop"])(h) if K["drop"] else h
        last = units is shape.outputs
        h = DynamicDense(
            units,
            None if last else "relu",
            rank=K["rank"],
            residual=bool(K["res"]),
            orthogonal=False,
        )([h, context])
    return keras.Model([numbers, ids], h)


def _embedded(ids: KerasTensor, counts: list[int], rows: int) -> KerasTensor:
    """A vector for each id. An unknown id gets zeros, and so does a random few in training."""
    sizes = np.array([0, *counts], "int32") + 1
    penalty = keras.regularizers.L2(K["l2"] / rows)
    table = layers.Embedding(int(sizes.sum()), K["embed"], embeddings_regularizer=penalty)
    vectors = table(ops.add(ids, (sizes.cumsum() - sizes).astype("int32")))
    vectors = vectors * ops.expand_dims(ops.cast(ops.greater(ids, 0), vectors.dtype), 2)
    return layers.Dropout(K["id_drop"], noise_shape=(None, None, 1))(vectors)


def _pieces(numbers: KerasTensor, seen: np.ndarray, bins: int) -> KerasTensor | None:
    """A ramp over each bin of each column (Gorishniy et al. 2022), so any curve is linear in them."""
    edges = [np.unique(np.quantile(column, np.linspace(0, 1, bins + 1))) for column in seen.T]
    ramps = [(i, *pair) for i, e in enumerate(edges) if len(e) > 2 for pair in zip(e, e[1:])]
    if not ramps:
        return None
    columns, low, high = map(np.array, zip(*ramps, strict=True))
    centered = ops.subtract(
        ops.take(numbers, columns, axis=1), ((low + high) / 2).astype("float32")
    )
    slopes = (1 / np.maximum(high - low, 1e-4)).astype("float32")
    return ops.clip(ops.multiply(centered, slopes), -0.5, 0.5) * (
        K["pieces"] / max(1, len(ramps) / 64) ** 0.5
    )
