import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numba
import numpy as np
import pandas as pd
import pytest
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import contextual_neurons as cn
from contextual_neurons.compiled import threads

from . import oracle
from .helpers import (
    CONVOLUTIONS,
    FUNCTIONS,
    STOPS,
    WeakestFirst,
    grouped_convolution,
    grouped_layer,
    normal,
    saved_order,
    values,
)


def layer32(inputs, units, **arguments):
    return grouped_layer(inputs, units, dtype="float32", **arguments)


def assert_matches_keras(model, x):
    expected = keras.tree.map_structure(values, model(x))
    found = cn.compile_inference(model)(x)
    keras.tree.assert_same_structure(found, expected)
    for ours, theirs in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        assert isinstance(ours, np.ndarray)
        assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize("block", [1, 3, 16, 40])
@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("attention", FUNCTIONS[:-1])
def test_it_equals_the_oracle(attention, stop, block):
    arguments = {
        "attention": attention,
        "stop": stop,
        "block": block,
        "threshold": 0.1 if stop == "signed" else 0.8,
        "num_groups": 5,
        "window": 2,
        "contribution": [1, 0.8, 1.2, -1, 2],
    }
    layer, x = layer32(28, 37, **arguments), normal(11, 28)
    expected = oracle.run(x, values(layer.kernel), order=saved_order(layer), **arguments)
    assert expected.read < 0.99
    assert_allclose(cn.compile_inference(layer)(x), expected.phi + values(layer.bias), atol=1e-5)


@pytest.mark.parametrize("block", [1, 16])
def test_unread_inputs_are_never_touched(block):
    layer, x = layer32(60, 2, threshold=0.3, block=block), np.repeat(normal(1, 60), 5, axis=0)
    used = oracle.run(x[:1], values(layer.kernel), threshold=0.3, block=block).used[0].any(axis=1)
    assert used.mean() < 0.7
    predict = cn.compile_inference(layer)
    assert_array_equal(predict(np.where(used, x, np.nan)), predict(x))


@pytest.mark.parametrize("block", [1, 16, 100])
@pytest.mark.parametrize("rows", [1, 2, 101])
def test_threads_share_the_work_without_changing_it(rows, block, monkeypatch):
    if numba.config.NUMBA_NUM_THREADS < 2:
        pytest.skip("needs two threads")
    layer, x = layer32(20, 70, block=block), normal(rows, 20)
    predict = cn.compile_inference(layer)
    monkeypatch.setattr(threads, "_THREADS_FROM", 0)
    monkeypatch.setattr(numba, "get_num_threads", lambda: 3)
    with ThreadPoolExecutor(4) as callers:
        for outputs in callers.map(predict, [x] * 8):
            assert_allclose(outputs, values(layer(x)), atol=1e-5)


@pytest.mark.parametrize(("rows", "units", "expected"), [(9, 2, 1), (1, 2, 2), (9, 99, 2)])
def test_blas_gives_way_only_to_threaded_loops_that_do_most_work(
    rows, units, expected, monkeypatch
):
    seen = []

    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def spy(x):
        seen.append(blas_threads())
        return x

    model = keras.Sequential([keras.Input((20,)), layer32(20, 70), keras.layers.Dense(units, spy)])
    predict = cn.compile_inference(model)
    monkeypatch.setattr(threads, "_THREADS_FROM", 5 * 20 * 70)
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("needs a BLAS whose threads can be set")
        predict(normal(rows, 20))
        assert seen[-1] == {expected}
        assert blas_threads() == {2}


@pytest.mark.parametrize("block", [1, 2])
def test_rdfa_draws_an_order_for_each_block_and_sample(block):
    kernel = np.repeat([[3.0], [2], [1]], 2 * block, axis=1)
    arguments = {"attention": "rdfa", "threshold": 9, "use_bias": False, "block": block}
    last = cn.compile_inference(layer32(3, 2 * block, kernel=kernel, **arguments))(
        np.ones((2000, 3))
    )
    assert_array_equal(last[:, 0], last[:, block - 1])
    pairs, counts = np.unique(last, axis=0, return_counts=True)
    assert len(pairs) == 9
    assert stats.chisquare(counts).pvalue > 1e-9  # numba's generator is not seeded


@pytest.mark.parametrize(("shape", "geometry", "scan"), CONVOLUTIONS)
def test_convolutions(shape, geometry, scan):
    layer = grouped_convolution(shape, activation="relu", **geometry, **scan)
    assert_matches_keras(layer, normal(*shape))


def test_channels_first():
    layer = grouped_convolution((2, 3, 6, 5), kernel_size=2, data_format="channels_first")
    assert_matches_keras(layer, normal(2, 3, 6, 5))


def test_float64():
    layer, x = grouped_layer(20, 18, block=16), normal(6, 20)
    assert_allclose(cn.compile_inference(layer)(x), values(layer(x)), atol=1e-13, strict=True)


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid", "gelu"])
def test_a_plain_stack_runs_without_keras(activation, functional, monkeypatch):
    x = 5 + 3 * normal(7, 4, 9)
    normalization = layers.Normalization()
    normalization.adapt(x)
    stack = [
        normalization,
        layer32(9, 5, activation="tanh", attention=WeakestFirst(skip=2), threshold=0.2),
        layers.Flatten(),
        layers.Dropout(0.5),
        layer32(20, 6, activation="relu", block=4, use_bias=False),
        layers.Dense(3, bias_initializer="ones"),
        layers.Activation(activation),
    ]
    inputs = outputs = keras.Input((4, 9))
    if functional:
        for layer in stack:
            outputs = layer(outputs)
    model = keras.Model(inputs, outputs) if functional else keras.Sequential([inputs, *stack])
    expected, predict = values(model(x)), cn.compile_inference(model)
    monkeypatch.setattr(keras.Layer, "__call__", None)
    assert_allclose(predict(x), expected, atol=1e-5, strict=True)
    assert predict(x[:0]).shape == (0, 3)


def test_any_other_graph_runs_its_contextual_layers_compiled(monkeypatch):
    a, b = keras.Input((6,), name="a"), keras.Input((4,), dtype="int32", name="b")
    shared = layer32(6, 6)
    words = shared(layers.Embedding(5, 6, mask_zero=True)(b))
    total = shared(a) + layers.GlobalAveragePooling1D()(words)
    model = keras.Model({"a": a, "b": b}, {"total": total, "last": layer32(6, 2)(total)})
    x = {"a": normal(3, 6), "b": np.array([[1, 2, 0, 0], [3, 0, 0, 0], [4, 4, 1, 2]])}
    assert_matches_keras(model, x)
    monkeypatch.setattr(cn.ContextualDense, "_scan", None)
    assert cn.compile_inference(model)(x)["last"].shape == (3, 2)


@pytest.mark.parametrize(
    "wiring",
    [
        lambda layer, x: layer(layer(x)),
        lambda layer, x: 2 * layer(x),
        lambda layer, x: layer(2 * x),
        lambda layer, x: {"y": layer(x)},
        lambda layer, x: layers.TimeDistributed(layer)(x),
    ],
)
def test_graphs_that_only_look_like_a_stack(wiring):
    x = keras.Input((2, 6))
    assert_matches_keras(keras.Model(x, wiring(layer32(6, 6), x)), normal(3, 2, 6))


def test_a_layer_that_was_never_regrouped_is_dense_and_says_so():
    model = keras.Sequential([keras.Input((6,)), cn.ContextualDense(3, threshold=0)])
    with pytest.warns(UserWarning, match="never been regrouped"):
        assert_matches_keras(model, normal(4, 6))


def test_inputs_in_any_form():
    model = keras.Sequential([keras.Input((6,)), layer32(6, 3)])
    predict, x = cn.compile_inference(model), np.arange(24, dtype="float32").reshape(4, 6) % 5
    frozen = x.copy()
    frozen.flags.writeable = False
    for form in (x.astype(int), np.asfortranarray(x), frozen, x.tolist(), [x], pd.DataFrame(x)):
        assert_array_equal(predict(form), predict(x))


def test_bad_input():
    predict = cn.compile_inference(keras.Sequential([keras.Input((6,)), layer32(6, 3)]))
    for shape in [(6,), (2, 5), (2, 2, 6)]:
        with pytest.raises(ValueError, match=r"takes a batch of shape \(None, 6\)"):
            predict(np.zeros(shape))
    with pytest.raises(ValueError, match="takes 6 inputs. Received: 5"):
        cn.compile_inference(layer32(6, 3))(np.zeros((2, 5)))
    with pytest.raises(ValueError, match="must be built"):
        cn.compile_inference(keras.Sequential([cn.ContextualDense(3)]))
    with pytest.raises(ValueError, match="a Keras model or layer"):
        cn.compile_inference("model.keras")


def test_a_missing_extra_is_named(monkeypatch):
    layer = layer32(6, 3)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "dynamic-kernels\[fast\]"'):
        cn.compile_inference(layer)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "dynamic-kernels\[fast\]"'):
        cn.ContextualMLPClassifier().fit(normal(4, 2), [0, 1, 0, 1])
    with pytest.raises(ModuleNotFoundError, match="needs matplotlib: pip install"):
        cn.plot.grouping(layer)


def test_the_package_imports_without_its_extras():
    code = "import sys; sys.modules.update(numba=None, matplotlib=None); import contextual_neurons"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


class Doubled(cn.ContextualDense):
    def call(self, inputs):
        return 2 * super().call(inputs)


def test_a_subclass_keeps_its_own_call():
    layer = Doubled(4, num_groups=3)
    model = keras.Sequential([keras.Input((6,)), layer])
    layer.regroup()
    for each in (model, layer):
        assert_matches_keras(each, normal(5, 6).astype("float32"))
