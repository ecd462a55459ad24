"""From a raw context to the few numbers that steer a network."""

import math
from collections.abc import Iterable
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .._utils import checks
from .._utils.aliases import Config, Sizes
from .._utils.keras_private import value_outside_traces
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, read, to_numpy, upstream_of
from ..layers.migration import Store, note_older_file
from . import ranges

HIGHEST_FREQUENCY, LOWEST_FREQUENCY_SCALE = 3.0, 0.08
# The number of different contexts that is assumed if it is unknown.
MANY = 10_000


def _frequency_scale(contexts: int, columns: int) -> float:
    """Fast sines need contexts that lie close together, or they swing freely between them."""
    return float(np.clip(contexts / 100 * 6.0 ** (1 - columns), LOWEST_FREQUENCY_SCALE, 1))


@register
class ContextEncoder(keras.layers.Layer):
    """A small network from a context in raw units to `units` numbers.

    It maps each column's range to -1 to 1, passes that through dense layers with a sine as their
    activation, and ends with a linear layer. So its output is bounded, whatever the context.

    Call `adapt` to find the ranges, as for `keras.layers.Normalization`. The `fit` of a
    `dk.Sequential` or `DynamicMLP` does that for you. Training is refused until then. A column that
    was constant or always missing is ignored, until it varies in a later `fit` of one of those
    models. That `fit` leaves a frozen encoder's ranges as they are.

    NaN means a missing value. It starts out as the middle of its column's range, and training
    learns what its absence means.

    Args:
        units: The width of the output.
        hidden: The width of each sine layer. With `()` the encoder is linear, and unbounded.
        frequency: The initial frequency of the first layer's sines, in radians per half range.
            The default follows the data: from 3 for many contexts with few columns, down to 0.24
            for few contexts with many columns. If the default is below 3, a quarter of the sines
            see each non-negative column that spans a decade on a logarithmic scale.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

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
        self.learns_missing = True
        self._is_adapted = False

    def build(self, input_shape: Shape) -> None:
        width = checks.known_width("context", input_shape)
        self.missing_kernel = self.add_weight(
            (width, (*self.hidden, self.units)[0]),
            "zeros",
            trainable=self.learns_missing,
            autocast=False,
            name="missing_kernel",
        )
        self.low, self.high, self.has_range, self.frequency_scale = (
            self.add_weight(
                name=name,
                shape=shape,
                initializer=keras.initializers.Constant(start),
                trainable=False,
                autocast=False,
            )
            for name, shape, start in (
                ("low", (width,), 0),
                ("high", (width,), 0),
                ("has_range", (width,), 0),
                ("frequency_scale", (), 1 if self.frequency else _frequency_scale(MANY, width)),
            )
        )
        fastest = (self.frequency or HIGHEST_FREQUENCY) / math.sqrt(width)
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

    def adapt(self, data: ArrayLike | Iterable[Tensor], mask: ArrayLike | None = None) -> None:
        """Find each column's range anew. Missing values and masked steps do not count.

        Args:
            data: An array of contexts, or batches of them. Two rows may give the lowest and the
                highest values. A tensor from `keras.layers.Masking` brings its own mask.
            mask: For an array of padded sequences: False at each step that is padding.
        """
        whole = hasattr(data, "shape") or isinstance(data, list | tuple)
        if mask is not None and not whole:
            raise ValueError("`mask` needs `data` as one array. Received: batches")
        batches: Any = [data] if whole else data
        rows = (ranges.unpadded_rows(batch, mask) for batch in batches)
        self._set_ranges(rows, self.variable_dtype, anew=True)

    def before_fit(self, rows: Iterable[np.ndarray] | None) -> None:
        """Give a range to each column that has none, if the training rows can be read ahead."""
        self._is_adapted = False  # `set_weights` may have removed the ranges
        anew = not self.is_adapted()
        may_widen = not anew and self.trainable and any(to_numpy(self.low) >= to_numpy(self.high))
        if rows is not None and (anew or may_widen):
            # `fit` rounds its data to `floatx`.
            self._set_ranges(rows, min(self.variable_dtype, keras.config.floatx()), anew)
        self.require_adapted()

    def _set_ranges(self, rows: Iterable[np.ndarray], dtype: str, anew: bool) -> None:
        low, high, count = ranges.of_batches(rows, dtype)
        if not self.built:
            self.build((None, len(low)))
        self._checked_width((None, len(low)))
        old_low, old_high, had_range = map(to_numpy, (self.low, self.high, self.has_range))
        if not anew and (old_high > old_low).any():
            # A column that begins to vary keeps its centre, and so what the model learned there.
            reach = np.where(old_low == old_high, ranges.half_width_around(old_low, low, high), 0)
            had_values = (had_range > 0) & (old_low <= old_high)
            low = np.where(had_values, old_low - reach, low)
            high = np.where(had_values, old_high + reach, high)
        elif not self.frequency:
            # Two rows may be just the lowest and highest values of many contexts.
            count = count if count > 2 else MANY
            self.frequency_scale.assign(_frequency_scale(count, int(np.sum(high > low))))
        self.has_range.assign(np.ones_like(had_range))
        # A column with only missing values gets an empty range, and is ignored.
        self.low.assign(np.nan_to_num(low, nan=1))
        self.high.assign(np.nan_to_num(high, nan=-1))
        self._is_adapted = True

    def is_adapted(self) -> bool:
        # The range may also have come with `set_weights`.
        if self.built and not self._is_adapted:
            self._is_adapted = bool(np.any(value_outside_traces(self.has_range)))
        return self._is_adapted

    def require_adapted(self) -> None:
        if not self.is_adapted():
            raise ValueError(
                f"The `ContextEncoder` '{self.name}' cannot train before it knows the contexts' "
                "range. Add the line `encoder.adapt(contexts)`, and run the lines that build "
                "and compile the model again."
            )

    def _checked_width(self, shape: Shape) -> int:
        return checks.known_width("context", shape, self.low.shape[0] if self.built else None)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._checked_width(input_shape)
        return (*input_shape[:-1], self.units)

    def call(self, inputs: Tensor, mask: Tensor = None, training: bool | None = None) -> Tensor:
        self._checked_width(tuple(inputs.shape))
        if training:
            self.require_adapted()
        low, high, scale = map(read, (self.low, self.high, self.frequency_scale))
        context = ops.cast(ops.convert_to_tensor(inputs, sparse=False), self.variable_dtype)
        missing = ops.isnan(context)
        context = ops.where(missing, (low + high) / 2, context)
        linear, first = ranges.scaled(context, low, high, read(self.has_range)), self.stack[0]
        h = first(linear)
        if self.hidden and not self.frequency:
            logarithmic = ranges.log_scaled(context, low, high, linear, scale < 1)
            h = scale * ops.where(ops.arange(first.units) < first.units // 4, first(logarithmic), h)
        kernel = read(self.missing_kernel)
        if not self.is_adapted() and training is None:
            kernel = self._refusing_gradient(kernel)
        h = h + ops.matmul(ops.cast(missing, h.dtype), kernel)
        for layer in self.stack[1:]:
            h = layer(ops.sin(h))
        return ops.cast(h, self.compute_dtype)

    def _refusing_gradient(self, weight: Tensor) -> Tensor:
        """Return the weight, with a gradient that raises an error if there are no ranges yet.

        This catches the models and training loops that never pass `training`.
        """

        @ops.custom_gradient
        def identity(x: Tensor) -> tuple[Tensor, Any]:
            def gradient(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
                self.require_adapted()
                return upstream_of(args, upstream)

            return ops.copy(x), gradient

        return identity(weight)

    def load_own_variables(self, store: Store) -> None:
        arrays = [np.asarray(store[str(i)]) for i in range(len(store.keys()))]
        if arrays and arrays[0].ndim == 1:
            arrays = [np.zeros(self.missing_kernel.shape), *_from_older_format(*arrays)]
            if self.learns_missing:
                note_older_file(self, store, [self.missing_kernel])
        super().load_own_variables({str(i): array for i, array in enumerate(arrays)})
        self._is_adapted = bool(arrays[3].any())

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "hidden": list(self.hidden),
            "frequency": self.frequency,
            "learns_missing": self.learns_missing,
        }

    @classmethod
    def from_config(cls, config: Config) -> Self:
        encoder = cls(**{name: value for name, value in config.items() if name != "learns_missing"})
        # The optimizer in a file of format 3 or 4 has no state for `missing_kernel`.
        encoder.learns_missing = config.get("learns_missing", False)
        return encoder


def _from_older_format(low: np.ndarray, high: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
    """Convert an older file's arrays to `low`, `high`, `has_range` and `frequency_scale`."""
    if len(rest) == 1:
        # Format 3 only centred a column that was constant or unseen.
        centre, ones = (low + high) / 2, np.ones_like(low)
        return [*np.where(high > low, [low, high], [centre - 1, centre + 1]), ones, np.ones(())]
    # Format 4 ignored constant columns only once `adapt`, `fit` or `training=True` had been used.
    _, scale, was_trained = rest
    return [low, high, ((high > low) | (was_trained > 0)).astype(low.dtype), scale]
