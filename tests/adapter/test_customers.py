"""Ids stay apart, however many there are and whoever writes them."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import ops, optimizers

import dynamic_kernels as dk

from ..contract.cases import ROOT
from ..dynamic_kernels.helpers import assert_close, normal
from .helpers import adapted, stack

X, Y = normal(4, 5), normal(4, 3)
OPTIMIZERS = {
    "momentum": lambda: optimizers.SGD(0.1, momentum=0.9, nesterov=True),
    "decay": lambda: optimizers.AdamW(0.05, weight_decay=0.5),
    "average": lambda: optimizers.Adam(0.05, use_ema=True, ema_momentum=0.7),
    "overwriting": lambda: optimizers.Lion(0.05, use_ema=True, ema_overwrite_frequency=2),
    "accumulating": lambda: optimizers.AdamW(0.05, gradient_accumulation_steps=4, use_ema=True),
    "several": lambda: optimizers.MultiOptimizer(
        optimizers.OptimizerMap(optimizers.Adam(0.05, gradient_accumulation_steps=4))
    ),
    "factored": lambda: optimizers.Adafactor(0.05),
    "scaled": lambda: optimizers.LossScaleOptimizer(dk.SVDAdam(0.05, weight_decay=0.1)),
}


def assert_ids_stay_apart(optimizer, around=lambda adapter: adapter):
    adapter = adapted(stack(), num_contexts=4, dynamic_bias=True, context_regularizer="l2")
    weights = adapter.base.get_weights()
    model = around(adapter)
    model.compile(optimizer, "mse")
    if model is not adapter:
        dk.attach(model)
    # The id -1 must not reach row 0, which the lookup reads in its place.
    for ids in ([1, 1, -1, 1], [2, 3, 2, 3], [3, -1, 3, 3]):
        table = adapter.context_kernel.numpy()
        model.fit([X, np.array(ids)], Y, batch_size=2, epochs=3, shuffle=False, verbose=0)
        moved = (adapter.context_kernel.numpy() != table).any(axis=1)
        assert moved.tolist() == [i in ids for i in range(4)]
    assert_close(adapter.base.get_weights(), weights, 0)
    return adapter


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_some_ids_leaves_every_other_bit_as_it_was(name):
    assert_ids_stay_apart(OPTIMIZERS[name]())


def inside_a_model(adapter):
    inputs = [keras.Input((5,)), keras.Input((), dtype="int64")]
    return keras.Model(inputs, adapter(inputs))


@pytest.mark.parametrize("name", ["decay", "accumulating", "scaled"])
def test_also_inside_another_model(name):
    assert_ids_stay_apart(OPTIMIZERS[name](), inside_a_model)


@pytest.mark.parametrize("name", ["momentum", "decay", "average"])
def test_also_under_an_optimizer_that_no_model_knows(name):
    dk.attach(adapter := adapted(stack()), optimizer := OPTIMIZERS[name]())
    table = adapter.context_kernel
    for row in (0, 1, 2):
        before = table.numpy()
        optimizer.apply([gradient_of(row)], [table])
        assert (table.numpy() != before).any(axis=1).tolist() == [i == row for i in range(3)]


def test_any_other_optimizer_is_refused_and_nothing_is_lost(tmp_path):
    model, data = inside_a_model(adapted(stack())), ([X, np.zeros(4)], Y)
    weights = model.get_weights()
    for _ in ("the first optimizer", "and a new one"):
        model.compile(OPTIMIZERS["decay"](), "mse")
        with pytest.raises(ValueError, match=r"dk.attach\(model\)"):
            model.fit(*data, verbose=0)
        assert_close(model.get_weights(), weights, 0)
        model.compile(OPTIMIZERS["decay"](), "mse")
        dk.attach(model)
    model.fit(*data, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"dk.attach\(model\)"):
        loaded.train_on_batch(*data)
    assert_close(loaded.get_weights(), model.get_weights(), 0)
    with pytest.raises(ValueError, match=r"dk.attach\(model, optimizer\)"):
        optimizers.SGD().apply([gradient_of(0)], model.trainable_weights)
    with pytest.raises(ValueError, match="compile the model first"):
        dk.attach(stack())


def test_our_own_stack_needs_no_line():
    adapter = adapted(stack())
    model, table = dk.Sequential([adapter]), adapter.context_kernel.numpy()
    model.compile(OPTIMIZERS["decay"](), "mse")
    model.fit([X, np.ones(4, "int32")], Y, verbose=0)
    assert (adapter.context_kernel.numpy() != table).any(axis=1).tolist() == [False, True, False]


def gradient_of(row):
    return ops.convert_to_tensor(np.outer(np.arange(3) == row, np.ones(8)), "float32")


@pytest.mark.parametrize("way", ["fit", "train_on_batch", "set_weights", "reloaded"])
def test_a_moving_average_starts_from_the_numbers_just_loaded(way, tmp_path):
    model = inside_a_model(dk.Adapter(stack(), num_contexts=3))
    model.compile(optimizers.Adam(1e-4, use_ema=True), "mse")
    dk.attach(model)
    model.fit([X, np.zeros(4)], Y, verbose=0)
    if way == "reloaded":
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
    adapter, data = model.layers[-1], ([X, np.ones(4, "int32")], Y)
    if way == "set_weights":
        adapter.context_kernel.assign(gradient_of(1))
    else:
        adapter.set_context_weights(1, np.ones(8))
    if way in ("reloaded", "set_weights"):
        dk.attach(model)
    if way == "train_on_batch":
        model.train_on_batch(*data)
        model.optimizer.finalize_variable_values(model.trainable_weights)
    else:
        model.fit(*data, epochs=10, verbose=0)
    assert 0 < np.abs(adapter.context_weights(1) - 1).max() < 0.002


@pytest.mark.parametrize("around", [lambda adapter: adapter, inside_a_model])
def test_an_interruption_before_the_first_step_loses_nothing(around):
    def interrupt(batch, logs):
        raise KeyboardInterrupt

    adapter = adapted(stack())
    model, table = around(adapter), adapter.context_kernel.numpy()
    model.compile(optimizers.Adam(use_ema=True), "mse")
    dk.attach(model)
    stop = keras.callbacks.LambdaCallback(on_train_batch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit([X, np.zeros(4)], Y, callbacks=[stop], verbose=0)
    assert_close(adapter.context_kernel, table, 0)


def test_one_adapters_fit_does_not_hold_up_another():
    training, serving = adapted(stack()), adapted(stack())

    def serve():
        serving.set_context_weights(0, np.zeros(8))
        return serving.predict([X, np.zeros(4)], verbose=0)

    training.compile("sgd", "mse")
    with ThreadPoolExecutor(1) as pool:
        served = []
        wait = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: served.append(pool.submit(serve).result(60))
        )
        training.fit([X, np.zeros(4)], Y, callbacks=[wait], verbose=0)
    assert_close(served, [serving.base(X)])


class Counting(keras.Layer):
    """Like `SpectralNormalization`, it updates a weight in training although it is frozen."""

    def build(self, shape):
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.calls.assign_add(1.0)
        return x


def test_training_changes_no_weight_of_the_base():
    normalized = keras.layers.SpectralNormalization(keras.layers.Dense(3))
    base = keras.Sequential([keras.Input((5,)), Counting(), normalized])
    adapter, weights = dk.Adapter(base, num_contexts=2), base.get_weights()
    adapter.compile(optimizers.Adam(0.03), "mse")
    adapter.fit([X, np.ones(4)], Y, epochs=2, verbose=0)
    assert_close(base.get_weights(), weights, 0)
    assert adapter.context_weights(1).all()
    assert_close(adapter([X, np.ones(4)], training=True), adapter.merged(1)(X))


def on_two_replicas():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        adapter = assert_ids_stay_apart(optimizers.AdamW(0.05, use_ema=True))
    adapter.set_context_weights(0, adapter.context_weights(1))
    assert_close(*adapter.context_kernel.value.values, 0)
    with pytest.raises(ValueError, match="id 9"):
        adapter.fit([X, np.array([0, 0, 0, 9])], Y, batch_size=2, shuffle=False, verbose=0)


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
def test_also_on_two_replicas():
    code = f"from {__name__} import on_two_replicas; on_two_replicas()"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=os.environ, check=True)


def test_an_id_that_is_in_every_batch_gets_the_stock_optimizers_steps():
    found = []
    for adapter, context in (
        (adapted(stack(), num_contexts=1), np.zeros(4)),
        (None, np.ones((4, 1))),
    ):
        if adapter is None:
            adapter = dk.Adapter(found[0].base)
            adapter([X, context])
            adapter.context_kernel.assign(0.5 * normal(1, 8, seed=3))
        adapter.compile(OPTIMIZERS["accumulating"](), "mse")
        adapter.fit([X, context], Y, batch_size=2, epochs=4, shuffle=False, verbose=0)
        found.append(adapter)
    assert_close(*(each.context_kernel for each in found))


def test_it_learns_on_a_bfloat16_base():
    keras.config.set_dtype_policy("bfloat16")
    adapter = dk.Adapter(stack(), num_contexts=300, dynamic_bias=True)
    adapter.compile(optimizers.Adam(0.03), "mse")
    losses = adapter.fit([X, np.full(4, 257)], Y, epochs=30, verbose=0).history["loss"]
    assert losses[-1] < 0.6 * losses[0]
    assert np.flatnonzero(adapter.context_kernel.numpy().any(axis=1)).tolist() == [257]


def test_no_write_is_lost_and_no_prediction_disturbed_by_other_threads():
    adapter, done = adapted(stack(), num_contexts=202), threading.Event()
    inputs = [X, np.array([200, 201, 200, -1])]
    expected = adapter.predict(inputs, verbose=0)

    def serve(predict):
        while not done.is_set():
            assert_close(predict(inputs), expected, 0)

    with ThreadPoolExecutor(6) as pool:
        ways = (adapter.predict_on_batch, lambda x: adapter.predict(x, verbose=0))
        servers = [pool.submit(serve, way) for way in ways]
        try:
            list(pool.map(lambda i: adapter.set_context_weights(i, np.full(8, i)), range(200)))
        finally:
            done.set()
        [server.result() for server in servers]
    assert (adapter.context_kernel.numpy()[:200] == np.arange(200)[:, None]).all()


def test_a_subset_trains_as_the_whole_would_and_writes_only_its_own_rows_back():
    whole = adapted(stack(), num_contexts=1000, dynamic_bias=True)
    twin, ids = whole.grown(1000), np.array([900, 7, 900, -1])
    with twin.subset(ids[:3]) as few:
        assert few.context_kernel.shape[0] == 2
        for adapter in (whole, few):
            adapter.compile(optimizers.Adam(0.03), "mse")
            adapter.fit([X, ids], Y, epochs=3, shuffle=False, verbose=0)
            adapter.set_context_weights(7, 2 * adapter.context_weights(7))
        for adapter in (whole, twin):
            adapter.set_context_weights(8, np.ones(17))
        with pytest.raises(ValueError, match="of the subset, 7, 900.*id 8"):
            few.train_on_batch([X, np.full(4, 8)], Y)
        assert_close(few.merged(900)(X), whole.merged(900)(X))
    assert_close(twin.context_kernel, whole.context_kernel)

    before = twin.context_weights(7)
    with pytest.raises(KeyboardInterrupt), twin.subset([7]) as few:
        few.set_context_weights(7, np.zeros(17))
        raise KeyboardInterrupt
    assert_close(twin.context_weights(7), before, 0)


def test_a_grown_adapter_keeps_the_numbers_and_gives_new_ids_the_base():
    small = adapted(stack(), rank=2, layers="dense_1", dynamic_bias=True)
    large = small.grown(10)
    assert large.base is small.base
    assert_close(large([X, np.array([0, 2, 3, 9])]), small([X, np.array([0, 2, -1, -1])]), 0)
    large.set_context_weights(9, small.context_weights(1))
    assert ops.all(large([X, np.array([9])]) == small([X, np.array([1])]))
