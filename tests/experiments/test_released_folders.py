"""Result folders that earlier releases wrote. Never regenerate them: they stand for users' own."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.comparison.prediction import predict
from dynamic_kernels_experiments.comparison.preprocessing import Preprocessing

RELEASED = Path(__file__).parents[1] / "fixtures" / "results" / "0.1.0"
ARTIFICIAL = "artificial --models gate,multiplicative --hidden 1 --alpha 1 --runs 1 --epochs 1"
COMPARE = "compare sales.csv --target units --context region --runs 1 --epochs 10 --out compare"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def test_a_tuned_folder_resumes(capsys):
    assert main(f"{ARTIFICIAL} --out artificial-tuned".split()) == 0
    assert "Resuming: 2 of 2" in capsys.readouterr().err


def test_a_folder_of_the_old_paper_recipe_is_kept_and_the_change_is_named(capsys):
    assert main(f"{ARTIFICIAL} --recipe paper --out artificial-paper".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "another version of the paper recipe" in line
    assert "update was paper and is weighted" in line
    for path in (RELEASED / "artificial-paper").iterdir():
        assert Path("artificial-paper", path.name).read_bytes() == path.read_bytes()


def test_a_comparison_predicts_as_it_did():
    expected = pd.read_csv("predicted.csv").units
    assert list(predict("compare", "sales.csv").units) == pytest.approx(list(expected), abs=1e-3)


def test_a_frames_unused_columns_may_hold_anything():
    rows = pd.read_csv("sales.csv").assign(tags=lambda rows: [["a"]] * len(rows))
    assert list(predict("compare", rows).units) == list(predict("compare", "sales.csv").units)


def test_a_comparison_with_a_schema_predicts_as_it_did():
    folder = RELEASED.with_name("0.2.0")
    found = predict(folder / "compare", folder / "new.csv").units
    assert list(found) == pytest.approx(list(pd.read_csv(folder / "predicted.csv").units), abs=1e-3)


def test_a_comparison_resumes_and_takes_another_model(capsys):
    before = pd.read_csv("compare/results.csv")
    assert main(f"{COMPARE} --models additive,boosting_x,x".split()) == 0
    assert "Resuming: 2 of 3" in capsys.readouterr().err
    assert list(pd.read_csv("compare/results.csv").mae[:2]) == list(before.mae)
    assert (
        Preprocessing.load(Path("compare/preprocessing.json")).schema["day"].date_format
        == "%d/%m/%Y"
    )


@pytest.mark.parametrize("kept", [0, 3, 200, -10])
def test_a_truncated_run_is_named(kept, capsys):
    path = Path("compare/runs/additive-0.npz")
    path.write_bytes(path.read_bytes()[:kept])
    assert main(f"{COMPARE} --models additive".split()) == 2
    assert "additive-0.npz is missing or damaged: delete the line" in capsys.readouterr().err


def test_a_failed_write_leaves_the_saved_network(monkeypatch):
    def full_disk(model, path):
        Path(path).write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr("keras.Model.save", full_disk)
    assert main(f"{COMPARE} --models additive".split()) == 2
    saved = Path("compare/model.keras")
    assert saved.read_bytes() == (RELEASED / saved).read_bytes()
    assert not list(Path("compare").glob("*partial*"))


def test_a_diverged_seed_is_reported():
    results = pd.read_csv("compare/results.csv", dtype=str)
    diverged = results[:1].assign(seed="1", mae=None, validation_mae=None)
    pd.concat([results, diverged]).to_csv("compare/results.csv", index=False)
    assert main(f"{COMPARE} --models additive".split()) == 0
    assert "additive diverged in 1 run(s)" in Path("compare/report.md").read_text()
