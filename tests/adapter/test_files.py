"""Numbers stay with the base, the layers and the rank that they were learned for."""

import zipfile

import keras
import numpy as np
import pytest
from keras import layers
from safetensors.numpy import save_file

import dynamic_kernels as dk

from ..contract.cases import ROOT
from ..dynamic_kernels.helpers import assert_close, normal
from .helpers import IDS, adapted, assert_merges, stack, steered

X, Y = normal(4, 5), normal(4, 3)
FIXTURES = ROOT / "tests" / "fixtures" / "adapters"


def twins():
    """Its two layers have the same shape, so no shape tells them apart."""
    return keras.Sequential([keras.Input((5,)), *(layers.Dense(5, name=name) for name in "qv")])


def test_a_contexts_file_opens_for_another_id_of_a_reloaded_base(tmp_path):
    adapter = adapted(stack(), dynamic_bias=True)
    adapter.save_context(2, tmp_path / "acme.safetensors")
    adapter.base.save(tmp_path / "base.keras")
    adapter.save(tmp_path / "adapter.keras")
    base = keras.saving.load_model(tmp_path / "base.keras")
    for other in (
        dk.Adapter(base, rank=50, num_contexts=9, dynamic_bias=True),
        keras.saving.load_model(tmp_path / "adapter.keras").grown(9),
    ):
        other.load_context(8, str(tmp_path / "acme.safetensors"))
        assert_close(other([X, np.array([8])]), adapter([X, np.array([2])]))
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    "changes, named",
    [
        ({"layers": "v"}, "other `layers`$"),
        ({"rank": 3}, "another `rank`$"),
        ({"dynamic_bias": True}, "another `dynamic_bias`$"),
        ({"base": None}, "a base with other weights"),
    ],
)
def test_a_mismatch_is_refused_by_name_and_changes_nothing(changes, named, tmp_path):
    options = {"base": twins(), "layers": "q", "rank": 2, "num_contexts": 3}
    saver = adapted(**options)
    saver.save_context(0, tmp_path / "acme.safetensors")
    saver.save_weights(tmp_path / "all.weights.h5")
    other = dk.Adapter(**options | changes | ({"base": twins()} if "base" in changes else {}))
    weights = other.get_weights()
    with pytest.raises(ValueError, match=named):
        other.load_context(0, tmp_path / "acme.safetensors")
    with pytest.raises(ValueError, match=named.rstrip("$")):
        other.load_weights(tmp_path / "all.weights.h5")
    assert_close(other.get_weights(), weights, 0)
    assert_close(other([X, IDS]), other.base(X), 0)


def test_a_thawed_base_takes_the_files_weights(tmp_path):
    saver, other = adapted(twins()), dk.Adapter(twins(), num_contexts=3)
    saver.save_weights(tmp_path / "all.weights.h5")
    other.base.trainable = True
    other.load_weights(tmp_path / "all.weights.h5")
    other.base.trainable = False
    assert_close(other([X, IDS]), saver([X, IDS]), 0)


def test_other_files_are_refused(tmp_path):
    adapter, path = adapted(stack()), tmp_path / "acme.safetensors"
    adapter.save_context(0, path)
    whole = path.read_bytes()
    for content in (b"", whole[:-3], b"id,numbers\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="one that `save_context` wrote"):
            adapter.load_context(0, path)
    save_file({"numbers": np.zeros(8, "float32")}, path)
    with pytest.raises(ValueError, match="must come from an adapter like this"):
        adapter.load_context(0, path)
    with pytest.raises(FileNotFoundError):
        adapter.load_context(0, tmp_path / "absent.safetensors")


def retrained(base):
    base.trainable = True
    base.compile("sgd", "mse")
    base.fit(X, Y, verbose=0)


@pytest.mark.parametrize(
    "change",
    [
        retrained,
        lambda base: base.set_weights(stack().get_weights()),
        lambda base: base.layers[1].moving_mean.assign(np.ones(6)),
    ],
)
def test_a_base_that_has_changed_is_noticed_until_it_is_put_back(change, tmp_path):
    adapter = adapted(stack())
    inputs = [keras.Input((5,)), keras.Input(())]
    model, weights = keras.Model(inputs, adapter(inputs)), adapter.base.get_weights()
    expected = model.predict([X, IDS], verbose=0)
    checked = {"callbacks": [dk.AdapterCheck()], "verbose": 0}
    adapter.compile("sgd", "mse")
    change(adapter.base)
    for attempt in (
        lambda: model([X, IDS]),
        lambda: model.predict([X, IDS], **checked),
        lambda: adapter.predict([X, IDS], verbose=0),
        lambda: adapter.predict_on_batch([X, IDS]),
        lambda: adapter.evaluate([X, IDS], Y, verbose=0),
        lambda: adapter.fit([X, IDS], Y, verbose=0),
        lambda: adapter.merged(0),
        lambda: adapter.save_context(0, tmp_path / "acme.safetensors"),
    ):
        with pytest.raises(ValueError, match="base's weights have changed"):
            attempt()
    with pytest.warns(UserWarning, match="saved as it is"):
        model.save(tmp_path / "model.keras")
    adapter.base.set_weights(weights)
    assert_close(model.predict([X, IDS], verbose=0), expected, 0)


def test_a_base_may_train_through_its_adapter(tmp_path):
    adapter = adapted(stack())
    adapter.base.trainable = True
    adapter.compile(keras.optimizers.SGD(0.5), "mse")
    adapter.fit([X, IDS], Y, epochs=2, verbose=0)
    adapter.base.trainable = False
    assert_merges(adapter, X)
    # A new adapter of that base has other directions.
    adapter.save_context(0, tmp_path / "acme.safetensors")
    adapter.grown(4).load_context(3, tmp_path / "acme.safetensors")
    with pytest.raises(ValueError, match="other weights"):
        adapted(adapter.base).load_context(0, tmp_path / "acme.safetensors")


def reader():
    parts = [layers.Embedding(9, 4), layers.LSTM(4), layers.Dense(3)]
    return keras.Sequential([keras.Input((5,), dtype="int32"), *parts])


def test_files_of_format_2_open_although_more_layers_are_steered_now(tmp_path):
    """The program was `dk.Adapter(reader(), rank=2, num_contexts=3, dynamic_bias=True)`."""
    path = FIXTURES / "0.2.0" / "reader.keras"
    with np.load(path.with_suffix(".npz")) as saved:
        tokens, ids, y, numbers = (saved[key] for key in ("tokens", "ids", "y", "numbers"))
    released = keras.saving.load_model(path)
    assert_close(released([tokens, ids]), y)

    adapter = dk.Adapter(reader(), rank=2, num_contexts=3, dynamic_bias=True)
    adapter.compile("adam", "mse")
    adapter.optimizer.build(adapter.trainable_weights)
    adapter.load_weights(zipfile.ZipFile(path).extract("model.weights.h5", tmp_path))
    assert_close(adapter([tokens, ids]), y)
    assert_close(adapter.optimizer.variables[2][:, :5], released.optimizer.variables[2], 0)

    fresh = dk.Adapter(released.base, rank=2, num_contexts=3, dynamic_bias=True)
    fresh.set_context_weights(2, numbers)
    assert_close(fresh([tokens, ids])[0], y[0])
    assert_close(*(steered(each)([tokens, ids]) for each in (adapter, fresh)))


def test_files_of_format_3_open(tmp_path):
    path = FIXTURES / "0.3.0" / "reader.keras"
    with np.load(path.with_suffix(".npz")) as saved:
        tokens, ids, y = (saved[key] for key in ("tokens", "ids", "y"))
    released = keras.saving.load_model(path)
    assert_close(released([tokens, ids]), y)
    fresh = dk.Adapter(released.base, rank=2, num_contexts=3, dynamic_bias=True)
    fresh.load_context(2, path.with_suffix(".safetensors"))
    assert_close(fresh([tokens, ids])[0], y[0])
    fresh.load_weights(zipfile.ZipFile(path).extract("model.weights.h5", tmp_path))
    assert_close(fresh([tokens, ids]), y)
