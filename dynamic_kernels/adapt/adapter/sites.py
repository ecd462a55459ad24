"""The stock layers that an adapter can steer, each seen as a product with a matrix."""

import math
import string

import keras
import numpy as np
from keras import layers, ops

from ..._utils.tensors import Tensor, to_numpy
from ...core.product import reduced


class Site:
    """One `Dense` layer. Subclasses cover the other kinds.

    `order` lists the kernel's axes: first those that make the matrix's rows, and from `split` on
    those that make its columns.
    """

    def __init__(self, layer: keras.Layer) -> None:
        self.layer = layer
        self.kernel_shape = tuple(kernel_variable(layer).shape)
        self.order, self.split = self.axes()
        self.sizes = [self.kernel_shape[axis] for axis in self.order]
        self.rows = math.prod(self.sizes[: self.split])
        self.columns = math.prod(self.sizes[self.split :])

    def axes(self) -> tuple[list[int], int]:
        return list(range(len(self.kernel_shape))), len(self.kernel_shape) - 1

    def matrix(self) -> np.ndarray:
        """The kernel, with any LoRA update."""
        return to_numpy(self.layer.kernel).transpose(self.order).reshape(self.rows, self.columns)

    def as_kernel(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.reshape(self.sizes).transpose(np.argsort(self.order))

    def reduce(self, x: Tensor, u: Tensor) -> Tensor:
        """xU, with the rank as its last axis."""
        return reduced(x, u)

    def as_output(self, h: Tensor, a: Tensor) -> Tensor:
        """From the columns as the last axis to the layer's own arrangement.

        `a` is what `reduce` gave. It lends its leading sizes, because tf2onnx miscompiles a second
        reshape by a tensor's own shape.
        """
        return h

    def _unflattened(self, u: Tensor) -> Tensor:
        return ops.reshape(u, (*self.sizes[: self.split], u.shape[-1]))


class _Convolution(Site):
    def reduce(self, x: Tensor, u: Tensor) -> Tensor:
        if self.layer.data_format == "channels_first":
            x = ops.moveaxis(x, 1, -1)
        return self.convolve(x, self._unflattened(u))

    def convolve(self, x: Tensor, u: Tensor) -> Tensor:
        layer, padding = self.layer, self.layer.padding
        if padding == "causal":
            reach = layer.dilation_rate[0] * (layer.kernel_size[0] - 1)
            x, padding = ops.pad(x, ((0, 0), (reach, 0), (0, 0))), "valid"
        return ops.conv(x, u, layer.strides, padding, "channels_last", layer.dilation_rate)

    def as_output(self, h: Tensor, a: Tensor) -> Tensor:
        return ops.moveaxis(h, -1, 1) if self.layer.data_format == "channels_first" else h


class _TransposedConvolution(_Convolution):
    def axes(self) -> tuple[list[int], int]:
        return [0, 1, 3, 2], 3

    def convolve(self, x: Tensor, u: Tensor) -> Tensor:
        layer = self.layer
        return ops.conv_transpose(
            x,
            ops.swapaxes(u, 2, 3),
            strides=layer.strides,
            padding=layer.padding,
            output_padding=layer.output_padding,
            data_format="channels_last",
            dilation_rate=layer.dilation_rate,
        )


class _Einsum(Site):
    """The kernel's axes that the input has too are rows, and the others are columns."""

    def axes(self) -> tuple[list[int], int]:
        given, kernel, _ = _subscripts(self.layer)
        self.row_axes = "".join(sorted(set(kernel) & set(given), key=given.index))
        self.column_axes = "".join(axis for axis in kernel if axis not in given)
        return [kernel.index(axis) for axis in self.row_axes + self.column_axes], len(self.row_axes)

    def reduce(self, x: Tensor, u: Tensor) -> Tensor:
        given, _, output = _subscripts(self.layer)
        kept = "".join(axis for axis in given if axis in output)
        if given == kept + self.row_axes:
            a = super().reduce(ops.reshape(x, (-1, self.rows)), u)
            return ops.reshape(a, (*ops.shape(x)[: len(kept)], u.shape[-1]))
        rank = _unused(given + output)[0]
        return ops.einsum(f"{given},{self.row_axes}{rank}->{kept}{rank}", x, self._unflattened(u))

    def as_output(self, h: Tensor, a: Tensor) -> Tensor:
        given, _, output = _subscripts(self.layer)
        found = "".join(axis for axis in given if axis in output) + self.column_axes
        h = ops.reshape(h, (*ops.shape(a)[:-1], *self.sizes[self.split :]))
        return h if found == output else ops.transpose(h, [found.index(axis) for axis in output])


def _unused(letters: str) -> str:
    return "".join(letter for letter in string.ascii_letters if letter not in letters)


def _subscripts(layer: layers.EinsumDense) -> list[str]:
    """The axes of the input, the kernel and the output, with any ellipsis spelled out."""
    equation = layer.equation
    elided = layer.input_spec.ndim - len(equation.split(",")[0].replace("...", ""))
    return equation.replace("...", _unused(equation)[:elided]).replace("->", ",").split(",")


SITES: dict[type, type[Site]] = {
    layers.Dense: Site,
    layers.EinsumDense: _Einsum,
    layers.Conv1D: _Convolution,
    layers.Conv2D: _Convolution,
    layers.Conv2DTranspose: _TransposedConvolution,
}


def stock_class(layer: keras.Layer) -> type | None:
    return next((stock for stock in SITES if isinstance(layer, stock)), None)


def obstacle(layer: keras.Layer) -> str | None:
    """Why a layer of one of those classes cannot be steered, if it cannot."""
    if not layer.built:
        return "it was never built"
    for method in ("call", "convolution_op", "kernel"):
        if getattr(type(layer), method, None) is not getattr(stock_class(layer), method, None):
            return f"its class has its own `{method}`"
    if getattr(layer, "groups", 1) != 1:
        return "it has groups"
    if isinstance(layer, layers.EinsumDense):
        given, kernel, output = _subscripts(layer)
        if given[0] != output[0] or given[0] in kernel:
            return "its equation does not keep the batch as the first axis"
    return None


def site_of(layer: keras.Layer) -> Site:
    return next(site(layer) for stock, site in SITES.items() if isinstance(layer, stock))


def bias_shape(layer: keras.Layer) -> tuple[int, ...]:
    """The shape in which the bias lines up with the output's last axes."""
    channels_first = getattr(layer, "data_format", None) == "channels_first"
    return (*layer.bias.shape, *[1] * (len(layer.kernel_size) if channels_first else 0))


def kernel_variable(layer: keras.Layer) -> keras.Variable:
    """With LoRA enabled, `layer.kernel` is a sum, not the variable."""
    return next(weight for weight in layer.weights if weight.name == "kernel")
