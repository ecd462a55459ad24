"""The networks that commands compare. They differ only in how the context enters."""

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import KerasTensor, layers, ops

import dynamic_kernels as dk

from .names import FACTORED

EMBEDDING_WIDTH = 8
EXPERTS = 4
HYPERNETWORK_CODE = 8
WIDTHS = range(4, 1024)


@dataclass(frozen=True)
class Architecture:
    """What the networks of one comparison share.

    Attributes:
        hidden: The width of each hidden layer.
        outputs: The width of the last layer, which is linear and in float32.
        activation: Of the hidden layers.
        input_dropout: The rate on x.
        wide_concat: Make `concat`'s hidden layers wider by the context's width (Eq. 47).
        hidden_bias: Whether the hidden layers have a bias. A gate's own map always has one.
        output_bias: Whether the last layer has.
        dynamic: Keyword arguments of the hidden `DynamicDense` layers, such as `rank`.
        dynamic_output: Those of the last layer, or None for an ordinary `Dense` there, unless
            that would leave the network with no dynamic layer.
    """

    hidden: Sequence[int]
    outputs: int
    activation: str = "relu"
    input_dropout: float = 0.0
    wide_concat: bool = False
    hidden_bias: bool = True
    output_bias: bool = True
    dynamic: Mapping[str, Any] = field(default_factory=dict)
    dynamic_output: Mapping[str, Any] | None = None


def model_of(
    network: Callable[[KerasTensor, KerasTensor], KerasTensor], shape: Sequence[int], width: int
) -> keras.Model:
    """Return a model that applies `network` to an x of `shape` and a context of `width`."""
    inputs = [keras.Input(shape, name="x"), keras.Input((width,), name="context")]
    return keras.Model(inputs, network(*inputs))


def build(name: str, input_dim: int, context_dim: int, architecture: Architecture) -> keras.Model:
    """Return the network `name`. Each takes `[x, context]`, even if it reads only one."""
    return model_of(lambda x, c: apply(name, x, c, architecture), (input_dim,), context_dim)


def apply(name: str, x: KerasTensor, context: KerasTensor, plan: Architecture) -> KerasTensor:
    """Return the output of the network `name`, for a model with its own encoders in front."""
    h = layers.Dropout(plan.input_dropout)(x) if plan.input_dropout else x
    extra = context.shape[-1] if name == "concat" and plan.wide_concat else 0
    if name == "context":
        h = context
    elif name == "concat":
        h, name = layers.Concatenate()([h, context]), "x"
    dense = {"activation": plan.activation, "use_bias": plan.hidden_bias}
    for width in plan.hidden:
        h = layer(name, h, context, width + extra, plan.dynamic, **dense)
    if not plan.hidden:
        h = dk.FiLM()([h, context]) if name == "film" else _gated(name, h, context)
    last = plan.dynamic if plan.dynamic_output is None and not plan.hidden else plan.dynamic_output
    name = name if name in FACTORED and last is not None else "x"
    return layer(name, h, context, plan.outputs, last, use_bias=plan.output_bias, dtype="float32")


def layer(
    name: str,
    h: KerasTensor,
    context: KerasTensor,
    units: int,
    dynamic: Mapping[str, Any] | None = None,
    **dense: Any,
) -> KerasTensor:
    """Apply one layer that takes the context in the named way.

    `dynamic` holds the arguments that only `DynamicDense` has, and `dense` those that `Dense` has.
    """
    if name in FACTORED:
        form: dict[str, Any] = {"residual": True} if name == "residual" else {"mode": name}
        return dk.DynamicDense(units, **form, **(dynamic or {}), **dense)([h, context])
    if name == "mixture":
        return _combination(h, layers.Dense(EXPERTS, "softmax")(context), units)
    if name == "hypernetwork":
        # Its output, a kernel, is linear in its last hidden layer. Using that avoids a kernel
        # per sample, which would make this peer many times slower than it need be.
        code = layers.Dense(HYPERNETWORK_CODE, "tanh")(context)
        return _combination(h, code / HYPERNETWORK_CODE, units) + layers.Dense(units)(h)
    if name == "film":
        film = dk.FiLM(dense.pop("activation", None))
        return film([layers.Dense(units, **dense)(h), context])
    if name == "concat":
        h = layers.Concatenate()([h, context])
    return _gated(name, layers.Dense(units, **dense)(h), context)


def embedded(ids: KerasTensor, count: int, initializer: str = "uniform") -> KerasTensor:
    """Return a row's embeddings side by side, for ids of shape (B, K) below `count`."""
    return layers.Flatten()(layers.Embedding(count, EMBEDDING_WIDTH, initializer)(ids))


def matched_width(weights_at: Callable[[int], int], budget: int) -> int:
    """Return the width at which a network has the nearest to `budget` weights."""
    excess = functools.cache(lambda width: weights_at(width) - budget)
    above = bisect.bisect_left(WIDTHS, 0, key=excess)
    return min(WIDTHS[max(above - 1, 0) : above + 1], key=lambda width: abs(excess(width)))


def _gated(name: str, h: KerasTensor, context: KerasTensor) -> KerasTensor:
    """Apply `gate` to a layer's output. Every other network leaves it as it is."""
    if name != "gate":
        return h
    return layers.Multiply()([h, layers.Dense(h.shape[-1], "sigmoid")(context)])


def _combination(h: KerasTensor, shares: KerasTensor, units: int) -> KerasTensor:
    """Multiply h by a weighted sum of kernels, with each sample's weights in `shares`."""
    count = shares.shape[-1]
    each = ops.reshape(layers.Dense(count * units)(h), (-1, count, units))
    return ops.sum(each * ops.expand_dims(shares, -1), axis=1)
