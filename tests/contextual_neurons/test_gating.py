import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import contextual_neurons as cn

from .helpers import gradients, grouped_convolution, grouped_layer, normal, values

RELU = {"activation": "relu", "stop": "relu"}


def by_the_equations(x, layer, steps):
    """Returns the ungated outputs, each block's margin at its lowest step, and the share read."""
    kernel, grouping, read = values(layer.kernel), layer.grouping, 0
    starts = range(0, layer.units, layer.block)
    margins = np.empty((len(x), len(starts)))
    for row, sample in enumerate(x):
        for number, start in enumerate(starts):
            weights, groups = (a[:, start : start + layer.block] for a in (kernel, grouping))
            means = [(sample @ (weights * np.isin(groups, step))).mean() for step in steps]
            margins[row, number] = min(means[:-1]) + layer.threshold
            stop = next((k for k, mean in enumerate(means) if mean <= -layer.threshold), len(steps))
            read += np.isin(groups, sum(steps[: stop + 1], [])).sum()
    last = x @ (kernel * np.isin(grouping, steps[-1]))
    return np.maximum(last + values(layer.bias), 0), margins, read / len(x) / kernel.size


def by_neuron(gates, layer):
    return np.repeat(gates, layer.block, axis=1)[:, : layer.units]


@pytest.mark.parametrize("block", [1, 3, 16, 20])
@pytest.mark.parametrize(
    ("attention", "steps"), [("sigma_if", [[0], [0, 1], [0, 1, 2]]), ("cfa", [[0], [1], [2]])]
)
@pytest.mark.slow
def test_keras_and_the_compiled_loops_follow_the_equations(attention, steps, block):
    arguments = {"attention": attention, "num_groups": 3, "threshold": 0.1, "block": block}
    layer, x = grouped_layer(14, 37, **RELU, **arguments), normal(9, 14)
    outputs, margins, read = by_the_equations(x, layer, steps)
    assert 0.1 < (margins > 0).mean() < 0.9
    expected = outputs * by_neuron(margins > 0, layer)
    for found in (layer(x), layer(x, training=True), cn.compile_inference(layer)(x)):
        assert_allclose(values(found), expected, atol=1e-12)
    assert cn.activity(layer, x).read.item() == pytest.approx(read)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.slow
def test_only_in_training_the_gate_has_a_sigmoids_gradient(training):
    layer = grouped_layer(6, 5, **RELU, num_groups=3, threshold=0.1, block=2, regroup_every=None)
    x, delta, steps = normal(4, 6), normal(4, 5, seed=3), [[0], [0, 1], [0, 1, 2]]
    found = gradients(layer, x, delta, training=training)[1]

    at_x = by_the_equations(x, layer, steps)[1]

    def soft(margins):
        return 1 / (1 + np.exp(-3 * margins / np.sqrt(np.mean(at_x**2))))

    def loss(x):
        outputs, margins, _ = by_the_equations(x, layer, steps)
        gates = (at_x > 0) + training * (soft(margins) - soft(at_x))
        return (delta * outputs * by_neuron(gates, layer)).sum()

    nudges = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = [(loss(x + nudge) - loss(x - nudge)) / 2e-6 for nudge in nudges]
    assert_allclose(np.ravel(found), expected, atol=1e-7)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.slow
def test_convolutions(data_format):
    arguments = {"kernel_size": 2, "data_format": data_format, "block": 2, "threshold": 0.1}
    layer, x = grouped_convolution((2, 4, 5, 3), **RELU, **arguments), normal(2, 4, 5, 3)
    assert cn.activity(layer, x).read.item() < 0.9
    assert_allclose(cn.compile_inference(layer)(x), values(layer(x)), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*never been regrouped")
@pytest.mark.parametrize("num_groups", [1, 4])
def test_with_one_group_or_before_a_regroup_it_is_dense(num_groups):
    layer, x = cn.ContextualDense(5, **RELU, threshold=-9, num_groups=num_groups), normal(6, 8)
    layer.build(x.shape)
    if num_groups == 1:
        layer.regroup()
    for found in (layer(x), cn.compile_inference(layer)(x)):
        assert_allclose(values(found), np.maximum(x @ values(layer.kernel), 0), atol=1e-5)


def test_a_silent_block_does_not_hide_a_nan_nor_spread_it():
    layer, x = grouped_layer(12, 32, **RELU, block=16, threshold=-9), normal(3, 12)
    x[1, 0] = np.nan
    for found in (layer(x), layer(x, training=True), cn.compile_inference(layer)(x)):
        assert_array_equal(values(found), np.tile([[0], [np.nan], [0]], 32))
    assert tuple(layer(x[:0], training=True).shape) == (0, 32)


@pytest.mark.slow
def test_it_meets_a_budget_in_a_plain_fit_and_is_saved(tmp_path):
    x = normal(2048, 16).astype("float32")
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    layer = cn.ContextualDense(64, **RELU, num_groups=4, block=16, target_read=0.5)
    model = keras.Sequential([keras.Input((16,)), layer, keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(x[:1536], y[:1536], 64, epochs=8, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert cn.activity(loaded, x[1536:]).read.item() == pytest.approx(0.5, abs=0.05)
    assert np.mean(cn.compile_inference(loaded)(x[1536:]).argmax(axis=1) == y[1536:]) > 0.85


def test_other_activations_are_refused():
    with pytest.raises(ValueError, match="needs activation='relu'. Received: activation='tanh'"):
        cn.ContextualDense(4, "tanh", stop="relu")
    with pytest.raises(ValueError, match="needs relu neurons"):
        cn.ContextualMLPClassifier(stop="relu").fit(normal(4, 2), [0, 1, 0, 1])
