"""Feature-wise linear modulation (Perez et al. 2018)."""

from typing import Any

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Activation, Config, Masks, Regularizer
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, spread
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
        context_regularizer: A regularizer for both kernels.

    Input shape:
        - x: (batch, ..., N). The features are on the last axis.
        - c: (batch, D) for a context per sample, or x's own leading axes for one per position.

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
        context_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.context_regularizer = keras.regularizers.get(context_regularizer)
        self.units = 0
        self.supports_masking = True

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        self.units, self.context_dim = (shape[-1] or 0 for shape in input_shape)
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
        checks.known_width("input", x_shape, self.units or None)
        self.check_context(context_shape, x_shape)
        return tuple(x_shape)

    def compute_mask(self, inputs: list[Tensor], previous_mask: Masks) -> Tensor | None:
        return mask_of_x(previous_mask)

    def scale_and_shift(self, context: Tensor) -> tuple[Tensor, Tensor]:
        return ops.add(reduced(context, self.scale_kernel), 1), reduced(context, self.shift_kernel)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, context = self.operands(inputs)
        scale, shift = (spread(each, len(x.shape)) for each in self.scale_and_shift(context))
        return self.activation(x * scale + shift)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "activation": keras.activations.serialize(self.activation),
            "context_regularizer": keras.regularizers.serialize(self.context_regularizer),
        }
