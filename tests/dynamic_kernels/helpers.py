import functools

import keras
import numpy as np
from keras import ops

MODES = ["additive", "multiplicative"]
# How to compile a small model for thousands of steps.
QUICKLY = {"steps_per_execution": 50} if keras.backend.backend() == "tensorflow" else {}
PARTS = ("kernel", "u", "s", "v", "context_kernel", "gate_bias", "bias", "bias_kernel")


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def stirred(layer):
    """Move every weight but the factors away from its quiet initial value."""
    for index, weight in enumerate(layer.trainable_weights):
        if weight.name.rsplit("_", 1)[-1] not in ("u", "v"):
            weight.assign(0.7 * normal(*weight.shape, seed=index, dtype=weight.dtype))
    return layer


def weights_of(layer, prefix=""):
    found = {part: getattr(layer, prefix + part) for part in PARTS}
    return {part: w.numpy().astype("float64") for part, w in found.items() if w is not None}


def model_of(layer, x_shape, context_shape, dtype="float32"):
    inputs = [keras.Input(x_shape, dtype=dtype), keras.Input(context_shape, dtype=dtype)]
    return keras.Model(inputs, layer(inputs))


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = keras.tree.flatten(actual), keras.tree.flatten(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = ops.convert_to_numpy(ours), ops.convert_to_numpy(theirs)
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance, equal_nan=False)


@functools.cache
def transposes_plainly_only():
    """On some CPUs, TensorFlow has no dilated or channels-first transposed convolution."""
    try:
        keras.layers.Conv2DTranspose(1, 2, dilation_rate=2)(normal(1, 3, 3, 1))
    except Exception as error:
        assert "CPU" in str(error)
        return True
    return False
