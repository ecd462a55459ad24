"""Feature-wise linear modulation (Perez et al. 2018)."""

from typing import Any, Self, get_args

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Activation, Config, DataFormat, Masks, Regularizer
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, moved_axis, spread
from ..core.product import reduced
from .pair import TakesContext, mask_of_x, split


@register
class FiLM(TakesContext):
    """Scales and shifts each feature by amounts that depend on a context.

    Called on `[x, c]`, with N features in x and D in c, it computes

        y = activation(x * (1 + c @ scale_kernel) + c @ shift_kernel)

    Both kernels are (D, N) and start at zero, so the context starts with no effect. Put the layer
    after one that has no activation, and give the activation here. After a normalization with
    `scale=False, center=False`, it is conditional normalization.

    Args:
        activation: Applied last.
        data_format: `"channels_last"` if the features are on x's last axis, or `"channels_first"`
            if they follow the batch axis. An image follows `keras.config.image_data_format()` by
            default. Where that is `"channels_first"`, an x with three axes needs this argument.
        context_regularizer: A regularizer for both kernels.

    Input shape:
        - x: (batch, ..., N), or (batch, N, ...) with the channels first.
        - c: (batch, D) for a context per sample, or (batch, ..., D) for one per position.

    Output shape:
        That of x, whose mask is handed on.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((14,)), keras.Input((8,))
        >>> dk.FiLM("relu")([keras.layers.Dense(64)(x), c]).shape
        (None, 64)
    """

    def __init__(
        self,
        activation: Activation = None,
        *,
        data_format: DataFormat | None = None,
        context_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.data_format = checks.one_of("data_format", data_format, (*get_args(DataFormat), None))
        self.context_regularizer = keras.regularizers.get(context_regularizer)
        self.units = 0
        self.supports_masking = True

    def _format_of(self, shape: Shape) -> DataFormat:
        default: DataFormat = "channels_last"
        if len(shape) > 2:
            default = keras.config.image_data_format()
        if self.data_format is None and default == "channels_first" and len(shape) == 3:
            raise ValueError(
                "With Keras set to channels_first, FiLM needs a `data_format` for a sequence: pass "
                'data_format="channels_first" after a convolution, and "channels_last" after a '
                f"dense or recurrent layer. Received: input of shape {tuple(shape)}"
            )
        return self.data_format or default

    def _channels_last(self, shape: Shape) -> Shape:
        last = self._format_of(shape) == "channels_last"
        return shape if last else (*shape[:1], *shape[2:], *shape[1:2])

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        x_shape, context_shape = input_shape
        self.data_format = self._format_of(x_shape)
        self.units = checks.known_width("input", self._channels_last(x_shape))
        self.context_dim = checks.known_width("context", context_shape)
        self.scale_kernel, self.shift_kernel = (
            self.add_weight(
                name=name,
                shape=(self.context_dim, self.units),
                initializer="zeros",
                regularizer=self.context_regularizer,
            )
            for name in ("scale_kernel", "shift_kernel")
        )

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        x_shape, context_shape = split(self, input_shape)
        checks.known_width("input", self._channels_last(x_shape), self.units or None)
        self.check_context(context_shape, self._channels_last(x_shape))
        return tuple(x_shape)

    def compute_mask(self, inputs: list[Tensor], previous_mask: Masks) -> Tensor | None:
        return mask_of_x(previous_mask)

    def scale_and_shift(self, context: Tensor, ndim: int) -> list[Tensor]:
        """The scale and the shift, shaped to broadcast over an x with `ndim` axes."""
        scale, shift = reduced(context, self.scale_kernel), reduced(context, self.shift_kernel)
        amounts = [spread(each, ndim) for each in (ops.add(scale, 1), shift)]
        if self.data_format == "channels_last":
            return amounts
        return [moved_axis(each, -1, 1) for each in amounts]

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, context = self.operands(inputs)
        scale, shift = self.scale_and_shift(context, len(x.shape))
        return self.activation(x * scale + shift)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "activation": keras.activations.serialize(self.activation),
            "data_format": self.data_format,
            "context_regularizer": keras.regularizers.serialize(self.context_regularizer),
        }

    @classmethod
    def from_config(cls, config: Config) -> Self:
        # Up to format 4 a config had no `data_format`, and the features were always last.
        return cls(**{"data_format": "channels_last", **config})
