import io
import subprocess
import sys

import pytest
from dynamic_kernels_experiments.cli import main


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
def test_a_report_survives_a_code_page_that_lacks_its_characters(tmp_path, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    flags = ["--quick", "--datasets", "wine", "--epochs", "2", "--models", "mlp", "--jobs", "1"]
    assert main(["uci", *flags, "--out", str(tmp_path / "Łódź")]) == 0
    output.seek(0)
    assert r"\u0141ód\u017a" in output.read()
