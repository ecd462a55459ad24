import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.benchmarks import networks
from dynamic_kernels_experiments.benchmarks.fields import classical, data, experiment, report
from dynamic_kernels_experiments.benchmarks.fields.settings import EQUAL_WEIGHTS, Options
from dynamic_kernels_experiments.benchmarks.settings import TEST
from dynamic_kernels_experiments.cli import main

from ...dynamic_kernels.helpers import assert_close, normal, stirred
from .test_data import own_arrays


def test_the_joined_layer_is_dense_on_the_concatenation():
    x, c, layer = normal(3, 5, 2), normal(3, 4), networks.Joined(6, "tanh")
    layer([x, c])
    kernel, bias = stirred(layer).get_weights()
    joined = np.concatenate([x, c[:, None].repeat(5, axis=1)], axis=-1)
    assert_close(layer([x, c]), np.tanh(joined @ kernel + bias))


def test_the_hypernetwork_makes_a_whole_kernel_per_snapshot():
    x, c, layer = normal(3, 5, 2), normal(3, 4), networks.Hyper(6, None)
    layer([x, c])
    kernel, bias, kernels, biases = stirred(layer).get_weights()
    each = [x[i] @ (kernel + (c[i] @ kernels).reshape(2, 6)) + c[i] @ biases for i in range(3)]
    assert_close(layer([x, c]), np.array(each) + bias)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["film", "hypernetwork"])
def test_a_rival_gets_as_many_weights_as_ours(model):
    plan = experiment.plan_for(model, EQUAL_WEIGHTS, (2, 2, 1))
    assert experiment.weight_count(plan) == pytest.approx(experiment.budget((2, 2, 1)), rel=0.07)


def test_the_weights_are_counted_as_in_released_folders():
    plans = (networks.Plan(model, (1, 1, 1), 16) for model in ("dynamic", "concat"))
    assert list(map(experiment.weight_count, plans)) == [13073, 3553]


@pytest.mark.parametrize("best", [0.001, 0.008, 0.064])
def test_the_search_goes_by_validation_and_ends_away_from_its_edge(best):
    rates, contest = [], experiment.Contest(Options(), {})

    def learn(plan, problem, rate, timed, seed):
        rates.append(rate)
        error = math.nan if rate > 0.1 else abs(math.log(rate / best))
        return experiment.Outcome({"validation_error": error, "error": -error}, None)

    contest._learn = learn
    assert contest._choose("film", "width 16", SimpleNamespace(sizes=(2, 2, 1)))[1] == best
    assert min(rates) < best < max(rates)


def test_pod_keeps_to_its_budget_and_with_every_mode_is_interpolation():
    problem = data.load("convection", None)
    rows = problem.rows(TEST)
    (whole, _), (few, stored) = (classical.interpolation(problem, n) for n in (None, 5000))
    assert 4000 < stored <= 5000
    assert problem.error(whole(rows), TEST) < problem.error(few(rows), TEST) < 50
    assert_close(classical.interpolation(problem, 10**9)[0](rows), whole(rows), 1e-2)


def test_a_ratio_is_a_geometric_mean_over_the_runs_that_both_models_have():
    errors = {("dynamic", "kdv"): 1, ("dynamic", "shock"): 1, ("dynamic", "vlasov"): 9}
    errors |= {("film", "kdv"): 2, ("film", "shock"): 50}
    rows = [(*key, "width 16", 0, error) for key, error in errors.items()]
    columns = ["model", "problem", "view", "seed", "error"]
    table = report._ratios(pd.DataFrame(rows, columns=columns))
    assert dict(zip(table.problems, table.film, strict=True)) == {
        "all": "0.10",
        "chosen on": "0.50",
        "held apart": "0.02",
    }


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
def test_the_command_learns_a_users_file_reports_and_resumes(tmp_path, capsys, without_xla):
    file, out = tmp_path / "=own.npz", tmp_path / "out"
    np.savez(file, **own_arrays())
    line = f"fields {file} --out {out} --steps 200 --seconds 0.1 --runs 2".split()
    line += ["--models", "concat_raw,pod", "--views", "width 16,equal time"]
    assert main(line) == 0
    results = pd.read_csv(out / "results.csv")
    assert list(results.view) == ["width 16"] * 2 + ["equal time"] * 2 + ["unequal"]
    assert results.error[0] != results.error[1] and results.error[:2].max() < 30
    assert results.steps[0] == 200 and results.seconds[2] >= 0.1
    assert (results.problem == "'=own").all()
    assert {path.name for path in out.glob("*.png")} == {"costs.png", "errors-1.png"}
    assert "Error at equal time" in (out / "report.md").read_text("utf-8")

    assert main(line) == 0
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv"), results)
    assert main([*line, "--steps", "300"]) == 2
    assert "--steps 200, but this command has --steps 300" in capsys.readouterr().err
    np.savez(file, **{**own_arrays(), "parameters": np.arange(60)})
    assert main(line) == 2
    assert "other data" in capsys.readouterr().err
