"""Each row gets its own run or a message, and no file of the user's is lost."""

import errno
import shutil
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.surrogate import results

import dynamic_kernels as dk

pytestmark = pytest.mark.backend("torch")

GAPS = np.array([30.0, 10, 50, 20, 70, 40, 80, 60])
TABLE = pd.DataFrame({"run": [f"run{k}" for k in range(8)], "gap": GAPS})


@pytest.fixture(autouse=True)
def in_a_folder_and_without_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, dpi: path.touch())


def save(pattern, gaps=GAPS, skipped=(), first=0):
    """A run's first value is its gap."""
    for k, gap in enumerate(gaps, first):
        if k not in skipped:
            (path := Path(pattern.format(k))).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".csv":
                path.write_text(f"x,T\n0,{gap}\n1,{2 * gap}\n")
            else:
                values = {"T": gap * np.arange(1.0, 4)}
                meshio.Mesh(np.eye(3), [("triangle", [[0, 1, 2]])], values).write(path)


def fit(table, flags=""):
    table.to_csv("runs.csv", index=False)
    return main(f"surrogate fit runs.csv --steps 0 --out out {flags}".split())


def predict(at):
    return main(["surrogate", *["predict", "out", "--format", "csv", "--out", "new", "--at"], at])


def predicted(at="gap=25"):
    assert predict(at) == 0
    return pd.read_csv("new/predicted-1.csv")["T"][0]


LAYOUTS = {
    "a log beside it": (["run{}/result.vtu"], "run{}/history.csv"),
    "a log of the same name": (["run{}.vtu"], "run{}.csv"),
    "a log beside a table": (["run{}/field.csv"], "run{}/history.csv"),
    "OpenFOAM": (
        ["run{0}/VTK/run{0}_500/internal.vtu", "run{0}/VTK/run{0}_500/boundary/in.vtu"],
        "",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("names", [TABLE.run, np.arange(8.0)], ids=["names", "numbers"])
def test_a_run_may_have_other_files_and_a_failed_one_is_named(layout, names, capsys):
    patterns, log = LAYOUTS[layout]
    for factor, pattern in enumerate(patterns, 1):
        save(pattern, factor * GAPS, skipped=[4])
    for k in range(8 * bool(log)):
        Path(log.format(k)).parent.mkdir(exist_ok=True)
        Path(log.format(k)).write_text("step,residual\n1,0.1\n")
    assert fit(TABLE.assign(run=names)) == 0
    assert f"no file: the runs {names[4]}." in Path("out/report.md").read_text("utf-8")
    assert predicted() == pytest.approx(25, abs=0.1)


def test_a_missing_file_is_not_taken_from_another_folder():
    (
        save("old/run{}.vtu", GAPS + 100),
        save("run{}.vtu", GAPS + 200),
        save("new/run{}.vtu", skipped=[3]),
    )
    assert fit(TABLE.assign(run="new/" + TABLE.run + ".vtu")) == 0
    assert predicted("gap=20") == pytest.approx(20, abs=0.1)


def test_paths_from_another_machine_are_found():
    save("new/run{}.vtu")
    assert fit(TABLE.assign(run="C:\\study\\new\\" + TABLE.run + ".vtu")) == 0


@pytest.mark.parametrize("name", ["run", "variant"])
def test_two_columns_that_number_the_files_differently_are_a_doubt(name, capsys):
    save("run_{}.vtu", first=1)
    table = pd.DataFrame({name: range(1, 9), "gap": GAPS}).sort_values("gap")
    table.insert(0, "No.", range(1, 9))
    assert fit(table) == 2 and f"by 'No.' and '{name}', one row" in capsys.readouterr().err
    assert fit(table, f"--file {name} --ignore {name}") == 0
    assert predicted() == pytest.approx(25, abs=0.1)


@pytest.mark.parametrize("form", ["cells", "row"])
def test_a_query_must_have_the_units_of_the_runs(form, capsys):
    save("run{}.vtu")
    units = pd.DataFrame({"run": [""], "gap": ["[mm]"]})
    in_cells = TABLE.assign(gap=[f"{gap} mm" for gap in GAPS])
    assert fit(in_cells if form == "cells" else pd.concat([units, TABLE])) == 0
    assert predicted("gap=25 mm") == predicted("gap=25") == pytest.approx(25, abs=0.1)
    for unit in ("cm", "Mm"):
        assert predict(f"gap=25 {unit}") == 2
        assert f"is in '{unit}', but was in 'mm'" in capsys.readouterr().err


def test_a_numeric_group_is_no_parameter_unless_it_is_a_measured_value(capsys):
    save("run{}.vtu")
    for column, names in (
        (np.arange(8) // 2 * 7 + 4100, ["gap"]),
        (np.arange(8) // 2 / 7, ["gap", "b"]),
    ):
        assert fit(TABLE.assign(b=column), "--group b") == 0
        assert dk.Surrogate.load("out/model.surrogate").parameter_names == names
    assert fit(TABLE.assign(gap=[1.5, 2.5] * 4, b=np.arange(8) // 2), "--group b") == 2
    assert "differ only in 'b'" in capsys.readouterr().err


def test_results_in_the_table_itself_with_labels_and_names_that_need_escaping():
    table = pd.DataFrame({"case": range(16), "-gap": np.r_[GAPS, GAPS + 1.5]})
    table["wall"] = ["=Oak"] * 7 + ["=oak."] + ["steel"] * 8
    table["lift"] = table["-gap"] * np.repeat([1, 2], 8)
    assert fit(table, "--quantities Lift") == 0
    assert "'-gap,wall" in Path("out/next-runs.csv").read_text()
    assert main(["surrogate", "predict", "out", "out/next-runs.csv", "--out", "new"]) == 0
    found = pd.read_csv("new/predicted-all.csv")
    assert list(found) == ["'-gap", "wall", "lift", "deviation of lift"]
    gains = found.wall.map({"'=Oak": 1, "steel": 2})
    np.testing.assert_allclose(found.lift, found["'-gap"] * gains, rtol=0.01)
    np.savez("own.npz", parameters=GAPS, snapshots=GAPS**2, test=GAPS == 40)
    assert main(["surrogate", "fit", "own.npz", "--steps", "0", "--out", "out"]) == 0


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_no_file_of_the_users_is_deleted_or_overwritten(capsys):
    save("run{}.csv"), save("out/mesh.vtu", [1.0])
    Path("out/axes.txt").write_text("mine")
    own = contents("out")
    assert fit(TABLE) == fit(TABLE) == 0 and own.items() <= contents("out").items()
    Path("mine").mkdir(), shutil.copy("out/model.surrogate", "mine")
    for folder, name, line in (
        ("mine", "report.md", "report mine/model.surrogate"),
        ("out", "next-runs.csv", "report out"),
        ("out", "next-runs.csv", "fit runs.csv --out out"),
        ("mine", "model.surrogate", "fit runs.csv --out mine"),
    ):
        if not name.startswith("model"):
            Path(folder, name).write_text("mine")
        before = contents(folder)
        assert main(["surrogate", *line.split()]) == 2 and contents(folder) == before
        assert f"{name} is not as this command wrote it" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_refit_that_fails_leaves_the_folder_as_it_was(fault, monkeypatch, capsys):
    def fail(*_):
        raise fault

    save("run{}.vtu")
    assert fit(TABLE) == 0
    before = contents("out")
    monkeypatch.setattr(results, "write", fail)
    assert fit(TABLE.rename(columns={"gap": "width"})) in (2, 130)
    assert contents("out") == before and "resumes" not in capsys.readouterr().err


def test_a_prediction_says_its_setting_and_an_earlier_one_is_kept():
    save("run{}.vtu")
    assert fit(TABLE) == 0
    for gap in (25, 25, 35):
        assert predicted(f"gap={gap}") == pytest.approx(gap, abs=0.1)
    paths = sorted(Path("new").rglob("*.csv"))
    assert [pd.read_csv(path)["setting of gap"][0] for path in paths] == [25, 35]
