import dataclasses

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import build_parser, main
from dynamic_kernels_experiments.common.harness.runner import Run
from dynamic_kernels_experiments.papers.covid import baselines, experiment, networks
from dynamic_kernels_experiments.papers.covid import data as covid
from dynamic_kernels_experiments.papers.covid.settings import RECIPES, Options
from dynamic_kernels_experiments.papers.covid.windows import split

COUNTING = [np.arange(100.0), np.arange(1000.0, 1060)]


def test_windows_split_each_state_at_60_percent():
    train, test = split(COUNTING)
    assert list(train.target) == [*range(14, 60), *range(1014, 1036)]
    assert list(test.target) == [*range(60, 100), *range(1036, 1060)]
    assert list(test.history[0]) == list(range(46, 60))
    assert list(train.every(7).target) == [*range(14, 60, 7), *range(1014, 1036, 7)]


def test_validation_takes_no_test_day():
    train, validation = split(COUNTING, validation=True)
    assert sorted([*train.target, *validation.target]) == list(split(COUNTING)[0].target)
    assert validation.target[0] == 45


def test_the_naive_baselines_on_the_real_data(shared_data):
    states = covid.load(shared_data / "covid-india")
    train, test = split([growth.to_numpy() for growth in states.growth.values()])
    errors = [baselines.persistence(test), baselines.autoregression(train, test)] - test.target
    assert np.abs(errors).mean(axis=1) == pytest.approx([3.44e-4, 2.52e-4], abs=1.5e-6)


@pytest.mark.parametrize("in_sample", [False, True])
def test_only_the_in_sample_arima_sees_the_future(in_sample):
    series = np.random.default_rng(0).normal(0, 1e-3, 100).cumsum()
    changed = np.where(np.arange(100) < 80, series, 0.05)
    before, after = (baselines.arima([s], split([s])[1], in_sample) for s in (series, changed))
    assert np.allclose(before[:21], after[:21]) != in_sample
    assert after[22] == pytest.approx(0.05, abs=1e-3)


def test_the_context_is_divided_by_its_maximum():
    statistics = pd.DataFrame({"a": [2, 8, None]})
    assert networks.contexts(statistics).tolist() == [[0.25], [1], [0]]


@pytest.mark.parametrize(("name", "lstm_inputs"), [("concat", 1 + 8), ("additive", 1)])
def test_the_context_joins_the_lstm_only_for_concat(name, lstm_inputs):
    model = networks.build(name, "lstm", 1, 8, RECIPES["tuned"]["lstm"])
    shapes = [tuple(weight.shape) for weight in model.weights]
    assert shapes[0] == (lstm_inputs, 4 * 64)
    assert shapes[6][0] == 2 * 64


@pytest.mark.parametrize("network", ["ffn", "lstm"])
@pytest.mark.parametrize("name", ["x", "concat", "gate", "additive", "multiplicative", "x_no_bias"])
def test_under_the_paper_recipe_only_x_and_concat_can_forecast_growth_from_none(name, network):
    model = networks.build(name, network, 2, 8, RECIPES["paper"][network])
    model.set_weights([np.full(weight.shape, 0.1) for weight in model.weights])
    forecast = np.asarray(model([np.zeros((1, 14)), np.ones((1, 8))])).item()
    assert (forecast != 0) == (name in ("x", "concat"))


@pytest.mark.parametrize(
    ("model", "flags", "expected"),
    [
        ("x", [], [({0, 1, 2}, {0, 1, 2})]),
        ("x", ["--holdout-states", "1"], [({1, 2}, {0}), ({0, 2}, {1}), ({0, 1}, {2})]),
        ("per_state", [], [({0}, {0}), ({1}, {1}), ({2}, {2})]),
    ],
)
def test_which_states_each_model_learns_from(folder, tmp_path, monkeypatch, model, flags, expected):
    seen = []

    def off_by_one(run, train, test):
        seen.append((set(train.state), set(test.state)))
        return test.target + 1e-4, 0, 0

    args = Options.from_flags(
        vars(build_parser().parse_args(["covid", "--out", str(tmp_path), *flags]))
    )
    scorer = experiment.Scorer(args, covid.load(folder))
    monkeypatch.setattr(scorer, "_forecast", off_by_one)
    metrics = scorer.measure(Run({"network": "ffn", "hidden": 1}, model, 0))
    assert sorted(seen, key=lambda fold: min(fold[1])) == expected
    assert (metrics["mae"], metrics["paper_score"]) == pytest.approx((1e-4, 10))


@pytest.mark.slow
def test_a_scaled_network_forecasts_in_the_series_own_unit():
    series = [10 * np.exp(-0.05 * np.arange(100)), 0.1 * np.exp(0.05 * np.arange(100))]
    train, test = split(series)
    recipe = RECIPES["tuned"]["ffn"]
    recipe = dataclasses.replace(recipe, schedule=recipe.schedule.lasting(200))
    trainer = networks.trainer("x", "ffn", 1, 2, recipe)
    forecast, _ = networks.forecast(trainer, recipe, np.eye(2), train, test, seed=0)
    np.testing.assert_allclose(forecast, test.target, rtol=0.005)


@pytest.mark.slow
def test_the_command_reports_and_refuses_other_data(folder, tmp_path, capsys):
    out = tmp_path / "out"
    line = f"covid --data {folder} --out {out} --network ffn --hidden 1 --runs 2 --epochs 2".split()
    assert main([*line, "--models", "multiplicative,ar,arima"]) == 0
    results = pd.read_csv(out / "results.csv")
    assert list(results.model) == ["ar", "ar", "arima", "arima", *["multiplicative"] * 2]
    assert results.mae.between(0, 0.01).all()
    report = (out / "report.md").read_text()
    assert "| ffn | 1 | paper | 19.2 |" in report and "multiplicative - ar" in report
    assert {path.stem for path in out.glob("*.png")} == {"series", "forecasts", "paper_score"}

    with (folder / "states.csv").open("a") as file:
        file.write("2020-08-09,Delhi,2000\n")
    assert main([*line, "--models", "ar"]) == 2
    assert "other data (a file has changed, or one of --data)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--holdout-states 3", "leave some of the 3 states"),
        ("--holdout-states 1 --models arima", "arima is fitted per state"),
    ],
)
def test_impossible_holdouts_are_refused(folder, tmp_path, capsys, flags, cause):
    assert main(f"covid --data {folder} --out {tmp_path / 'out'} {flags}".split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "listed", "absent"),
    [
        ("--recipe paper --models additive", ["0.3 times the rate", "last batch"], "epochs"),
        ("--models concat", ["lstm: 10 epochs", "same rate", "absolute error", "tanh"], "Eq. 65"),
        ("--models arima", ["own statistics", "broadcasting slip"], "batch"),
    ],
)
def test_the_report_gives_the_doi_and_the_departures(
    folder, tmp_path, monkeypatch, flags, listed, absent
):
    monkeypatch.setattr(experiment.Scorer, "_forecast", lambda *given: (given[-1].target, 0, 0))
    out = tmp_path / "out"
    assert main(f"covid --data {folder} --out {out} --hidden 1 --runs 1 {flags}".split()) == 0
    report = (out / "report.md").read_text("utf-8")
    assert "https://doi.org/10.1016/j.inffus.2023.101908" in report
    departures = report.partition("## Departures from the paper")[2]
    assert [words for words in listed if words not in departures] == []
    assert absent not in departures
