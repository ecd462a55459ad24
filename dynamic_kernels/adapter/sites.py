"""The weights that an adapter can steer, each kernel seen as a matrix."""

import math
import string
from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

from .._utils.tensors import to_numpy
from ..convert.choosing import Picks, chosen
from ..convert.walking import own_weights, paths

# Saved files depend on this order: the kinds that format 2 steered come first in every list.
_FIRST = (layers.Dense, layers.EinsumDense, layers.Conv1D, layers.Conv2D, layers.Conv2DTranspose)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_CELLS = (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)
_SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
_KINDS = (*_FIRST, *_TRANSPOSED, *_DEPTHWISE, *_SEPARABLE, *_CELLS, layers.Conv3D, layers.Embedding)
_TABLES = ("embeddings", "reverse_embeddings")
_NAMES = ("kernel", "recurrent_kernel", "depthwise_kernel", "pointwise_kernel", *_TABLES)
# Each group convolves with every direction, which may take this many times the output's memory.
_GROUP_BUDGET = 4


def candidates(base: keras.Layer) -> list[keras.Layer]:
    """The layers that can be steered. Files refer to them by index, since Keras renames layers."""
    found = [layer for layer in paths(base) if isinstance(layer, _KINDS)]
    return sorted(found, key=lambda layer: not isinstance(layer, _FIRST))


def chosen_places(base: keras.Layer, picks: Picks) -> list[int]:
    places = {layer: place for place, layer in enumerate(candidates(base)) if layer.built}
    if not places:
        raise ValueError(
            "The base must have a built dense, convolutional, recurrent or embedding layer of "
            f"Keras. Received: {base!r}, with none of those"
        )
    picked = chosen(base, picks, list(places))
    return [places[layer] for layer in sorted(picked, key=lambda each: not in_format_2(each))]


def in_format_2(layer: keras.Layer) -> bool:
    """Whether the numbers that were stored in that format include this layer's."""
    stock = next((kind for kind in _FIRST if isinstance(layer, kind)), None)
    if stock is None or getattr(layer, "groups", 1) > 1:
        return False
    if stock is layers.EinsumDense:
        given, kernel, output = subscripts(layer.equation, layer.input_spec.ndim)
        if given[0] != output[0] or given[0] in kernel:
            return False
    methods = ("call", "convolution_op", "kernel")
    return all(getattr(type(layer), name, None) is getattr(stock, name, None) for name in methods)


def subscripts(equation: str, input_axes: int) -> list[str]:
    """The axes of the input, the kernel and the output, with any ellipsis spelled out."""
    equation = equation.replace(" ", "")
    elided = input_axes - len(equation.split(",")[0].replace("...", ""))
    return equation.replace("...", unused(equation)[:elided]).replace("->", ",").split(",")


def unused(letters: str) -> str:
    return "".join(letter for letter in string.ascii_letters if letter not in letters)


@dataclass(eq=False)
class Site:
    """A steered weight, with `width` numbers in each context. This class itself is for a bias."""

    layer: keras.Layer
    variable: keras.Variable
    width: int

    def step(self, numbers: np.ndarray) -> np.ndarray:
        """What one context adds to the weight."""
        return numbers.reshape(self.variable.shape)


class Kernel(Site):
    """A steered kernel. Its numbers are relative changes of its leading singular values."""

    # The adapter owns these.
    u: keras.Variable
    s: keras.Variable
    v: keras.Variable

    def __init__(self, layer: keras.Layer, variable: keras.Variable, rank: int) -> None:
        self.shape, self.groups = tuple(variable.shape), getattr(layer, "groups", 1)
        *row_axes, last = range(len(self.shape))
        column_axes = [last]
        if isinstance(layer, layers.EinsumDense):
            given, kernel, _ = subscripts(layer.equation, layer.input_spec.ndim)
            row_axes = [kernel.index(axis) for axis in given if axis in kernel]
            column_axes = [place for place, axis in enumerate(kernel) if axis not in given]
        elif isinstance(layer, _TRANSPOSED):
            row_axes[-1], column_axes = last, [last - 1]
        elif isinstance(layer, _DEPTHWISE) or variable.name == "depthwise_kernel":
            column_axes, self.groups = [row_axes.pop(), last], self.shape[-2]
        self.axes = tuple(row_axes), tuple(column_axes)
        self.sizes = [[self.shape[axis] for axis in axes] for axes in self.axes]
        self.rows, self.columns = map(math.prod, self.sizes)
        most = min(self.rows, self.columns, _GROUP_BUDGET * self.columns // self.groups)
        super().__init__(layer, variable, min(rank, most))
        # U·diag(s ⊙ c)·Vᵀ equals both U·diag(c)·Uᵀ·W and W·V·diag(c)·Vᵀ, so an oblong `Dense` can
        # be steered by its smaller factor alone, which is far less work.
        self.one_sided = isinstance(layer, layers.Dense) and self.rows != self.columns

    def parts(self) -> tuple[keras.Variable, ...]:
        return self.u, self.s, self.v

    def matrix(self) -> np.ndarray:
        """The kernel, with any LoRA update."""
        summed = getattr(self.layer, "lora_enabled", False)
        kernel = to_numpy(getattr(self.layer, self.variable.name) if summed else self.variable)
        return kernel.transpose(sum(self.axes, ())).reshape(self.rows, self.columns)

    def directions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not np.isfinite(matrix := self.matrix()).all():
            raise ValueError(
                f"The base's kernels must be finite. Received: NaN or infinity in {self.layer.name}"
            )
        return leading_svd(matrix, self.width)

    def step(self, numbers: np.ndarray) -> np.ndarray:
        u, s, v = map(to_numpy, self.parts())
        if self.one_sided:
            # From the kernel as it is now, as in a call, since the base may have been trained.
            w, s = self.matrix().astype(s.dtype), np.ones_like(s)
            u, v = (u, w.T @ u) if self.rows < self.columns else (w @ v, v)
        step = ((u * s * numbers) @ v.T).reshape(*self.sizes[0], *self.sizes[1])
        return step.transpose(np.argsort(sum(self.axes, ())))


def sites_of(layer: keras.Layer, rank: int, dynamic_bias: bool) -> list[Site]:
    """The layer's steered weights, in the order in which a context holds their numbers."""
    weights = {weight.name: weight for weight in reversed(own_weights(layer))}
    sites: list[Site] = [Kernel(layer, weights[name], rank) for name in _NAMES if name in weights]
    if dynamic_bias and "bias" in weights and not isinstance(layer, _CELLS):
        sites.append(Site(layer, weights["bias"], math.prod(weights["bias"].shape)))
    return sites


def leading_svd(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s and V, largest first, from the leading eigenvectors of the smaller Gram matrix.

    A randomized method would be as quick, but inexact on the flat spectra of trained kernels. A
    context's numbers must mean the same to every adapter that is made from the same base.
    """
    from scipy import linalg

    if matrix.shape[0] < matrix.shape[1]:
        v, s, u = leading_svd(matrix.T, rank)
        return u, s, v
    # A vocabulary's embeddings are too large to hold in float64 at once.
    blocks, size = np.array_split(matrix, 1 + len(matrix) // 16384), matrix.shape[1]
    gram = sum(wide.T @ wide for wide in (block.astype("float64") for block in blocks))
    v = linalg.eigh(gram, subset_by_index=(size - rank, size - 1))[1][:, ::-1]
    scaled = np.concatenate([block.astype("float64") @ v for block in blocks])
    s = np.linalg.norm(scaled, axis=0)
    return scaled / np.where(s > 0, s, 1), s, v
