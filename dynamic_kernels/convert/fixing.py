"""Giving some of a model's inputs values, and following those through its graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .._utils.aliases import Args, Kwargs
from .._utils.tensors import Tensor, to_numpy
from ..layers.attention import DynamicMultiHeadAttention
from ..layers.base import DynamicLayer
from ..layers.bidirectional import Bidirectional
from ..layers.pair import Merging, TakesContext
from .walking import Values, fresh_input, graph_of, nested_arguments, replay

# Values for a model's last input, or for inputs by name.
Contexts: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


@dataclass(eq=False)
class Fixed:
    """A batch of values that depends on the fixed inputs alone."""

    value: Tensor


def with_fixed_inputs(graph: keras.Model, context: Contexts, *, single: bool) -> Values:
    """The model's inputs, each either fixed by `context` or a new free one."""
    if isinstance(graph.input, dict):
        named = {key: x for key, x in graph.input.items() if isinstance(x, keras.KerasTensor)}
        # Keras may sort a dict of inputs, so it has no last one to rely on.
        last = "context"
    else:
        named = {tensor.name: tensor for tensor in graph.inputs}
        last = graph.inputs[-1].name
    values = dict(context) if isinstance(context, Mapping) else {last: context}
    if not values or not set(values) <= set(named) or len(values) == len(graph.inputs):
        raise ValueError(
            f"The context must fix some, but not all, of the inputs {list(named)}; a dict says "
            f"which. Received: values for {list(values)}"
        )
    fixed = {id(named[name]): _fixed(name, named[name], values[name], single) for name in values}
    return keras.tree.map_structure(lambda x: fixed.get(id(x)) or fresh_input(x), graph.input)


def _fixed(name: str, tensor: keras.KerasTensor, given: ArrayLike, single: bool) -> Fixed:
    value = np.asarray(to_numpy(given) if ops.is_tensor(given) else given)
    shape = (1 if single else None, *tensor.shape[1:])
    while value.ndim < len(shape):
        value = value[None] if single else value[..., None]
    if value.ndim != len(shape) or any(
        size not in (None, actual) for size, actual in zip(shape, value.shape, strict=True)
    ):
        raise ValueError(
            f"The context for input '{name}' must be {'one value' if single else 'a batch'} of "
            f"shape {tensor.shape[1:]}. Received: shape {np.shape(given)}"
        )
    if tensor.dtype == "string":
        return Fixed(value)
    exact = value.astype("float64")
    if "float" in tensor.dtype:  # NaN is a missing value, which an encoder may take
        exact = np.where(np.isnan(exact), 0, exact)
    # A whole number may be an id, which must not turn into its neighbour.
    whole = "int" in tensor.dtype or value.dtype.kind in "iu" or (exact % 1 == 0).all()
    if not np.isfinite(exact).all() or (whole and (exact.astype(tensor.dtype) != exact).any()):
        raise ValueError(
            f"The context for input '{name}' must be finite {tensor.dtype}, which must hold a "
            f"whole number exactly. Received: {given!r}"
        )
    return Fixed(ops.convert_to_tensor(value.astype(tensor.dtype), tensor.dtype))


def evaluated(operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
    """The outputs of an operation whose tensors are all fixed."""
    args, kwargs = keras.tree.map_structure(
        lambda leaf: leaf.value if isinstance(leaf, Fixed) else leaf, (args, kwargs)
    )
    return keras.tree.map_structure(Fixed, operation(*args, **kwargs))


def without_context(
    layer: keras.layers.Layer, args: Args, kwargs: Kwargs
) -> tuple[Fixed | keras.KerasTensor | None, Args, Kwargs]:
    """Split a factored layer's arguments into its context and those of its stock namesake."""
    kwargs, context = dict(kwargs), None
    if isinstance(layer, DynamicMultiHeadAttention):
        return kwargs.pop("context"), args, kwargs
    x = args[0] if args else kwargs.pop("inputs")
    if isinstance(layer, TakesContext | Merging):
        x, context = x
    return context, (x, *args[1:]), kwargs


def fixed_context(layer_name: str, context: Fixed | keras.KerasTensor | None) -> Tensor:
    if not isinstance(context, Fixed):
        raise ValueError(
            "Every input behind a dynamic layer's context must be given a value. "
            f"Received: the context of '{layer_name}' still depends on a free input"
        )
    if np.isnan(to_numpy(context.value).astype("float64")).any():
        raise ValueError(
            "The context must be finite, unless it goes through a `ContextEncoder`. "
            f"Received: NaN in the context of '{layer_name}'"
        )
    return context.value


def contexts_by_layer(
    graph: keras.Model, contexts: Contexts
) -> list[tuple[DynamicLayer | Bidirectional, Tensor]]:
    """Each dynamic layer, with these contexts as it receives them."""
    found = []

    def visit(operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
        if isinstance(operation, DynamicLayer | Bidirectional):
            context = without_context(operation, args, kwargs)[0]
            found.append((operation, fixed_context(operation.name, context)))
        inner = graph_of(operation) if isinstance(operation, keras.Model) else None
        if inner is not None:
            return replay(inner, nested_arguments(inner, args, kwargs)[0], visit)
        if not any(isinstance(x, keras.KerasTensor) for x in keras.tree.flatten((args, kwargs))):
            return evaluated(operation, args, kwargs)
        args, kwargs = keras.tree.map_structure(
            lambda x: (
                keras.KerasTensor((None, *x.value.shape[1:]), x.value.dtype)
                if isinstance(x, Fixed)
                else x
            ),
            (args, kwargs),
        )
        return operation(*args, **kwargs)

    replay(graph, keras.tree.flatten(with_fixed_inputs(graph, contexts, single=False)), visit)
    return found
