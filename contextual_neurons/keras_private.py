"""The one place that uses names which Keras keeps private."""

import keras


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns the layers at any depth. `model.layers` does not look inside layers."""
    return model._flatten_layers()
