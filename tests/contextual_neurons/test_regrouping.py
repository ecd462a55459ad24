"""When the grouping changes: in a plain fit, under `Regroup`, and never otherwise."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import contextual_neurons as cn

from . import oracle
from .helpers import COMPILES, WeakestFirst, grouped_layer, normal, values


def grouping_of(kernel, num_groups=7):
    grouping = np.empty(kernel.shape, int)
    for neuron, weights in enumerate(kernel.T):
        for group, inputs in enumerate(oracle.groups_of(np.abs(weights), num_groups)):
            grouping[inputs, neuron] = group
    return grouping


def regrouping_calls(layer, calls, training=True):
    """Returns the calls at which the layer regrouped, given new weights before each."""
    found = []
    for call in range(calls):
        layer.kernel.assign(kernel := normal(*layer.kernel.shape, seed=100 + call))
        layer(normal(2, 12), training=training)
        if np.array_equal(layer.grouping, grouping_of(kernel)):
            found.append(call)
    return found


@pytest.mark.parametrize(
    ("every", "expected"),
    [(6, [1, 2, 4, 6, 12]), (4, [1, 2, 4, 8, 12]), (1, range(1, 13)), (None, [])],
)
@pytest.mark.slow
def test_the_layers_own_schedule(every, expected):
    layer = cn.ContextualDense(3, regroup_every=every)
    layer.build((None, 12))
    assert regrouping_calls(layer, 13) == list(expected)


@pytest.mark.slow
def test_a_manual_regroup_replaces_the_early_ones():
    assert regrouping_calls(grouped_layer(12, 3, regroup_every=6), 13) == [6, 12]


def test_inference_and_frozen_layers_keep_their_state():
    layer = grouped_layer(12, 3, regroup_every=1)
    state = layer.get_weights()[2:]
    assert regrouping_calls(layer, 3, training=False) == []
    layer.trainable = False
    assert regrouping_calls(layer, 3) == []
    for before, after in zip(state, layer.get_weights()[2:], strict=True):
        assert_array_equal(before, after)


class Watch(keras.callbacks.Callback):
    """Notes the epochs whose grouping is that of the weights they started with."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.epochs = layer, []

    def on_epoch_begin(self, epoch, logs=None):
        self.expected = grouping_of(values(self.layer.kernel))
        self.is_new = not np.array_equal(getattr(self, "previous", None), self.expected)

    def on_epoch_end(self, epoch, logs=None):
        self.previous = self.layer.grouping
        if self.is_new and np.array_equal(self.previous, self.expected):
            self.epochs.append(epoch)


class Wrapper(keras.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def build(self, input_shape):
        self.inner.build(input_shape)

    def call(self, x):
        return self.inner(x)


def small_model(layer, **options):
    model = keras.Sequential([keras.Input((12,)), layer])
    model.compile(keras.optimizers.Adam(0.1), "mse", **options)
    return model


def fit(model, *callbacks, epochs):
    x, y = normal(4, 12), normal(4, 6, seed=1)
    model.fit(x, y, batch_size=4, epochs=epochs, callbacks=list(callbacks), verbose=0)


@pytest.mark.slow
def test_a_plain_fit_regroups():
    layer = cn.ContextualDense(6, regroup_every=5)
    fit(small_model(layer, jit_compile=COMPILES), watch := Watch(layer), epochs=12)
    assert watch.epochs == [1, 2, 4, 5, 10]


@pytest.mark.slow
def test_the_callback_takes_over_and_hands_back():
    layer = cn.ContextualDense(6, regroup_every=1)
    model = small_model(Wrapper(layer))
    fit(model, epochs=2)
    fit(model, cn.Regroup(every=3), watch := Watch(layer), epochs=9)
    assert watch.epochs == [3, 6]
    assert not np.array_equal(layer.grouping, grouping_of(values(layer.kernel)))
    fit(model, watch := Watch(layer), epochs=3)
    assert watch.epochs == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.backend("tensorflow", "torch")  # on JAX, Keras loses such a model's weights
def test_an_interrupted_fit_hands_back_within_150_steps():
    def interrupt(y_true, y_pred):
        if interrupting:
            raise KeyboardInterrupt
        return keras.losses.mean_squared_error(y_true, y_pred)

    model = small_model(layer := cn.ContextualDense(6, regroup_every=1))
    model.compile(keras.optimizers.Adam(0.1), interrupt, run_eagerly=True)
    interrupting = False
    fit(model, epochs=1)
    interrupting = True
    with pytest.raises(KeyboardInterrupt):
        fit(model, cn.Regroup(every=3), epochs=1)
    interrupting = False
    assert -150 < layer.steps.numpy() < 0
    layer.steps.assign(-1)
    fit(model, watch := Watch(layer), epochs=4)
    assert 1 not in watch.epochs and watch.epochs[-2:] == [2, 3]


@pytest.mark.slow
def test_the_callback_holds_a_shared_layer_through_long_epochs_and_changes_no_method():
    layer, x = cn.ContextualDense(12, regroup_every=1), keras.Input((12,))
    model = keras.Model(x, layer(layer(layer(x))))
    model.compile("sgd", "mse", steps_per_execution=3)
    rows = np.random.default_rng(0).normal(size=(300, 12))
    model.fit(rows[:3], rows[:3], batch_size=1, verbose=0)
    function, before = model.train_function, layer.grouping
    layer.kernel.assign(rows[:12])
    model.fit(rows, rows, batch_size=1, epochs=2, callbacks=[cn.Regroup(every=5)], verbose=0)
    assert np.array_equal(layer.grouping, before) and model.train_function is function


@pytest.mark.slow
def test_the_callback_leaves_a_frozen_layer_alone():
    frozen = cn.ContextualDense(12, trainable=False)
    model = small_model(
        keras.Sequential([frozen, trained := cn.ContextualDense(6)]), run_eagerly=True
    )
    fit(model, cn.Regroup(every=1), epochs=2)
    assert frozen.grouping is None
    assert trained.grouping is not None


@pytest.mark.parametrize(("epochs", "steps", "first"), [(2, 1, 0), (4, 50, 2), (6, 50, 3)])
def test_the_callback_leaves_a_short_fit_time_to_recover(epochs, steps, first):
    model, callback = small_model(layer := cn.ContextualDense(6)), cn.Regroup(every=3)
    callback.set_model(model)
    callback.set_params({"epochs": epochs, "steps": steps})
    callback.on_train_begin()
    for epoch in range(epochs):
        callback.on_epoch_begin(epoch)
        assert (layer.grouping is not None) == (epoch >= first)


@pytest.mark.slow
def test_the_callback_warns_of_a_fit_that_is_stopped_before_its_first_regroup():
    model = small_model(cn.ContextualDense(6), run_eagerly=True)
    stop = keras.callbacks.EarlyStopping("loss", min_delta=np.inf)
    with pytest.warns(UserWarning, match="before the first regroup"):
        fit(model, cn.Regroup(), stop, epochs=200)


def test_the_callback_refuses_a_bad_period():
    with pytest.raises(ValueError, match="every=0"):
        cn.Regroup(every=0)


@pytest.mark.parametrize("attention", ["prdfa", "rdfa", WeakestFirst(skip=3)])
@pytest.mark.slow
def test_the_grouping_and_the_orders_are_saved(attention, tmp_path):
    layer = cn.ContextualDense(6, attention=attention, threshold=0.2)
    model, x = keras.Sequential([keras.Input((12,)), layer]), normal(5, 12)
    layer.regroup()
    layer.kernel.assign(normal(12, 6))
    model(x)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded.layers[0].attention) is type(attention)
    assert_array_equal(loaded.layers[0].grouping, layer.grouping)
    assert_allclose(values(loaded(x)), values(model(x)))


@pytest.mark.slow
def test_digits_stay_accurate_with_most_connections_unread():
    x, y = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x / 16, y, stratify=y, random_state=0)
    model = keras.Sequential([cn.ContextualDense(64, "tanh"), keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, steps_per_execution=43)
    model.fit(x_train, y_train, epochs=15, verbose=0)
    assert np.mean(values(model(x_test)).argmax(axis=1) == y_test) > 0.94
    assert cn.activity(model, x_test).read.item() < 0.6
