import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.papers.uci import experiment
from sklearn.datasets import load_wine


def uci(out, *flags):
    small = ["--datasets", "wine", "--epochs", "20", "--groups", "5", "--jobs", "1"]
    return main(["uci", "--quick", *small, "--out", str(out), *map(str, flags)])


@pytest.mark.slow
def test_every_model_on_wine_and_a_resumed_run(tmp_path, capsys):
    assert uci(tmp_path, "--models", "mlp") == 0
    assert uci(tmp_path) == 0
    assert "Resuming: 1 of 12" in capsys.readouterr().err
    results = pd.read_csv(tmp_path / "results.csv").set_index("model")
    assert (results.accuracy > 85).all()
    assert results.read["mlp"] == 1
    assert results.read["pruned"] == pytest.approx(3 / 13)
    assert (results.read["sigma_if"] == results.final["sigma_if"]).all()
    assert (results.read["cfa"] > results.final["cfa"]).all()
    report = (tmp_path / "report.md").read_text()
    for part in ("Nested cross-validation", "static pruning", "Which claims hold", "activity.png"):
        assert part in report


@pytest.mark.slow
def test_contextual_outputs_count_in_the_activity(tmp_path):
    assert uci(tmp_path, "--models", "pruned", "--contextual-output") == 0
    read = pd.read_csv(tmp_path / "results.csv").read.item()
    assert read == pytest.approx((3 * 10 + 2 * 3) / (13 * 10 + 10 * 3))


@pytest.mark.slow
def test_other_data_cannot_join_a_folder(tmp_path, capsys):
    x, y = load_wine(return_X_y=True)
    np.savetxt(tmp_path / "wine.data", np.column_stack([y + 1, x])[1:], "%g", ",")
    assert uci(tmp_path / "out", "--models", "mlp") == 0
    assert uci(tmp_path / "out", "--models", "pruned", "--data", tmp_path) == 2
    assert "choose another --out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data", "nowhere"], "wine.data"),
        (["--datasets", "iris"], "'iris'"),
        (["--groups", "40"], "from 1 to 32"),
        (["--epochs", "1"], "at least 2"),
    ],
)
def test_bad_input_is_one_line(flags, cause, tmp_path, capsys):
    assert uci(tmp_path / "out", *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_the_report_gives_the_doi_and_the_departures(tmp_path, monkeypatch):
    scores = experiment.Scores(*np.tile([90, 0.5, 0.5], (2, 4, 1)))
    monkeypatch.setattr(experiment, "score", lambda *arguments: scores)
    assert uci(tmp_path, "--models", "cfa", "--thresholds", "0.5,0.6,0.7") == 0
    report = (tmp_path / "report.md").read_text("utf-8")
    assert "https://doi.org/10.3233/JIFS-169134" in report
    departures = report.partition("## Departures from the paper")[2]
    for words in ("from its prose", "every 5 epochs", "at most 20 epochs", "| groups 5 |"):
        assert words in departures
    assert "thresholds" not in departures
