"""A ready-made dense network whose kernels depend on a context."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from .._utils import checks
from .._utils.aliases import Activation, Config, Sizes
from .._utils.registration import register
from .._utils.tensors import Shape
from ..layers.dense import DynamicDense
from ..layers.pair import split
from .encoder import ContextEncoder
from .sequential import Sequential

CODE_WIDTH = 16
LARGEST_DEFAULT_RANK = 64


def _first_layer() -> Config:
    """Initializers with large weights and spread-out biases, which tell nearby inputs apart."""
    return {
        "kernel_initializer": keras.initializers.VarianceScaling(9, "fan_avg", "uniform"),
        "bias_initializer": keras.initializers.RandomUniform(-1, 1),
    }


@register
class DynamicMLP(Sequential):
    """A dense network on `[x, c]` whose every kernel follows the context.

    An encoder turns c, in any units, into 16 numbers. Those steer a stack of
    `DynamicDense(residual=True, orthogonal=False)`. x and the targets should be of about unit
    size, as for `Dense`. For one context, `specialize` folds the model into plain `Dense` layers.

    Args:
        units: The width of each layer, in order. The last is the width of the output.
        activation: The activation of every layer but the last, which is linear.
        rank: How many rank-one terms the context can add to a kernel. By default four times the
            layer's width, up to 64, which gets the most from a narrow network. A wider network
            with `rank=8` gets more from the same number of weights.
        encoder: The layer that encodes c, such as an `Embedding` of ids. By default it is
            `ContextEncoder(16)`.
        **kwargs: The arguments of every Keras model, such as `name` and `dtype`.

    Input shape:
        - x: (batch, ..., N). Points that share a context are cheapest as (batch, points, N).
        - c: (batch, D).

    Output shape:
        (batch, ..., units[-1]), with x's leading axes.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> model = dk.DynamicMLP([16, 16, 16, 1])
        >>> model([keras.Input((100, 2)), keras.Input((3,))]).shape
        (None, 100, 1)
    """

    def __init__(
        self,
        units: Sizes,
        activation: Activation = "silu",
        *,
        rank: int | None = None,
        encoder: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        shared = {name: kwargs[name] for name in ("dtype", "trainable") if name in kwargs}
        if encoder is None:
            encoder = ContextEncoder(CODE_WIDTH, name="encoder", **shared)
        super().__init__(encoder=encoder, **kwargs)
        self.units = checks.whole_numbers("units", units)
        if not self.units:
            raise ValueError(f"`units` must list at least one width. Received: units={units!r}")
        self.activation = keras.activations.get(activation)
        self.rank = None if rank is None else checks.whole_number("rank", rank)
        for index, width in enumerate(self.units):
            rows = self.units[index - 1] if index else None
            layer = DynamicDense(
                width,
                self.activation if index < len(self.units) - 1 else None,
                rank=self._rank_for(rows, width),
                residual=True,
                orthogonal=False,
                **(_first_layer() if index == 0 and len(self.units) > 1 else {}),
                name=f"dense_{index}",
                **shared,
            )
            self.add(layer)

    def _rank_for(self, rows: int | None, columns: int) -> int:
        rank = self.rank or min(4 * max(rows or 0, columns), LARGEST_DEFAULT_RANK)
        # One rank-one term for each entry is enough to make any kernel.
        return min(rank, rows * columns) if rows else rank

    def build(self, input_shape: Sequence[Shape]) -> None:
        x_shape, context_shape = split(self, input_shape)
        width = checks.known_width("input", x_shape)
        free = [None if size != 1 else 1 for size in context_shape[:-1]]
        super().build([(*[None] * (len(x_shape) - 1), width), (*free, context_shape[-1])])

    def get_config(self) -> Config:
        config = super().get_config()
        del config["layers"]
        return {
            **config,
            "units": list(self.units),
            "activation": keras.activations.serialize(self.activation),
            "rank": self.rank,
            "trainable_layers": [layer.trainable for layer in self.stack],
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        arguments = {name: value for name, value in config.items() if name != "trainable_layers"}
        model = super().from_config(arguments, custom_objects)
        for layer, trainable in zip(model.stack, config["trainable_layers"], strict=True):
            layer.trainable = trainable
        return model
