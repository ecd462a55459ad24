"""From a context-aware model to a plain one for a single context."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .._utils.aliases import Args, Kwargs
from .._utils.tensors import Tensor, to_numpy
from ..layers.base import FactoredLayer
from ..layers.bidirectional import Bidirectional
from ..layers.film import FiLM
from ..layers.pair import Merging
from .copying import Copies, is_stateful, rebuilt
from .fixing import Contexts, Fixed, evaluated, fixed_context, with_fixed_inputs, without_context
from .folding import Folded, FoldedFiLM
from .masks import makes_a_mask, refuse_misplaced_masks
from .walking import Values, fresh_input, graph_of, nested_arguments, paths, replay, required_graph

_Structure = TypeVar("_Structure")
# The key of the version of a layer that stays dynamic.
_FREE = "free"


@runtime_checkable
class SelfSpecializing(Protocol):
    """An object that builds its own plain model, as a `Surrogate` does."""

    def _specialized(self, parameters: Any) -> keras.Model: ...


def specialize(model: keras.Model | SelfSpecializing, context: Contexts) -> keras.Model:
    """Return a model of stock Keras layers that equals `model` in one fixed context.

    Whatever depends on the context alone, such as an embedding or a normalization, is computed
    once. A dense or convolutional kernel stays two thin layers where that has fewer weights.
    `FiLM` becomes a fixed scale and shift, and an `Adapter` its merged base. The result loads
    without this package, unless the model has other custom layers. A subclass of ours with a
    `call` of its own is such a layer: it stays, with a constant context, and a warning names it.

    Args:
        model: A functional model, a built `dk.Sequential` or `DynamicMLP`, an `Adapter`, or a
            fitted `Surrogate`. It is not changed.
        context: One value for the model's last input, or a dict of values by input name. A
            leading batch axis of size 1 is optional. A layer whose context still depends on
            another input stays dynamic. For a surrogate, one row of parameters.

    Returns:
        A new model, not compiled, without the fixed inputs. A surrogate's maps coordinates
            (batch, points, axes) to (batch, points, quantities), both in the user's units.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((14,)), keras.Input((2,))
        >>> model = keras.Model([x, c], dk.DynamicDense(64)([x, c]))
        >>> plain = dk.specialize(model, [0.5, -1.0])
        >>> plain.input_shape, type(plain.layers[-1]).__name__
        ((None, 14), 'Dense')
    """
    if isinstance(model, SelfSpecializing):
        return model._specialized(context)
    if isinstance(model, Merging) and not _has_own_call(model):
        return model.merged(cast(ArrayLike, context))
    graph = required_graph(model, "specialize")
    refuse_misplaced_masks(graph)
    walk = _Specialization(masked=makes_a_mask(graph))
    plain = rebuilt(model, lambda: _specialized(graph, context, walk))
    if walk.kept:
        warnings.warn(
            "`specialize` kept these layers, since no stock layer does what their own `call` "
            f"does. The result needs their classes to load: {', '.join(walk.kept)}",
            stacklevel=2,
        )
    return plain


def _specialized(graph: keras.Model, context: Contexts, walk: "_Specialization") -> keras.Model:
    inputs = with_fixed_inputs(graph, context, single=True)
    flat = keras.tree.flatten(inputs)
    free = [tensor for tensor in flat if not isinstance(tensor, Fixed)]
    outputs = _as_batches(walk.run(graph, flat), free[0])
    if not isinstance(context, Mapping) and walk.any_dynamic:
        raise ValueError(
            "One value fixes the model's last input, but a layer's context depends on another. "
            f"Name the inputs to fix, in a dict. The model has {[x.name for x in graph.inputs]}"
        )
    if isinstance(inputs, dict):
        kept = {key: x for key, x in inputs.items() if not isinstance(x, Fixed)}
        return keras.Model(kept, outputs, name=graph.name)
    return keras.Model(free[0] if len(free) == 1 else free, outputs, name=graph.name)


def _as_batches(structure: _Structure, batch: keras.KerasTensor) -> _Structure:
    """Turn fixed values that meet free ones into constants, repeated for every sample."""

    def repeated(item: object) -> object:
        if not isinstance(item, Fixed):
            return item
        value = to_numpy(item.value)
        one_per_sample = batch[(slice(None), *[0] * (len(batch.shape) - 1))]
        return ops.take(value, ops.zeros_like(one_per_sample, "int32"), axis=0)

    return keras.tree.map_structure(repeated, structure)


class _Specialization:
    """One walk over a model and those nested in it."""

    def __init__(self, masked: bool) -> None:
        self.copies = Copies()
        # What has replaced each layer, by the layer's id and then by its context.
        self.versions: dict[int, dict[object, Any]] = {}
        self.kept: dict[str, None] = {}
        self.masked, self.any_dynamic = masked, False

    def run(self, graph: keras.Model, inputs: list[Fixed | keras.KerasTensor]) -> Values:
        return replay(graph, inputs, self._visit)

    def _visit(self, operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
        leaves = keras.tree.flatten((args, kwargs))
        free = [leaf for leaf in leaves if isinstance(leaf, keras.KerasTensor)]
        if not free:
            _refuse_if_stateful(operation, "one whose input is fixed")
            return evaluated(operation, args, kwargs)
        if isinstance(operation, FactoredLayer | FiLM | Bidirectional | Merging):
            if isinstance(without_context(operation, args, kwargs)[0], keras.KerasTensor):
                return self._still_dynamic(operation, *_as_batches((args, kwargs), free[0]))
            if not _has_own_call(operation):
                fold = self._merge if isinstance(operation, Merging) else self._fold
                return fold(operation, args, kwargs, free[0])
            self.kept[operation.name] = None
            args, kwargs = _as_batches((args, kwargs), free[0])
            return self.copies.call(operation, *args, **kwargs)
        inner = graph_of(operation) if isinstance(operation, keras.Model) else None
        if inner is not None:
            return self._nested(operation, inner, args, kwargs)
        if _holds_factors(operation):
            raise ValueError(
                "`specialize` needs each dynamic layer to be called in the model's graph, or in a "
                f"nested functional model. Received: one inside the layer '{operation.name}'"
            )
        args, kwargs = _as_batches((args, kwargs), free[0])
        return self.copies.call(operation, *args, **kwargs)

    def _still_dynamic(self, layer: keras.Layer, args: Args, kwargs: Kwargs) -> Values:
        """Copy a layer whose context depends on a free input."""
        outputs, copy = self.copies.call(layer, *args, **kwargs), self.copies.of(layer)
        # The layer may also be called in a fixed context, and only one version can have its name.
        versions = self.versions.setdefault(id(layer), {})
        if versions and _FREE not in versions:
            _refuse_if_stateful(layer)
            copy.name = f"{layer.name}_free"
        versions[_FREE], self.any_dynamic = copy, True
        return outputs

    def _version(self, layer: keras.Layer, key: object, make: Callable[[str], Any]) -> Any:
        """The layer's replacement in the context `key`. `make` builds it once, given its name."""
        versions = self.versions.setdefault(id(layer), {})
        if not versions:
            versions[key] = make(layer.name)
        elif key not in versions:
            _refuse_if_stateful(layer)
            versions[key] = make(f"{layer.name}_context_{len(versions) + 1}")
        return versions[key]

    def _nested(self, model: keras.Model, graph: keras.Model, args: Args, kwargs: Kwargs) -> Values:
        given, masks, kwargs = nested_arguments(graph, args, kwargs)
        free = [index for index, x in enumerate(given) if not isinstance(x, Fixed)]

        def make(name: str) -> keras.Model:
            inputs = [fresh_input(x) if i in free else given[i] for i, x in enumerate(graph.inputs)]
            # Keras cannot load two nested models that share a layer, so each has its own.
            walk = self if name == model.name else _Specialization(self.masked)
            outputs = _as_batches(walk.run(graph, inputs), inputs[free[0]])
            self.kept |= walk.kept
            self.any_dynamic |= walk.any_dynamic
            return keras.Model([inputs[index] for index in free], outputs, name=name)

        plain = self._version(model, tuple(map(_key, given)), make)
        if masks:
            kwargs["mask"] = [masks[index] for index in free]
        return plain([given[index] for index in free], *args[1:], **kwargs)

    def _fold(self, layer: keras.Layer, args: Args, kwargs: Kwargs, batch: Tensor) -> Values:
        context, args, kwargs = without_context(layer, args, kwargs)
        row = None if context is None else _one_row(layer.name, context)
        key = None if row is None else row.tobytes()
        kind = FoldedFiLM if isinstance(layer, FiLM) else Folded
        folded = self._version(layer, key, lambda name: kind(layer, row, name))
        return folded.call(*_as_batches((args, kwargs), batch), self.masked)

    def _merge(self, adapter: Merging, args: Args, kwargs: Kwargs, batch: Tensor) -> Values:
        context, (x, *_), kwargs = without_context(adapter, args, kwargs)
        row = to_numpy(fixed_context(adapter.name, context))

        def make(name: str) -> keras.Layer:
            merged = adapter.merged(row)
            merged.name = name  # several adapters may share a base, and so its name
            return merged

        merged, kwargs = self._version(adapter, row.tobytes(), make), adapter._for_base(kwargs)
        if _holds_factors(merged):
            return self._visit(merged, (x,), kwargs)
        x, kwargs = _as_batches((x, kwargs), batch)
        return merged(x, **kwargs)


def _key(x: Fixed | keras.KerasTensor) -> object:
    """A key that is equal for any two free tensors, and for fixed ones with equal values."""
    if not isinstance(x, Fixed):
        return None
    value = x.value if isinstance(x.value, np.ndarray) else to_numpy(x.value)
    return value.shape, tuple(value.ravel().tolist())


def _refuse_if_stateful(layer: keras.Operation, case: str = "one that has two contexts") -> None:
    if is_stateful(layer):
        raise ValueError(
            "`specialize` can fold a stateful layer only in one context, and on a free input. "
            f"Received: '{layer.name}', {case}"
        )


def _one_row(name: str, context: Fixed | keras.KerasTensor) -> np.ndarray:
    rows = to_numpy(fixed_context(name, context))
    rows = rows.reshape(-1, rows.shape[-1])
    if (rows != rows[0]).any():
        raise ValueError(
            "A stock layer has one kernel for all steps, so the context must not vary over them. "
            f"Received: a context that does, at '{name}'"
        )
    return rows[:1]


def _holds_factors(operation: keras.Operation) -> bool:
    return isinstance(operation, keras.layers.Layer) and any(
        isinstance(layer, FactoredLayer | FiLM | Merging) for layer in paths(operation)
    )


def _has_own_call(layer: keras.Layer) -> bool:
    """Whether a user's subclass has changed what one of our layers computes."""
    parts = [layer]
    if isinstance(layer, Bidirectional):
        parts += [layer.forward_layer, layer.backward_layer]
    return any(
        not getattr(type(part), method).__module__.startswith(("dynamic_kernels.", "keras."))
        for part in parts
        for method in ("__call__", "call", "convolution_op", "get_initial_state")
        if hasattr(part, method)
    )
