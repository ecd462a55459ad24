"""A stateful layer on a signal's blocks, against the same weights on the whole signal."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import dynamic_kernels as dk

from ..contract.cases import ROOT
from .helpers import assert_close, normal, stirred

X, BLOCKS = normal(2, 9, 3), [slice(0, 3), slice(3, 6), slice(6, 9)]
# The knobs move between blocks.
KNOBS = np.repeat(normal(2, 3, 2), 3, axis=1)
both_kinds = pytest.mark.parametrize("kind", [dk.DynamicLSTM, dk.DynamicGRU])


def model_of(layer, per_step=False):
    inputs = [keras.Input(s, batch_size=2) for s in ((None, 3), (None, 2) if per_step else (2,))]
    return stirred(keras.Model(inputs, layer(inputs)))


def joined(outputs):
    return np.concatenate([ops.convert_to_numpy(y) for y in outputs], axis=1)


@both_kinds
@pytest.mark.parametrize("how", ["__call__", "predict_on_batch", "predict"])
def test_blocks_continue_each_other_until_a_reset(kind, how):
    layer = kind(4, return_sequences=True, stateful=True)
    model, whole = model_of(layer), model_of(kind(4, return_sequences=True), per_step=True)
    whole.set_weights(model.get_weights())
    run, options = getattr(model, how), {"verbose": 0} if how == "predict" else {}
    for _ in range(2):
        found = joined(run([X[:, b], KNOBS[:, b.start]], **options) for b in BLOCKS)
        assert_close(found, whole([X, KNOBS]))
        assert_close(layer.states[0], found[:, -1])
        layer.reset_state()


@both_kinds
def test_with_a_knob_per_step_a_mask_and_an_initial_state(kind):
    layer, whole = (kind(4, stateful=flag, return_state=True) for flag in (True, False))
    model_of(whole, True).set_weights(model_of(layer, True).get_weights())
    knobs, mask = normal(2, 9, 2), normal(2, 9) > -0.5
    start = [normal(2, 4, seed=index) for index in range(layer.state_count)]
    for b in BLOCKS:
        given = start if b.start == 0 else None
        found = layer([X[:, b], knobs[:, b]], initial_state=given, mask=mask[:, b])
    assert_close(found[1:], whole([X, knobs], initial_state=start, mask=mask)[1:])


def test_each_direction_keeps_its_own_state_as_in_keras():
    layer = dk.Bidirectional(dk.DynamicLSTM(2, return_sequences=True, stateful=True))
    model, c = model_of(layer), np.tile(normal(2), (2, 1))
    plain = dk.specialize(model, c[0])
    assert type(plain.layers[-1]) is layers.Bidirectional
    assert_close(
        joined(model([X[:, b], c]) for b in BLOCKS), joined(plain(X[:, b]) for b in BLOCKS)
    )
    assert_close(layer.states, plain.layers[-1].states)
    layer.reset_states()
    assert len(layer.states) == 4 and not any(state.numpy().any() for state in layer.states)


@pytest.mark.slow
@both_kinds
def test_a_plain_fit_is_truncated_backpropagation(kind):
    """Against a stateless twin that is handed each block's first state as an input."""
    model = dk.Sequential([kind(4, return_sequences=True, stateful=True), dk.DynamicDense(1)])
    model.build([(2, None, 3), (2, 2)])
    layer, y = kind(4, return_sequences=True, return_state=True), normal(2, 9, 1)
    x, c, *state = (keras.Input(s) for s in [(3, 3), (2,), *[(4,)] * layer.state_count])
    h, *last = layer([x, c], initial_state=state)
    twin = keras.Model([x, c, *state], dk.DynamicDense(1)([h, c]))
    ends = keras.Model(twin.inputs, last)
    twin.set_weights(stirred(model).get_weights())
    for each in (model, twin):
        each.compile(keras.optimizers.SGD(0.05), "mse")

    batches = [(X[:, b], KNOBS[:, b.start], y[:, b]) for b in BLOCKS]
    for _ in range(2):
        state = [np.zeros((2, 4), "float32")] * layer.state_count
        for *inputs, targets in batches:
            given = [*inputs, *state]
            state = [ops.convert_to_numpy(each) for each in keras.tree.flatten(ends(given))]
            twin.train_on_batch(given, targets)
    *inputs, targets = map(np.concatenate, zip(*batches, strict=True))
    reset = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.reset_state())
    model.fit(inputs, targets, batch_size=2, epochs=2, shuffle=False, callbacks=[reset], verbose=0)
    assert_close(model.get_weights(), twin.get_weights(), 1e-4)


@pytest.mark.slow
def test_a_stack_is_built_by_its_first_fit_saves_and_lends_its_weights_to_one_stream(tmp_path):
    def stack():
        return dk.Sequential([dk.DynamicGRU(4, return_sequences=True, stateful=True)])

    model, single, c = stack(), stack(), normal(2, 2)
    model.compile("adam", "mse")
    model.fit([X, c], normal(2, 9, 4), batch_size=2, verbose=0)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    model.reset_state()
    expected = joined(model([X[:, b], c]) for b in BLOCKS)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(joined(loaded([X[:, b], c]) for b in BLOCKS), expected)
    single.build([(1, None, 3), (1, 2)])
    single.load_weights(tmp_path / "model.weights.h5")
    assert_close(joined(single([X[:1, b], c[:1]]) for b in BLOCKS), expected[:1])


@pytest.mark.parametrize("path", sorted((ROOT / "tests/fixtures/sequences").glob("*/*.keras")))
def test_a_stateful_model_saved_by_a_release_still_streams(path):
    model, saved = keras.saving.load_model(path), np.load(path.with_suffix(".npz"))
    assert_close(
        np.array([ops.convert_to_numpy(model([x, saved["c"]])) for x in saved["x"]]), saved["y"]
    )
    assert isinstance(model.optimizer, dk.SOAP) and int(model.optimizer.iterations.numpy()) == 12


@pytest.mark.filterwarnings("ignore:`contextualize` left")
def test_conversions_go_on_from_the_sources_state_and_leave_it_alone():
    options = {"return_sequences": True, "stateful": True}
    stack = [layers.GRU(2, **options), layers.SimpleRNN(2, **options), layers.LSTM(2, **options)]
    source = keras.Sequential([keras.Input((3, 3), batch_size=2), *stack])
    first, second, third = (X[:, b] for b in BLOCKS)
    source(first)
    dynamic, c = dk.contextualize(source, 2), np.tile(normal(2), (2, 1))
    assert_close(dynamic([second, c]), source(second), 1e-4)
    plain = dk.specialize(stirred(dynamic), c[0])
    assert_close(plain(third), dynamic([third, c]), 1e-4)


def test_one_state_cannot_be_folded_into_two_layers():
    x, c = keras.Input((3, 3), batch_size=2), keras.Input((2,))
    layer = dk.DynamicGRU(2, stateful=True)
    with pytest.raises(ValueError, match="stateful layer only in one context"):
        dk.specialize(keras.Model([x, c], layer([x, c]) + layer([x, -c])), [1, 2])


def test_another_batch_size_is_refused():
    layer = dk.DynamicGRU(2, stateful=True)
    layer([X, KNOBS])
    with pytest.raises(ValueError, match="size that it was built with, 2"):
        layer([X[:1], KNOBS[:1]])
