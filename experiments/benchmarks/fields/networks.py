"""The networks. They share an encoder and an activation, and differ in how the context enters."""

import functools
import math
from typing import Any, NamedTuple

import keras
from keras import layers, ops

import dynamic_kernels as dk

from ...common.harness.models import matched_width
from .settings import EQUAL_WEIGHTS, HIDDEN_LAYERS, LEAN_RANK, LEAN_WIDTH, OURS, WIDTH_VIEWS

ACTIVATION = "silu"
CODE_WIDTH = 16
# The size of a hypernetwork's first kernels, beside the shared one's. Chosen as our recipe was.
HYPERNETWORK_SCALE = 0.2


class Plan(NamedTuple):
    """One network. `sizes` holds the widths of x, the context and the output."""

    model: str
    sizes: tuple[int, int, int]
    width: int
    rank: int | None = None


class Joined(layers.Layer):
    """`Dense` on the concatenation, with the context's part computed once per snapshot."""

    takes_context = True

    def __init__(self, units: int, activation: str | None) -> None:
        super().__init__()
        self.units, self.activation = units, keras.activations.get(activation)

    def build(self, shapes: Any) -> None:
        self.kernel = self.add_weight((shapes[0][-1] + shapes[1][-1], self.units), "glorot_uniform")
        self.bias = self.add_weight((self.units,), "zeros")

    def compute_output_shape(self, shapes: Any) -> tuple[int | None, ...]:
        return (*shapes[0][:-1], self.units)

    def call(self, inputs: Any) -> Any:
        x, context = inputs
        of_x, of_context = self.kernel[: x.shape[-1]], self.kernel[x.shape[-1] :]
        return self.activation(ops.matmul(x, of_x) + (context @ of_context + self.bias)[:, None])


class Hyper(Joined):
    """A layer whose whole kernel and bias are linear in the context."""

    def build(self, shapes: Any) -> None:
        rows, code = shapes[0][-1], shapes[1][-1]
        small = keras.initializers.RandomNormal(stddev=HYPERNETWORK_SCALE / math.sqrt(code * rows))
        self.kernel = self.add_weight((rows, self.units), "glorot_uniform")
        self.bias = self.add_weight((self.units,), "zeros")
        self.kernels = self.add_weight((code, rows * self.units), small)
        self.biases = self.add_weight((code, self.units), "zeros")

    def call(self, inputs: Any) -> Any:
        x, context = inputs
        own = ops.reshape(ops.matmul(context, self.kernels), (-1, *self.kernel.shape))
        bias = ops.matmul(context, self.biases) + self.bias
        return self.activation(x @ (own + self.kernel) + bias[:, None])


def build(plan: Plan) -> keras.Model:
    """Return a model on x of shape (snapshots, points, N) and a context per snapshot."""
    inputs, context, outputs = plan.sizes
    units = [plan.width] * HIDDEN_LAYERS + [outputs]
    if plan.model == OURS:
        model = dk.DynamicMLP(units, rank=plan.rank)
    else:
        encoder = None if plan.model == "concat_raw" else dk.ContextEncoder(CODE_WIDTH)
        stack = [each for n, width in enumerate(units) for each in _layers(plan.model, n, width)]
        model = dk.Sequential(stack, encoder)
    model.build([(None, None, inputs), (None, context)])
    return model


def _layers(model: str, index: int, width: int) -> list[keras.Layer]:
    activation = ACTIVATION if index < HIDDEN_LAYERS else None
    if model == "hypernetwork":
        return [Hyper(width, activation)]
    if model == "shift" or model.startswith("concat") and not index:
        return [Joined(width, activation)]
    if model == "film" and activation:
        return [layers.Dense(width), dk.FiLM(activation)]
    return [layers.Dense(width, activation)]


@functools.cache
def weight_count(plan: Plan) -> int:
    return sum(math.prod(weight.shape) for weight in build(plan).trainable_weights)


def budget(sizes: tuple[int, int, int]) -> int:
    """The weights that every model gets at equal weights."""
    return weight_count(plan_for(OURS, EQUAL_WEIGHTS, sizes))


@functools.cache
def plan_for(model: str, view: str, sizes: tuple[int, int, int]) -> Plan:
    if view in WIDTH_VIEWS:
        return Plan(model, sizes, WIDTH_VIEWS[view])
    if model == OURS:
        return Plan(model, sizes, LEAN_WIDTH, LEAN_RANK)
    width = matched_width(lambda w: build(Plan(model, sizes, w)), budget(sizes))
    return Plan(model, sizes, width)
