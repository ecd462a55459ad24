"""Both directions of a dynamic recurrent layer."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from .. import checks
from ..tensors import Shape, Tensor
from .base import mask_of_x, register
from .recurrence import DynamicRecurrent

_MERGES: dict[str | None, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [ops.concatenate([a, b], axis=-1)],
    "sum": lambda a, b: [a + b],
    "mul": lambda a, b: [a * b],
    "ave": lambda a, b: [(a + b) / 2],
    None: lambda a, b: [a, b],
}


def _copy(layer: DynamicRecurrent, prefix: str, **changes: Any) -> DynamicRecurrent:
    config = {**layer.get_config(), "name": prefix + layer.name.removeprefix(prefix), **changes}
    return type(layer).from_config(config)


def _unbuilt(layer: DynamicRecurrent) -> dict[str, Any]:
    """Serialized without its shapes: the wrapper builds both directions itself."""
    return {**keras.saving.serialize_keras_object(layer), "build_config": None}


@register
class Bidirectional(keras.layers.Layer):
    """Runs a `DynamicLSTM` or a `DynamicGRU` in both directions, on `[x, c]`.

    Keras' own wrapper cannot pass a context on. This one takes its arguments, apart from
    `weights`, and has its attributes `forward_layer` and `backward_layer`.

    Args:
        layer: The layer to copy for the forward direction.
        merge_mode: `"concat"`, `"sum"`, `"mul"`, `"ave"`, or None for both outputs.
        backward_layer: The layer for the other direction; by default another copy.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((None, 3)), keras.Input((8,))
        >>> dk.Bidirectional(dk.DynamicLSTM(16))([x, c]).shape
        (None, 32)
    """

    def __init__(
        self,
        layer: DynamicRecurrent,
        merge_mode: str | None = "concat",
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
        for name, same in (
            ("go_backwards", False),
            ("return_sequences", True),
            ("return_state", True),
        ):
            values = getattr(self.forward_layer, name), getattr(self.backward_layer, name)
            if (values[0] == values[1]) != same:
                raise ValueError(
                    f"The two layers must {'agree' if same else 'differ'} in `{name}`. "
                    f"Received: {values[0]} and {values[1]}"
                )
        self.return_sequences, self.return_state = layer.return_sequences, layer.return_state
        for direction in (self.forward_layer, self.backward_layer):
            # Otherwise each direction would leak a different neighbour into a padded step.
            direction.zero_output_for_mask = self.return_sequences
            direction.trainable = direction.trainable and self.trainable
        self.supports_masking = True

    def build(self, input_shape: list[Shape]) -> None:
        for direction in (self.forward_layer, self.backward_layer):
            if not direction.built:
                direction.build(input_shape)

    def _packed(self, outputs: list[Any], states: list[Any]) -> Any:
        return outputs[0] if len(outputs + states) == 1 else (*outputs, *states)

    def _unpacked(self, result: Any) -> tuple[Any, list[Any]]:
        return (result[0], list(result[1:])) if self.return_state else (result, [])

    def compute_output_shape(self, input_shape: list[Shape]) -> Any:
        forward, states = self._unpacked(self.forward_layer.compute_output_shape(input_shape))
        backward, more = self._unpacked(self.backward_layer.compute_output_shape(input_shape))
        if self.merge_mode == "concat":
            forward = (*forward[:-1], forward[-1] + backward[-1])
        return self._packed([forward] if self.merge_mode else [forward, backward], states + more)

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Any:
        mask = mask_of_x(previous_mask) if self.return_sequences else None
        states = self.forward_layer.state_count + self.backward_layer.state_count
        return self._packed(
            [mask] * (1 if self.merge_mode else 2), [None] * (states if self.return_state else 0)
        )

    def call(
        self,
        inputs: list[Tensor],
        initial_state: Any = None,
        mask: Any = None,
        training: bool = False,
        inputs_mask: Any = None,
    ) -> Any:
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

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "layer": _unbuilt(self.forward_layer),
            "backward_layer": _unbuilt(self.backward_layer),
            "merge_mode": self.merge_mode,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Bidirectional":
        directions = {
            name: keras.saving.deserialize_keras_object(config[name])
            for name in ("layer", "backward_layer")
        }
        return cls(**{**config, **directions})
