import json
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.papers.artificial import experiment
from dynamic_kernels_experiments.papers.artificial.data import generate, split
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression


def linear_accuracy(x, labels):
    return LogisticRegression().fit(x, labels).score(x, labels)


def test_alpha_sets_how_much_the_context_matters():
    shared, separate = generate(0, seed=0), generate(1, seed=0)
    assert linear_accuracy(shared.x, shared.labels) > 0.95
    assert linear_accuracy(separate.x, separate.labels) < 0.75
    rows = KMeans(4, random_state=0).fit_predict(separate.context) == 0
    assert linear_accuracy(separate.x[rows], separate.labels[rows]) > 0.95


def test_noise_costs_the_true_rule_what_geometry_says():
    samples = generate(0.5, seed=0)
    expected = 1 - np.arctan(0.1) / np.pi
    assert (samples.rule == samples.labels).mean() == pytest.approx(expected, abs=0.006)


def test_validation_takes_no_test_sample():
    samples = generate(1, seed=0)
    train, test = split(samples, validation=False)
    assert (len(train.x), len(test.x)) == (6400, 1600)
    parts = split(samples, validation=True)
    np.testing.assert_array_equal(np.concatenate([part.x for part in parts]), train.x)


@pytest.mark.slow
def test_the_command_learns_reports_and_resumes(tmp_path, capsys):
    line = f"artificial --models x,additive --hidden 0 --alpha 1 --runs 2 --out {tmp_path}".split()
    assert main(line) == 0
    results = pd.read_csv(tmp_path / "results.csv")
    accuracy = results.groupby("model").accuracy.mean()
    assert accuracy["additive"] > 95 and accuracy["x"] < 75
    report = (tmp_path / "report.md").read_text()
    assert "| 0 | 1 | paper | 67.2 | 94.5 |" in report
    assert "additive is better" in report
    assert (tmp_path / "accuracy.png").exists()

    assert main(line) == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), results)
    assert main([*line, "--recipe", "paper"]) == 2
    assert "--recipe tuned, but this command has --recipe paper" in capsys.readouterr().err
    assert main([*line, "--update", "paper"]) == 2
    assert "--update weighted, but this command has --update paper" in capsys.readouterr().err


@pytest.mark.slow
def test_a_report_and_its_folder_say_what_to_cite(tmp_path, without_xla, capsys):
    line = f"artificial --quick --models x --hidden 0 --alpha 1 --epochs 1 --out {tmp_path}"
    for flags in ("", " --seed 7", " --runs 1"):
        assert main(f"{line}{flags}".split()) == 0
    history = json.loads((tmp_path / "experiment.json").read_text())["history"]
    assert [each["command"] for each in history] == [
        f"dynamic-kernels {line}{flags}" for flags in ("", " --seed 7")
    ]
    assert {"dynamic-kernels", "keras", keras.backend.backend()} < history[0]["versions"].keys()
    report = (tmp_path / "report.md").read_text("utf-8").replace("\\", "")
    said = "Tables 1 to 3 of Vander", "a quick run", "--recipe paper", f"keras {keras.__version__}"
    assert all(words in report for words in said)
    assert main(["uci", "--help"]) == 0
    assert "Huk," in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "listed", "absent"),
    [
        ("--recipe paper", ["0.3 times the rate", "hidden rank of 4", "learned"], "epochs"),
        ("--hidden 0", ["free factors", "10 epochs", "output rank of 8"], "hidden rank"),
        ("--update chain --orthogonal", ['update="chain"', "default correction"], "free factors"),
        ("--models x --epochs 3", ["Eq. 69", "| 3 epochs"], "Eq. 65"),
    ],
)
def test_the_report_gives_the_doi_and_the_departures(tmp_path, monkeypatch, flags, listed, absent):
    untrained = mock.Mock(parameters=1, fit=lambda *_: 0.0, predict=lambda inputs: inputs[0])
    monkeypatch.setattr(experiment, "trainer", lambda *_: untrained)
    line = f"artificial --models gate,additive --alpha 1 --runs 1 --out {tmp_path} {flags}"
    assert main(line.split()) == 0
    report = (tmp_path / "report.md").read_text("utf-8")
    assert "https://doi.org/10.1016/j.inffus.2023.101908" in report
    departures = report.partition("## Departures from the paper")[2]
    assert [words for words in listed if words not in departures] == []
    assert absent not in departures
