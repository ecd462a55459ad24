"""Independent copies of layers, whatever classes and functions their owner built them from."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras

from .._utils.tensors import Tensor, to_numpy
from .nesting import all_layers, children

_one_at_a_time = threading.RLock()


def rebuilt(source: keras.Layer, make: Callable[[], keras.Layer]) -> keras.Layer:
    """Call `make`, which builds layers from the configs of those in `source`.

    Keras cannot read back a config that names an unregistered class or a plain function. Here it
    can, and the new layers get the very same functions.
    """
    layers = all_layers(source)
    held: list[_Held] = []

    class Lookup(_Held):
        """Stands in for a function. Its config is its place in `held`."""

        def get_config(self) -> dict[str, int]:
            return {"place": held.index(self)}

        @staticmethod
        def from_config(config: dict[str, int]) -> _Held:
            return held[config["place"]]

    classes = {
        keras.saving.get_registered_name(kind): kind
        for kind in (Lookup, *map(type, layers))
        if not is_stock(kind)
    }
    with _one_at_a_time, keras.saving.custom_object_scope(classes), contextlib.ExitStack() as undo:
        undo.callback(_release, layers)
        for layer in layers:
            for name, function in _own_functions(layer):
                held.append(Lookup(function))
                vars(layer)[name] = held[-1]
        result = make()
        undo.callback(_release, all_layers(result))
    return result


class _Held:
    """Computes what its function does, so another thread may use the layer meanwhile."""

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


def _release(layers: list[keras.Layer]) -> None:
    for layer in layers:
        held = {name: x.function for name, x in vars(layer).items() if isinstance(x, _Held)}
        vars(layer).update(held)


def pairs(original: keras.Layer, copy: keras.Layer) -> Iterator[tuple[keras.Layer, keras.Layer]]:
    """Each layer with its counterpart in a copy, inner ones first."""
    for old, new in zip(children(original), children(copy), strict=True):
        yield from pairs(old, new)
    yield original, copy


def copy_state(original: keras.Layer, copy: keras.Layer) -> None:
    """Weights, and what preprocessing layers derive from them or keep beside them."""
    for old, new in pairs(original, copy):
        if getattr(old, "lora_enabled", False) and not new.lora_enabled:
            # A KerasHub model's config does not record it.
            new.enable_lora(old.lora_rank, lora_alpha=old.lora_alpha)
        for theirs, ours in zip(own_weights(old), own_weights(new), strict=True):
            ours.assign(to_numpy(theirs))
        if hasattr(old, "get_vocabulary") and old.get_config().get("vocabulary") is None:
            new.set_vocabulary(old.get_vocabulary())
        elif isinstance(new, keras.layers.Normalization):
            new.finalize_state()


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    inner = {id(weight) for child in children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]
