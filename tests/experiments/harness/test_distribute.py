import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.geo100 import features
from dynamic_kernels_experiments.harness.training import Trainer

from ..geo100.conftest import ColourBackbone
from ..geo100.samples import write_folder, write_vectors
from . import distributed_job

COMMAND = "geo100 --data data --vectors vectors --models additive --hidden 1 --runs 1 --epochs 20"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Photos whose features are cached already, so that no process needs a backbone."""
    monkeypatch.setenv("DYNAMIC_KERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(features, "load_backbone", lambda name: ColourBackbone())
    write_vectors(tmp_path / "vectors", 4)
    features.extract_features(list(write_folder(tmp_path / "data").rglob("*.jpg")), "resnet50v2")


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_jobs(strategy, folder):
    """Run a process per machine, each with an --out of its own, and return what they saved."""
    configs = [{}]
    if strategy == "multi-worker":
        cluster = {"worker": [free_address(), free_address()]}
        configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    jobs = [
        subprocess.Popen(
            [sys.executable, distributed_job.__file__, f"{i}.npz", *COMMAND.split()]
            + ["--strategy", strategy, "--out", f"out{i}"],
            cwd=folder,
            env={**os.environ, "TF_CONFIG": json.dumps(config), "no_proxy": "127.0.0.1"},
        )
        for i, config in enumerate(configs)
    ]
    try:
        assert [job.wait(timeout=900) for job in jobs] == [0] * len(jobs)
    finally:
        for job in jobs:
            job.kill()
    return [dict(np.load(folder / f"{i}.npz")) for i in range(len(jobs))]


@pytest.mark.parametrize("strategy", ["mirrored", "multi-worker"])
def test_two_replicas_train_as_one(strategy, photos, tmp_path):
    machines = run_jobs(strategy, tmp_path)
    for case in distributed_job.CASES:
        first, second = np.concatenate([saved[case] for saved in machines])
        np.testing.assert_array_equal(first, second, err_msg=case)
        assert machines[0][f"{case} error"] < 0.8, case
        assert machines[0][f"{case} orthogonality"] <= 1e-2, case

    for saved in machines:
        assert list(saved["validation errors"]) == [3, 2, 1]
        assert list(saved["scores"]) == [1]
        assert np.isfinite(saved["overflowed"]).all()

    alone, _ = distributed_job.train("chain")
    expected = distributed_job.flat(alone.get_weights())
    np.testing.assert_allclose(machines[0]["chain"][0], expected, atol=1e-4)

    results = pd.read_csv(tmp_path / "out0" / "results.csv")
    assert list(results.seed) == [0, 1] and (results.accuracy > 90).all()
    assert f"{strategy}, replicas: 2" in (tmp_path / "out0" / "report.md").read_text()
    assert not (tmp_path / "out1").exists()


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
