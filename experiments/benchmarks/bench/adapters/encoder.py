"""A BERT encoder of stock layers, with room for LoRA on its queries and values.

KerasHub's has no place for the rival: a LoRA that is never merged, with a pair for each row.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np
from keras import layers, ops

LORA_RANK = 8


@dataclass(frozen=True)
class Size:
    blocks: int
    width: int
    heads: int
    vocabulary: int = 30_522
    positions: int = 512

    @property
    def upper_half(self) -> str:
        """An expression for the layers of the later blocks."""
        return f"layer-({'|'.join(map(str, range(self.blocks // 2, self.blocks)))})-"


MINILM = Size(blocks=6, width=384, heads=12)
DISTILBERT = Size(blocks=6, width=768, heads=12)
TINY = Size(blocks=1, width=16, heads=2, vocabulary=50, positions=32)


class LowRank(keras.Layer):
    """LoRA's term xAB (Hu et al. 2021). With several contexts, each row gathers its own pair."""

    def __init__(self, contexts: int, name: str) -> None:
        super().__init__(name=name)
        self.contexts = contexts

    def build(self, x_shape: tuple[int, ...], ids_shape: tuple[int, ...]) -> None:
        width = x_shape[-1]
        uniform = keras.initializers.RandomUniform(-(width**-0.5), width**-0.5)
        self.a = self.add_weight((self.contexts, width, LORA_RANK), uniform, name="a")
        self.b = self.add_weight((self.contexts, LORA_RANK, width), "zeros", name="b")

    def call(self, x: keras.KerasTensor, ids: keras.KerasTensor) -> keras.KerasTensor:
        if self.contexts == 1:
            return ops.matmul(ops.matmul(x, self.a[0]), self.b[0])
        return ops.matmul(ops.matmul(x, ops.take(self.a, ids, 0)), ops.take(self.b, ids, 0))


def encoder(size: Size, length: int, lora_contexts: int = 0, lora_layers: str = "") -> keras.Model:
    """From tokens, with 0 as padding, to the mean of their last states. Only LoRA trains.

    With `lora_contexts`, the model takes `[tokens, ids]`. LoRA is on the queries and values whose
    names match `lora_layers`.
    """
    tokens, ids = keras.Input((length,), dtype="int32"), keras.Input((), dtype="int32")
    present = ops.not_equal(tokens, 0)

    def dense(x: keras.KerasTensor, name: str, factor: int = 1) -> keras.KerasTensor:
        return layers.Dense(factor * size.width, name=name, trainable=False)(x)

    def normalized(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        return layers.LayerNormalization(epsilon=1e-12, name=name, trainable=False)(x)

    def embedded(indices: keras.KerasTensor, rows: int, name: str) -> keras.KerasTensor:
        return layers.Embedding(rows, size.width, name=name, trainable=False)(indices)

    def heads(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        h = dense(x, name)
        if lora_contexts and not name.endswith("key") and re.search(lora_layers, name):
            h += LowRank(lora_contexts, name=f"{name}-lora")(x, ids)
        return ops.reshape(h, (-1, length, size.heads, size.width // size.heads))

    # The published checkpoint's names, with hyphens for its dots, which PyTorch refuses.
    x = embedded(tokens, size.vocabulary, "embeddings-word_embeddings")
    places = ops.cumsum(ops.ones_like(tokens), axis=1) - 1
    x += embedded(places, size.positions, "embeddings-position_embeddings")
    x += embedded(ops.zeros_like(tokens), 2, "embeddings-token_type_embeddings")
    x = normalized(x, "embeddings-LayerNorm")
    padding = ops.where(present, 0.0, -1e9)[:, None, None, :]
    for block in (f"encoder-layer-{index}" for index in range(size.blocks)):
        q, k, v = (heads(x, f"{block}-attention-self-{n}") for n in ("query", "key", "value"))
        scores = ops.einsum("bthd,bshd->bhts", q, k) * (size.width // size.heads) ** -0.5
        mixed = ops.einsum("bhts,bshd->bthd", ops.softmax(scores + padding), v)
        mixed = ops.reshape(mixed, (-1, length, size.width))
        x += dense(mixed, f"{block}-attention-output-dense")
        x = normalized(x, f"{block}-attention-output-LayerNorm")
        inner = ops.gelu(dense(x, f"{block}-intermediate-dense", 4), approximate=False)
        x = normalized(x + dense(inner, f"{block}-output-dense"), f"{block}-output-LayerNorm")
    weights = ops.cast(present, x.dtype)[:, :, None]
    pooled = ops.sum(x * weights, axis=1) / ops.sum(weights, axis=1)
    return keras.Model([tokens, ids] if lora_contexts else tokens, pooled, name="encoder")


def checkpoint_of(model: keras.Model) -> dict[str, np.ndarray]:
    """The frozen weights, as PyTorch names and lays them out."""
    return {name: _swapped(w, ops.convert_to_numpy(w)) for name, w in _frozen(model).items()}


def loaded(model: keras.Model, checkpoint: Mapping[str, np.ndarray]) -> keras.Model:
    for name, weight in _frozen(model).items():
        weight.assign(_swapped(weight, checkpoint[name]))
    return model


def _frozen(model: keras.Model) -> dict[str, keras.Variable]:
    return {
        f"{layer.name.replace('-', '.')}.{part}": weight
        for layer in model.layers
        for part, weight in zip(("weight", "bias"), layer.non_trainable_weights, strict=False)
    }


def _swapped(weight: keras.Variable, value: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(value.T if weight.name == "kernel" else value)
