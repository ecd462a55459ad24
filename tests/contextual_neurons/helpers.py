import keras
import numpy as np
from keras import ops

import contextual_neurons as cn

# `torch.compile` takes a minute, and a C++ compiler.
COMPILES = keras.backend.backend() != "torch"
FUNCTIONS = ["sigma_if", "cfa", "ocfa", "prdfa", "rdfa"]
STOPS = ["absolute", "signed"]
CONVOLUTIONS = [
    ((2, 7, 3), {"kernel_size": 3}, {}),
    ((2, 7, 3), {"kernel_size": 3, "padding": "causal", "dilation_rate": 2}, {"attention": "cfa"}),
    ((2, 8, 3), {"kernel_size": 3, "padding": "same", "strides": 2}, {"attention": "prdfa"}),
    ((2, 5, 4, 2), {"kernel_size": (3, 2), "padding": "same"}, {"stop": "signed"}),
    (
        (1, 6, 7, 2),
        {"kernel_size": 3, "strides": 2},
        {"attention": "ocfa", "window": 3, "block": 2},
    ),
]


def normal(*shape, seed=0):
    # On JAX, Keras takes a NumPy input through float32 even for a float64 layer.
    return np.random.default_rng(seed).normal(size=shape).astype("float32").astype("float64")


def values(tensor):
    return ops.convert_to_numpy(tensor)


def grouped_layer(inputs, units, dtype="float64", kernel=None, **arguments):
    layer = cn.ContextualDense(units, dtype=dtype, **arguments)
    layer.build((None, inputs))
    layer.kernel.assign(0.3 * normal(inputs, units, seed=1) if kernel is None else kernel)
    if layer.use_bias:
        layer.bias.assign(normal(units, seed=2))
    layer.regroup()
    return layer


def grouped_convolution(shape, **arguments):
    layer = (cn.ContextualConv1D if len(shape) == 3 else cn.ContextualConv2D)(5, **arguments)
    layer.build(shape)
    layer.kernel.assign(0.3 * normal(*layer.kernel.shape, seed=1))
    layer.bias.assign(normal(5, seed=2))
    layer.regroup()
    return layer


def in_turn(*choices):
    """Returns cases that hold every pair from the first two lists; the other lists take turns."""
    first, second, *others = choices
    return [
        (a, b, *(other[(i + j) % len(other)] for other in others))
        for i, a in enumerate(first)
        for j, b in enumerate(second)
    ]


def saved_order(layer):
    orders = values(layer.orders)
    return lambda block, sample: orders[block]


def gradients(layer, x, delta, **arguments):
    """Returns the outputs, and the gradients of x and then of each trainable weight."""
    x, delta = (ops.convert_to_tensor(array, layer.compute_dtype) for array in (x, delta))
    weights = [weight.value for weight in layer.trainable_weights]
    if keras.backend.backend() == "jax":
        import jax

        def call(x, *weights):
            others = [variable.value for variable in layer.non_trainable_variables]
            return layer.stateless_call(weights, others, x, **arguments)[0]

        @jax.jit  # one compilation, not one per operation
        def both(*primals):
            outputs, backward = jax.vjp(call, *primals)
            return outputs, backward(delta)

        outputs, found = both(x, *weights)
    elif keras.backend.backend() == "torch":
        import torch

        outputs = layer(x.requires_grad_(), **arguments)
        found = torch.autograd.grad(outputs, [x, *weights], delta)
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = layer(x, **arguments)
        found = map(tf.convert_to_tensor, tape.gradient(outputs, [x, *weights], delta))
    return values(outputs), *map(values, found)


@keras.saving.register_keras_serializable("tests")
class WeakestFirst(cn.AttentionFunction):
    """Skips some groups and goes back to others, which no built-in function does."""

    def __init__(self, skip):
        self.skip = skip

    def bounds(self, num_groups):
        return [(self.skip, self.skip + 1), (0, 1), (self.skip, num_groups)]

    def order(self, num_groups, rng):
        return range(num_groups - 1, -1, -1)
