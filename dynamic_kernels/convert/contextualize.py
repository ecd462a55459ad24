"""From a trained model to a context-aware one."""

import math
from dataclasses import dataclass

import keras
import numpy as np

from .._utils import checks
from .._utils.aliases import Args, Config, Kwargs, Regularizer
from .._utils.keras_private import source_inputs
from .._utils.tensors import Tensor, to_numpy
from ..core.kernel import FactoredKernel
from ..core.modulation import Mode, modulation_for
from ..core.rank import derived_rank
from ..core.updates import UPDATES, Update
from ..layers.attention import DynamicMultiHeadAttention
from ..layers.base import FactoredLayer
from ..layers.bidirectional import Bidirectional
from .choosing import Picks, chosen
from .copying import Copies, copy_states, rebuilt
from .counterparts import DYNAMIC_FOR, matched, shared_config, stock_weights
from .findings import Findings
from .masks import makes_a_mask, refuse_misplaced_masks, without_mask
from .walking import Values, fresh_input, graph_of, nested_arguments, paths, replay, required_graph


def contextualize(
    model: keras.Model,
    context: int | keras.KerasTensor,
    *,
    layers: Picks = None,
    freeze: bool = False,
    rank: int | None = None,
    rank_factor: float | None = None,
    mode: Mode = "additive",
    dynamic_bias: bool | None = None,
    orthogonal: bool | None = None,
    update: Update = "chain",
    context_regularizer: Regularizer = None,
) -> keras.Model:
    """Return a copy of a trained model that also takes a context.

    Each `Dense`, convolution, `LSTM`, `GRU`, `Bidirectional` and `MultiHeadAttention` that has
    a dynamic counterpart becomes that, with the singular value decomposition of its kernels as
    the factors. At full rank the copy starts out equal to the original, whatever the context. It
    warns if a layer with weights could not be converted, if a rank cuts a kernel short, and if a
    penalty changes its meaning. `Adapter` has none of these limits.

    Args:
        model: A functional or built Sequential model. It is not changed.
        context: A width, for a new input named `"context"`, or a Keras tensor: one that the model
            computes, such as `model.get_layer("embedding").output`, or one made from new inputs.
            Those follow the model's own, or join its dict. The layers behind it are not converted.
        layers: The layers to convert, picked as in `Adapter`; by default all that can be.
        freeze: Train only the context weights, and any new layers behind `context`.
        rank: Keep at most this many singular values per kernel; by default all.
        rank_factor: The same as a multiple of each kernel's `rank_bound`.
        mode: How a context c changes a kernel's singular values s: `"additive"` for `s + c Λ`, or
            `"multiplicative"` for `s * sigmoid(c Λ + β)`.
        dynamic_bias: Whether each converted layer adds `c @ bias_kernel`, an offset per context.
            By default those that have a bias do.
        orthogonal: Whether U and V stay orthonormal in further training, as in `DynamicDense`.
        update: The gradient that s gets, as in `DynamicDense`. By default the true one.
        context_regularizer: A regularizer for Λ and `bias_kernel`.

    Returns:
        A new model, not compiled.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> model = keras.Sequential([keras.Input((14,)), keras.layers.Dense(64)])
        >>> aware = dk.contextualize(model, 8)
        >>> aware.input_shape, type(aware.layers[-1]).__name__
        ([(None, 14), (None, 8)], 'DynamicDense')
    """
    graph = required_graph(model, "contextualize")
    refuse_misplaced_masks(graph)
    if not isinstance(context, keras.KerasTensor):
        width = checks.whole_number("context", context)
        context = keras.Input((width,), name="context")
    checks.known_width("context", context.shape)
    checks.rank_or_factor(rank, rank_factor)
    conversion = _Conversion(
        chosen=set(chosen(graph, layers, [each for each in paths(graph) if each.weights][1:])),
        freeze=freeze,
        rank=None if rank is None else checks.whole_number("rank", rank),
        rank_factor=checks.positive_or_none("rank_factor", rank_factor),
        options={
            "mode": modulation_for(mode).mode,
            "update": checks.one_of("update", update, UPDATES),
            "dynamic_bias": dynamic_bias,
            "orthogonal": orthogonal,
            "context_regularizer": context_regularizer,
            "context_only": freeze,
        },
    )
    nested = (each for each in paths(graph) if isinstance(each, keras.Model) and each is not graph)
    taken = {tensor.name for each in nested for tensor in getattr(each, "inputs", None) or ()}
    taken |= {tensor.name for tensor in graph.inputs}
    if clashes := sorted(taken & {tensor.name for tensor in _new_inputs(graph, context)}):
        raise ValueError(
            "The context must come from the model's own graph, outside any nested model, or from "
            f"new inputs with names of their own. Received: other inputs named {clashes}"
        )
    converted = rebuilt(model, lambda: _converted(graph, context, conversion))
    conversion.findings.report(model)
    return converted


def _new_inputs(graph: keras.Model, context: keras.KerasTensor) -> list[keras.KerasTensor]:
    own = set(map(id, graph.inputs))
    return [tensor for tensor in source_inputs(context) if id(tensor) not in own]


def _converted(
    graph: keras.Model, context: keras.KerasTensor, conversion: "_Conversion"
) -> keras.Model:
    inputs, new = keras.tree.map_structure(fresh_input, graph.input), _new_inputs(graph, context)
    outputs = conversion.run(graph, inputs, conversion.context_for(graph, inputs, context))
    conversion.findings.require_a_conversion()
    if isinstance(inputs, dict):
        inputs = {**inputs, **{tensor.name: tensor for tensor in new}}
    elif new:
        inputs = [*(inputs if isinstance(inputs, list | tuple) else [inputs]), *new]
    return keras.Model(inputs, outputs, name=graph.name)


@dataclass
class _Conversion:
    """One walk over a model and those nested in it."""

    chosen: set[keras.Layer]
    freeze: bool
    rank: int | None
    rank_factor: float | None
    options: Config

    def __post_init__(self) -> None:
        self.converted: dict[keras.Layer, keras.Layer] = {}
        self.findings, self.copies = Findings(), Copies(trainable=not self.freeze)
        self.context_dim, self.masked = 0, False
        # The outputs of the calls that compute the context, so that none is made twice.
        self.made: dict[tuple[int, ...], Values] = {}

    def context_for(
        self, graph: keras.Model, inputs: Values, context: keras.KerasTensor
    ) -> keras.KerasTensor:
        """Recompute the context from the new `inputs`, if it depends on the model's inputs."""
        fresh = dict(zip(map(id, graph.inputs), keras.tree.flatten(inputs), strict=True))
        sources, own = source_inputs(context), paths(graph)
        if id(context) in fresh or not fresh.keys() & map(id, sources):
            return fresh.get(id(context), context)

        def visit(operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
            if operation not in own:
                outputs = operation(*args, **kwargs)
            else:
                self.chosen -= paths(operation).keys()
                outputs = self.copies.call(operation, *args, **kwargs)
            return self.made.setdefault(_call_key(operation, args, kwargs), outputs)

        return replay(keras.Model(sources, context), [fresh.get(id(x), x) for x in sources], visit)

    def run(self, graph: keras.Model, inputs: Values, context: keras.KerasTensor) -> Values:
        self.context_dim = context.shape[-1]
        self.masked = self.masked or makes_a_mask(graph)

        def visit(operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
            self.masked = self.masked or "mask" in kwargs
            if (key := _call_key(operation, args, kwargs)) in self.made:
                return self.made[key]
            outputs = convert(operation, args, kwargs)
            recurrent = isinstance(operation, keras.layers.RNN | keras.layers.Bidirectional)
            if recurrent and self.masked and not operation.supports_masking:
                return without_mask(outputs)
            return outputs

        def convert(operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
            inner = graph_of(operation) if isinstance(operation, keras.Model) else None
            if inner is not None:
                return self._nested(operation, inner, context, args, kwargs)
            if operation in self.converted:
                return _call(self.converted[operation], context, args, kwargs)
            if operation in self.chosen:
                try:
                    layer = self._counterpart(operation)
                    outputs = _call(layer, context, args, kwargs)
                except ValueError as refusal:
                    self.findings.left[operation] = str(refusal).split(". ")[0]
                else:
                    self._load(layer, operation)
                    self.findings.converted.append(operation)
                    self.converted[operation] = layer
                    return outputs
            return self.copies.call(operation, *args, **kwargs)

        return replay(graph, keras.tree.flatten(inputs), visit)

    def _nested(
        self,
        model: keras.Model,
        graph: keras.Model,
        context: keras.KerasTensor,
        args: Args,
        kwargs: Kwargs,
    ) -> Values:
        if model not in self.converted:
            inputs = [fresh_input(tensor) for tensor in graph.inputs]
            inner_context = keras.Input(batch_shape=context.shape, dtype=context.dtype)
            outputs = self.run(graph, inputs, inner_context)
            if not any(layer in self.converted for layer in paths(model)):
                return self.copies.call(model, *args, **kwargs)
            self.converted[model] = keras.Model([*inputs, inner_context], outputs, name=model.name)
        given, masks, kwargs = nested_arguments(graph, args, kwargs)
        if masks:
            kwargs["mask"] = [*masks, None]
        return self.converted[model]([*given, context], *args[1:], **kwargs)

    def _counterpart(self, stock: keras.layers.Layer) -> keras.layers.Layer:
        if type(stock) is keras.layers.Bidirectional:
            return Bidirectional(
                self._counterpart(stock.forward_layer),
                stock.merge_mode,
                backward_layer=self._counterpart(stock.backward_layer),
                name=stock.name,
            )
        if type(stock) not in DYNAMIC_FOR:
            raise ValueError(f"{type(stock).__name__} has no dynamic counterpart")
        if stock.quantization_mode:
            raise ValueError("it is quantized")
        dynamic = DYNAMIC_FOR[type(stock)]
        config = shared_config(stock, dynamic)
        # The trained kernel, with any LoRA update, replaces what these describe.
        for kind in ("kernel", "recurrent", "depthwise", "pointwise"):
            config.pop(f"{kind}_initializer", None)
        for name in ("lora_rank", "lora_alpha", "use_cudnn"):
            config.pop(name, None)
        if isinstance(stock, keras.layers.RNN):
            config["residual"] = False  # the trained kernel becomes the factors
        ranks = {
            name: self._rank(*_matrix_shape(stock, name, kernel.shape))
            for name, (kernel, _) in stock_weights(stock).items()
        }
        rank = ranks if len(ranks) > 1 else ranks["kernel"]
        # A frozen layer's kernel stays frozen, but its new context weights must learn.
        context_only = self.freeze or not stock.trainable
        return dynamic(
            **{**config, **self.options, "trainable": True, "context_only": context_only}, rank=rank
        )

    def _rank(self, rows: int, columns: int) -> int:
        rank = self.rank or min(rows, columns)
        if self.rank_factor is not None:
            mode = self.options["mode"]
            rank = derived_rank(rows, columns, self.context_dim, mode, self.rank_factor)
        return min(rank, rows, columns)

    def _load(self, dynamic: FactoredLayer | Bidirectional, stock: keras.layers.Layer) -> None:
        if isinstance(dynamic, Bidirectional):
            self._load(dynamic.forward_layer, stock.forward_layer)
            self._load(dynamic.backward_layer, stock.backward_layer)
            return
        copy_states(stock, dynamic)
        for factored, kernel, bias, row in matched(dynamic, stock):
            self.findings.note_kernel(stock.name, factored, _factorize(factored, kernel))
            if factored.bias is not None:
                factored.bias.assign(to_numpy(bias).reshape(-1, factored.v.shape[0])[row])


def _call_key(operation: keras.Operation, args: Args, kwargs: Kwargs) -> tuple[int, ...]:
    return tuple(map(id, (operation, *keras.tree.flatten((args, kwargs)))))


def _matrix_shape(stock: keras.layers.Layer, name: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """The kernel's rows and columns, with axes such as heads and windows merged into them."""
    columns = getattr(stock, "filters", shape[-1])
    if hasattr(stock, "depth_multiplier") and name != "pointwise_kernel":
        columns = math.prod(shape[-2:])
    elif isinstance(stock, keras.layers.MultiHeadAttention):
        columns = math.prod(shape[2 if name == "output_kernel" else 1 :])
    return math.prod(shape) // columns, columns


def _call(
    layer: keras.layers.Layer, context: keras.KerasTensor, args: Args, kwargs: Kwargs
) -> Values:
    if isinstance(layer, DynamicMultiHeadAttention):
        return layer(*args, **kwargs, context=context)
    kwargs = dict(kwargs)
    x = args[0] if args else kwargs.pop("inputs" if "inputs" in kwargs else "sequences")
    if (len(args) > 1 or kwargs.get("initial_state") is not None) and "mask" not in kwargs:
        # Given an initial state, a stock layer ignores its input's mask, so the copy must too.
        kwargs["inputs_mask"] = [None, None]
    return layer([x, context], *args[1:], **kwargs)


def _factorize(factored: FactoredKernel, kernel: Tensor) -> np.ndarray:
    """Load the factors, and return all the kernel's singular values."""
    rows, rank = factored.u.shape
    matrix = to_numpy(factored.layout.as_matrix(kernel, rows)).astype("float64")
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    for variable, value in (
        (factored.u, u[:, :rank]),
        (factored.s, s[:rank] / factored.modulation.resting_gate),
        (factored.v, vt[:rank].T),
    ):
        variable.assign(np.ascontiguousarray(value, variable.dtype))
    for steering in (factored.context_kernel, factored.bias_kernel):
        if steering is not None:
            steering.assign(np.zeros(steering.shape, steering.dtype))
    return s
