import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments import cli
from dynamic_kernels_experiments.papers.geo100.scoring import Scorer, build_network
from dynamic_kernels_experiments.papers.geo100.settings import (
    MODELS,
    PAPER_MILLION_WEIGHTS,
    RECIPES,
    Setting,
)

from .samples import write_folder, write_vectors, yfcc_row

BEST = {"context_scale": 50, "learning_rate": 0.004 / 4**4, "inverse_penalty": 64}


@pytest.fixture
def command(tmp_path, backbone):
    folder = write_folder(tmp_path / "data")
    vectors = [write_vectors(tmp_path / f"vectors{width}", width) for width in (4, 6)]
    common = ["geo100", "--data", folder, "--out", tmp_path / "out", "--vectors", *vectors]
    return lambda *flags: cli.main([str(part) for part in (*common, *flags)])


@pytest.fixture
def scored(monkeypatch):
    """Replace training by a rule: validation likes values far from the start, and test not."""
    calls = []

    def score(self, run, tuned, *, validation):
        calls.append((run, validation))
        merit = -sum(abs(np.log(tuned[name] / best)) for name, best in BEST.items() if tuned[name])
        accuracy = 50 + (merit if validation else -merit) + run.seed
        return {"accuracy": accuracy, "parameters": 2e6, "seconds": 2, "seconds_per_epoch": 1}

    monkeypatch.setattr(Scorer, "score", score)
    return calls


@pytest.mark.slow
def test_every_model_learns_an_easy_task(command, tmp_path):
    (tmp_path / "data/images/beach/100.jpg").write_text("corrupt")
    (tmp_path / "data/images/forest/200.jpg").unlink()
    assert command("--quick", "--epochs", 100) == 0
    results = pd.read_csv(tmp_path / "out/results.csv").set_index("model")
    assert list(results.index) == list(MODELS)
    assert results.accuracy.min() > 80
    assert (results.drop("logistic").seconds_per_epoch > 0).all()
    assert results.parameters["logistic"] == (3 + 6 + 1) * 3
    report = (tmp_path / "out/report.md").read_text()
    assert "| corrupt | 1 | beach/100 |" in report and "| missing | 1 | forest/200 |" in report
    assert "Device: " in report


@pytest.mark.slow
def test_paper_recipe_trains_under_mixed_precision(command, tmp_path):
    flags = "--recipe paper --quick --epochs 1 --models multiplicative --mixed-precision"
    assert command(*flags.split()) == 0
    row = pd.read_csv(tmp_path / "out/results.csv").iloc[0]
    assert (row.learning_rate, row.rank_factor) == (1e-6, 0.75)
    assert 0 <= row.accuracy <= 100


@pytest.mark.slow
def test_default_runs_the_three_studies_and_resumes(command, scored, tmp_path):
    assert command("--recipe", "paper", "--runs", 1) == 0
    results = pd.read_csv(tmp_path / "out/results.csv").fillna(0)
    found = {
        model: sorted(zip(rows.embedding, rows.hidden, rows.rank_factor, strict=True))
        for model, rows in results.groupby("model")
    }
    ranks = [(6, 1, factor) for factor in (0.25, 0.5, 0.75, 1, 1.25)]
    assert found["additive"] == [(4, 1, 1), *ranks, (6, 3, 0.75), (6, 5, 0.75)]
    assert found["gate"] == [(4, 1, 0), (6, 1, 0), (6, 3, 0), (6, 5, 0)]
    assert found["logistic"] == [(4, 0, 0), (6, 0, 0)]
    report = (tmp_path / "out/report.md").read_text()
    assert "| 300 | 3 | 0.75 | paper | 53.1 | 39.2 | 55.5 | 51.4 |  | 58.3 | 57.2 |  |" in report
    assert "| 300 | 5 | 0.75 | paper | 12.70 |  | 16.60 | 14.50 |  | 12.50 | 11.00 |" in report
    assert command("--recipe", "paper", "--runs", 1) == 0
    assert len(scored) == len(results)


def test_validation_alone_chooses_the_settings(command, scored, tmp_path):
    assert command("--models", "concat,additive,logistic", "--hidden", "1,3", "--runs", 2) == 0
    results = pd.read_csv(tmp_path / "out/results.csv")
    is_linear = results.model == "logistic"
    assert set(results.context_scale[~is_linear]) == {64}
    assert set(results.context_scale[is_linear]) == {32}
    np.testing.assert_allclose(results.learning_rate[~is_linear], BEST["learning_rate"])
    assert set(results.inverse_penalty.dropna()) == {64}
    tried = pd.read_csv(tmp_path / "out/tuning/results.csv").query("model != 'logistic'")
    assert set(tried.groupby(["model", "hidden"]).context_scale.max()) == {256}
    assert sum(not validation for _, validation in scored) == len(results) == 10


def test_further_seeds_share_the_settings_of_the_first(command, scored, tmp_path):
    assert command("--models", "concat", "--hidden", "1", "--runs", 1) == 0
    (tmp_path / "out/tuning/results.csv").unlink()
    scored.clear()
    assert command("--models", "concat", "--hidden", "1", "--runs", 2) == 0
    assert [(run.seed, validation) for run, validation in scored] == [(1, False)]
    assert list(pd.read_csv(tmp_path / "out/results.csv").context_scale) == [64, 64]


def test_each_depth_gets_its_own_rate(command, monkeypatch, tmp_path):
    slow, fast = 0.001, 0.004

    def score(self, run, tuned, *, validation):
        suits = tuned["learning_rate"] == (fast if run.settings["hidden"] == 1 else slow)
        return {"accuracy": 50 + suits, "parameters": 2e6, "seconds": 2, "seconds_per_epoch": 1}

    monkeypatch.setattr(Scorer, "score", score)
    assert command("--models", "concat", "--hidden", "1,3", "--runs", 1) == 0
    results = pd.read_csv(tmp_path / "out/results.csv").set_index("hidden")
    assert results.learning_rate.to_dict() == {1: fast, 3: slow}


@pytest.mark.parametrize("flags", ["--models logistic", "--models x,logistic --hidden 0,1"])
def test_report_needs_no_dynamic_model(command, scored, tmp_path, flags):
    assert command(*flags.split()) == 0
    assert "| 6 |" in (tmp_path / "out/report.md").read_text()


@pytest.mark.parametrize(
    ("flags", "listed", "absent"),
    [
        ("--recipe paper --models additive", ["Eq. 65", "correction", "--vectors"], "epochs"),
        ("--models additive", ["a searched rate", "standardized", "| a dynamic bias"], "backbone"),
        ("--models logistic --backbone timm/resnet50.a1_in1k", ["backbone timm"], "batch"),
    ],
)
def test_the_report_gives_the_doi_and_the_departures(
    command, scored, tmp_path, flags, listed, absent
):
    assert command("--hidden", 1, "--runs", 1, *flags.split()) == 0
    report = (tmp_path / "out/report.md").read_text("utf-8")
    assert "https://doi.org/10.1016/j.inffus.2023.101908" in report
    departures = report.partition("## Departures from the paper")[2]
    assert [words for words in listed if words not in departures] == []
    assert absent not in departures


def test_results_of_other_photos_are_not_mixed_in(command, scored, tmp_path, capsys):
    assert command("--quick") == 0
    (tmp_path / "data/images/beach/100.jpg").unlink()
    assert command("--quick") == 2
    assert "choose another --out" in capsys.readouterr().err


def test_a_foreign_folder_is_refused_before_tuning(command, scored, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text("mine")
    assert command() == 2
    assert not scored and (tmp_path / "out/results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data nowhere", "--data must be a folder"),
        ("--vectors nowhere", "no file of word vectors nowhere"),
        ("--metadata nowhere", "no metadata file nowhere"),
        ("--rank-factor 0", "--rank-factor: expected a number"),
        ("--list-addresses", "photo2gps.txt"),
    ],
)
def test_bad_input_gives_one_line(command, capsys, flags, message):
    assert command(*flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_only_the_addresses_go_to_standard_output(command, tmp_path, capsys):
    (tmp_path / "data/photo2gps.txt").write_text("beach/1.jpg 0 0\nbeach/100.jpg 0 0\n")
    (tmp_path / "data/yfcc100m_dataset").write_text(yfcc_row(1, address="http://a.invalid/1"))
    assert command("--list-addresses") == 0
    out, err = capsys.readouterr()
    assert out.startswith("globoff\n") and out.endswith('images/beach/1.jpg"\n')
    assert "1 to fetch, 1 already there" in err


@pytest.mark.slow
@pytest.mark.parametrize("model", PAPER_MILLION_WEIGHTS[300, 1, 0.75])
def test_one_layer_has_the_weights_of_table_9(model):
    network = build_network(
        model, Setting(300, 1, 0.75), RECIPES["paper"], features=2048, classes=48
    )
    expected = PAPER_MILLION_WEIGHTS[300, 1, 0.75][model]
    assert network.count_params() / 1e6 == pytest.approx(expected, abs=0.075)
