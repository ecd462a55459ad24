"""`make gpu-check`: the speed suite, each experiment and the layers' tests, on this machine's GPU.

It writes a summary, and an archive of all logs and results. It exits with 1 if a stage fails,
or runs out of time. Tests that have all passed when the time is up count as passed.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = "tests/fixtures/results/data"
COMMAND = "-m dynamic_kernels_experiments"
PYTEST = "-m pytest --quiet -p no:cacheprovider"
LAYERS = (
    "tests/contract tests/dynamic_kernels tests/adapter tests/surrogate tests/contextual_neurons"
)
ONCE = "--quick --runs 1 --epochs 2"
# Each process holds some of the card's memory.
WORKERS = min(os.cpu_count(), 8)

SPEED = f"{COMMAND} bench --suites headline"
CHECKS = {
    "artificial": f"{COMMAND} artificial {ONCE}",
    "fields": f"{COMMAND} fields --quick",
    "devices": f"{COMMAND} devices --quick",
    "covid": f"{COMMAND} covid --data {DATA}/covid {ONCE}",
    "uci": f"{COMMAND} uci --data {DATA} --datasets wine --quick --jobs 1",
    "compare": f"{COMMAND} compare {DATA}/sales.csv --target units --context store {ONCE}",
    "surrogate": f"{COMMAND} surrogate fit {DATA}/wave.npz --steps 500",
    "precision": f"{PYTEST} tests/test_default_precision.py",
    # The command itself would download its runs.
    "simulations": f"{PYTEST} tests/experiments/bench/test_simulations.py",
    # The command itself would download a ResNet.
    "geo100": f"{PYTEST} tests/experiments/geo100/test_command.py -k easy_task",
}
ENVIRONMENTS = {"precision": {"KEEP_TF32": "1"}}
BACKENDS = ("tensorflow", "jax", "torch")
# Last, so that running out of time costs nothing else.
LONG = {"layers": f"{PYTEST} -n {WORKERS} --dist worksteal {LAYERS}"}
# pytest ends with 5 where it skips a whole file, as it does without EZyRB.
OUTCOMES = {0: "passed", 5: "skipped"}
# What pytest's last line counts.
COUNTS = re.compile(r"(\d+) (passed|failed|error)")
SECONDS_TO_REPORT = 20
DESCRIBE = (
    "from dynamic_kernels_experiments.common.harness import distribute, options;"
    "print(distribute.describe_device(options.Options()))"
)


def interrupt(process, log):
    """Stop a stage as Ctrl-C would, so that pytest still reports, and return its outcome."""
    os.killpg(process.pid, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_REPORT)
    counts = {kind: count for count, kind in COUNTS.findall(log.read_text("utf-8", "replace"))}
    if counts.keys() == {"passed"}:
        return f"passed the {counts['passed']} tests that there was time for"
    return "failed" if counts else "out of time"


def run_stage(name, arguments, out, deadline):
    """Return the stage's name, outcome and seconds. What outlasts the deadline is stopped."""
    start = time.monotonic()
    folder = ["--out", out / name] if arguments.startswith(COMMAND) else []
    command = [sys.executable, *arguments.split(), *folder]
    path = out / f"{name}.log"
    with path.open("w") as log:
        env = os.environ | ENVIRONMENTS.get(name, {})
        process = subprocess.Popen(
            command, stdout=log, stderr=log, cwd=ROOT, env=env, process_group=0
        )
        try:
            outcome = OUTCOMES.get(process.wait(deadline - start), "failed")
        except subprocess.TimeoutExpired:
            outcome = interrupt(process, path)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return name, outcome, time.monotonic() - start


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "results/gpu-check")
    parser.add_argument("--minutes", type=float, default=7, help="stop whatever still runs")
    parser.add_argument("--cpu", action="store_true", help="go on without a GPU")
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + 60 * options.minutes
    # A background job ignores Ctrl-C, and the stages would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    # Otherwise the first process would take all of the card's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    wanted = [os.environ["KERAS_BACKEND"]] if "KERAS_BACKEND" in os.environ else BACKENDS
    if not (installed := list(filter(find_spec, wanted))):
        parser.error(f"this Python has no {' or '.join(wanted)}")
    for backend in installed:
        os.environ["KERAS_BACKEND"] = backend
        device = subprocess.check_output([sys.executable, "-c", DESCRIBE], text=True).splitlines()[
            -1
        ]
        if device.startswith("GPU") or options.cpu:
            break
    if not (device.startswith("GPU") or options.cpu):
        parser.error(f"{' or '.join(installed)} finds no GPU, only a {device}")

    # A folder of its own, since the commands would resume an earlier check and measure nothing.
    options.out.mkdir(parents=True, exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix=f"{backend}-", dir=options.out.resolve()))
    stages = [run_stage("speed", SPEED, out, deadline)]  # alone, since it is timed
    with ThreadPoolExecutor(max(WORKERS, 2)) as pool:
        stages += pool.map(lambda stage: run_stage(*stage, out, deadline), CHECKS.items())
    stages += [run_stage(*stage, out, deadline) for stage in LONG.items()]

    lines = [f"# {backend} on {device}", "", "| Stage | Outcome | Seconds |", "| --- | --- | --- |"]
    lines += [f"| {name} | {outcome} | {seconds:.0f} |" for name, outcome, seconds in stages]
    print(*lines, f"\nWrote {out}.md, and all logs and results in {out}.tar.gz", sep="\n")
    lines += ["", *(path.read_text("utf-8") for path in out.glob("speed/report.md"))]
    Path(f"{out}.md").write_text("\n".join(lines), "utf-8")
    shutil.make_archive(out, "gztar", out.parent, out.name)
    shutil.rmtree(out)
    return any(outcome.split()[0] not in OUTCOMES.values() for _, outcome, _ in stages)


if __name__ == "__main__":
    sys.exit(main())
