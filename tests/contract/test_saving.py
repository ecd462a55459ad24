import importlib.util
import os
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

import contextual_neurons as cn
import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close
from .cases import (
    CASES,
    EAGER,
    ROOT,
    build,
    compile_and_attach,
    data_for,
    every_layer,
    every_training,
    inputs_for,
    state_of,
    train,
    trained,
)

FIXTURES = sorted((ROOT / "tests" / "fixtures" / "models").glob("*/*.keras"))
every_fixture = pytest.mark.parametrize("path", FIXTURES, ids=lambda p: f"{p.parent.name}/{p.stem}")


def test_every_public_layer_has_a_case_and_a_saved_fixture():
    public = [getattr(package, name) for package in (dk, cn) for name in package.__all__]
    layers = {c.__name__ for c in public if isinstance(c, type) and issubclass(c, keras.Layer)}
    assert layers <= set(CASES) <= {path.stem for path in FIXTURES}


def assert_gives_the_saved_outputs(model, path):
    with np.load(path.with_suffix(".npz")) as saved:
        *x, y = saved.values()
    assert_close(model(x), y)


@every_fixture
def test_a_model_saved_by_a_release_still_opens_whole(path):
    model = keras.saving.load_model(path)
    assert_gives_the_saved_outputs(model, path)
    assert int(model.optimizer.iterations.numpy()) == 4


@every_fixture
def test_a_released_program_still_loads_its_weights_file_with_the_optimizer(path, tmp_path):
    released, model = keras.saving.load_model(path), build(path.stem)
    compile_and_attach(model, type(released.optimizer).from_config(released.optimizer.get_config()))
    model.optimizer.build(model.trainable_weights)
    if path.stem.startswith("Adapter") and path.parent.name >= "0.3":
        model.layers[-1].base.trainable = True  # the file names its base, and this one is new
    model.load_weights(zipfile.ZipFile(path).extract("model.weights.h5", tmp_path))
    assert_gives_the_saved_outputs(model, path)
    ours, theirs = ([a for a in state_of(each) if a.any()] for each in (model, released))
    assert_close(ours, theirs, 0)


def test_only_the_layers_saved_without_a_dynamic_bias_get_one_of_zeros(tmp_path):
    def program(**default):
        x, c = keras.Input((6,)), keras.Input((3,))
        h = dk.DynamicDense(3, rank=3, **default)([x, c])
        h = dk.DynamicDense(3, rank=3, dynamic_bias=True)([h, c])
        model = keras.Model([x, c], dk.DynamicDense(4, rank=3, **default)([h, c]))
        model.compile(keras.optimizers.Adam(use_ema=True), "mse", run_eagerly=True)
        train(model, data_for("DynamicDense", model))
        return model

    released, model = program(dynamic_bias=False), program()
    released.save_weights(tmp_path / "released.weights.h5")
    skipped = pytest.warns(UserWarning, match="Skipping variable loading for optimizer")
    with skipped, pytest.warns(UserWarning, match=r"call `dk.attach\(model\)` before"):
        model.load_weights(tmp_path / "released.weights.h5")
    dk.attach(model)
    model.load_weights(tmp_path / "released.weights.h5")
    assert_close([a for a in state_of(model) if a.any()], state_of(released), 0)
    skipped = pytest.warns(UserWarning, match="Skipping variable loading for optimizer")
    with skipped, pytest.raises(ValueError, match="could not be loaded"):
        program(mode="multiplicative").load_weights(tmp_path / "released.weights.h5")


@every_layer
def test_config_round_trip_and_clone(name):
    model = build(name)
    layer, x = model.layers[-1], inputs_for(name)
    assert type(layer).from_config(layer.get_config()).get_config() == layer.get_config()
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert_close(clone(x), model(x), 0)


def saved_midway(name, folder):
    """The model's file, and its state after one more epoch without interruption."""
    # Attention's key bias has no gradient but rounding, which a tiny epsilon would magnify.
    kind = (keras.optimizers.Adam, dk.SVDAdam)[list(CASES).index(name) % 2]
    model, data = trained(name, kind(0.01, epsilon=1e-3), **EAGER)
    model.save(folder / f"{name}.keras")
    train(model, data)
    return folder / f"{name}.keras", state_of(model)


@pytest.mark.slow
@every_training
def test_training_resumed_from_a_file_equals_uninterrupted_training(name, tmp_path):
    path, expected = saved_midway(name, tmp_path)
    dk.attach(model := keras.saving.load_model(path))
    train(model, data_for(name, model))
    assert_close(state_of(model), expected, 1e-6)


@pytest.mark.slow
@pytest.mark.backend("jax")
@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_it_also_resumes_on_another_back_end_and_comes_back(backend, tmp_path):
    if importlib.util.find_spec(backend) is None:
        pytest.skip(f"needs {backend}")
    names = ["DynamicLSTM", "DynamicConv1DTranspose", "ContextualDense-budget", "Adapter-ids"]
    saved = dict(saved_midway(name, tmp_path) for name in names)
    command = [sys.executable, "-m", "tests.contract.elsewhere", *saved]
    # TensorFlow has an XLA of its own, which aborts on JAX's flags.
    environment = {**os.environ, "KERAS_BACKEND": backend, "XLA_FLAGS": ""}
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    for path, expected in saved.items():
        assert_close(state_of(keras.saving.load_model(path)), expected, 2e-4)
