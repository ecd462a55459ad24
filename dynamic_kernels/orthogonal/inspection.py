"""Measuring and restoring the orthonormality of a model's factors."""

import keras
import numpy as np
from keras import ops

from .constraint import is_factor, restore


def orthogonality_error(model_or_layer: keras.layers.Layer) -> float:
    """The largest entry of |XᵀX − I| over all factors, along their shorter side.

    Where it is 0, `s` holds singular values. Layers with `orthogonal=False` do not count.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> layer = dk.SVDDense(4, rank=2)
        >>> layer.build((None, 6))
        >>> _ = layer.u.assign(2 * layer.u)
        >>> round(dk.orthogonality_error(layer), 3)
        3.0
    """
    factors = filter(is_factor, model_or_layer.weights)
    return float(np.max([0.0, *(error_of(ops.convert_to_numpy(each)) for each in factors)]))


def error_of(factor: np.ndarray) -> float:
    x = factor.astype("float64")
    gram = x @ x.T if x.shape[0] < x.shape[1] else x.T @ x
    return float(np.abs(gram - np.eye(len(gram))).max())


def orthonormalize(model_or_layer: keras.layers.Layer) -> None:
    """Replace each factor by the nearest orthonormal matrix.

    Use it to remove a small `orthogonality_error`, or after each step of an optimizer from outside
    Keras. The outputs move as far as the factors do, which spoils a model that has trained with
    free factors. Layers with `orthogonal=False` are left alone.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> layer = dk.SVDDense(4, rank=2)
        >>> layer.build((None, 6))
        >>> _ = layer.u.assign(2 * layer.u)
        >>> dk.orthonormalize(layer)
        >>> dk.orthogonality_error(layer) < 1e-6
        True
    """
    restore(model_or_layer.weights)
