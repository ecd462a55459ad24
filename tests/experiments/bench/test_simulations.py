from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.benchmarks import training
from dynamic_kernels_experiments.benchmarks.problem import Problem
from dynamic_kernels_experiments.benchmarks.settings import Recipe
from dynamic_kernels_experiments.benchmarks.simulations import data, experiment, report
from dynamic_kernels_experiments.cli import main

from ...surrogate.helpers import TEST, TRAIN, X, waves

pytest.importorskip("ezyrb")


@pytest.mark.parametrize(
    "name, shape",
    [("naca0012", (100, 448, 1)), ("rotor", (560, 25, 3)), ("holed_poisson", (121, 1352, 1))],
)
def test_a_public_set_is_read_in_its_own_layout(name, shape, shared_data):
    runs = data.READERS[name](shared_data / "runs")
    assert runs.snapshots.shape == shape
    if name == "rotor":  # lift grows with the angle, before the stall
        assert np.mean(runs.snapshots[:, 6, 0] > runs.snapshots[:, 0, 0]) > 0.95
    if name == "holed_poisson":  # the field is zero on the outer edge
        assert np.abs(runs.snapshots[runs.coordinates[..., 0] == 0]).max() < 1e-6


@pytest.mark.parametrize("moves", [False, True])
def test_a_batch_pairs_each_value_with_its_own_point_and_run(moves):
    c, x = np.arange(6.0)[:, None], np.arange(5.0)[:, None]
    x = x + 10 * c[:, None] if moves else x
    problem = Problem.scaled("", x, x, c, x + 100 * c[:, None], np.zeros(6))
    x, c, y = training.draw(problem, np.array([1, 4]), Recipe(), 3, np.random.default_rng(0))
    assert set(c.flat) == {1, 4}
    np.testing.assert_allclose(problem.scaling.undo(y), x + 100 * c[:, :, None], atol=1e-3)


def test_no_seed_or_size_trains_on_a_test_run():
    splits = [data.split("graetz", 200, few, seed) for few in (False, True) for seed in (0, 1)]
    assert [len(train) for train, _ in splits] == [160, 160, 20, 20]
    assert all(set(test) == set(splits[0][1]) and set(test).isdisjoint(t) for t, test in splits)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rbf", "gp"])
def test_a_classical_rival_is_nearly_exact_on_a_smooth_problem(kind):
    from dynamic_kernels_experiments.benchmarks.simulations import classical

    found, _ = classical.predict(kind, False, data.Runs(TRAIN, waves(TRAIN), X[:, None]), TEST)
    assert data.error(found, waves(TEST)) < 0.01


def test_the_better_rival_is_chosen_by_case_over_all_seeds():
    errors = {"surrogate": (1, 1, 2, 2), "pod_rbf": (1, 16, 8, 8), "pod_gp": (5, 5, 2, 2)}
    cases = [(name, "few", seed) for name in ("naca0012", "rotor") for seed in (0, 1)]
    rows = [
        (*case, model, e)
        for model, own in errors.items()
        for case, e in zip(cases, own, strict=True)
    ]
    results = pd.DataFrame(rows, columns=["dataset", "size", "seed", "model", "error"])
    (row,) = report.ratios(report._log_errors(results)).to_numpy()
    assert list(row[2:]) == [
        "0.50 (0.25 to 1.00)",
        "0.25 (0.06 to 1.00)",
        "1.00 (1.00 to 1.00)",
        "1.00",
        "0 of 2",
    ]


@pytest.mark.slow
@pytest.mark.backend("torch")  # which compiles nothing
def test_the_command_trains_reports_and_resumes(shared_data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        "dynamic_kernels_experiments.benchmarks.simulations.experiment.QUICK_STEPS", 100
    )
    line = f"simulations --quick --data {shared_data / 'runs'} --out {tmp_path} --models".split()
    line.append("surrogate,surrogate_concat,pod_gp,deeponet,concat,dynamic_mlp_tuned,concat_tuned")
    assert main(line) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    assert (results.error < 60).all() and results.coverage[:2].between(70, 100).all()
    assert results.choice[5:].str.startswith("rate").all()
    assert "| dynamic_mlp_tuned | concat_tuned |" in (tmp_path / "report.md").read_text("utf-8")
    assert (tmp_path / "shock.png").exists()
    assert main(line) == 0 and "7 of 7 runs are done" in capsys.readouterr().err


def test_a_tuned_run_that_diverges_with_another_seed_is_repeated_at_half_the_rate(monkeypatch):
    class Learner:
        """Does best at a rate of 0.016, at which seed 1 diverges."""

        def __init__(self, plan, recipe):
            self.error = None

        def learn(self, problem, rows, rate, seed):
            self.error = np.nan if seed == 1 and rate > 0.01 else 1 + abs(np.log(rate / 0.016))

        def predict(self, problem, rows):
            return np.tile([self.error, -self.error], (len(rows), 1))

    monkeypatch.setattr(experiment.training, "Learner", Learner)
    problem = SimpleNamespace(rows=lambda part: np.arange(16), values=np.zeros((16, 2)))
    tuned = experiment.Tuned(None, problem, experiment.Recipe(), seed=0)
    assert [tuned.learn(problem, seed) for seed in (0, 1)] == [0.016, 0.008]
