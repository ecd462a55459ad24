"""Depthwise and separable convolutions. U holds a few filters, which each channel mixes."""

import math
from typing import Any

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import (
    Activation,
    Constraint,
    DataFormat,
    Initializer,
    Kwargs,
    Padding,
    Rank,
    Regularizer,
    Sizes,
)
from .._utils.registration import register
from .._utils.tensors import Tensor
from ..core.depthwise import Window, convolved
from ..core.kernel import Layout
from ..core.modulation import Mode
from ..core.updates import Update
from .base import arguments_for
from .convolution import DynamicConvolution


class PerChannel(DynamicConvolution):
    """A layer whose first kernel is depthwise, with a row per tap and a column per channel."""

    has_residual_form = False
    strides_with_dilation = True

    def _set_up(self, scope: Kwargs) -> None:
        """Check and keep the depthwise arguments in a constructor's `locals()`."""
        endings = ("wise_initializer", "wise_constraint")
        self.refuse_for_factors(**{key: scope[key] for key in scope if key.endswith(endings)})
        self.depth_multiplier = checks.whole_number("depth_multiplier", scope["depth_multiplier"])
        self.depthwise_regularizer = keras.regularizers.get(scope["depthwise_regularizer"])
        self.layout = Layout()

    def _add_depthwise_kernel(self, biased: bool) -> None:
        taps, outputs = math.prod(self.kernel_size), self.channels * self.depth_multiplier
        self.add_kernel(self.kernel_names[0], taps, outputs, 1.0, role="depthwise", biased=biased)

    def _depthwise(self, x: Tensor, context: Tensor, training: bool | None) -> Tensor:
        """Apply the depthwise kernel, and return the result with its channels last."""
        factored = self.kernels[self.kernel_names[0]]
        x, kernels = self._move_channels(x, 1, -1), ops.cast(factored.assemble(context), x.dtype)
        window = Window(self.kernel_size, self.strides, self.padding, self.dilation_rate)
        return factored.add_bias(convolved(x, kernels, window, bool(training)), context)


class _Depthwise(PerChannel):
    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = "valid",
        depth_multiplier: int = 1,
        data_format: DataFormat | None = None,
        dilation_rate: Sizes = 1,
        activation: Activation = None,
        use_bias: bool = True,
        depthwise_initializer: None = None,
        bias_initializer: Initializer = "zeros",
        depthwise_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        depthwise_constraint: None = None,
        bias_constraint: Constraint = None,
        *,
        rank: int | None = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = None,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, **arguments_for(DynamicConvolution, locals()))
        self._set_up(locals())

    def output_channels(self, channels: int) -> int:
        return channels * self.depth_multiplier

    def _add_kernels(self) -> None:
        self._add_depthwise_kernel(biased=True)

    def call(self, inputs: list[Tensor], training: bool | None = None) -> Tensor:
        h = self._depthwise(*self.operands(inputs), training)
        return self.activation(self._move_channels(h, -1, 1))


class _Separable(PerChannel):
    kernel_names = ("depthwise_kernel", "pointwise_kernel")

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = "valid",
        data_format: DataFormat | None = None,
        dilation_rate: Sizes = 1,
        depth_multiplier: int = 1,
        activation: Activation = None,
        use_bias: bool = True,
        depthwise_initializer: None = None,
        pointwise_initializer: None = None,
        bias_initializer: Initializer = "zeros",
        depthwise_regularizer: Regularizer = None,
        pointwise_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        depthwise_constraint: None = None,
        pointwise_constraint: None = None,
        bias_constraint: Constraint = None,
        *,
        rank: Rank = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = None,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        arguments = arguments_for(DynamicConvolution, locals())
        super().__init__(**arguments, kernel_regularizer=pointwise_regularizer)
        self._set_up(locals())
        self.pointwise_regularizer = self.kernel_regularizer

    @property
    def bias(self) -> keras.Variable | None:
        return self.pointwise_bias

    def _add_kernels(self) -> None:
        self._add_depthwise_kernel(biased=False)
        rows = self.channels * self.depth_multiplier
        self.add_kernel("pointwise_kernel", rows, self.filters)

    def call(self, inputs: list[Tensor], training: bool | None = None) -> Tensor:
        x, context = self.operands(inputs)
        h = self.kernels["pointwise_kernel"](self._depthwise(x, context, training), context)
        return self.activation(self._move_channels(h, -1, 1))


@register
class DynamicDepthwiseConv1D(_Depthwise):
    """A 1D depthwise convolution whose kernel is assembled per sample from a context.

    Its arguments are those of `keras.layers.DepthwiseConv1D` and `DynamicDepthwiseConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> dk.DynamicDepthwiseConv1D(3)([keras.Input((20, 16)), keras.Input((8,))]).shape
        (None, 18, 16)
    """

    namesake, spatial_axes = keras.layers.DepthwiseConv1D, 1


@register
class DynamicDepthwiseConv2D(_Depthwise):
    """A depthwise convolution whose kernel is assembled per sample from a context.

    U holds R filters. The context sets their strengths, and each output channel mixes them by its
    row of V.

    The positional arguments are those of `keras.layers.DepthwiseConv2D`. `depthwise_regularizer`
    applies to s, and the kernel's initializer and constraint are refused. The keyword-only
    arguments are as in `DynamicDense`, without `residual`, and the shapes as in `DynamicConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((28, 28, 16)), keras.Input((8,))
        >>> dk.DynamicDepthwiseConv2D(3, depth_multiplier=2)([x, c]).shape
        (None, 26, 26, 32)
    """

    namesake, spatial_axes = keras.layers.DepthwiseConv2D, 2


@register
class DynamicSeparableConv1D(_Separable):
    """A `DynamicDepthwiseConv1D`, and then a `DynamicDense` over the channels.

    Its arguments are those of `keras.layers.SeparableConv1D` and `DynamicSeparableConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> dk.DynamicSeparableConv1D(24, 3)([keras.Input((20, 16)), keras.Input((8,))]).shape
        (None, 18, 24)
    """

    namesake, spatial_axes = keras.layers.SeparableConv1D, 1


@register
class DynamicSeparableConv2D(_Separable):
    """A `DynamicDepthwiseConv2D`, and then a `DynamicDense` over the channels.

    The positional arguments are those of `keras.layers.SeparableConv2D`. The weights are named
    `depthwise_u`, `pointwise_u` and so on. `rank` is one number for both kernels, or a dict with
    the keys `"depthwise_kernel"` and `"pointwise_kernel"`. The other keyword-only arguments are as
    in `DynamicDense`, for each kernel.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((28, 28, 16)), keras.Input((8,))
        >>> dk.DynamicSeparableConv2D(24, 3, padding="same")([x, c]).shape
        (None, 28, 28, 24)
    """

    namesake, spatial_axes = keras.layers.SeparableConv2D, 2
