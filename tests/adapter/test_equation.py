import keras
import numpy as np
import pytest
from keras import layers

import dynamic_kernels as dk

from ..dynamic_kernels.autodiff import gradient, with_weights
from ..dynamic_kernels.helpers import assert_close, normal, stirred
from . import oracle
from .helpers import IDS, assert_merges, steered

RANK = 2


def einsum(equation, shape, input_shape, column_axes, bias_axes=None):
    return (
        lambda: layers.EinsumDense(equation, shape, "tanh", bias_axes),
        input_shape,
        column_axes,
        lambda x, kernel, bias: np.einsum(equation, x[None], kernel)[0] + bias,
    )


# A layer, its input's shape, the kernel's axes that are columns, and its sums for one sample.
KINDS = {
    "tall": (lambda: layers.Dense(3, "tanh"), (7,), [1], lambda x, k, b: x @ k + b),
    "wide": (lambda: layers.Dense(7, "tanh"), (2, 3), [1], lambda x, k, b: x @ k + b),
    "square": (lambda: layers.Dense(4, "tanh"), (4,), [1], lambda x, k, b: x @ k + b),
    "to heads": einsum("abc,cde->abde", (None, 2, 3), (5, 4), [1, 2], "de"),
    "from heads": einsum("abcd,cde->abe", (None, 4), (5, 2, 3), [2], "e"),
    "heads first": einsum("btd,ndh->bnth", (2, 5, 3), (5, 4), [0, 2], "nh"),
    "per head": einsum("bhc,hcd->bhd", (2, 3), (2, 4), [2], "hd"),
    "ellipsis": einsum("...c,dc->...d", (3,), (2, 5, 4), [0]),
    "trailing ellipsis": einsum("ab...,bc->ac...", (3,), (4, 5), [1], "c"),
    "causal": (
        lambda: layers.Conv1D(4, 2, padding="causal", dilation_rate=2, activation="tanh"),
        (6, 3),
        [2],
        lambda x, k, b: oracle.convolution(np.pad(x, ((2, 0), (0, 0))), k, dilation=2) + b,
    ),
    "strided": (
        lambda: layers.Conv2D(4, (2, 3), 2, activation="tanh"),
        (5, 6, 2),
        [3],
        lambda x, k, b: oracle.convolution(x, k, stride=2) + b,
    ),
    "channels first": (
        lambda: layers.Conv1D(
            4, 3, padding="same", data_format="channels_first", activation="tanh"
        ),
        (3, 4),
        [2],
        lambda x, k, b: (oracle.convolution(np.pad(x.T, ((1, 1), (0, 0))), k) + b).T,
    ),
    "transposed": (
        lambda: layers.Conv2DTranspose(4, 3, 2, activation="tanh"),
        (3, 2, 5),
        [2],
        lambda x, k, b: oracle.transposed_convolution(x, k, 2) + b,
    ),
    "transposed 1D": (
        lambda: layers.Conv1DTranspose(4, 3, 2, activation="tanh"),
        (3, 5),
        [1],
        lambda x, k, b: oracle.transposed_convolution(x[:, None], k[:, None], 2)[:, 0] + b,
    ),
    "3D": (
        lambda: layers.Conv3D(4, (2, 1, 2), activation="tanh"),
        (3, 2, 3, 2),
        [4],
        lambda x, k, b: oracle.convolution(x, k) + b,
    ),
    "groups": (
        lambda: layers.Conv1D(6, 2, groups=2, activation="tanh"),
        (5, 4),
        [2],
        lambda x, k, b: oracle.grouped(x, k, 2) + b,
    ),
    "depthwise": (
        lambda: layers.DepthwiseConv2D(2, depth_multiplier=2, activation="tanh"),
        (3, 4, 3),
        [2, 3],
        lambda x, k, b: oracle.grouped(x, k.reshape(2, 2, 1, 6), 3) + b,
    ),
    "depthwise, channels first": (
        lambda: layers.DepthwiseConv1D(3, data_format="channels_first", activation="tanh"),
        (4, 5),
        [1, 2],
        lambda x, k, b: (oracle.grouped(x.T, k.reshape(3, 1, 4), 4) + b).T,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_layer_follows_the_equation_and_merges(kind):
    make, shape, column_axes, sums = KINDS[kind]
    layer, x = make(), normal(4, *shape)
    layer(x)
    stirred(layer)
    adapter = dk.Adapter(layer, rank=RANK, num_contexts=3, dynamic_bias=True)
    assert_close(adapter([x, IDS]), layer(x), 0)

    expected = []
    for sample, row in zip(x, steered(adapter).context_kernel.numpy()[IDS], strict=True):
        kernel = oracle.steered_kernel(layer.kernel.numpy(), row[:RANK], column_axes)
        bias = (
            0 if layer.bias is None else layer.bias.numpy() + row[RANK:].reshape(layer.bias.shape)
        )
        expected.append(np.tanh(sums(sample.astype("float64"), kernel, bias)))
    assert_close(adapter([x, IDS]), np.array(expected))
    assert_merges(adapter, x)


def recurrent(kind, **options):
    return lambda: kind(3, return_sequences=True, **options), normal(4, 5, 4), [[1], [1]]


# A layer, its input, and the axes that are columns in each kernel.
SEVERAL = {
    "LSTM": recurrent(layers.LSTM),
    "LSTM, gate by gate": recurrent(layers.LSTM, recurrent_dropout=0.1),
    "GRU": recurrent(layers.GRU),
    "GRU, reset before": recurrent(layers.GRU, reset_after=False, go_backwards=True),
    "SimpleRNN": recurrent(layers.SimpleRNN, unroll=True),
    "both ways": (lambda: layers.Bidirectional(layers.LSTM(3)), normal(4, 5, 4), [[1]] * 4),
    "separable": (lambda: layers.SeparableConv2D(5, 2), normal(4, 3, 3, 3), [[2, 3], [3]]),
    "embedding": (lambda: layers.Embedding(9, 4), np.arange(20).reshape(4, 5) % 9, [[1]]),
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_a_sample_gets_what_the_stock_layer_gives_with_its_own_kernels(kind):
    make, x, column_axes = SEVERAL[kind]
    layer, stock = make(), make()
    layer(x), stock(x)
    adapter = steered(dk.Adapter(stirred(layer), rank=RANK, num_contexts=3))
    expected = []
    for index, row in enumerate(adapter.context_kernel.numpy()[IDS]):
        shares = iter(zip(row.reshape(-1, RANK), column_axes, strict=True))
        stock.set_weights(
            [
                w.numpy() if w.name == "bias" else oracle.steered_kernel(w.numpy(), *next(shares))
                for w in layer.weights
            ]
        )
        expected.append(stock(x)[index])
    assert_close(adapter([x, IDS]), keras.ops.stack(expected))
    assert_merges(adapter, x)


def test_vector_contexts_and_their_gradients_in_float64(wide_numbers):
    keras.config.set_dtype_policy("float64")
    first, second = layers.Dense(6, "tanh"), layers.Dense(3, use_bias=False)
    base = keras.Sequential([keras.Input((5,), dtype="float64"), first, second])
    x, c = normal(4, 5, dtype="float64"), normal(4, 2, dtype="float64")
    adapter = dk.Adapter(base, rank=4)
    adapter([x, c])
    weights = steered(adapter).context_kernel.numpy()

    def expected(weights):
        rows = []
        for sample, numbers in zip(x, c @ weights, strict=True):
            h = np.tanh(sample @ oracle.steered_matrix(first.kernel.numpy(), numbers[:4]))
            rows.append(h @ oracle.steered_matrix(second.kernel.numpy(), numbers[4:]))
        return np.array(rows)

    y = adapter([x, c[:, None]])
    assert_close(y, expected(weights), 1e-10)
    assert_close(adapter.merged(c[1])(x)[1], y[1], 1e-10)
    step = 1e-6 * normal(*weights.shape, dtype="float64")
    slope = (np.sum(expected(weights + step) ** 2) - np.sum(expected(weights - step) ** 2)) / 2
    found = gradient(lambda w: keras.ops.sum(with_weights(adapter, [w], [x, c]) ** 2), weights)
    assert np.sum(keras.ops.convert_to_numpy(found) * step) == pytest.approx(slope, rel=1e-6)


def test_a_kernel_of_low_rank_or_all_zeros_stays_finite():
    layer, x = layers.Dense(4), normal(4, 5)
    layer(x)
    for kernel in (np.outer(normal(5), normal(4)), np.zeros((5, 4))):
        layer.kernel.assign(kernel)
        adapter = dk.Adapter(layer, num_contexts=1)
        adapter.set_context_weights(0, np.ones(4))
        assert_close(adapter([x, np.zeros(4)]), 2 * x @ kernel)
