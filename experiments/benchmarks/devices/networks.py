"""One GRU and a linear output, in four forms that differ in how the knobs enter."""

from typing import Any, NamedTuple

import keras
from keras import layers, ops

import dynamic_kernels as dk

from .settings import ADAM, CONCAT, OURS, STREAMS


class Plan(NamedTuple):
    model: str
    units: int
    knobs: int
    encoder: bool


class Rival(layers.Layer):
    """A GRU with its output, which keeps each stream's state between calls.

    Keras' own `stateful=True` loses the state between compiled steps on JAX.
    """

    takes_context = stateful = True

    def __init__(self, units: int) -> None:
        super().__init__()
        self.units = units
        self.state = self.add_weight((STREAMS, units), "zeros", trainable=False)

    def reset_state(self) -> None:
        self.state.assign(ops.zeros(self.state.shape))

    def compute_output_shape(self, shapes: Any) -> tuple[int | None, ...]:
        return (*shapes[0][:2], 1)

    def call(self, inputs: Any) -> Any:
        x, c = inputs
        y, state = self.run(x, c, ops.copy(ops.convert_to_tensor(self.state)))
        self.state.assign(state)
        return y

    def run(self, x: Any, c: Any, state: Any) -> tuple[Any, Any]:
        raise NotImplementedError


class Concatenation(Rival):
    """Keras' GRU, with the knobs joined to each sample."""

    def build(self, shapes: Any) -> None:
        self.gru = layers.GRU(self.units, return_sequences=True, return_state=True)
        self.gru.build((STREAMS, None, 1 + shapes[1][-1]))
        self.last = layers.Dense(1)
        self.last.build((STREAMS, None, self.units))

    def run(self, x: Any, c: Any, state: Any) -> tuple[Any, Any]:
        joined = ops.concatenate([x, c[:, None] * ops.ones_like(x)], axis=-1)
        h, state = self.gru(joined, initial_state=state)
        return self.last(h), state


class Hypernetwork(Rival):
    """Every kernel and bias is linear in the knobs. It starts as Keras' GRU does."""

    def build(self, shapes: Any) -> None:
        gates = 3 * self.units
        kernels = [(1, gates), (self.units, gates), (self.units, 1)]
        initializers = ["glorot_uniform", "orthogonal", "glorot_uniform"]
        self.kernels = [self.add_weight(*each) for each in zip(kernels, initializers, strict=True)]
        self.biases = [self.add_weight((columns,), "zeros") for _, columns in kernels]
        width = shapes[1][-1]
        self.shifts = [self.add_weight((width, columns), "zeros") for _, columns in kernels]
        self.slopes = [self.add_weight((width, self.steered(*each)), "zeros") for each in kernels]

    def steered(self, rows: int, columns: int) -> int:
        """How many numbers the knobs set in a kernel."""
        return rows * columns

    def kernel_for(self, kernel: Any, amounts: Any) -> Any:
        return ops.reshape(amounts, (-1, *kernel.shape)) + kernel

    def run(self, x: Any, c: Any, state: Any) -> tuple[Any, Any]:
        first, recurrent, last = (
            self.kernel_for(kernel, ops.matmul(c, slope))
            for kernel, slope in zip(self.kernels, self.slopes, strict=True)
        )
        first_shift, recurrent_shift, last_shift = (ops.matmul(c, each) for each in self.shifts)
        first_bias, recurrent_bias, last_bias = map(ops.convert_to_tensor, self.biases)

        def step(h: Any, projected: Any) -> tuple[Any, Any]:
            x_keep, x_reset, x_new = ops.split(projected, 3, axis=-1)
            # With the two added beforehand, XLA's backward pass takes three times as long.
            recurred = ops.squeeze(h[:, None] @ recurrent, 1) + recurrent_bias + recurrent_shift
            h_keep, h_reset, h_new = ops.split(recurred, 3, axis=-1)
            keep, reset = ops.sigmoid(x_keep + h_keep), ops.sigmoid(x_reset + h_reset)
            h = keep * h + (1 - keep) * ops.tanh(x_new + reset * h_new)
            return h, h

        projected = ops.swapaxes(x, 0, 1) * first[:, 0] + first_shift + first_bias
        state, h = ops.scan(step, state, projected)
        y = ops.sum(h * last[..., 0], axis=-1, keepdims=True) + last_shift + last_bias
        return ops.swapaxes(y, 0, 1), state


class FiLM(Hypernetwork):
    """The knobs scale and shift both kernels' products, and the GRU's output."""

    def steered(self, rows: int, columns: int) -> int:
        return rows if columns == 1 else columns

    def kernel_for(self, kernel: Any, amounts: Any) -> Any:
        return ops.expand_dims(1 + amounts, 2 if kernel.shape[1] == 1 else 1) * kernel


RIVALS = {CONCAT: Concatenation, "film": FiLM, "hypernetwork": Hypernetwork}


def build(plan: Plan) -> keras.Model:
    """Return a stateful model on x of shape (streams, samples, 1), and a row of knobs for each."""
    form = plan.model.removesuffix(ADAM)
    if form == OURS:
        gru = dk.DynamicGRU(plan.units, return_sequences=True, stateful=True)
        stack = [gru, dk.DynamicDense(1, residual=True)]
    else:
        stack = [RIVALS[form](plan.units)]
    encoder = None
    if plan.encoder:
        hidden = [layers.Dense(32, "silu") for _ in range(2)]
        encoder = keras.Sequential([*hidden, layers.Dense(8)])
    model = dk.Sequential(stack, encoder)
    model.build([(STREAMS, None, 1), (STREAMS, plan.knobs)])
    return model
