"""Reverse mode on whichever back end is in use, and finite differences to hold it against."""

import keras
import numpy as np
from keras import ops

BACKEND = keras.backend.backend()


def gradient(function, at):
    """Of a scalar, for a tensor or any nest of them. The result can be differentiated again."""
    at = keras.tree.map_structure(tensor, at)
    if BACKEND == "jax":
        import jax

        return jax.grad(function)(at)
    if BACKEND == "torch":
        import torch

        at = keras.tree.map_structure(lambda x: x.clone().requires_grad_(), at)
        found = torch.autograd.grad(
            function(at), keras.tree.flatten(at), create_graph=True, materialize_grads=True
        )
        return keras.tree.pack_sequence_as(at, found)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at, unconnected_gradients="zero")


def tensor(value):
    """In the array's own precision, where Keras might choose float32."""
    return ops.convert_to_tensor(value, keras.backend.standardize_dtype(value.dtype))


def with_weights(layer, weights, *args, **kwargs):
    """The layer's output, were these its trainable weights."""
    fixed = [variable.value for variable in layer.non_trainable_variables]
    return layer.stateless_call(weights, fixed, *args, **kwargs)[0]


def compiled(function):
    """JAX is slow without compiling, and the others are slow to compile."""
    if BACKEND != "jax":
        return function
    import jax

    return jax.jit(function)


def differences(function, values, step=1e-6):
    """Central differences of a function of no arguments, which reads `values`."""
    found = np.zeros_like(values)
    for index in np.ndindex(values.shape):
        for sign in (1, -1):
            values[index] += sign * step
            found[index] += sign * float(ops.convert_to_numpy(function())) / (2 * step)
            values[index] -= sign * step
    return found
