import os
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.common.harness.training import Trainer
from dynamic_kernels_experiments.papers.geo100 import features

from ..geo100.conftest import ColourBackbone
from ..geo100.samples import write_folder, write_vectors
from . import distributed_job

pytestmark = pytest.mark.slow

COMMAND = "geo100 --data data --vectors vectors --models additive --hidden 1 --runs 1 --epochs 20"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Photos whose features are cached already, so that no process needs a backbone."""
    monkeypatch.setenv("DYNAMIC_KERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(features, "load_backbone", lambda name: ColourBackbone())
    write_vectors(tmp_path / "vectors", 4)
    features.extract_features(list(write_folder(tmp_path / "data").rglob("*.jpg")), "resnet50v2")


@pytest.mark.backend("tensorflow")
def test_two_replicas_train_as_one(photos, tmp_path):
    job = [sys.executable, distributed_job.__file__, *COMMAND.split()]
    subprocess.run(job, cwd=tmp_path, env={**os.environ, "no_proxy": "127.0.0.1"}, check=True)
    alone = distributed_job.flat(distributed_job.train("chain")[0].get_weights())

    for strategy in distributed_job.STRATEGIES:
        machines = [dict(np.load(path)) for path in sorted(tmp_path.glob(f"{strategy}-*.npz"))]
        for case in distributed_job.CASES:
            first, second = np.concatenate([saved[case] for saved in machines])
            np.testing.assert_array_equal(first, second, err_msg=f"{strategy}, {case}")
            assert machines[0][f"{case} error"] < 0.8, (strategy, case)
            assert machines[0][f"{case} orthogonality"] <= 1e-2, (strategy, case)
        np.testing.assert_allclose(machines[0]["chain"][0], alone, atol=1e-4, err_msg=strategy)

        for saved in machines:
            assert np.isfinite(saved["overflowed"]).all(), strategy

        chiefs = tmp_path / f"{strategy}-0"
        results = pd.read_csv(chiefs / "results.csv")
        assert list(results.seed) == [0, 1] and (results.accuracy > 90).all(), strategy
        assert f"{strategy}, replicas: 2" in (chiefs / "report.md").read_text()

    for path in ("multi-worker-0.npz", "multi-worker-1.npz"):
        with np.load(tmp_path / path) as saved:
            assert list(saved["scores"]) == [1]
    assert not (tmp_path / "multi-worker-1").exists()


def test_mixed_precision_trains_and_is_then_switched_off(tmp_path, monkeypatch):
    policies, predict = [], Trainer.predict

    def spy(trainer, inputs):
        policies.extend(layer.compute_dtype for layer in trainer.model.layers[-2:])
        return predict(trainer, inputs)

    monkeypatch.setattr(Trainer, "predict", spy)
    flags = "--models additive --hidden 1 --alpha 0 --epochs 1 --runs 1 --mixed-precision"
    assert main(["artificial", *flags.split(), "--out", str(tmp_path)]) == 0
    assert policies in (["bfloat16", "float32"], ["float16", "float32"])
    assert pd.read_csv(tmp_path / "results.csv").accuracy[0] > 85
    assert keras.config.dtype_policy().name == "float32"
