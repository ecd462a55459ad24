"""Convolutions with a factored kernel: U convolves to R channels, and V is a 1×1."""

import math
from dataclasses import replace
from typing import Any, get_args

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import (
    Activation,
    Constraint,
    DataFormat,
    Initializer,
    Padding,
    Regularizer,
    Sizes,
)
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, moved_axis
from ..core.kernel import Layout
from ..core.modulation import Mode
from ..core.updates import Update
from .base import DynamicLayer, FactoredLayer, WithoutLora, arguments_for
from .pair import split


class DynamicConvolution(DynamicLayer, WithoutLora):
    """A convolution over any number of axes."""

    has_residual_form = True
    strides_with_dilation = False
    spatial_axes: int
    paddings: tuple[Padding, ...] = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = "valid",
        data_format: DataFormat | None = None,
        dilation_rate: Sizes = 1,
        groups: int = 1,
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
        # The Keras layers take these two by keyword only.
        lora = {name: kwargs.pop(name, None) for name in ("lora_rank", "lora_alpha")}
        super().__init__(**arguments_for(FactoredLayer, locals()))
        self.refuse_for_factors(**lora)
        self.filters = checks.whole_number("filters", filters)
        self.groups = checks.whole_number("groups", groups)
        self._check_groups("filters", self.filters)
        self.kernel_size = checks.whole_numbers("kernel_size", kernel_size, self.spatial_axes)
        self.layout = replace(self.layout, window=self.kernel_size)
        self.strides = checks.whole_numbers("strides", strides, self.spatial_axes)
        self.dilation_rate = checks.whole_numbers("dilation_rate", dilation_rate, self.spatial_axes)
        self.padding = checks.one_of("padding", str(padding).lower(), self.paddings)
        self.data_format: DataFormat = checks.one_of(
            "data_format",
            str(data_format or keras.config.image_data_format()).lower(),
            get_args(DataFormat),
        )
        self.activation = keras.activations.get(activation)
        if min(max(self.strides), max(self.dilation_rate)) > 1 and not self.strides_with_dilation:
            raise ValueError(
                "`strides` and `dilation_rate` cannot both exceed 1. "
                f"Received: strides={strides}, dilation_rate={dilation_rate}"
            )

    def _check_groups(self, name: str, count: int) -> None:
        if count % self.groups:
            raise ValueError(
                f"`groups` must divide the number of {name}, {count}. "
                f"Received: groups={self.groups}"
            )

    def _channels_last(self, shape: Shape) -> Shape:
        if len(shape) != self.spatial_axes + 2:
            raise ValueError(
                f"{type(self).__name__} needs an input with {self.spatial_axes + 2} axes. "
                f"Received: input of shape {tuple(shape)}"
            )
        return shape if self.data_format == "channels_last" else (shape[0], *shape[2:], shape[1])

    def output_channels(self, channels: int) -> int:
        return self.filters

    def output_length(self, length: int, axis: int) -> int:
        reach = self.dilation_rate[axis] * (self.kernel_size[axis] - 1)
        starts = length - reach if self.padding == "valid" else length
        if starts < 1:
            raise ValueError(
                f"With padding='valid' the input must span the kernel's {reach + 1} positions. "
                f"Received: {length} positions along spatial axis {axis}"
            )
        return (starts - 1) // self.strides[axis] + 1

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        x_shape, context_shape = split(self, input_shape)
        batch, *lengths, _ = x_shape = self._channels_last(x_shape)
        built_with = self.channels if self.kernels else None
        channels = checks.known_width("input", x_shape, built_with)
        self._check_groups("input channels", channels)
        filters = self.output_channels(channels)
        lengths = [n if n is None else self.output_length(n, i) for i, n in enumerate(lengths)]
        self.check_context(context_shape, (batch, *lengths, filters))
        last = self.data_format == "channels_last"
        return (batch, *lengths, filters) if last else (batch, filters, *lengths)

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        x_shape, context_shape = input_shape
        self.context_dim = checks.known_width("context", context_shape)
        self.channels: int = checks.known_width("input", self._channels_last(x_shape))
        self._add_kernels()

    def _add_kernels(self) -> None:
        rows = math.prod(self.kernel_size) * self.channels // self.groups
        self.add_kernel("kernel", rows, self.filters)

    def _move_channels(self, x: Tensor, source: int, destination: int) -> Tensor:
        return x if self.data_format == "channels_last" else moved_axis(x, source, destination)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """Convolve with the layer's strides, padding and dilation, in its data format."""
        x, padding = self._move_channels(inputs, 1, -1), self.padding
        if padding == "causal":
            reach = self.dilation_rate[0] * (self.kernel_size[0] - 1)
            x, padding = ops.pad(x, ((0, 0), (reach, 0), (0, 0))), "valid"
        y = ops.conv(x, kernel, self.strides, padding, "channels_last", self.dilation_rate)
        return self._move_channels(y, -1, 1)

    def _convolved(self, x: Tensor, kernel: Tensor) -> Tensor:
        """Convolve x, and return the result with its channels last."""
        return self._move_channels(self.convolution_op(x, ops.cast(kernel, x.dtype)), 1, -1)

    def _reduced(self, x: Tensor, u: Tensor) -> Tensor:
        """xU for each group. The groups share U, so each is convolved as a separate sample."""
        if self.groups == 1:
            return self._convolved(x, u)
        parts = ops.split(x, self.groups, -1 if self.data_format == "channels_last" else 1)
        a = self._convolved(ops.reshape(ops.stack(parts, 1), (-1, *ops.shape(parts[0])[1:])), u)
        a = ops.reshape(a, (-1, self.groups, *ops.shape(a)[1:]))
        return ops.concatenate(ops.unstack(a, self.groups, 1), -1)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, context = self.operands(inputs)
        factored = self.kernels["kernel"]
        a = self._reduced(x, self.layout.as_kernel(factored.u))
        h = factored.expand(a, context, groups=self.groups)
        if factored.kernel is not None:
            h = h + self._convolved(x, factored.kernel)
        return self.activation(self._move_channels(h, -1, 1))


@register
class DynamicConv1D(DynamicConvolution):
    """A 1D convolution whose kernel is assembled per sample from a context.

    It takes the arguments of `keras.layers.Conv1D`, `padding="causal"` included, on inputs of
    shape (batch, steps, channels). The keyword-only arguments are as in `DynamicDense`, and all
    else as in `DynamicConv2D`. A context per position needs a row per output step: with
    `padding="valid"`, 20 input steps and a window of 5 need 16 rows.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((20, 3)), keras.Input((8,))
        >>> layer = dk.DynamicConv1D(16, 5, padding="causal")
        >>> layer([x, c]).shape
        (None, 20, 16)
        >>> tuple(layer.u.shape)  # a row for each of 5 positions and 3 channels
        (15, 15)
    """

    namesake, spatial_axes = keras.layers.Conv1D, 1
    paddings = get_args(Padding)


@register
class DynamicConv2D(DynamicConvolution):
    """A 2D convolution whose kernel is assembled per sample from a context.

    Called on `[x, c]`, with D features in c, it computes

        s* = s + c Λ
        y = activation((conv(x, U) * s*) Vᵀ + bias + c @ bias_kernel)

    The kernel is factored as a matrix with M = filters columns, and N rows: one for each position
    of the window and each input channel of a group. The weights are those of a `DynamicDense` of
    that size, but `kernel` has the shape that Keras gives it.

    The positional arguments are those of `keras.layers.Conv2D`. The keyword-only ones, and the
    three `kernel_` arguments, are as in `DynamicDense`. LoRA is refused.

    Args:
        filters: M, the number of output channels.
        kernel_size: The height and width of the window, or one number for both.
        groups: As in Keras, each group of filters sees only its own group of channels. All groups
            share U and s*, so they save weights, but no time.

    Call arguments:
        - `inputs`: The pair `[x, c]`.

    Input shape:
        - x: (batch, height, width, channels). With `data_format="channels_first"`,
          (batch, channels, height, width).
        - c: (batch, D) for a context per sample, or (batch, new_height, new_width, D) for one per
          output position. Its features come last in either data format. The positions are the
          output's, not the input's, so `padding="valid"` or a stride needs fewer than x has.

    Output shape:
        That of `keras.layers.Conv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((28, 28, 3)), keras.Input((8,))
        >>> layer = dk.DynamicConv2D(16, 3, strides=2)
        >>> layer([x, c]).shape
        (None, 13, 13, 16)
        >>> tuple(layer.u.shape)  # a row for each of 3 × 3 positions and 3 channels
        (27, 16)
    """

    namesake, spatial_axes = keras.layers.Conv2D, 2


@register
class DynamicConv3D(DynamicConvolution):
    """A 3D convolution whose kernel is assembled per sample from a context.

    It takes the arguments of `keras.layers.Conv3D`, on inputs of shape
    (batch, depth, height, width, channels). The keyword-only arguments are as in `DynamicDense`,
    and all else as in `DynamicConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((8, 8, 8, 3)), keras.Input((8,))
        >>> dk.DynamicConv3D(16, 3)([x, c]).shape
        (None, 6, 6, 6, 16)
    """

    namesake, spatial_axes = keras.layers.Conv3D, 3


class _Transposed(DynamicConvolution):
    """A transposed convolution: U spreads each input over R channels, and V is a 1×1."""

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
        checks.refuse(
            self, "Keras' transposed convolutions have no groups", groups=kwargs.get("groups")
        )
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


@register
class DynamicConv1DTranspose(_Transposed):
    """A 1D transposed convolution whose kernel is assembled per sample from a context.

    It takes the arguments of `keras.layers.Conv1DTranspose`. The keyword-only ones are as in
    `DynamicDense`, and all else as in `DynamicConv2D`.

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

    It takes the arguments of `keras.layers.Conv2DTranspose`. The keyword-only ones are as in
    `DynamicDense`, and all else as in `DynamicConv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((7, 7, 3)), keras.Input((8,))
        >>> dk.DynamicConv2DTranspose(16, 2, strides=2)([x, c]).shape
        (None, 14, 14, 16)
    """

    namesake, spatial_axes = keras.layers.Conv2DTranspose, 2
