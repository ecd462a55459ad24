import io
import subprocess
import sys

import numpy as np
import pytest
from dynamic_kernels_experiments import cli
from dynamic_kernels_experiments.cli import main

from .comparison.conftest import make_sales


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required: command"),
        ("artifical", "invalid choice"),
        ("artificial --runs 0", "--runs: expected a whole number from 1"),
        ("artificial --epochs 1.5", "'1.5'"),
        ("artificial --alpha 0,nan", "'nan'"),
        ("artificial --hidden 1,", "--hidden"),
        ("artificial --models x,flim", "film, additive, multiplicative, got 'flim'"),
        ("artificial --seed -1", "--seed"),
        ("artificial --run 1", "unrecognized"),
        ("artificial --out {file}", "is a file"),
        ("artificial --out {file}/below", "Not a directory"),
        ("artificial --strategy multi-worker", "TF_CONFIG"),
    ],
)
def test_bad_input_gives_status_2_and_one_line(line, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    (tmp_path / "file").touch()
    assert main(line.format(file=tmp_path / "file").split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


@pytest.mark.slow
def test_help_and_tables_load_no_keras_and_a_command_names_a_missing_extra(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["rich", "matplotlib", "pooch", "numba", "filelock"]))
from dynamic_kernels_experiments.cli import main
assert main(["--help"]) == 0
assert not {"keras", "tensorflow", "pandas", "sklearn"} & set(sys.modules)
import dynamic_kernels_experiments.common.tables
assert "keras" not in sys.modules
sys.exit(main(["covid"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 2, done.stderr
    (message,) = done.stderr.splitlines()
    assert 'pip install "dynamic-kernels[experiments]"' in message


@pytest.mark.slow
def test_compare_and_surrogate_need_only_the_cli_extra(tmp_path):
    make_sales().to_csv(tmp_path / "sales.csv", index=False)
    parameters, x = np.linspace(1, 2, 12), np.linspace(0, 1, 9)
    runs = {
        "parameters": parameters,
        "coordinates": x,
        "snapshots": np.sin(np.outer(parameters, x)),
    }
    np.savez(tmp_path / "runs.npz", **runs)
    script = f"""
import sys
sys.modules.update(dict.fromkeys({sorted(cli.EXPERIMENTS_MODULES | cli.RIVALS_MODULES)}))
from dynamic_kernels_experiments.cli import main
for line in (
    "compare --help",
    "surrogate fit --help",
    "compare sales.csv --target units --context region --models x,boosting --runs 1 --epochs 1",
    "surrogate fit runs.npz --steps 0 --out fitted",
    "surrogate predict fitted --at 1.5 --out predicted",
):
    assert main(line.split()) == 0, line
from dynamic_kernels_experiments.comparison.prediction import predict
assert len(predict("results/compare-sales", "sales.csv")) == 400
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("line", "error", "ending"),
    [
        ("compare t --target y", ModuleNotFoundError(name="rich.table"), '[cli]"'),
        ("surrogate fit t", ModuleNotFoundError(name="vtkmodules"), '[cli]"'),
        ("fields", ModuleNotFoundError(name="rich"), '[experiments]"'),
        ("simulations", ModuleNotFoundError(name="ezyrb"), '[rivals]"'),
        ("surrogate fit t", KeyboardInterrupt(), "Interrupted."),
        ("fields", KeyboardInterrupt(), "the same command resumes."),
    ],
)
def test_the_advice_suits_the_command(line, error, ending, monkeypatch, capsys):
    def fail(options):
        raise error

    monkeypatch.setattr(cli.COMMANDS[line.split()[0]], "run", fail)
    assert main(line.split()) != 0
    assert capsys.readouterr().err.strip().endswith(ending)


@pytest.mark.slow
def test_a_report_survives_a_code_page_that_lacks_its_characters(tmp_path, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    flags = ["--quick", "--datasets", "wine", "--epochs", "2", "--models", "mlp", "--jobs", "1"]
    assert main(["uci", *flags, "--out", str(tmp_path / "Łódź")]) == 0
    output.seek(0)
    assert r"\u0141ód\u017a" in output.read()
