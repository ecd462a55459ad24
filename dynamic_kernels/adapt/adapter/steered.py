"""A base with its steered layers: calling it on a batch of numbers, or folding one row in."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ..._utils.aliases import Kwargs, Nested
from ..._utils.tensors import Shape, Tensor
from .choosing import named, refuse_unsupported
from .duplicate import Duplicate
from .interception import Terms, intercepted
from .steering import Steering

# A batch size that no other axis is likely to have.
_PROBE_BATCH = 13


class SteeredBase:
    """`uncalled` holds the layers that the base has never called, and is None before any call."""

    def __init__(self, base: keras.Layer) -> None:
        self.base = base
        self.steerings: list[Steering] = []
        self.uncalled: set[keras.Layer] | None = None

    @property
    def width(self) -> int:
        """How many numbers a context has."""
        return sum(sum(steering.widths()) for steering in self.steerings)

    def effective_layers(self) -> list[keras.Layer]:
        return [layer for layer in self._layers() if layer not in (self.uncalled or ())]

    def _layers(self) -> list[keras.Layer]:
        return [steering.site.layer for steering in self.steerings]

    def _shares(self, numbers: Tensor) -> list[tuple[Steering, list[Tensor]]]:
        """Each layer's parts of the numbers. One split has a cheaper gradient than many slices."""
        widths = [width for steering in self.steerings for width in steering.widths()]
        cuts = list(itertools.accumulate(widths))[:-1]
        parts = iter(ops.split(numbers, cuts, axis=1) if cuts else [numbers])
        return [(each, [next(parts) for _ in each.widths()]) for each in self.steerings]

    def call(self, x: Nested[Tensor], numbers: Tensor, /, **kwargs: Any) -> Nested[Tensor]:
        # The base may have been quantized since it was wrapped.
        refuse_unsupported(self.base, self._layers())
        if self.uncalled is None:
            self._refuse_misfits(self._probe(x, kwargs, numbers.dtype))
        fitted: dict[keras.Layer, bool] = {}
        outputs = self._intercepted(x, numbers, fitted, kwargs)
        self._refuse_misfits(fitted)
        layers = self._layers() if self.uncalled is None else self.uncalled
        uncalled = [layer for layer in layers if layer not in fitted]
        if uncalled and self.uncalled is None:
            warnings.warn(
                "The base did not call these layers, so the adapter does not steer them. A block "
                f"may read their kernels itself: {named(self.base, uncalled)}",
                stacklevel=2,
            )
        self.uncalled = set(uncalled)
        return outputs

    def _intercepted(
        self, x: Nested[Tensor], numbers: Tensor, fitted: dict[keras.Layer, bool], kwargs: Kwargs
    ) -> Nested[Tensor]:
        """Call the base. `fitted` gets each layer that ran, and whether it had a row per sample."""

        def change(
            steering: Steering, parts: list[Tensor], terms: Terms, x: Tensor
        ) -> list[Tensor]:
            layer, fits = steering.site.layer, not differ(x.shape[0], numbers.shape[0])
            fitted[layer] = fits and fitted.get(layer, True)
            return steering.terms(terms, x, *parts) if fits else terms(x)

        changes = {
            steering.site.layer: functools.partial(change, steering, parts)
            for steering, parts in self._shares(numbers)
        }
        with intercepted(changes):
            return self.base(x, **kwargs)

    def _probe(self, x: Nested[Tensor], kwargs: Kwargs, dtype: str) -> dict[keras.Layer, bool]:
        """Trace the base on a known batch size: a real one may be unknown, or match by luck."""
        fitted: dict[keras.Layer, bool] = {}

        def run(x: Nested[Tensor], kwargs: Kwargs) -> Nested[Tensor]:
            numbers = ops.zeros((_PROBE_BATCH, self.width), dtype)
            return self._intercepted(x, numbers, fitted, kwargs)

        def spec(value: Tensor) -> Tensor:
            if not ops.is_tensor(value):
                return value
            return keras.KerasTensor((_PROBE_BATCH, *shape_of(value)[1:]), value.dtype)

        try:
            _Traced(run).compute_output_spec(*keras.tree.map_structure(spec, (x, kwargs)))
        except Exception:
            # A base with a fixed batch size fails here. Any other fault shows in the real call.
            return {}
        return fitted

    def _refuse_misfits(self, fitted: dict[keras.Layer, bool]) -> None:
        if misfits := [layer for layer, fits in fitted.items() if not fits]:
            raise ValueError(
                "A steered layer's first axis must be the batch, or its rows cannot be matched "
                "with contexts. Choose `layers` without those that see windows, beams or the "
                f"like. Received: another first axis in {named(self.base, misfits)}"
            )

    def merged(self, numbers: Tensor) -> keras.Layer:
        refuse_unsupported(self.base, self._layers())
        try:
            duplicate = Duplicate(self.base)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise ValueError(
                "`merged` must copy the base. Give each custom layer a `get_config` and a `build` "
                f"that Keras can save and load it with. Received: {self.base!r}, where: {error}"
            ) from error
        effective = set(self.effective_layers())
        for steering, parts in self._shares(numbers):
            if steering.site.layer in effective:
                for counterpart in duplicate.counterparts[steering.site.layer]:
                    steering.fold_into(counterpart, *parts)
        return duplicate.copy


class _Traced(keras.Operation):
    """A function, for Keras to trace without computing anything."""

    def __init__(self, function: Callable[..., Nested[Tensor]]) -> None:
        super().__init__(name="probe")
        self.call = function


def shape_of(tensor: Tensor) -> Shape:
    """With None for the batch, and for any size that is symbolic."""
    return (None, *(size if isinstance(size, int) else None for size in tensor.shape[1:]))


def differ(rows: object, context_rows: object) -> bool:
    """Whether both sizes are known, and the contexts cannot broadcast over the rows."""
    known = isinstance(rows, int) and isinstance(context_rows, int)
    return known and context_rows not in (1, rows)
