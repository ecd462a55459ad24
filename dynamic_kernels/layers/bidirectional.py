"""Both directions of a dynamic recurrent layer."""

from collections.abc import Callable
from typing import Any, TypeVar

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Config, Masks, MergeMode, Nested
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor
from .pair import TakesContext, mask_of_x
from .recurrence import DynamicRecurrent

_Part = TypeVar("_Part")

_MERGES: dict[MergeMode, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [ops.concatenate([a, b], axis=-1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


def _copy(layer: DynamicRecurrent, prefix: str, **changes: object) -> DynamicRecurrent:
    config = {**layer.get_config(), "name": prefix + layer.name.removeprefix(prefix), **changes}
    return type(layer).from_config(config)


def _unbuilt(layer: DynamicRecurrent) -> Config:
    """Serialize a layer without its shapes, since the wrapper builds both directions itself."""
    return {**keras.saving.serialize_keras_object(layer), "build_config": None}


@register
class Bidirectional(TakesContext):
    """Runs a `DynamicLSTM` or a `DynamicGRU` over a sequence in both directions.

    Called on `[x, c]`, it computes

        y = merge(forward_layer([x, c]), backward_layer([x, c]))

    where the backward layer reads the last step first, and its sequence is put back in x's order.
    `keras.layers.Bidirectional` cannot pass a context on. This wrapper takes the same arguments,
    but refuses `weights`, and has the same attributes `forward_layer` and `backward_layer`.

    Args:
        layer: The layer to copy for the forward direction.
        merge_mode: `"concat"`, `"sum"`, `"mul"`, `"ave"`, or None for both outputs.
        backward_layer: The layer for the other direction; by default another copy.

    Call arguments:
        Those of `DynamicLSTM`, with the same input shapes. `initial_state` lists the forward
        layer's states and then the backward layer's. An LSTM has two, and a GRU one.

    Output shape:
        (batch, width), or (batch, steps, width) if the layer has `return_sequences=True`. The
        width is the sum of both layers' units for `"concat"`, and the units otherwise. If the
        layer has `return_state=True`, the last states follow, in the order of `initial_state`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((None, 3)), keras.Input((8,))
        >>> dk.Bidirectional(dk.DynamicLSTM(16))([x, c]).shape
        (None, 32)
    """

    def __init__(
        self,
        layer: DynamicRecurrent,
        merge_mode: MergeMode = "concat",
        weights: None = None,
        backward_layer: DynamicRecurrent | None = None,
        **kwargs: Any,
    ) -> None:
        for each in (layer, layer if backward_layer is None else backward_layer):
            if not isinstance(each, DynamicRecurrent):
                raise ValueError(
                    "Bidirectional wraps a DynamicLSTM or a DynamicGRU; for other layers use "
                    f"keras.layers.Bidirectional. Received: {each!r}"
                )
        super().__init__(**{"dtype": layer.dtype_policy, **kwargs})
        checks.refuse(self, "call `set_weights` instead", weights=weights)
        self.merge_mode = checks.one_of("merge_mode", merge_mode, tuple(_MERGES))
        self.forward_layer = _copy(layer, "forward_")
        self.backward_layer = backward_layer or _copy(
            layer, "backward_", go_backwards=not layer.go_backwards
        )
        for name in ("go_backwards", "return_sequences", "return_state", "stateful"):
            same = name != "go_backwards"
            values = getattr(self.forward_layer, name), getattr(self.backward_layer, name)
            if (values[0] == values[1]) != same:
                raise ValueError(
                    f"The two layers must {'agree' if same else 'differ'} in `{name}`. "
                    f"Received: {values[0]} and {values[1]}"
                )
        # A layer of one unit can be merged with any other, by broadcasting.
        widths = self.forward_layer.units, self.backward_layer.units
        if self.merge_mode not in ("concat", None) and widths[0] != widths[1] and min(widths) > 1:
            raise ValueError(
                f"With merge_mode={merge_mode!r} the two layers must agree in `units`. "
                f"Received: {widths[0]} and {widths[1]}"
            )
        self.return_sequences, self.return_state = layer.return_sequences, layer.return_state
        self.stateful = layer.stateful
        for direction in (self.forward_layer, self.backward_layer):
            # Otherwise each direction would leak a different neighbour into a padded step.
            direction.zero_output_for_mask = self.return_sequences
            direction.trainable = direction.trainable and self.trainable
        self.supports_masking = True

    @property
    def states(self) -> tuple[keras.Variable, ...] | None:
        """A stateful layer's variables, in the order of `initial_state`."""
        return (*(self.forward_layer.states or ()), *(self.backward_layer.states or ())) or None

    def reset_state(self) -> None:
        """Set the states of both directions to zeros."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    reset_states = reset_state

    def build(self, input_shape: list[Shape]) -> None:
        for direction in (self.forward_layer, self.backward_layer):
            if not direction.built:
                direction.build(input_shape)

    def _packed(self, outputs: list[_Part], states: list[_Part]) -> _Part | tuple[_Part, ...]:
        return outputs[0] if len(outputs + states) == 1 else (*outputs, *states)

    def _unpacked(self, result: Any) -> tuple[Any, list[Any]]:
        return (result[0], list(result[1:])) if self.return_state else (result, [])

    def compute_output_shape(self, input_shape: list[Shape]) -> Nested[Shape]:
        forward, states = self._unpacked(self.forward_layer.compute_output_shape(input_shape))
        backward, more = self._unpacked(self.backward_layer.compute_output_shape(input_shape))
        if self.merge_mode == "concat":
            forward = (*forward[:-1], forward[-1] + backward[-1])
        return self._packed([forward] if self.merge_mode else [forward, backward], states + more)

    def compute_output_spec(
        self, inputs: list[keras.KerasTensor], *args: Any, **kwargs: Any
    ) -> Nested[keras.KerasTensor]:
        spec = super().compute_output_spec(inputs, *args, **kwargs)
        self.forward_layer.declared_steps = self.backward_layer.declared_steps = inputs[0].shape[1]
        return spec

    def compute_mask(self, inputs: list[Tensor], previous_mask: Masks) -> Masks:
        mask = mask_of_x(previous_mask) if self.return_sequences else None
        states = self.forward_layer.state_count + self.backward_layer.state_count
        return self._packed(
            [mask] * (1 if self.merge_mode else 2), [None] * (states if self.return_state else 0)
        )

    def call(
        self,
        inputs: list[Tensor],
        initial_state: Nested[Tensor] | None = None,
        mask: Masks = None,
        training: bool | None = None,
        inputs_mask: Masks = None,
    ) -> Tensor | tuple[Tensor, ...]:
        mask = mask_of_x(mask, inputs_mask)
        first = second = None
        if initial_state is not None:
            count, given = self.forward_layer.state_count, keras.tree.flatten(initial_state)
            first, second = given[:count], given[count:]
        forward, states = self._unpacked(
            self.forward_layer(inputs, initial_state=first, mask=mask, training=training)
        )
        backward, more = self._unpacked(
            self.backward_layer(inputs, initial_state=second, mask=mask, training=training)
        )
        if self.return_sequences:
            backward = ops.flip(backward, axis=1)
        return self._packed(_MERGES[self.merge_mode](forward, backward), states + more)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "layer": _unbuilt(self.forward_layer),
            "backward_layer": _unbuilt(self.backward_layer),
            "merge_mode": self.merge_mode,
        }

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: dict[str, object] | None = None
    ) -> "Bidirectional":
        directions = {
            name: keras.saving.deserialize_keras_object(config[name], custom_objects)
            for name in ("layer", "backward_layer")
        }
        return cls(**{**config, **directions})
