import importlib.util
import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import joblib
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
from contextual_neurons.compiled import jit, threads
from contextual_neurons.compiled.packing import SkippingProduct
from contextual_neurons.layers.base import contextual_layers

from . import oracle
from .helpers import (
    CONVOLUTIONS,
    FUNCTIONS,
    STOPS,
    WeakestFirst,
    grouped_convolution,
    grouped_layer,
    in_turn,
    normal,
    saved_order,
    values,
)


def layer32(inputs, units, **arguments):
    return grouped_layer(inputs, units, dtype="float32", **arguments)


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "_CONNECTIONS_PER_THREAD", 1)
    monkeypatch.setattr(numba, "get_num_threads", lambda: 3)


def assert_matches_keras(model, x):
    expected = keras.tree.map_structure(values, model(x))
    found = cn.compile_inference(model)(x)
    keras.tree.assert_same_structure(found, expected)
    for ours, theirs in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        assert isinstance(ours, np.ndarray)
        assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("attention", "block", "stop"), in_turn(FUNCTIONS[:-1], [1, 3, 16, 40], STOPS)
)
@pytest.mark.slow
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
def test_unread_weights_are_never_touched(block):
    layer, x = layer32(60, 32, threshold=0, num_groups=4, block=block), normal(5, 60)
    product = SkippingProduct(layer, np.dtype("float32"), rectifies=False)
    product._plan.weights[15 * 32 :] = np.nan  # all but the first group
    assert_allclose(product(x.astype("float32")), values(layer(x)), atol=1e-5)


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.slow
def test_it_follows_a_budget(stop):
    x = 20 * normal(64, 40)
    layer = layer32(40, 32, activation="relu", block=16, stop=stop, target_read=0.4)
    layer(x, training=True)
    assert cn.activity(layer, x).read.item() == pytest.approx(0.4, abs=0.03)
    assert_allclose(cn.compile_inference(layer)(x), values(layer(x)), atol=1e-3)


@pytest.mark.parametrize(
    ("bad", "block", "activation"),
    in_turn([np.nan, np.inf, -np.inf], [1, 16, 40], ["relu", "tanh"]),
)
@pytest.mark.slow
def test_a_row_that_is_not_finite_gives_nan(bad, block, activation, three_threads):
    layer, x = layer32(20, 40, activation=activation, block=block), normal(60, 20)
    x[3 * np.arange(20), np.arange(20)] = bad
    found = cn.compile_inference(layer)(x)
    assert_array_equal(np.isnan(found), np.tile(np.arange(60)[:, None] % 3 == 0, 40))
    # In Keras an infinity gives NaN or an infinity, by how the layer makes its sums.
    comparable = ~np.isinf(x).any(axis=1)
    assert_allclose(found[comparable], values(layer(x))[comparable], atol=1e-5)


@pytest.mark.parametrize(("shape", "geometry", "scan"), CONVOLUTIONS)
@pytest.mark.slow
def test_a_nan_spoils_only_the_patches_that_hold_it(shape, geometry, scan):
    layer, x = grouped_convolution(shape, **geometry, **scan), normal(*shape)
    x[0].flat[0] = np.nan
    assert 0 < np.isnan(values(layer(x))).mean() < 1
    assert_matches_keras(layer, x)


@pytest.mark.parametrize("block", [1, 16])
def test_a_nan_among_the_unread_weights_shows_as_in_keras(block):
    layer = layer32(20, 32, block=block, threshold=0.1)
    kernel = values(layer.kernel).copy()
    kernel[layer.grouping[:, 3].argmax(), 3] = np.nan
    layer.kernel.assign(kernel)
    assert np.isnan(values(layer(normal(5, 20)))[:, 3]).all()
    assert_matches_keras(layer, normal(5, 20))


def test_the_classifier_does_not_turn_an_overflow_into_a_number():
    x, y = normal(20, 6), np.arange(20) % 2
    with pytest.raises(ValueError, match="overflowed"):
        cn.ContextualMLPClassifier(learning_rate=1e39, random_state=0).fit(x, y)
    model = cn.ContextualMLPClassifier(random_state=0).fit(x, y)
    model.coefs_[0][:] = np.nan
    assert np.isnan(model.decision_function(x)).all()


@pytest.mark.parametrize("block", [1, 16, 100])
@pytest.mark.parametrize("rows", [1, 2, 101])
@pytest.mark.slow
def test_threads_share_the_work_without_changing_it(rows, block, three_threads):
    layer, x = layer32(20, 70, block=block), normal(rows, 20)
    predict, expected = cn.compile_inference(layer), values(layer(x))
    with ThreadPoolExecutor(4) as callers:
        for outputs in callers.map(predict, [x] * 8):
            assert_allclose(outputs, expected, atol=1e-5)


def test_parts_run_side_by_side_and_pass_on_errors():
    meeting = threading.Barrier(2, timeout=30)

    def work(part):
        meeting.wait()
        return 1 / (1 - part)

    with pytest.raises(ZeroDivisionError):
        threads.share(work, 2)


def test_a_closed_pool_leaves_the_work_to_the_caller(monkeypatch):
    with ThreadPoolExecutor() as pool:
        monkeypatch.setattr(threads, "_pool", lambda process: pool)
    done = []
    threads.share(done.append, 3)
    assert done == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_a_forked_worker_runs_on_threads_of_its_own(three_threads):
    model = keras.Sequential([keras.Input((20,)), layer32(20, 70, block=16), layers.Dense(2)])
    predict, x = cn.compile_inference(model), normal(50, 20)
    expected = predict(x)

    def work():
        assert_array_equal(predict(x), expected)
        meeting = threading.Barrier(2, timeout=30)
        threads.share(lambda part: meeting.wait(), 2)

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0


def every_stage():
    normalization = layers.Normalization(mean=1, variance=4)
    stack = [normalization, cn.ContextualConv1D(4, 2, activation="relu"), layers.Flatten()]
    stack += [layers.Dropout(0.5), cn.ContextualDense(20, "gelu", block=3), layers.Dense(3, "relu")]
    return keras.Sequential([keras.Input((4, 5)), *stack, layers.Activation("softmax")])


def graph():
    x, shared = keras.Input((4, 5)), cn.ContextualDense(5, "tanh")
    return keras.Model(x, shared(x) + cn.ContextualDense(5)(shared(2 * x)))


@pytest.mark.parametrize("build", [every_stage, graph])
@pytest.mark.slow
def test_it_keeps_its_weights_pickles_and_takes_an_empty_batch(build, tmp_path):
    model, x = build(), normal(3, 4, 5)
    for layer in contextual_layers(model):
        layer.regroup()
    predict, expected = cn.compile_inference(model), values(model(x))
    for weight in model.trainable_weights:  # as more training would
        weight.assign(normal(*weight.shape))
    joblib.dump(predict, tmp_path / "predict")  # as joblib hands large arrays to its workers
    for copy in (
        predict,
        pickle.loads(pickle.dumps(predict)),
        joblib.load(tmp_path / "predict", "r"),
    ):
        assert_allclose(copy(x), expected, atol=1e-5)
        assert copy(x[:0]).shape == (0, *model.output_shape[1:])


@pytest.mark.slow
def test_a_stateful_layer_carries_its_state_from_call_to_call():
    memory, x = layers.SimpleRNN(6, stateful=True), normal(2, 3, 4)
    model = keras.Sequential([keras.Input(batch_shape=x.shape), memory, layer32(6, 3)])
    expected = [values(model(x)) for _ in range(2)]
    predict = cn.compile_inference(model)
    memory.reset_state()
    assert_allclose([predict(x), predict(x)], expected, atol=1e-5)


def test_the_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    def twice(x):
        return 2 * x

    monkeypatch.setattr(os, "makedirs", refuse)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(twice, cache=True)
    assert jit.entry_point(twice)(3) == 6


@pytest.mark.parametrize(("rows", "units", "expected"), [(9, 2, 1), (1, 2, 2), (9, 99, 2)])
@pytest.mark.slow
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
    monkeypatch.setattr(threads, "_CONNECTIONS_PER_THREAD", 3 * 20 * 70)
    monkeypatch.setattr(numba, "get_num_threads", lambda: 2)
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
@pytest.mark.slow
def test_convolutions(shape, geometry, scan):
    layer = grouped_convolution(shape, activation="relu", **geometry, **scan)
    assert_matches_keras(layer, normal(*shape))


def test_channels_first():
    layer = grouped_convolution((2, 3, 6, 5), kernel_size=2, data_format="channels_first")
    assert_matches_keras(layer, normal(2, 3, 6, 5))


def test_float64():
    layer, x = grouped_layer(20, 18, block=16), normal(6, 20)
    assert_allclose(cn.compile_inference(layer)(x), values(layer(x)), atol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("activation", "functional"), [("softmax", False), ("sigmoid", True), ("gelu", False)]
)
@pytest.mark.slow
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
    monkeypatch.setattr(cn.ContextualDense, "_partial_sums", None)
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
@pytest.mark.slow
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
    # A second import registers its classes with Keras, so that too is undone.
    with mock.patch.dict(sys.modules), mock.patch.dict(keras.saving.get_custom_objects()):
        for name in ["matplotlib", *sys.modules]:
            if name.split(".")[0] in ("numba", "matplotlib", "threadpoolctl"):
                sys.modules[name] = None
            elif name.split(".")[0] == "contextual_neurons":
                del sys.modules[name]
        assert importlib.import_module("contextual_neurons") is not cn


class Doubled(cn.ContextualDense):
    def call(self, inputs):
        return 2 * super().call(inputs)


def test_a_subclass_keeps_its_own_call():
    layer = Doubled(4, num_groups=3)
    model = keras.Sequential([keras.Input((6,)), layer])
    layer.regroup()
    for each in (model, layer):
        assert_matches_keras(each, normal(5, 6).astype("float32"))
