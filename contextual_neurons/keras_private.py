"""The one place that uses names which Keras or PyTorch keeps private."""

import keras

from .annotations import Tensor


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns the layers at any depth. `model.layers` does not look inside layers."""
    return model._flatten_layers()


def write_count(weight: Tensor) -> int:
    """Returns how often PyTorch has changed the tensor in place."""
    return weight._version
