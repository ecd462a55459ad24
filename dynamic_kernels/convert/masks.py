"""Keeping masks as they were across a conversion.

Our recurrent layers hand their input's mask on. In some versions of Keras the stock ones do not.
"""

import keras
from keras import layers, ops

from .._utils.aliases import Nested


def makes_a_mask(operation: keras.Operation) -> bool:
    return isinstance(operation, layers.Masking) or getattr(operation, "mask_zero", False)


def without_mask(outputs: Nested[keras.KerasTensor]) -> Nested[keras.KerasTensor]:
    """The same values. A mask does not pass through a plain operation."""
    return keras.tree.map_structure(lambda y: y * 1 if len(y.shape) == 3 else y, outputs)


def mask_of(x: keras.KerasTensor) -> keras.KerasTensor:
    """The mask that will come with x at run time, as a tensor, by stock layers alone."""
    zeros = layers.Dense(1, use_bias=False, kernel_initializer="zeros", trainable=False)(x)
    # `Multiply` reads a masked step as 1.
    return ops.equal(layers.Multiply()([zeros, zeros + 1])[:, :, 0], 0)


def with_mask(
    outputs: Nested[keras.KerasTensor], mask: keras.KerasTensor
) -> Nested[keras.KerasTensor]:
    """The same values, with this mask on each sequence."""

    def attached(y: keras.KerasTensor) -> keras.KerasTensor:
        if len(y.shape) != 3:
            return y
        # Frozen at mean 0 and variance 1, it is the one stock identity that takes a mask.
        identity = layers.BatchNormalization(epsilon=0, center=False, scale=False, trainable=False)
        return identity(y, mask=mask)

    return keras.tree.map_structure(attached, outputs)
