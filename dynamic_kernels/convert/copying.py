"""Independent copies of layers, including those with unregistered classes and functions."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import Any

import keras

from .._utils.keras_private import own_attributes
from .._utils.tensors import Tensor, to_numpy
from .walking import Values, children, own_weights, paths

_lock = threading.RLock()


def rebuilt(source: keras.Layer, make: Callable[[], keras.Layer]) -> keras.Layer:
    """Call `make`, which builds layers from the configs of those in `source`.

    Keras cannot read back a config that names an unregistered class or a plain function. So during
    the call the classes are registered, and each function is replaced by a serializable wrapper.
    """
    layers = paths(source)
    held: list[_Wrapper] = []

    class Lookup(_Wrapper):
        """Stands in for a function. Its config is its place in `held`."""

        def get_config(self) -> dict[str, int]:
            return {"place": held.index(self)}

        @staticmethod
        def from_config(config: dict[str, int]) -> _Wrapper:
            return held[config["place"]]

    classes = {
        keras.saving.get_registered_name(kind): kind
        for kind in (Lookup, *map(type, layers))
        if not is_stock(kind)
    }
    with _lock, keras.saving.custom_object_scope(classes), contextlib.ExitStack() as undo:
        undo.callback(_unwrap_functions, layers)
        for layer in layers:
            for name, function in _own_functions(layer):
                held.append(Lookup(function))
                vars(layer)[name] = held[-1]
        result = make()
        undo.callback(_unwrap_functions, paths(result))
    return result


class _Wrapper:
    """Calls its function, so that other threads can use the layer while it is being copied."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.function(*args, **kwargs)


def is_stock(thing: object) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("keras.")


def _own_functions(layer: keras.Layer) -> list[tuple[str, Callable[..., Tensor]]]:
    ending = "function" if isinstance(layer, keras.layers.Lambda) else "activation"
    return [
        (name, value)
        for name, value in vars(layer).items()
        if name.endswith(ending) and callable(value)
        if not isinstance(value, keras.Layer) and not is_stock(value)
    ]


def _unwrap_functions(layers: Iterable[keras.Layer]) -> None:
    for layer in layers:
        held = {name: x.function for name, x in vars(layer).items() if isinstance(x, _Wrapper)}
        vars(layer).update(held)


def is_stateful(operation: keras.Operation) -> bool:
    layers = paths(operation) if isinstance(operation, keras.Layer) else ()
    return any(getattr(layer, "stateful", False) for layer in layers)


def copy_states(source: keras.Layer, target: keras.Layer) -> None:
    """Copy a stateful layer's states, which are not among its weights."""
    if getattr(source, "stateful", False):
        states = (keras.tree.flatten(getattr(x, "states", None) or []) for x in (source, target))
        for old, new in zip(*states, strict=True):
            new.assign(to_numpy(old))


class Copies:
    """Makes one copy of each layer, so that shared layers stay shared. Use it within `rebuilt`.

    `weights` maps each weight's id to its copies: a config may turn a shared weight into several.
    """

    def __init__(self, trainable: bool = True) -> None:
        self.weights: dict[int, dict[int, keras.Variable]] = collections.defaultdict(dict)
        self._layers: dict[keras.Layer, keras.Layer] = {}
        self._trainable = trainable

    def call(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Values:
        return self.of(operation, lambda copy: copy(*args, **kwargs))(*args, **kwargs)

    def of(self, layer: Any, build: Callable[[keras.Layer], object] | None = None) -> Any:
        """Return the layer's copy. A `Lambda`, or anything but a layer, is returned as it is."""
        if not isinstance(layer, keras.Layer) or isinstance(layer, keras.layers.Lambda):
            return layer
        if layer not in self._layers:
            if is_stock(type(layer)) and isinstance(layer, keras.Model):
                copy = _built(keras.models.clone_model(layer, clone_function=self.of), layer, build)
            elif not is_stock(type(layer)) and type(layer).get_config is keras.Layer.get_config:
                copy = self._by_attributes(layer)
            else:
                config = {name: self.of(value) for name, value in layer.get_config().items()}
                copy = _built(type(layer).from_config(config), layer, build)
                self._copy_state(layer, copy)
            if layer.weights and not self._trainable:
                copy.trainable = False
            self._layers[layer] = copy
        return self._layers[layer]

    def _copy_state(self, old: keras.Layer, new: keras.Layer) -> None:
        """Copy the weights, and other state such as a vocabulary."""
        for pair in zip(children(old), children(new), strict=True):
            self._copy_state(*pair)
        if getattr(old, "lora_enabled", False) and not new.lora_enabled:
            # A KerasHub model's config does not record it.
            new.enable_lora(old.lora_rank, lora_alpha=old.lora_alpha)
        for weights in zip(own_weights(old), own_weights(new), strict=True):
            self._copy_weight(*weights)
        copy_states(old, new)
        if hasattr(old, "get_vocabulary") and old.get_config().get("vocabulary") is None:
            new.set_vocabulary(old.get_vocabulary())
        elif isinstance(new, keras.layers.Normalization):
            new.finalize_state()
        # A KerasHub task keeps these outside its layers, and its config lacks their state.
        for name in ("preprocessor", "sampler"):
            if hasattr(old, name) and getattr(old, name) not in children(old):
                setattr(new, name, getattr(old, name))

    def _copy_weight(self, old: keras.Variable, new: keras.Variable) -> keras.Variable:
        if new is old:
            raise ValueError(f"A copy made from the config shares '{old.path}' with the original")
        new.assign(to_numpy(old))
        self.weights[id(old)][id(new)] = new
        return new

    def _by_attributes(self, layer: keras.Layer) -> keras.Layer:
        """Copy a layer that has no `get_config`, and so no record of its arguments."""
        kind = keras.Model if isinstance(layer, keras.Model) else keras.Layer
        copy = layer.__new__(type(layer))
        kind.__init__(copy, name=layer.name, dtype=layer.dtype_policy, autocast=layer.autocast)
        weights = {}
        for old in own_weights(layer):
            kept = ("shape", "dtype", "name", "trainable", "regularizer", "constraint")
            new = copy.add_weight(initializer="zeros", **{key: getattr(old, key) for key in kept})
            weights[id(old)] = self._copy_weight(old, new)

        def copied(name: str, value: object) -> object:
            if isinstance(value, keras.Metric | keras.random.SeedGenerator):
                return type(value).from_config(value.get_config())
            cells = getattr(value, "__closure__", None) or ()
            held = [getattr(value, "__self__", None), *(cell.cell_contents for cell in cells)]
            if any(isinstance(each, keras.Layer) for each in held):
                raise ValueError(f"'{name}' of '{layer.name}' is a function tied to the original")
            return weights[id(value)] if id(value) in weights else self.of(value)

        for name, value in own_attributes(layer).items():
            leaves = [copied(name, leaf) for leaf in keras.tree.flatten(value)]
            setattr(copy, name, keras.tree.pack_sequence_as(value, leaves))
        for name in ("supports_masking", "activity_regularizer", "built"):
            setattr(copy, name, getattr(layer, name))
        return copy


def _built(copy: keras.Layer, original: keras.Layer, build: Callable | None) -> keras.Layer:
    if not copy.built and build:
        build(copy)
    elif not copy.built and (config := original.get_build_config()):
        copy.build_from_config(config)
    return copy
