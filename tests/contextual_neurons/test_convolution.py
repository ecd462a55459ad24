import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import contextual_neurons as cn

from . import oracle
from .helpers import CONVOLUTIONS, gradients, grouped_convolution, normal, saved_order, values


def patch_indices(shape, kernel_size, strides=1, padding="valid", dilation_rate=1):
    """Returns the flat index in x of each tap at each position, and -1 for padding."""
    axes = len(shape) - 2
    sizes, strides, rates = (
        np.broadcast_to(v, axes) for v in (kernel_size, strides, dilation_rate)
    )
    lengths, reach = np.array(shape[1:-1]), (sizes - 1) * rates
    positions = -((reach * (padding == "valid") - lengths) // strides)
    before = {
        "valid": 0 * reach,
        "causal": reach,
        "same": np.maximum((positions - 1) * strides + reach + 1 - lengths, 0) // 2,
    }[padding]
    indices = np.full((shape[0], *positions, *sizes, shape[-1]), -1)
    for index in np.ndindex(indices.shape):
        source = np.array(index[1 : 1 + axes]) * strides + index[1 + axes : -1] * rates - before
        if ((source >= 0) & (source < lengths)).all():
            indices[index] = np.ravel_multi_index((index[0], *source, index[-1]), shape)
    return indices.reshape(shape[0], *positions, -1)


@pytest.mark.parametrize(("shape", "geometry", "scan"), CONVOLUTIONS)
def test_each_position_is_a_contextual_neuron(shape, geometry, scan):
    layer = grouped_convolution(shape, **geometry, **scan)
    x, indices = normal(*shape), patch_indices(shape, **geometry)
    delta = normal(*indices.shape[:-1], layer.filters, seed=3)
    patches = np.append(x, 0)[indices].reshape(-1, indices.shape[-1])
    kernel = values(layer.kernel).reshape(-1, layer.filters)
    expected = oracle.run(
        patches, kernel, delta.reshape(len(patches), -1), order=saved_order(layer), **scan
    )
    expected_x_gradient = np.zeros(x.size + 1)
    np.add.at(expected_x_gradient, indices.ravel(), expected.input_gradient.ravel())

    outputs, x_gradient, kernel_gradient, _ = gradients(layer, x, delta)
    assert outputs.shape == layer.compute_output_shape(shape) == delta.shape
    assert_allclose(outputs, expected.phi.reshape(delta.shape) + values(layer.bias), atol=1e-5)
    assert_allclose(x_gradient.ravel(), expected_x_gradient[:-1], atol=1e-5)
    assert_allclose(kernel_gradient.reshape(kernel.shape), expected.kernel_gradient, atol=1e-5)
    assert_allclose(cn.activity(layer, x).iloc[0], [expected.read, expected.final])
    assert expected.read < 0.95


@pytest.mark.parametrize(("shape", "geometry", "scan"), CONVOLUTIONS)
@pytest.mark.slow
def test_one_group_is_the_stock_convolution(shape, geometry, scan):
    layer = grouped_convolution(shape, **geometry, activation="tanh", num_groups=1)
    kind = keras.layers.Conv1D if len(shape) == 3 else keras.layers.Conv2D
    stock = kind(layer.filters, **geometry, activation="tanh")
    stock.build(shape)
    stock.set_weights(layer.get_weights()[:2])
    x = normal(*shape)
    assert_allclose(values(layer(x)), values(stock(x)), atol=1e-5)
    sums = layer.convolution_op(keras.ops.convert_to_tensor(x, "float32"), layer.kernel)
    plain = np.tanh(values(sums) + values(layer.bias))
    assert_allclose(plain, values(stock(x)), atol=1e-5)


def test_channels_first():
    last = grouped_convolution((2, 5, 6, 3), kernel_size=3)
    first = cn.ContextualConv2D(last.filters, 3, data_format="channels_first")
    first.build((2, 3, 5, 6))
    first.set_weights(last.get_weights())
    x = normal(2, 5, 6, 3)
    assert_allclose(values(first(np.moveaxis(x, 3, 1))), np.moveaxis(values(last(x)), 3, 1))
    assert first.grouping.shape == (3, 3, 3, last.filters)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": 2}, "only groups=1; `num_groups`"),
        ({"filters": 0}, "filters=0"),
        ({"kernel_size": 0}, "kernel_size"),
        ({"padding": "causal"}, "padding"),
        ({"strides": 2, "dilation_rate": 2}, "dilation_rate"),
        ({"kernel_size": 9}, "output size"),
        ({"lora_rank": 2}, "lora_rank"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        cn.ContextualConv2D(**{"filters": 2, "kernel_size": 3, **arguments})(keras.Input((5, 5, 2)))
