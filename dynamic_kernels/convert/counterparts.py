"""Which stock layer matches which dynamic one, and how their weights line up."""

import inspect
from collections.abc import Iterator

import keras

from .. import layers
from .._utils.aliases import Config
from .._utils.tensors import Tensor
from ..core.kernel import FactoredKernel
from ..layers.attention import DynamicMultiHeadAttention
from ..layers.base import DynamicLayer, FactoredLayer

DYNAMIC_FOR: dict[type, type[FactoredLayer]] = {
    kind.namesake: kind
    for kind in vars(layers).values()
    if isinstance(kind, type) and issubclass(kind, DynamicLayer)
}


def shared_config(layer: keras.layers.Layer, other_class: type) -> Config:
    """The layer's settings that the other class takes too."""
    names = {"name", "dtype", "trainable", "zero_output_for_mask"}
    names.update(inspect.signature(other_class).parameters)
    return {name: value for name, value in layer.get_config().items() if name in names}


def stock_weights(layer: keras.layers.Layer) -> dict[str, tuple[Tensor, keras.Variable | None]]:
    """A stock layer's kernels, by the dynamic layer's names, each with the variable of its bias."""
    if isinstance(layer, keras.layers.MultiHeadAttention):
        parts = {
            name: getattr(layer, name.replace("kernel", "dense"))
            for name in DynamicMultiHeadAttention.kernel_names
        }
        return {name: (part.kernel, part.bias) for name, part in parts.items()}
    if isinstance(layer, keras.layers.RNN):
        cell = layer.cell
        return {
            "kernel": (cell.kernel, cell.bias),
            "recurrent_kernel": (cell.recurrent_kernel, cell.bias),
        }
    if hasattr(layer, "pointwise_kernel"):
        return {
            "depthwise_kernel": (layer.depthwise_kernel, None),
            "pointwise_kernel": (layer.pointwise_kernel, layer.bias),
        }
    return {"kernel": (layer.kernel, layer.bias)}


def matched(
    dynamic: FactoredLayer, stock: keras.layers.Layer
) -> Iterator[tuple[FactoredKernel, Tensor, keras.Variable | None, int]]:
    """Yield each factored kernel, the stock kernel, the stock bias, and its row of that bias.

    The row is 1 for a GRU's recurrent bias, which Keras stacks under the input bias.
    """
    for name, (kernel, bias) in stock_weights(stock).items():
        yield dynamic.kernels[name], kernel, bias, int(name == "recurrent_kernel")
