"""Every layer, with its defaults, against its namesake on the concatenation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

import contextual_neurons as cn
import dynamic_kernels as dk

from ...common.harness.models import model_of
from .steps import training_step
from .timing import Effort, Row, race

HEADS = 4


class Size(NamedTuple):
    width: int  # of the input and of the output
    context: int
    batch: int
    # The positions along each axis, for inputs with one, two and three such axes.
    lengths: tuple[int, int, int]


SIZES = {"small": Size(16, 4, 32, (256, 16, 6)), "large": Size(256, 32, 16, (64, 12, 4))}
QUICK_SIZE = Size(8, 2, 2, (3, 3, 3))
# Each layer's number of axes with positions.
LAYERS = {
    "DynamicDense": 0,
    **{f"DynamicConv{n}D": n for n in (1, 2, 3)},
    **{f"DynamicConv{n}DTranspose": n for n in (1, 2)},
    **{f"Dynamic{kind}Conv{n}D": n for kind in ("Depthwise", "Separable") for n in (1, 2)},
    **dict.fromkeys(["DynamicLSTM", "DynamicGRU", "Bidirectional"], 1),
    "DynamicMultiHeadAttention": 1,
    "ContextualDense": 0,
    **{f"ContextualConv{n}D": n for n in (1, 2)},
}


def _layer(kind: type, width: int) -> keras.Layer:
    name = kind.__name__
    if name == "Bidirectional":
        return kind(_layer(dk.DynamicGRU if kind is dk.Bidirectional else layers.GRU, width))
    if name.endswith("Attention"):
        return kind(HEADS, width // HEADS, output_shape=width)
    if "Depthwise" in name:
        return kind(3, padding="same")
    if "Conv" in name:
        return kind(width, 3, padding="same")
    return kind(width) if name.endswith("Dense") else kind(width, return_sequences=True)


def _concatenated(x: Any, c: Any) -> Any:
    middle = tuple(x.shape[1:-1])
    spread = ops.reshape(c, (-1, *[1] * len(middle), c.shape[-1]))
    return ops.concatenate([x, ops.tile(spread, (1, *middle, 1))], axis=-1)


def _model(kind: type, shape: tuple[int, ...], size: Size) -> keras.Model:
    layer = _layer(kind, size.width)

    def network(x: Any, c: Any) -> Any:
        if isinstance(layer, dk.DynamicMultiHeadAttention):
            return layer(x, x, context=c)
        if getattr(layer, "takes_context", False):
            return layer([x, c])
        joined = _concatenated(x, c)
        return layer(joined, joined) if kind is layers.MultiHeadAttention else layer(joined)

    return model_of(network, shape, size.context)


def case(name: str, label: str, size: Size, xla: bool, effort: Effort) -> list[Row]:
    """A training step under Adam."""
    axes = LAYERS[name]
    shape = (*size.lengths[axes - 1 : axes] * axes, size.width)
    # A dense layer has no positions, so it gets more samples.
    batch, random = size.batch * (1 if axes else 8), np.random.default_rng(0)
    stock = getattr(layers, name.removeprefix("Dynamic").removeprefix("Contextual"))
    steps = {}
    for key, kind in (("concat", stock), (name, getattr(dk, name, None) or getattr(cn, name))):
        model = _model(kind, shape, size)
        shapes = shape, (size.context,), model.output.shape[1:]
        x, c, y = (random.standard_normal((batch, *each), np.float32) for each in shapes)
        steps[key] = training_step(model, [([x, c], y)], keras.optimizers.Adam(), xla=xla)
    return race(f"{name}, {label}", steps, effort.lighter(8 if axes else 1))


def suite(effort: Effort) -> Iterator[Row]:
    for label, size in ({"quick": QUICK_SIZE} if effort.quick else SIZES).items():
        for name in LAYERS:
            yield from case(name, label, size, False, effort)
