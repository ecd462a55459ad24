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
from .._utils.keras_private import in_stateless_scope, is_eager, value_outside_traces
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, as_rows, read, to_numpy
from ..layers.migration import Store
from . import ranges
from .ranges import ROWS, Ranges

FASTEST, SLOWEST_PACE = 3.0, 0.08
# Where training shows the contexts only batch by batch, there are taken to be this many.
MANY = 10_000


def _pace(contexts: int, columns: int) -> float:
    """Quick sines need contexts close together, or they swing freely between them."""
    return float(np.clip(contexts / 100 * 6.0 ** (1 - columns), SLOWEST_PACE, 1))


@register
class ContextEncoder(keras.layers.Layer):
    """A small network from a context in raw units to `units` numbers.

    It maps each column's range to -1 to 1, passes that through dense layers with a sine as their
    activation, and ends with a linear layer. So its output is bounded, whatever the context.

    A column gets its range once, and keeps it. The `fit` of a `dk.Sequential` or `DynamicMLP`
    takes it from all the data. In any other model the first few hundred training rows give it,
    unless you call `adapt`. A column that is constant is ignored, until training varies it.

    Args:
        units: The width of the output.
        hidden: The width of each sine layer.
        frequency: How fast the first layer's sines start out, in radians per half range. By
            default from 3 for many contexts in few columns to 0.24 for few in many. Below 3, a
            quarter of them then see a positive column of a wide range as a logarithm.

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
        self,
        units: int = 8,
        *,
        hidden: Sizes = (32, 32, 32),
        frequency: float | None = None,
        **kwargs: Any,
    ) -> None:
        # Half precision cannot tell one year from the next.
        super().__init__(**kwargs, autocast=False)
        self.units = checks.whole_number("units", units)
        self.hidden = checks.whole_numbers("hidden", hidden)
        self.frequency = checks.positive_or_none("frequency", frequency)
        self.supports_masking = True
        self._watching = True

    def build(self, input_shape: Shape) -> None:
        width = checks.known_width("context", input_shape)
        # `told` is 1 once `training=True` has said which contexts are for training, and 2 once
        # `adapt` or `fit` has.
        self.low, self.high, self.rows, self.pace, self.told = (
            self.add_weight(
                name=name,
                shape=shape,
                initializer=keras.initializers.Constant(start),
                trainable=False,
                autocast=False,
                aggregation="only_first_replica",
            )
            for name, shape, start in (
                ("low", (width,), 0),
                ("high", (width,), 0),
                ("rows", (width,), 0),
                ("pace", (), 1 if self.frequency else _pace(MANY, width)),
                ("told", (), 0),
            )
        )
        fastest = (self.frequency or FASTEST) / math.sqrt(width)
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
        """Fix each column's range anew, from an array of contexts or from batches of them."""
        whole = hasattr(data, "shape") or isinstance(data, list | tuple)
        self._take([data] if whole else data, self.variable_dtype, anew=True)  # type: ignore

    def before_fit(self, batches: Iterable[Tensor]) -> None:
        """Give a range to each column that has none. `fit` rounds its data to `floatx`."""
        if not self.built or (to_numpy(self.rows) < ROWS).any():
            self._take(batches, min(self.variable_dtype, keras.config.floatx()), anew=False)

    def _take(self, batches: Iterable[Tensor], dtype: str, anew: bool) -> None:
        low, high, count = ranges.of_batches(batches, dtype)
        if not self.built:
            self.build((None, len(low)))
        self._checked_width((None, len(low)))
        old_low, old_high, rows = (to_numpy(each) for each in (self.low, self.high, self.rows))
        if not anew and (rows >= ROWS).any():
            # As in `ranges.widened`, a column that begins to vary late keeps its centre.
            centre = (old_low + old_high) / 2
            reach = np.maximum(high - centre, centre - low)
            late = (rows < ROWS) & (reach > ranges.ROUNDING * np.abs(centre))
            low = np.where(late, centre - reach, old_low)
            high = np.where(late, centre + reach, old_high)
        elif not self.frequency:
            # Two rows are a range's ends, rather than the contexts themselves.
            self.pace.assign(_pace(count if count > 2 else MANY, int(np.sum(high > low))))
        self.low.assign(low)
        self.high.assign(high)
        self.rows.assign(np.where(high > low, ROWS, 1))
        self.told.assign(2)
        self._watching = False

    def _checked_width(self, shape: Shape) -> int:
        return checks.known_width("context", shape, self.low.shape[0] if self.built else None)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._checked_width(input_shape)
        return (*input_shape[:-1], self.units)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        self._checked_width(tuple(inputs.shape))
        context = ops.cast(ops.convert_to_tensor(inputs, sparse=False), self.variable_dtype)
        known, told = Ranges(*map(read, (self.low, self.high, self.rows))), read(self.told)
        if training or (training is None and self._may_train_untold()):
            counts = ops.ones_like(context, "bool")
            if mask is not None:
                counts = ops.logical_and(counts, ops.expand_dims(mask, -1))
            if training:
                self.told.assign(told := ops.maximum(told, 1))
                # After that, another fixed value in a constant column is no sign that it varies.
                differs = ops.any(ops.not_equal(as_rows(context), as_rows(context)[:1]), axis=0)
                settled = ops.logical_and(told > 1, ops.equal(known.low, known.high))
                counts = ops.logical_and(counts, ops.logical_or(differs, ops.logical_not(settled)))
            else:
                counts = ops.logical_and(counts, self._trains_untold())
            known = ranges.widened(known, as_rows(ops.stop_gradient(context)), as_rows(counts))
            for variable, value in zip((self.low, self.high, self.rows), known, strict=True):
                variable.assign(value)
        h, first, pace = (
            ranges.scaled(known, context, ops.minimum(told, 1)),
            self.stack[0],
            read(self.pace),
        )
        if self.frequency or not self.hidden:
            h = first(h)
        else:
            quarter = ops.arange(first.units) < first.units // 4
            h = pace * ops.where(quarter, first(ranges.bent(known, context, h, pace < 1)), first(h))
        for layer in self.stack[1:]:
            h = layer(ops.sin(h))
        return ops.cast(h, self.compute_dtype)

    def _trains_untold(self) -> Tensor:
        """A model whose `call` takes no `training` shows that it trains by moving a zero bias."""
        moved = ops.any(ops.not_equal(read(self.stack[-1].bias), 0)) if self.trainable else True
        unsettled = ops.logical_and(read(self.told) < 1, ops.all(read(self.rows) < ROWS))
        return ops.logical_and(unsettled, moved)

    def _may_train_untold(self) -> bool:
        """False wherever that is sure, so that a call to transform or export assigns nothing."""
        if keras.backend.backend() == "jax":
            return in_stateless_scope()
        if self._watching:
            told, rows = value_outside_traces(self.told), value_outside_traces(self.rows)
            if told is None or rows is None:
                return keras.backend.backend() == "tensorflow"
            self._watching = not told and bool((rows < ROWS).all())
        return self._watching and (not is_eager() or bool(self._trains_untold()))

    def load_own_variables(self, store: Store) -> None:
        self._watching = True
        if len(store.keys()) == 3:
            # Format 3 had the ends alone, and only centred a column that was constant or unseen.
            low, high = (np.asarray(store[key]) for key in "01")
            centre, free = (low + high) / 2, high > low
            ends = np.where(free, [low, high], [centre - 1, centre + 1])
            rows = np.where(free, ROWS, low == high).astype(low.dtype)
            store = dict(zip("01234", [*ends, rows, *np.ones(2, low.dtype)], strict=True))
        super().load_own_variables(store)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "hidden": list(self.hidden),
            "frequency": self.frequency,
        }
