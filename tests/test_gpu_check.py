import shlex

import pytest
from dynamic_kernels_experiments.cli import COMMANDS, build_parser

from . import gpu_check


def test_every_command_has_a_stage_whose_flags_exist():
    stages = {"bench": gpu_check.SPEED, **gpu_check.CHECKS}
    assert set(COMMANDS) <= {*stages, "predict"}
    for name, stage in stages.items():
        if stage.startswith(gpu_check.COMMAND):
            assert build_parser().parse_args(shlex.split(stage)[2:]).command == name


@pytest.fixture
def check(monkeypatch, tmp_path):
    def check(device, checks, last="-c pass", minutes=0.04, any_backend=False):
        monkeypatch.setenv("KERAS_BACKEND", "torch")
        if any_backend:
            monkeypatch.delenv("KERAS_BACKEND")
        monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "")
        monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH")
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        monkeypatch.setattr(gpu_check, "DESCRIBE", f"print({device!r})")
        monkeypatch.setattr(gpu_check, "SPEED", "-c pass")
        monkeypatch.setattr(gpu_check, "CHECKS", checks)
        monkeypatch.setattr(gpu_check, "LONG", {"last": last})
        return gpu_check.main(["--out", str(tmp_path), "--minutes", str(minutes)])

    return check


def test_the_summary_names_the_card_and_each_stage_that_did_not_pass(check, tmp_path):
    assert not check("GPU (A card)", {"fine": "-c pass"})
    assert check("GPU (A card)", {"wrong": "-c 1/0", "slow": "-c __import__('time').sleep(60)"})
    summary = max((path.read_text() for path in tmp_path.glob("*.md")), key=len)
    assert summary.startswith("# torch on GPU (A card)")
    assert "| wrong | failed |" in summary and "| slow | out of time |" in summary
    assert summary.index("| speed |") < summary.index("| wrong |") < summary.index("| last |")
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".gz", ".gz", ".md", ".md"]


@pytest.mark.slow
@pytest.mark.parametrize("right, outcome", [(True, "passed the 1 tests"), (False, "failed")])
def test_tests_that_run_out_of_time_still_report(check, tmp_path, monkeypatch, right, outcome):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    file = tmp_path / "test_long.py"
    file.write_text(f"import time\ndef test_a(): assert {right}\ndef test_b(): time.sleep(60)\n")
    assert check("GPU (A card)", {}, f"{gpu_check.PYTEST} {file}", 0.08) != right
    assert f"| last | {outcome}" in next(tmp_path.glob("*.md")).read_text()


def test_tensorflow_comes_first_shares_the_card_and_keeps_tf32_in_one_stage(check, tmp_path):
    def needs(name):
        return f"-c __import__('os').environ['{name}']"

    stages = {"growth": needs("TF_FORCE_GPU_ALLOW_GROWTH"), "precision": needs("KEEP_TF32")}
    assert check("GPU (A card)", stages, needs("KEEP_TF32"), any_backend=True)
    summary = next(tmp_path.glob("*.md")).read_text()
    assert summary.startswith("# tensorflow on GPU")
    assert all(
        f"| {line}" in summary
        for line in ("growth | passed", "precision | passed", "last | failed")
    )


def test_a_machine_with_no_gpu_is_refused(check, tmp_path, capsys):
    with pytest.raises(SystemExit):
        check("CPU (A chip, 2 cores)", {})
    assert "finds no GPU" in capsys.readouterr().err and not list(tmp_path.iterdir())
