"""A built layer or model again, of the same class, even where Keras could not save it."""

import collections

import keras

from ..._utils.keras_private import own_attributes
from ..._utils.tensors import to_numpy
from ..copying import copy_state, is_stock, own_weights, pairs, rebuilt
from ..nesting import children


class Duplicate:
    """`copy` is frozen, and shares no weights with the original.

    `counterparts` lists the copies of each layer: a config may turn a shared one into several.
    """

    def __init__(self, original: keras.Layer) -> None:
        self.counterparts: dict[keras.Layer, list[keras.Layer]] = collections.defaultdict(list)
        self.copy = rebuilt(original, lambda: self._layer(original))
        self.copy.trainable = False

    def _layer(self, layer: keras.Layer) -> keras.Layer:
        if not isinstance(layer, keras.Layer):
            return layer  # an operation in a graph, which has no state
        if self.counterparts[layer]:
            return self.counterparts[layer][0]
        if is_stock(type(layer)) and isinstance(layer, keras.Model):
            copy = keras.models.clone_model(layer, clone_function=self._layer)
            if not copy.built:
                copy.build_from_config(layer.get_build_config())
        elif not is_stock(type(layer)) and type(layer).get_config is keras.Layer.get_config:
            copy = self._by_attributes(layer)
        else:
            return self._by_config(layer)
        self.counterparts[layer].append(copy)
        return copy

    def _by_config(self, layer: keras.Layer) -> keras.Layer:
        copy = type(layer).from_config(layer.get_config())
        build_config = layer.get_build_config()
        if build_config and not copy.built:
            copy.build_from_config(build_config)
        copy_state(layer, copy)
        # A KerasHub task keeps these outside its layers, and its config lacks their state.
        for name in ("preprocessor", "sampler"):
            if hasattr(layer, name) and getattr(layer, name) not in children(layer):
                setattr(copy, name, getattr(layer, name))
        for old, new in dict.fromkeys(pairs(layer, copy)):
            self.counterparts[old].append(new)
        return copy

    def _by_attributes(self, layer: keras.Layer) -> keras.Layer:
        """For a class without `get_config`. Keras forgets such a model's constructor arguments."""
        kind = keras.Model if isinstance(layer, keras.Model) else keras.Layer
        copy = layer.__new__(type(layer))
        kind.__init__(copy, name=layer.name, dtype=layer.dtype_policy, autocast=layer.autocast)
        copy.supports_masking = layer.supports_masking
        weights = {}
        for old in own_weights(layer):
            new = copy.add_weight(
                shape=old.shape, initializer="zeros", dtype=old.dtype, name=old.name
            )
            new.assign(to_numpy(old))
            weights[id(old)] = new

        def copied(name: str, value: object) -> object:
            if isinstance(value, keras.Layer):
                return self._layer(value)
            if isinstance(value, keras.Metric | keras.random.SeedGenerator):
                return type(value).from_config(value.get_config())
            if _holds_a_layer(value):
                raise ValueError(f"'{name}' of '{layer.name}' is a function tied to the original")
            return weights.get(id(value), value)

        for name, value in own_attributes(layer).items():
            leaves = [copied(name, leaf) for leaf in keras.tree.flatten(value)]
            setattr(copy, name, keras.tree.pack_sequence_as(value, leaves))
        copy.built = layer.built
        return copy


def _holds_a_layer(value: object) -> bool:
    cells = getattr(value, "__closure__", None) or ()
    held = [getattr(value, "__self__", None), *(cell.cell_contents for cell in cells)]
    return any(isinstance(each, keras.Layer) for each in held)
