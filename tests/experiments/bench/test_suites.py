import sys
from threading import Event
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments import cli
from dynamic_kernels_experiments.benchmarks.bench import timing
from dynamic_kernels_experiments.benchmarks.bench.dense import DEFAULT_RANK
from dynamic_kernels_experiments.benchmarks.bench.memory import peak_megabytes
from dynamic_kernels_experiments.benchmarks.bench.peers import PAPER_SIZE
from dynamic_kernels_experiments.benchmarks.bench.settings import ON_REQUEST, SUITES
from keras import ops

import dynamic_kernels as dk
from dynamic_kernels.core.rank import derived_rank


def test_a_race_counts_every_timed_call_against_the_first_contender(monkeypatch):
    clock, costs = [0.0], iter([9, 9] + [1, 1, 1, 5] + [0] * 2)
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def spend(seconds):
        clock[0] += seconds

    contenders = {
        "peer": timing.Contender(lambda: spend(4)),
        "ours": timing.Contender(lambda: spend(next(costs))),
    }
    peer, ours = timing.race("case", contenders, timing.Effort(calls=4, repeats=2))
    assert (peer.ms, peer.ratio) == (4000, 1)
    assert (ours.ms, ours.ratio, ours.ratio_low, ours.ratio_high) == (2000, 0.5, 0.25, 0.75)


def test_peak_memory_sees_a_passing_tensor_in_memory_that_was_used_before():
    def allocate():
        return float(ops.sum(ops.ones((20_000_000,), "float32")))

    allocate()
    peak = peak_megabytes(allocate, 1)
    if np.isnan(peak):
        pytest.skip("peak memory is measured on Linux")
    assert 70 < peak < 160  # a pool hands out up to twice what is asked


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite",
    [
        # PyTorch has nothing to trace, which is most of a quick suite's time.
        pytest.param(name, marks=[] if name == "headline" else pytest.mark.backend("torch"))
        for name in SUITES
        if name not in ON_REQUEST
    ],
)
def test_each_suite_reports_ratios_to_its_peer(suite, tmp_path, without_xla):
    command = ["bench", "--quick", "--calls", "5", "--suites", suite, "--out", str(tmp_path)]
    assert cli.main(command) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    for _, rows in results.groupby("case"):
        assert len(rows) > 1
        np.testing.assert_allclose(rows.ratio, rows.ms / rows.ms.iloc[0])
    if suite == "peers":
        assert 0 < results.difference.max() < 1e-3
    if suite == "headline":
        default = dk.DynamicDense(PAPER_SIZE.m)
        assert derived_rank(*PAPER_SIZE[:3], default.mode, default.rank_factor) == DEFAULT_RANK
        assert 0 < results[results.model == "orthogonal=True"].orthogonality_error.item() <= 0.01
    assert suite in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("earlier_peak", [0, 9_000_000_000])
def test_on_jax_peak_memory_is_the_devices(earlier_peak, monkeypatch):
    stats, sampled = {"bytes_in_use": 5_000_000, "peak_bytes_in_use": earlier_peak}, Event()

    def memory_stats():
        found = dict(stats)
        if found["bytes_in_use"] > 5_000_000:
            sampled.set()
        return found

    def call():
        stats.update(bytes_in_use=45_000_000, peak_bytes_in_use=max(earlier_peak, 45_000_000))
        sampled.wait(10)
        stats.update(bytes_in_use=5_000_000)

    jax = SimpleNamespace(devices=lambda: [SimpleNamespace(memory_stats=memory_stats)])
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setattr("keras.backend.backend", lambda: "jax")
    assert peak_megabytes(call, 1) == 40
