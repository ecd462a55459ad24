"""Convolutions in which each filter is a contextual neuron at each position."""

from typing import Any, ClassVar

import keras
from keras import ops

from .. import aggregation, checks
from ..annotations import (
    Activation,
    Config,
    Constraint,
    Contribution,
    DataFormat,
    Initializer,
    Padding,
    PerAxis,
    Regularizer,
    Shape,
    Stop,
    Tensor,
)
from ..attention import Attention
from .base import ContextualLayer, register


class ContextualConv(ContextualLayer):
    """The base of the convolutions. A neuron's inputs are its patch, in all channels."""

    rank: ClassVar[int]
    _stock: ClassVar[type[keras.layers.Layer]]

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        strides: PerAxis = 1,
        padding: Padding = "valid",
        data_format: DataFormat | None = None,
        dilation_rate: PerAxis = 1,
        groups: int = 1,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Initializer = "glorot_uniform",
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        bias_constraint: Constraint = None,
        *,
        attention: Attention = "sigma_if",
        num_groups: int | None = None,
        window: int = 1,
        threshold: float | None = None,
        target_read: float | None = None,
        stop: Stop = "absolute",
        contribution: Contribution = None,
        block: int = 1,
        regroup_every: int | None = 100,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        filters = checks.positive_integer("filters", filters)
        lora = {name: kwargs.pop(name, None) for name in ("lora_rank", "lora_alpha")}
        super().__init__(filters, locals())
        checks.refuse(self, **lora)
        if groups != 1:
            raise ValueError(
                f"{type(self).__name__} takes only groups=1; `num_groups` sets the groups that a "
                f"neuron scans. Received: groups={groups!r}"
            )
        self.filters, self.groups = filters, 1
        stock = self._stock(filters, kernel_size, strides, padding, data_format, dilation_rate)
        self.kernel_size, self.strides = stock.kernel_size, stock.strides
        self.padding, self.data_format = stock.padding, stock.data_format
        self.dilation_rate = stock.dilation_rate
        self.input_spec = keras.InputSpec(ndim=self.rank + 2)

    def _geometry(self) -> Config:
        names = ("filters", "kernel_size", "strides", "padding", "data_format", "dilation_rate")
        return {name: getattr(self, name) for name in names}

    def build(self, input_shape: Shape) -> None:
        axis = -1 if self.data_format == "channels_last" else 1
        channels = checks.known_size(self, input_shape, axis)
        self.compute_output_shape(input_shape)
        self._add_weights((*self.kernel_size, channels))
        self.input_spec = keras.InputSpec(ndim=self.rank + 2, axes={axis: channels})

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._stock(**self._geometry(), name=self.name).compute_output_shape(input_shape)

    def _partial_sums(self, inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        split = aggregation.split_kernel(kernel, self.ranks, self._sizes, self._block)
        filters = ops.reshape(ops.transpose(split), (*self.kernel.shape[:-1], -1))
        sums = self._convolve(self._channels_last(inputs), filters)
        by_filter = ops.transpose(ops.reshape(sums, (-1, split.shape[0])))
        shape = (len(self._widths), len(self._sizes), self._block, -1)
        return ops.reshape(by_filter, shape), ops.shape(sums)[:-1]

    def _convolve(self, inputs: Tensor, filters: Tensor) -> Tensor:
        """Convolves inputs whose channels come last, and keeps that layout."""
        padding = self.padding
        if padding == "causal":
            reach = self.dilation_rate[0] * (self.kernel_size[0] - 1)
            inputs, padding = ops.pad(inputs, [[0, 0], [reach, 0], [0, 0]]), "valid"
        return ops.conv(inputs, filters, self.strides, padding, "channels_last", self.dilation_rate)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """Returns the ordinary convolution of `inputs` with `kernel`, in this layer's geometry."""
        return self._in_data_format(self._convolve(self._channels_last(inputs), kernel))

    def _count_unmasked(self, mask: Tensor) -> Tensor:
        channels = ops.sum(self._channels_last(mask), axis=-1, keepdims=True)
        return self._convolve(channels, ops.ones((*self.kernel_size, 1, 1), "float32"))

    def _channels_last(self, inputs: Tensor) -> Tensor:
        if self.data_format == "channels_last":
            return inputs
        return ops.transpose(inputs, (0, *range(2, self.rank + 2), 1))

    def _in_data_format(self, outputs: Tensor) -> Tensor:
        if self.data_format == "channels_last":
            return outputs
        return ops.transpose(outputs, (0, self.rank + 1, *range(1, self.rank + 1)))

    def get_config(self) -> Config:
        return {**super().get_config(), **self._geometry(), "groups": self.groups}


@register
class ContextualConv1D(ContextualConv):
    """A 1D convolution in which each filter is a contextual neuron at each position.

    The positional arguments are explained by `keras.layers.Conv1D`, and the keyword-only ones by
    `ContextualDense`. `padding` may be `"causal"`, `groups` must be 1, and LoRA is not supported.

    Input shape:
        `(batch, steps, channels)`, or with the channels second.

    Output shape:
        `(batch, new_steps, filters)`, or with the filters second.

    Examples:
        >>> import keras, contextual_neurons as cn
        >>> cn.ContextualConv1D(8, 3, padding="causal")(keras.Input((20, 4))).shape
        (None, 20, 8)
    """

    rank = 1
    _stock = keras.layers.Conv1D


@register
class ContextualConv2D(ContextualConv):
    """A 2D convolution in which each filter is a contextual neuron at each position.

    A filter scans its patch, in all channels, as a neuron of `ContextualDense` scans its inputs.
    Until its first regroup the layer equals `Conv2D`.

    The positional arguments are explained by `keras.layers.Conv2D`, and the keyword-only ones by
    `ContextualDense`. `groups`, which is not `num_groups`, must be 1, and LoRA is not supported.

    Input shape:
        `(batch, height, width, channels)`, or with the channels second.

    Output shape:
        `(batch, new_height, new_width, filters)`, or with the filters second.

    Examples:
        >>> import keras, contextual_neurons as cn
        >>> cn.ContextualConv2D(16, 3, activation="relu")(keras.Input((8, 8, 3))).shape
        (None, 6, 6, 16)
    """

    rank = 2
    _stock = keras.layers.Conv2D
