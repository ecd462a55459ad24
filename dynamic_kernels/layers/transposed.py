"""Transposed convolutions: U spreads each input over R channels, and V is a 1×1."""

from typing import Any

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import (
    Activation,
    Config,
    Constraint,
    DataFormat,
    Initializer,
    Padding,
    Regularizer,
    Sizes,
)
from .._utils.registration import register
from .._utils.tensors import Tensor
from ..core.kernel import Layout
from ..core.modulation import Mode
from ..core.updates import Update
from .base import arguments_for
from .convolution import DynamicConvolution


class _Transposed(DynamicConvolution):
    layout = Layout(swapped=True)

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = "valid",
        output_padding: Sizes | None = None,
        data_format: DataFormat | None = None,
        dilation_rate: Sizes = 1,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Initializer = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        bias_constraint: Constraint = None,
        *,
        rank: int | None = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        residual: bool = False,
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = None,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        checks.refuse(self, "its namesake has none", groups=kwargs.get("groups"))
        super().__init__(**arguments_for(DynamicConvolution, locals()))
        self.output_padding = None
        if output_padding is not None:
            sizes = checks.whole_numbers("output_padding", output_padding, len(self.strides), 0)
            if any(size >= stride for size, stride in zip(sizes, self.strides, strict=True)):
                raise ValueError(
                    f"`output_padding` must be below `strides`, {self.strides}. "
                    f"Received: {output_padding=}"
                )
            self.output_padding = sizes

    def output_length(self, length: int, axis: int) -> int:
        span = self.dilation_rate[axis] * (self.kernel_size[axis] - 1) + 1
        stride, valid = self.strides[axis], self.padding == "valid"
        if self.output_padding is None:
            last = max(span, stride) if valid else stride
        else:
            last = (span if valid else span % 2) + self.output_padding[axis]
        return (length - 1) * stride + last

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        sizes = self.strides, self.padding, self.output_padding
        return ops.conv_transpose(inputs, kernel, *sizes, self.data_format, self.dilation_rate)

    def get_config(self) -> Config:
        config = {**super().get_config(), "output_padding": self.output_padding}
        del config["groups"]
        return config


@register
class DynamicConv1DTranspose(_Transposed):
    """A 1D transposed convolution whose kernel is assembled per sample from a context.

    It takes the arguments of `keras.layers.Conv1DTranspose`. All else is as in `DynamicConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((20, 3)), keras.Input((8,))
        >>> dk.DynamicConv1DTranspose(16, 4, strides=2, padding="same")([x, c]).shape
        (None, 40, 16)
    """

    namesake, spatial_axes = keras.layers.Conv1DTranspose, 1


@register
class DynamicConv2DTranspose(_Transposed):
    """A 2D transposed convolution whose kernel is assembled per sample from a context.

    It takes the arguments of `keras.layers.Conv2DTranspose`. All else is as in `DynamicConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((7, 7, 3)), keras.Input((8,))
        >>> dk.DynamicConv2DTranspose(16, 2, strides=2)([x, c]).shape
        (None, 14, 14, 16)
    """

    namesake, spatial_axes = keras.layers.Conv2DTranspose, 2
