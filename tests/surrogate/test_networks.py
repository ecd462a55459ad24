"""What a surrogate needs its back end for."""

import warnings

import keras
import numpy as np
import pytest

import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close
from .helpers import classical, error, front, with_networks, within_two

BETWEEN, FINE = np.linspace(0.4, 1.6, 11), np.linspace(0, 2, 120)


@pytest.mark.slow
@pytest.mark.backend("jax", "torch")
def test_the_networks_move_a_front_that_interpolation_smears():
    surrogate, true = with_networks(), front(BETWEEN, FINE)
    positions = np.linspace(0.3, 1.7, 9)
    smeared = classical(positions, front(positions, FINE), FINE).predict(BETWEEN)
    assert error(surrogate.predict(BETWEEN), true) < error(smeared, true) / 4
    new = np.random.default_rng(0).uniform(0, 2, 50)
    assert error(surrogate.predict(BETWEEN, new), front(BETWEEN, new)) < error(smeared, true) / 3
    assert surrogate.report().errors.winner.item().startswith("dynamic networks")
    assert within_two(surrogate, BETWEEN, true) > 0.9


@pytest.mark.slow
def test_one_setting_folds_into_stock_layers_that_save_and_export(tmp_path):
    surrogate = with_networks()
    plain, points = (
        dk.specialize(surrogate, 0.77),
        np.r_[FINE, np.random.default_rng(0).uniform(0, 2, 99)],
    )
    x, expected = np.float32(points)[None, :, None], surrogate.predict(0.77, points)[..., None]
    plain.save(tmp_path / "plain.keras")
    assert "dynamic_kernels" not in plain.to_json()
    assert_close(keras.saving.load_model(tmp_path / "plain.keras")(x), expected, 1e-4)
    if keras.backend.backend() == "jax":
        pytest.importorskip("jax2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    plain(x[:, :9])
    with warnings.catch_warnings(action="ignore"):
        plain.export(str(tmp_path / "plain.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "plain.onnx")
    (name,) = (each.name for each in session.get_inputs())
    assert_close(session.run(None, {name: x}), expected, 1e-4)
