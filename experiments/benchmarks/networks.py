"""The networks of `fields` and `simulations`. They differ in how the context enters."""

import math
from typing import Any, NamedTuple

import keras
from keras import layers, ops

import dynamic_kernels as dk

ACTIVATION = "silu"
CODE_WIDTH = 16
# The size of a hypernetwork's first kernels, beside the shared one's.
# It was tuned on the same problems as `DynamicMLP`.
HYPERNETWORK_SCALE = 0.2


class Plan(NamedTuple):
    """One network. `sizes` holds the widths of x, the context and the output."""

    model: str
    sizes: tuple[int, int, int]
    width: int
    rank: int | None = None
    depth: int = 3  # the number of hidden layers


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
    hidden = [plan.width] * plan.depth
    if plan.model == "deeponet":
        return _deeponet(plan)
    if plan.model == "dynamic":
        model = dk.DynamicMLP([*hidden, outputs], rank=plan.rank)
    else:
        encoder = None if plan.model == "concat_raw" else dk.ContextEncoder(CODE_WIDTH)
        stack = [each for n in range(plan.depth + 1) for each in _layers(plan, n)]
        model = dk.Sequential(stack, encoder)
    model.build([(None, None, inputs), (None, context)])
    return model


def _layers(plan: Plan, index: int) -> list[keras.Layer]:
    width, activation = (plan.width, ACTIVATION) if index < plan.depth else (plan.sizes[2], None)
    if plan.model == "hypernetwork":
        return [Hyper(width, activation)]
    if plan.model == "shift" or plan.model.startswith("concat") and not index:
        return [Joined(width, activation)]
    if plan.model == "film" and activation:
        return [layers.Dense(width), dk.FiLM(activation)]
    return [layers.Dense(width, activation)]


def _deeponet(plan: Plan) -> keras.Model:
    """Lu et al. (2021), unstacked and with a bias. The quantities share the trunk."""

    def dense(h: keras.KerasTensor, units: int) -> keras.KerasTensor:
        for _ in range(plan.depth):
            h = layers.Dense(plan.width, ACTIVATION)(h)
        return layers.Dense(units)(h)

    axes, parameters, quantities = plan.sizes
    x, c = keras.Input((None, axes)), keras.Input((parameters,))
    trunk = ops.silu(dense(x, plan.width))
    branch = layers.Reshape((plan.width, quantities))(dense(c, plan.width * quantities))
    bias = layers.Dense(quantities)(ops.zeros_like(c[:, None, :1]))
    return keras.Model([x, c], ops.matmul(trunk, branch) + bias)
