"""Stock layers that equal one factored layer in one context."""

from dataclasses import replace

import keras
import numpy as np
from keras import ops

from .._utils.aliases import Args, Config, Kwargs, Nested
from .._utils.tensors import Tensor, read, to_numpy
from ..core.kernel import FactoredKernel, Layout
from ..layers.base import FactoredLayer
from ..layers.bidirectional import Bidirectional
from ..layers.depthwise import PerChannel
from ..layers.film import FiLM
from ..layers.pair import mask_of_x
from .copying import copy_states
from .counterparts import matched, shared_config
from .masks import mask_of, with_mask

# These apply to a factor or a residual part, so they must not act on the whole kernel.
_TRAINING_ONLY = (
    "kernel_regularizer",
    "recurrent_regularizer",
    "depthwise_regularizer",
    "pointwise_regularizer",
    "kernel_constraint",
    "kernel_initializer",
    "recurrent_constraint",
    "recurrent_initializer",
)


def _stock(layer: FactoredLayer, **changes: object) -> keras.layers.Layer:
    config = shared_config(layer, layer.namesake)
    for name in _TRAINING_ONLY:
        config.pop(name, None)
    config["use_bias"] = layer.use_bias or layer.dynamic_bias
    return layer.namesake(**{**config, **changes})


def _thin_pair(layer: FactoredLayer, name: str) -> list[keras.layers.Layer] | None:
    """U as one layer and s*·Vᵀ as another, where that has fewer weights than their product."""
    apart = isinstance(layer, PerChannel) or getattr(layer, "groups", 1) > 1
    if len(layer.kernels) > 1 or layer.residual or apart:
        return None
    (rows, rank), columns = layer.u.shape, layer.v.shape[0]
    if rank * (rows + columns) >= rows * columns:
        return None
    dense = layer.namesake is keras.layers.Dense
    narrow = {"units" if dense else "filters": rank, "activation": None, "use_bias": False}
    pointwise: Config = {} if dense else {"kernel_size": 1, "strides": 1, "dilation_rate": 1}
    if layer.layout.swapped:
        pointwise |= {"output_padding": None, "padding": "valid"}
    return [
        _stock(layer, name=f"{name}_reduce", activity_regularizer=None, **narrow),
        _stock(layer, name=name, **pointwise),
    ]


def _load_kernel(variable: keras.Variable, matrix: Tensor, layout: Layout) -> None:
    variable.assign(to_numpy(layout.as_kernel(matrix)).reshape(variable.shape))


class FoldedFiLM:
    """A fixed scale and shift, and the activation."""

    def __init__(self, layer: FiLM, context: np.ndarray | None, name: str) -> None:
        self.source, self.context = layer, ops.cast(context, layer.variable_dtype)
        self.last = keras.layers.Activation(layer.activation, name=name, dtype=layer.dtype_policy)

    def call(self, args: Args, kwargs: Kwargs, masked: bool) -> keras.KerasTensor:
        amounts = self.source.scale_and_shift(self.context, len(args[0].shape))
        scale, shift = (to_numpy(each)[0] for each in amounts)
        # Not `Rescaling`, whose axis follows Keras' global setting rather than the layer's.
        y = self.last(ops.add(ops.multiply(args[0], scale), shift))
        return with_mask(y, mask_of(args[0])) if masked and len(y.shape) == 3 else y


class Folded:
    """The stock layers for one factored layer. The first call loads the weights."""

    def __init__(
        self, layer: FactoredLayer | Bidirectional, context: np.ndarray | None, name: str
    ) -> None:
        self.source, self.context, self.loaded = layer, context, False
        if isinstance(layer, Bidirectional):
            wrapper = keras.layers.Bidirectional(
                _stock(layer.forward_layer),
                layer.merge_mode,
                backward_layer=_stock(layer.backward_layer),
                name=name,
                dtype=layer.dtype_policy,
            )
            self.layers = [wrapper]
        else:
            self.layers = _thin_pair(layer, name) or [_stock(layer, name=name)]

    def call(self, args: Args, kwargs: Kwargs, masked: bool) -> Nested[keras.KerasTensor]:
        """`masked` says whether an earlier layer may have put a mask on the input."""
        overlooks_mask = kwargs.get("inputs_mask") is not None
        mask = mask_of_x(kwargs.pop("mask", None), kwargs.pop("inputs_mask", None))
        recurrent = isinstance(self.layers[0], keras.layers.RNN | keras.layers.Bidirectional)
        if recurrent:
            if mask is None and masked and not overlooks_mask:
                mask = mask_of(args[0])
            kwargs["mask"] = mask
        outputs = self.layers[0](*args, **kwargs)
        if recurrent and mask is not None and not self.layers[0].supports_masking:
            outputs = with_mask(outputs, mask)
        if len(self.layers) == 2:
            outputs = self.layers[1](outputs)
        if not self.loaded:
            self._load()
            copy_states(self.source, self.layers[0])
            self.loaded = True
        return outputs

    def _load(self) -> None:
        if isinstance(self.source, Bidirectional):
            self._load_whole(self.source.forward_layer, self.layers[0].forward_layer)
            self._load_whole(self.source.backward_layer, self.layers[0].backward_layer)
        elif len(self.layers) == 1:
            self._load_whole(self.source, self.layers[0])
        else:
            factored, (first, second) = self.source.kernels["kernel"], self.layers
            _load_kernel(first.kernel, factored.u, factored.layout)
            scaled = ops.transpose(factored.singular_values(self.context) * read(factored.v))
            _load_kernel(second.kernel, scaled, replace(factored.layout, window=()))
            self._load_bias(factored, second.bias, 0)

    def _load_whole(self, dynamic: FactoredLayer, stock: keras.layers.Layer) -> None:
        for factored, kernel, bias, row in matched(dynamic, stock):
            _load_kernel(kernel, factored.assemble(self.context), factored.layout)
            self._load_bias(factored, bias, row)

    def _load_bias(self, factored: FactoredKernel, bias: keras.Variable | None, row: int) -> None:
        if bias is None:
            return
        rows = to_numpy(bias).reshape(-1, factored.v.shape[0])
        offset = factored.offset(self.context, bias.dtype)
        if row < len(rows):
            rows[row] = 0 if offset is None else to_numpy(offset)
        bias.assign(rows.reshape(bias.shape))
