"""The layers inside a layer, at any depth."""

import math

import keras

from .._utils.keras_private import sublayers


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


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    return list(paths(layer))


def weight_count(*layers: keras.Layer) -> int:
    """How many numbers these layers hold. A shared weight counts once."""
    return sum({id(w): math.prod(w.shape) for layer in layers for w in layer.weights}.values())
