import importlib.util
import zipfile

import keras
import numpy as np
import pytest

import contextual_neurons as cn
import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close
from .cases import (
    CASES,
    ROOT,
    build,
    data_for,
    every_layer,
    in_a_fresh_process,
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
    model.compile(type(released.optimizer).from_config(released.optimizer.get_config()), "mse")
    model.optimizer.build(model.trainable_weights)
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
    model.load_weights(tmp_path / "released.weights.h5")
    assert_close([a for a in state_of(model) if a.any()], state_of(released), 0)
    with pytest.raises(ValueError, match="could not be loaded"):
        program(mode="multiplicative").load_weights(tmp_path / "released.weights.h5")


@every_layer
def test_config_round_trip_and_clone(name):
    model = build(name)
    layer, x = model.layers[-1], inputs_for(name)
    assert type(layer).from_config(layer.get_config()).get_config() == layer.get_config()
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    assert_close(clone(x), model(x), 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each model as it was when saved, and after one more epoch without interruption."""
    folder, found = tmp_path_factory.mktemp("saved"), {}
    for index, name in enumerate(CASES):
        # Attention's key bias has no gradient but rounding, which a tiny epsilon would magnify.
        optimizer = (keras.optimizers.Adam, dk.SVDAdam)[index % 2](0.01, epsilon=1e-3)
        model, data = trained(name, optimizer)
        model.save(folder / f"{name}.keras")
        before = [*state_of(model), keras.ops.convert_to_numpy(model(data[0]))]
        train(model, data)
        found[name] = before, state_of(model)
    return folder, found


@pytest.fixture(scope="module", params=["tensorflow", "jax", "torch"])
def elsewhere(request, saved, tmp_path_factory):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"needs {request.param}")
    folder = tmp_path_factory.mktemp(request.param)
    in_a_fresh_process("elsewhere", saved[0], folder, KERAS_BACKEND=request.param)
    return folder, 1e-6 if request.param == keras.backend.backend() else 2e-4


@pytest.mark.slow
@every_layer
def test_a_fresh_process_on_any_back_end_resumes_training(name, saved, elsewhere):
    folder, tolerance = elsewhere
    failure = folder / f"{name}.txt"
    assert not failure.exists(), failure.read_text()
    before, after = saved[1][name]
    with np.load(folder / f"{name}.npz") as loaded:
        assert_close([loaded[key] for key in loaded if key != "y"], before[:-1], 0)
        assert_close(loaded["y"], before[-1])
    resumed = keras.saving.load_model(folder / f"{name}.keras")
    assert_close(state_of(resumed), after, tolerance)
    assert dk.orthogonality_error(resumed) <= 0.01
