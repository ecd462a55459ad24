"""Result folders that earlier releases wrote. Never regenerate them: they stand for users' own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.benchmarks.bench import settings as bench
from dynamic_kernels_experiments.benchmarks.bench.contextual import training
from dynamic_kernels_experiments.benchmarks.simulations import data as simulations
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.common.harness import manifest
from dynamic_kernels_experiments.common.harness.runner import fingerprint
from dynamic_kernels_experiments.common.harness.store import ResultStore
from dynamic_kernels_experiments.common.harness.training import accuracy
from dynamic_kernels_experiments.comparison.prediction import predict
from dynamic_kernels_experiments.comparison.preprocessing import Preprocessing
from dynamic_kernels_experiments.papers.geo100 import features
from dynamic_kernels_experiments.surrogate import meshes
from vtkmodules.vtkCommonDataModel import VTK_TRIANGLE

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "fixtures" / "results"
RELEASES = ["0.1.0", "0.2.0"]
ONCE = "--runs 1 --epochs 1"
ARTIFICIAL = f"artificial --models gate,multiplicative --hidden 1 --alpha 1 {ONCE}"
COMPARE = "compare sales.csv --target units --context region --runs 1 --epochs 10 --out compare"
STORES = (
    "compare ../data/sales.csv --target units --context-table ../data/stores.csv --on store "
    "--runs 1 --epochs 10"
)
# The command that wrote each folder.
COMMANDS = {
    "artificial-paper": f"{ARTIFICIAL} --recipe paper",
    "artificial-tuned": ARTIFICIAL,
    "bench": "bench --quick --calls 5 --suites contextual",
    "compare-stores": f"{STORES} --models multiplicative",
    "covid": f"covid --data ../data/covid --models additive,ar --network ffn --hidden 1 {ONCE}",
    "devices": "devices --quick --datasets circuit --models dynamic --steps 200",
    "fields": "fields ../data/wave.npz --quick --steps 100 --models dynamic,concat",
    "geo100": "geo100 --data ../data/photos --vectors ../data/vectors.txt --models x,additive "
    f"--hidden 0 {ONCE}",
    "simulations": "simulations --quick --models pod_gp,concat",
    "uci": "uci --data ../data --datasets wine --models mlp,cfa --quick --epochs 2 --jobs 1",
}


class WideBackbone:
    """Repeats a photo's colours up to the width of a real backbone."""

    def predict_on_batch(self, pixels):
        return np.resize(pixels.max(axis=(1, 2)).T / 255, (2048, len(pixels))).T


def made_up_airfoil(folder):
    parameters, x = np.arange(30)[:, None] / 32, np.arange(16) / 16
    return simulations.Runs(parameters, (parameters * x)[..., None] ** 2, np.c_[x, x * (1 - x)])


@pytest.fixture
def release():
    return "0.1.0"


@pytest.fixture(autouse=True)
def copy(release, tmp_path, monkeypatch, without_xla):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy") / release)
    monkeypatch.setenv("DYNAMIC_KERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(features, "load_backbone", lambda name: WideBackbone())
    monkeypatch.setitem(simulations.READERS, "naca0012", made_up_airfoil)


def resume(folder, flags=""):
    return main(f"{COMMANDS[folder]} --out {folder} {flags}".split())


def contents(folder, pattern="[!.]*.*"):
    return {path: path.read_bytes() for path in Path(folder).rglob(pattern)}


@pytest.mark.parametrize(
    ("release", "folder"),
    [
        *((r, f) for r in RELEASES for f in ("artificial-tuned", "covid", "uci")),
        *(pytest.param(r, "bench", marks=pytest.mark.backend("tensorflow")) for r in RELEASES),
        ("0.2.0", "artificial-paper"),
        ("0.2.0", "geo100"),
        *(("0.3.0", folder) for folder in ("fields", "geo100")),
        *(("0.4.0", folder) for folder in ("fields", "compare-stores", "simulations")),
        ("0.5.0", "devices"),
    ],
)
def test_a_folder_reports_again_with_no_new_run(folder):
    if folder == "simulations":
        pytest.importorskip("ezyrb")
    logarithms = np.log1p(pd.read_csv("../data/covid/states.csv").Confirmed)
    if folder == "covid" and fingerprint(logarithms) != "6d0fc63f9d26993d":
        pytest.skip("this folder's data has a fingerprint that depends on how log1p rounds")
    before = contents(folder, "results.csv") | contents(folder, "*.np[yz]")
    report = Path(folder, "report.md")
    report.unlink(missing_ok=True)
    assert resume(folder) == 0
    after = contents(folder, "results.csv") | contents(folder, "*.np[yz]")
    assert sorted(each.replace(b"_after_activation", b"") for each in after.values()) == sorted(
        before.values()
    )
    assert all(m in report.read_text("utf-8") for m in pd.read_csv(f"{folder}/results.csv").model)
    assert json.loads(Path(folder, "experiment.json").read_text())["format"] == manifest.FORMAT


@pytest.mark.parametrize("release", [*RELEASES, "0.3.0"])
def test_a_comparison_keeps_its_networks_under_other_names():
    folder, model = "compare-stores", Path("compare-stores/model.keras").read_bytes()
    before, runs = pd.read_csv(f"{folder}/results.csv").mae, set(contents(folder, "*.npz").values())
    assert resume(folder, "--models boosting_x") == 0
    assert list(pd.read_csv(f"{folder}/results.csv").mae[: len(before)]) == list(before)
    assert runs <= set(contents(folder, "*.npz").values())
    assert "multiplicative_0.3" in Path(folder, "report.md").read_text("utf-8").replace("\\", "")
    assert Path(folder, "model.keras").read_bytes() == model


@pytest.mark.parametrize(
    ("folder", "flags", "message"),
    [
        ("artificial-paper", "", "another version of the paper recipe (rank was None and is 4"),
        ("compare-stores", "--ignore rain", "other data (a file has changed, or one of"),
        ("geo100", "--epochs 2", "--epochs 1, but this command has --epochs 2"),
    ],
)
def test_a_refused_folder_is_left_as_it_was(folder, flags, message, capsys):
    before = contents(folder)
    assert resume(folder, flags) == 2
    assert message in capsys.readouterr().err
    assert contents(folder) == before


def test_plain_networks_filed_as_dynamic_are_kept_under_another_name(monkeypatch):
    def interrupt(store):
        raise KeyboardInterrupt

    files = ["geo100/results.csv", "geo100/tuning/results.csv"]
    before = [pd.read_csv(file, dtype=str) for file in files]
    with monkeypatch.context() as patch:
        patch.setattr(ResultStore, "_write_manifest", interrupt)
        assert resume("geo100") == 130
    assert resume("geo100") == 0
    for file, old in zip(files, before, strict=True):
        rows = pd.read_csv(file, dtype=str)
        pd.testing.assert_frame_equal(rows[: len(old)], old.replace("additive", "plain_additive"))
        new = rows[len(old) :]
        assert set(new.model) == {"additive"}
        assert set(new.parameters).isdisjoint(old.parameters)


@pytest.mark.parametrize(
    ("release", "rows"), [("0.1.0", "sales.csv"), ("0.2.0", "new.csv")], ids=RELEASES
)
def test_a_comparison_predicts_as_it_did(rows):
    before = contents(".")
    found = predict("compare", rows)
    np.testing.assert_allclose(found, pd.read_csv("predicted.csv"), atol=1e-3)
    found = predict("compare-stores", "../data/sales.csv", context_table="../data/stores.csv")
    np.testing.assert_allclose(found, pd.read_csv("predicted-stores.csv"), atol=1e-3)
    assert contents(".") == before


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_a_comparison_with_a_dynamic_bias_predicts_as_it_did():
    found = predict("compare-stores", "../data/sales.csv", context_table="../data/stores.csv")
    np.testing.assert_allclose(found, pd.read_csv("predicted-stores.csv"), atol=1e-3)


@pytest.mark.parametrize("release", ["0.4.0"])
def test_a_surrogates_folder_predicts_and_reports_as_it_did():
    assert (
        main(
            [
                "surrogate",
                "predict",
                "surrogate",
                "settings.csv",
                "--format",
                "csv",
                "--out",
                "again",
            ]
        )
        == 0
    )
    found = pd.read_csv("again/predicted-1.csv").drop(columns="setting of parameter 0")
    pd.testing.assert_frame_equal(found, pd.read_csv("predicted-surrogate.csv"), atol=1e-5)
    assert main(["surrogate", "report", "surrogate"]) == 0


@pytest.mark.parametrize("release", ["0.5.0"])
def test_so_does_one_with_a_mesh_a_label_a_unit_and_a_logarithm():
    line = ["surrogate", "predict", "surrogate", "--out", "again", "--at"]
    assert main([*line, "gap=2.5 mm,wall=oak"]) == 0 and main([*line, "gap=2 cm,wall=oak"]) == 2
    found, saved = (meshes.read(Path(name)) for name in ("again/predicted-1.vtu", "predicted.vtu"))
    assert found.GetNumberOfCells() == 1 and found.GetCellType(0) == VTK_TRIANGLE
    for name, values in meshes.values(saved, False).items():
        np.testing.assert_allclose(meshes.values(found, False)[name], values, rtol=1e-4, atol=1e-9)
    assert main(["surrogate", "report", "surrogate"]) == 0


def test_a_frames_unused_columns_may_hold_anything():
    rows = pd.read_csv("sales.csv").assign(tags=lambda rows: [["a"]] * len(rows))
    np.testing.assert_allclose(predict("compare", rows), pd.read_csv("predicted.csv"), atol=1e-3)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_film_after_the_activation_is_kept_under_another_name():
    weights = Path("compare-stores/runs/film-0.npz").read_bytes()
    before = pd.read_csv("compare-stores/results.csv").set_index("model").mae
    assert resume("compare-stores", "--models film") == 0
    after = pd.read_csv("compare-stores/results.csv").set_index("model").mae
    assert after["film_after_activation"] == before["film"] != after["film"]
    assert after["residual_0.3"] == before["residual"]
    assert Path("compare-stores/runs/film_after_activation-0.npz").read_bytes() == weights


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize("release", ["0.2.0"])
def test_the_benchmarks_kept_networks_score_as_they_did():
    options = bench.Options(command="bench", out=Path("bench"), quick=True)
    saved = pd.read_csv("bench/contextual-tensorflow/results.csv")
    x, y = training.QUICK.task(1).validation
    kept = list(training.trained(training.QUICK, options))
    assert [each.seconds for each in kept] == pytest.approx(list(saved.seconds))
    found = [accuracy(np.asarray(each.model(x)), y) for each in kept]
    assert found == pytest.approx(list(saved.validation_accuracy), abs=0.4)


def test_a_comparison_resumes_and_takes_another_model(capsys):
    before = pd.read_csv("compare/results.csv")
    for done in (1, 2):
        assert main(f"{COMPARE} --models boosting_x,x".split()) == 0
        assert f"Resuming: {done} of 2" in capsys.readouterr().err
    assert list(pd.read_csv("compare/results.csv").mae[:2]) == list(before.mae)
    assert (
        Preprocessing.load(Path("compare/preprocessing.json")).schema["day"].date_format
        == "%d/%m/%Y"
    )


@pytest.mark.parametrize("kept", [0, 3, 200, -10])
def test_a_truncated_run_is_named(kept, capsys):
    path = Path("compare/runs/additive-0.npz")
    path.write_bytes(path.read_bytes()[:kept])
    assert main(f"{COMPARE} --models boosting_x".split()) == 2
    assert "additive_0.3-0.npz is missing or damaged: delete the line" in capsys.readouterr().err


def test_a_failed_write_leaves_the_saved_network(monkeypatch):
    def full_disk(model, path):
        Path(path).write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr("keras.Model.save", full_disk)
    assert main(f"{COMPARE} --models additive".split()) == 2
    saved = Path("compare/model.keras")
    assert saved.read_bytes() == (RELEASED / "0.1.0" / saved).read_bytes()
    assert not list(Path("compare").glob("*partial*"))


def test_a_diverged_seed_is_reported():
    results = pd.read_csv("compare/results.csv", dtype=str)
    diverged = results[:1].assign(seed="1", mae=None, validation_mae=None)
    pd.concat([results, diverged]).to_csv("compare/results.csv", index=False)
    assert main(f"{COMPARE} --models boosting_x".split()) == 0
    assert "additive_0.3 diverged in 1 run(s)" in Path("compare/report.md").read_text()
