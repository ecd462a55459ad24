"""Convolutions with a factored kernel: U convolves to R channels, and V is a 1×1."""

import math
from typing import Any

import keras
from keras import ops

from .. import checks
from ..tensors import Shape, Tensor
from .base import DynamicLayer, register, shared_arguments


class _DynamicConv(DynamicLayer):
    has_residual_form = True
    spatial_axes: int
    paddings: tuple[str, ...] = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: int | tuple[int, ...],
        strides: int | tuple[int, ...] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: int | tuple[int, ...] = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        *,
        rank: int | None = None,
        rank_factor: float | None = None,
        mode: str = "additive",
        residual: bool = False,
        dynamic_bias: bool = False,
        orthogonal: bool = True,
        update: str = "weighted",
        context_regularizer: Any = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**shared_arguments(locals()), **kwargs)
        checks.refuse(self, "the factors mix all channels", groups=None if groups == 1 else groups)
        self.filters = checks.whole_number("filters", filters)
        self.kernel_size = checks.whole_numbers("kernel_size", kernel_size, self.spatial_axes)
        self.strides = checks.whole_numbers("strides", strides, self.spatial_axes)
        self.dilation_rate = checks.whole_numbers("dilation_rate", dilation_rate, self.spatial_axes)
        self.padding = checks.one_of("padding", str(padding).lower(), self.paddings)
        self.data_format = checks.one_of(
            "data_format",
            data_format or keras.config.image_data_format(),
            ("channels_last", "channels_first"),
        )
        self.activation = keras.activations.get(activation)
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                "`strides` and `dilation_rate` cannot both exceed 1. "
                f"Received: strides={strides}, dilation_rate={dilation_rate}"
            )

    def _channels_last(self, shape: Shape) -> Shape:
        if len(shape) != self.spatial_axes + 2:
            raise ValueError(
                f"{type(self).__name__} needs an input with {self.spatial_axes + 2} axes. "
                f"Received: input of shape {tuple(shape)}"
            )
        return shape if self.data_format == "channels_last" else (shape[0], *shape[2:], shape[1])

    def _output_length(self, length: int | None, axis: int) -> int | None:
        if length is None:
            return None
        reach = self.dilation_rate[axis] * (self.kernel_size[axis] - 1)
        starts = length - reach if self.padding == "valid" else length
        if starts < 1:
            raise ValueError(
                f"With padding='valid' the input must span the kernel's {reach + 1} positions. "
                f"Received: {length} positions along spatial axis {axis}"
            )
        return math.ceil(starts / self.strides[axis])

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        x_shape, context_shape = self.split(input_shape)
        batch, *lengths, _ = x_shape = self._channels_last(x_shape)
        built_with = self.u.shape[0] // math.prod(self.kernel_size) if self.kernels else None
        checks.known_width("input", x_shape, built_with)
        lengths = [self._output_length(length, axis) for axis, length in enumerate(lengths)]
        self.check_context(context_shape, (batch, *lengths, self.filters))
        if self.data_format == "channels_last":
            return (batch, *lengths, self.filters)
        return (batch, self.filters, *lengths)

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        x_shape, context_shape = input_shape
        self.context_dim = checks.known_width("context", context_shape)
        channels = checks.known_width("input", self._channels_last(x_shape))
        rows = math.prod(self.kernel_size) * channels
        self.add_biased_kernel("kernel", rows, self.filters, window=self.kernel_size)

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, context = self.operands(inputs)
        if self.data_format == "channels_first":
            x = ops.moveaxis(x, 1, -1)
        padding = self.padding
        if padding == "causal":
            reach = self.dilation_rate[0] * (self.kernel_size[0] - 1)
            x, padding = ops.pad(x, ((0, 0), (reach, 0), (0, 0))), "valid"

        def convolve(kernel: Tensor) -> Tensor:
            kernel = ops.reshape(kernel, (*self.kernel_size, x.shape[-1], kernel.shape[-1]))
            return ops.conv(x, kernel, self.strides, padding, "channels_last", self.dilation_rate)

        factored = self.kernels["kernel"]
        a = convolve(factored.factor(factored.u, self.compute_dtype))
        h = factored.add_residual(factored.expand(a, context), convolve)
        if self.data_format == "channels_first":
            h = ops.moveaxis(h, -1, 1)
        return self.activation(h)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "data_format": self.data_format,
            "dilation_rate": self.dilation_rate,
            "activation": keras.activations.serialize(self.activation),
        }


@register
class DynamicConv1D(_DynamicConv):
    """A 1D convolution whose kernel is assembled per sample from a context.

    Called on `[x, c]`, with a context of shape (B, D), or (B, T, D) for one per output position.
    The context's features come last in either data format. The kernel is factored as a matrix
    of `kernel_size * channels` rows and `filters` columns.

    The positional arguments are those of `keras.layers.Conv1D`, and the keyword-only ones those
    of `DynamicDense`. `groups` is refused. With `residual=True`, `kernel` has the shape that it
    has in Keras, and takes the three `kernel_` arguments.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((20, 3)), keras.Input((8,))
        >>> dk.DynamicConv1D(16, 5, padding="causal")([x, c]).shape
        (None, 20, 16)
    """

    spatial_axes = 1
    paddings = ("valid", "same", "causal")


@register
class DynamicConv2D(_DynamicConv):
    """The 2D counterpart of `DynamicConv1D`, with the arguments of `keras.layers.Conv2D`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((28, 28, 3)), keras.Input((8,))
        >>> dk.DynamicConv2D(16, 3, strides=2)([x, c]).shape
        (None, 13, 13, 16)
    """

    spatial_axes = 2
