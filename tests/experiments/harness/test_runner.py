import json
import os
from dataclasses import replace

import pandas as pd
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.common.harness.options import Options
from dynamic_kernels_experiments.common.harness.runner import Run, fingerprint, grid, run_grid

RUNS = grid(["a", "b"], [0, 1], alpha=[0.5, 1.0])


@pytest.fixture
def args(tmp_path):
    return Options(command="demo", out=tmp_path / "out", jobs=1)


def score(run):
    return {"score": run.seed + (run.settings.get("alpha") or 0)}


def never(run):
    raise AssertionError(f"{run} was measured again")


def test_a_row_per_setting_model_and_seed(args):
    results = run_grid(args, RUNS, score)
    saved = pd.read_csv(args.out / "results.csv")
    assert list(saved.columns) == ["alpha", "model", "seed", "score", "device"]
    assert list(saved.score) == [0.5, 1.5, 1.0, 2.0] * 2
    assert list(saved.model) == ["a"] * 4 + ["b"] * 4
    pd.testing.assert_frame_equal(results, saved)


def test_an_interrupted_grid_resumes_where_it_stopped(args):
    seen = []

    def measure(run):
        seen.append(run)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return score(run)

    with pytest.raises(KeyboardInterrupt):
        run_grid(args, RUNS, measure)
    assert len(pd.read_csv(args.out / "results.csv")) == 3
    assert len(run_grid(args, RUNS, measure)) == 8
    assert seen == RUNS[:4] + RUNS[3:]


def test_a_narrower_command_keeps_the_other_rows(args):
    run_grid(args, RUNS, score)
    assert len(run_grid(args, grid(["a"], [0], alpha=[1]), never)) == 8


def test_blank_and_awkward_settings_resume(args):
    values = [None, 3, "=SUM(A1)", "NA", "nan", 'a,"b"\nc']
    runs = [Run({"name": value}, "a", 0) for value in values]
    run_grid(args, runs, score)
    assert list(run_grid(args, runs, never).name[2:]) == ["'=SUM(A1)", *values[3:]]


def test_whole_settings_stay_whole_beside_blanks(args):
    results = run_grid(args, grid(["a"], [0], hidden=[None, 3]), score)
    assert str(results.hidden[1]) == "3"


def test_a_later_run_may_add_a_column(args):
    results = run_grid(args, grid(["a", "b"], [0]), lambda run: {run.model: 0.5})
    assert results[["a", "b"]].fillna(0).to_numpy().tolist() == [[0.5, 0], [0, 0.5]]


@pytest.mark.parametrize(
    ("flags", "data", "message"),
    [
        ({"epochs": 3}, [1], "no --epochs, but this command has --epochs 3"),
        ({"quick": True}, [1], "no --quick, but this command has --quick:"),
        ({"command": "other"}, [1], "the command demo, not other"),
        ({}, [2], "other data"),
    ],
)
def test_unlike_results_are_not_mixed(args, flags, data, message):
    run_grid(args, RUNS, score, {"data": fingerprint([1])})
    before = {path: path.read_bytes() for path in args.out.iterdir()}
    args = replace(args, **flags)
    with pytest.raises(InputError, match=message):
        run_grid(args, RUNS, never, {"data": fingerprint(data)})
    assert {path: path.read_bytes() for path in args.out.iterdir()} == before


@pytest.mark.parametrize("value", [0, False])
def test_a_recorded_default_is_not_the_same_as_off(args, value):
    run_grid(args, RUNS, score, {"nu": None})
    with pytest.raises(InputError, match=f"nu was None and is {value}"):
        run_grid(args, RUNS, never, {"nu": value})


def test_the_manifest_is_written_again_only_for_a_new_column(args):
    path, rewritten = args.out / "experiment.json", []

    def measure(run):
        rewritten.append(path.stat().st_mtime > 0)
        os.utime(path, (0, 0))
        return {run.model: 0.5}

    run_grid(args, grid(["a", "b"], [0, 1, 2]), measure)
    assert rewritten == [True, True, False, False, True, False]
    assert json.loads(path.read_text())["columns"] == ["model", "seed", "a", "device", "b"]


def test_a_folder_without_results_takes_new_options(args):
    with pytest.raises(AssertionError):
        run_grid(args, RUNS, never, {"rate": 1})
    assert len(run_grid(args, RUNS, score, {"rate": 2})) == 8


@pytest.mark.parametrize("name", ["results.csv", "report.md", "plot.png", "experiment.json"])
def test_other_peoples_files_are_not_overwritten(args, name):
    args.out.mkdir()
    (args.out / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        run_grid(args, RUNS, never)
    assert (args.out / name).read_text() == "mine"


def test_a_later_format_is_refused(args):
    run_grid(args, RUNS, score)
    path = args.out / "experiment.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    with pytest.raises(InputError, match="format 99"):
        run_grid(args, RUNS, never)


@pytest.mark.parametrize(
    "changes", [{"format": "2"}, {"columns": None}, {"format": 1, "command": "covid"}]
)
def test_a_damaged_manifest_is_named(args, changes):
    run_grid(args, RUNS, score)
    path = args.out / "experiment.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    with pytest.raises(InputError, match="cannot read .*experiment.json"):
        run_grid(args, RUNS, never)


@pytest.mark.parametrize(
    "damage",
    [
        lambda t: t + "0.5,a",
        lambda t: t.replace(",", ";"),
        lambda t: t + t.splitlines()[1],
        lambda t: t + "0.5,c,0,high,CPU",
        lambda t: t + "0.5,c,first,1,CPU",
    ],
    ids=["cut", "separator", "repeated", "word for a score", "word for a seed"],
)
def test_damaged_results_are_refused_by_line(args, damage):
    run_grid(args, RUNS, score)
    path = args.out / "results.csv"
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=r"line (2|10) of"):
        run_grid(args, RUNS, never)


def test_a_lost_column_is_named_unless_it_is_the_device(args):
    saved, path = run_grid(args, RUNS, score), args.out / "results.csv"
    for edited in (saved.assign(device=None), saved.drop(columns="device")):
        edited.to_csv(path, index=False)
        assert set(run_grid(args, RUNS, never).device) == {"not recorded"}
    saved.drop(columns="score").to_csv(path, index=False)
    with pytest.raises(InputError, match="lost its column score"):
        run_grid(args, RUNS, never)


def test_two_commands_cannot_share_a_folder(args):
    with pytest.raises(InputError, match="another command is writing"):
        run_grid(args, RUNS, lambda run: run_grid(args, RUNS, never))


@pytest.mark.slow
def test_jobs_run_in_other_processes(args):
    args = replace(args, jobs=2)
    results = run_grid(args, RUNS, lambda run: {"twice": 2 * run.seed, "pid": os.getpid()})
    assert len(results) == 8
    assert (results.twice == 2 * results.seed).all()
    assert os.getpid() not in set(results.pid)


def test_no_runs_give_no_rows(args):
    assert run_grid(args, [], never).empty
