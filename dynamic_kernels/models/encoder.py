"""From a raw context to the few numbers that steer a network."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .._utils import checks
from .._utils.aliases import Config, Sizes
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, as_rows, read, to_numpy

# Training steps without a new extreme, after which the range is final.
PATIENCE = 1000
_FAR = float(np.finfo("float32").max)


@register
class ContextEncoder(keras.layers.Layer):
    """A small network from a context in raw units to `units` numbers.

    It maps each column's range to -1 to 1, passes that through dense layers with a sine as their
    activation, and ends with a linear layer. So its output is bounded, whatever the context.

    Training finds the range, and keeps it for good once 1,000 steps in a row have not widened it.
    `adapt` fixes it at once. Call that if your own loop does not pass `training=True`.

    Args:
        units: The width of the output.
        hidden: The width of each sine layer.
        frequency: How fast the first layer's sines start out, in radians per half range. Raise it
            for a context that is finely sampled and changes the rule quickly.

    Input shape:
        (batch, ..., D).

    Output shape:
        (batch, ..., units).

    Examples:
        >>> import numpy as np, dynamic_kernels as dk
        >>> year_and_viscosity = np.array([[1990, 0.001], [2020, 0.003]])
        >>> encoder = dk.ContextEncoder(4)
        >>> encoder.adapt(year_and_viscosity)
        >>> tuple(encoder(year_and_viscosity).shape)
        (2, 4)
    """

    def __init__(
        self, units: int = 8, *, hidden: Sizes = (32, 32, 32), frequency: float = 3.0, **kwargs: Any
    ) -> None:
        # Half precision cannot tell one year from the next.
        super().__init__(**kwargs, autocast=False)
        self.units = checks.whole_number("units", units)
        self.hidden = checks.whole_numbers("hidden", hidden)
        self.frequency = checks.positive("frequency", frequency)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        width = checks.known_width("context", input_shape)
        # With the low end above the high one, a column has no range yet.
        self.low, self.high, self.patience = (
            self.add_weight(
                name=name,
                shape=shape,
                initializer=keras.initializers.Constant(start),
                trainable=False,
                autocast=False,
                aggregation="only_first_replica",
            )
            for name, shape, start in (
                ("low", (width,), 1),
                ("high", (width,), -1),
                ("patience", (), PATIENCE),
            )
        )
        fastest = self.frequency / math.sqrt(width)
        options = {
            "kernel_initializer": keras.initializers.RandomUniform(-fastest, fastest),
            "bias_initializer": keras.initializers.RandomUniform(-math.pi, math.pi),
        }
        self.stack: list[keras.Layer] = []
        for units in (*self.hidden, self.units):
            name = f"dense_{len(self.stack)}"
            layer = keras.layers.Dense(units, **options, dtype=self.variable_dtype, name=name)
            layer.build((None, width))
            self.stack.append(layer)
            width, options = units, {}

    def adapt(self, data: ArrayLike | Iterable[Tensor]) -> None:
        """Fix each column's range, from an array of contexts or from batches of them."""
        whole = hasattr(data, "shape") or isinstance(data, list | tuple)
        extremes = []
        for batch in [data] if whole else data:  # type: ignore[union-attr]
            values = np.asarray(to_numpy(batch) if ops.is_tensor(batch) else batch, "float64")
            width = self._checked_width(values.shape)
            if not np.isfinite(values).all():
                raise ValueError("The contexts must be finite. Received: NaN or infinity")
            if len(rows := values.reshape(-1, width)):
                extremes += [rows.min(axis=0), rows.max(axis=0)]
        if not extremes:
            raise ValueError("`adapt` needs at least one context. Received: none")
        if not self.built:
            self.build((None, width))
        self.low.assign(np.min(extremes, axis=0))
        self.high.assign(np.max(extremes, axis=0))
        self.patience.assign(0)

    def _checked_width(self, shape: Shape) -> int:
        return checks.known_width("context", shape, self.low.shape[0] if self.built else None)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._checked_width(input_shape)
        return (*input_shape[:-1], self.units)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        self._checked_width(tuple(inputs.shape))
        h = ops.cast(ops.convert_to_tensor(inputs, sparse=False), self.variable_dtype)
        low, high = read(self.low), read(self.high)
        if training and self.trainable:
            low, high = self._widened(low, high, ops.stop_gradient(h), mask)
        h = (h - (low + high) / 2) / ops.where(high > low, (high - low) / 2, ops.ones_like(low))
        for layer in self.stack[:-1]:
            h = ops.sin(layer(h))
        return ops.cast(self.stack[-1](h), self.compute_dtype)

    def _widened(
        self, low: Tensor, high: Tensor, context: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Store and return the range with this batch in it."""
        patience = read(self.patience)
        counts = ops.logical_and(ops.isfinite(context), patience > 0)
        if mask is not None:
            counts = ops.logical_and(counts, ops.expand_dims(mask, -1))
        # The range so far joins as two more rows, which also serves an empty batch.
        counts = ops.concatenate([as_rows(counts), ops.stack([low <= high] * 2)])
        rows = ops.concatenate([as_rows(context), ops.stack([low, high])])
        far, known = ops.ones_like(rows) * _FAR, ops.any(counts, axis=0)
        lowest = ops.where(known, ops.min(ops.where(counts, rows, far), axis=0), low)
        highest = ops.where(known, ops.max(ops.where(counts, rows, -far), axis=0), high)
        wider = ops.any(ops.logical_or(ops.not_equal(lowest, low), ops.not_equal(highest, high)))
        self.low.assign(lowest)
        self.high.assign(highest)
        self.patience.assign(
            ops.where(wider, ops.ones_like(patience) * PATIENCE, ops.relu(patience - 1))
        )
        return lowest, highest

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "hidden": list(self.hidden),
            "frequency": self.frequency,
        }
