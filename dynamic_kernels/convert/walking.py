"""Walking a model: the layers inside it at any depth, and the operations of its graph."""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

import keras

from .._utils.aliases import Args, Kwargs, Nested
from .._utils.keras_private import sublayers
from .._utils.tensors import Tensor
from ..models.sequential import Sequential

# What flows along a graph's edges: Keras tensors or, where a walk has them, their values.
Values: TypeAlias = Nested[Tensor]
# Given an operation and its arguments in the new graph, returns its outputs there.
Visit: TypeAlias = Callable[[keras.Operation, Args, Kwargs], Values]


def children(layer: keras.Layer) -> list[keras.Layer]:
    return layer.layers if isinstance(layer, keras.Model) else sublayers(layer)


def paths(layer: keras.Layer) -> dict[keras.Layer, str]:
    """Each layer once, outermost first, with the names that lead to it from this one."""
    found = {layer: layer.name}

    def enter(parent: keras.Layer, prefix: str) -> None:
        for child in children(parent):
            if child not in found:
                found[child] = prefix + child.name
                enter(child, f"{found[child]}/")

    enter(layer, "")
    return found


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    inner = {id(weight) for child in children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def weight_count(*layers: keras.Layer) -> int:
    """How many numbers these layers hold. A shared weight counts once."""
    return sum({id(w): math.prod(w.shape) for layer in layers for w in layer.weights}.values())


def graph_of(model: keras.Model) -> keras.Model | None:
    """The model as a plain functional one, or None if its `call` is code of its own."""
    if isinstance(model, Sequential) and type(model).call is Sequential.call and model.built:
        pair = model.symbolic_inputs()
        return keras.Model(pair, model.call(pair), name=model.name)
    if isinstance(model, keras.Sequential) and type(model).call is keras.Sequential.call:
        if not model.built or not hasattr(model, "inputs"):
            return None
        # A nested Sequential has been called twice, so its `output` would be ambiguous.
        inputs, outputs = (x[0] if len(x) == 1 else x for x in (model.inputs, model.outputs))
        return keras.Model(inputs, outputs, name=model.name)
    if not isinstance(model, keras.Function):
        return None
    plain = keras.Model(model.input, model.output, name=model.name)
    return plain if type(model).call is type(plain).call else None


def required_graph(model: keras.Model, action: str) -> keras.Model:
    graph = graph_of(model) if isinstance(model, keras.Model) else None
    if graph is None:
        raise ValueError(
            f"`{action}` needs a functional model, or a Sequential one that is built. For a "
            "subclassed model, call its layers on `keras.Input` tensors and wrap the result in "
            f"`keras.Model(inputs, outputs)`, or use `dk.Adapter`. Received: {model!r}"
        )
    return graph


def fresh_input(tensor: keras.KerasTensor) -> keras.KerasTensor:
    return keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=tensor.name)


def nested_arguments(
    graph: keras.Model, args: Args, kwargs: Kwargs
) -> tuple[list[Tensor], list[Tensor | None], Kwargs]:
    """Split a nested model's call into its flat inputs, their masks if any, and other keywords."""
    kwargs = dict(kwargs)
    given = _in_input_order(graph, args[0] if args else kwargs.pop("inputs"))
    masks = keras.tree.flatten(kwargs.pop("mask", None))
    return given, masks if any(mask is not None for mask in masks) else [], kwargs


def _in_input_order(graph: keras.Model, given: Values) -> list[Tensor]:
    """What a model is called on, in the order of its `inputs`. Keras matches a dict by name."""
    if isinstance(given, dict) and not isinstance(graph.input, dict):
        return [given[tensor.name] for tensor in graph.inputs]
    return keras.tree.flatten(_matched(graph.input, given))


def _matched(expected: Values, given: Values) -> Values:
    """Drop the keys that the model does not take, and put the others in its order."""
    if isinstance(expected, dict) and isinstance(given, dict):
        keys = expected if isinstance(expected, OrderedDict) else sorted(expected)
        return [_matched(expected[key], given[key]) for key in keys]
    if isinstance(expected, list | tuple) and isinstance(given, list | tuple):
        return [*map(_matched, expected, given)] if len(expected) == len(given) else given
    return given


def replay(graph: keras.Model, inputs: list[Tensor], visit: Visit) -> Values:
    """Run `visit` over a model's operations in order, starting from these flat inputs."""
    calls: list[tuple[keras.Operation, Args, Kwargs, Values]] = []

    def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> Values:
        outputs = operation(*args, **kwargs)
        calls.append((operation, args, kwargs, outputs))
        return outputs

    # `clone_model` is Keras' one public walk of a graph, but it cannot change the inputs.
    trace = keras.models.clone_model(graph, clone_function=lambda op: op, call_function=record)
    values = {id(old): new for old, new in zip(trace.inputs, inputs, strict=True)}

    def translated(structure: Any) -> Any:
        return keras.tree.map_structure(lambda x: values.get(id(x), x), structure)

    for operation, args, kwargs, outputs in calls:
        results = keras.tree.flatten(visit(operation, translated(args), translated(kwargs)))
        values.update(zip(map(id, keras.tree.flatten(outputs)), results, strict=True))
    return translated(trace.output)
