"""Run a grid of experiments, save each result at once, and resume after an interruption."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import joblib
import pandas as pd
from rich import progress
from rich.console import Console

from ..reports import escape
from . import distribute
from .distribute import OptionsT
from .manifest import fingerprint as fingerprint
from .options import Options
from .store import ResultStore


@dataclass(frozen=True)
class Run:
    """One row of `results.csv`. A setting that does not apply to the model is None."""

    settings: Mapping[str, Any]
    model: str
    seed: int

    @property
    def identity(self) -> dict[str, Any]:
        """The columns that tell this run from every other."""
        return {**self.settings, "model": self.model, "seed": self.seed}

    def __str__(self) -> str:
        return " ".join(f"{k}={v}" for k, v in self.identity.items() if v is not None)


def grid(models: Iterable[str], seeds: Iterable[int], **settings: Iterable[Any]) -> list[Run]:
    """Return every combination. Seeds vary fastest, then the last setting, and models slowest.

    That order lets consecutive runs share one compiled network.
    """
    combinations = itertools.product(*settings.values())
    cases = [dict(zip(settings, values, strict=True)) for values in combinations]
    return [Run(case, model, seed) for model, case, seed in itertools.product(models, cases, seeds)]


@functools.lru_cache(maxsize=1)
def reused(make: Callable[..., Any], *arguments: Any) -> Any:
    """Return `make(*arguments)`, kept for the next run, since compiling outlasts most runs."""
    return make(*arguments)


def on_one_core_each(options: OptionsT) -> OptionsT:
    """Prepare for `--jobs` in a command that trains with Keras. One job keeps any GPU."""
    if (options.jobs or 1) == 1:
        return replace(options, jobs=None)
    # The workers inherit these: a core each, and no GPU to fight over.
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", PJRT_NPROC="1")
    os.environ.update(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu")
    return options


def run_grid(
    options: Options,
    runs: Sequence[Run],
    measure: Callable[[Run], Mapping[str, Any]],
    conditions: Mapping[str, Any] | None = None,
    together: Callable[[Run], object] = id,
    data: object = None,
) -> pd.DataFrame:
    """Measure each run that `--out` does not hold yet.

    Args:
        options: The command's options. With `--jobs`, `measure` runs in worker processes.
        runs: What to measure.
        measure: Returns a run's metrics by column name. Include `parameters` and `seconds`.
        conditions: Whatever else a result depends on, as JSON values: other flags, the recipe's
            values, a `fingerprint` of the data. A folder with other conditions is refused.
        together: Neighbouring runs for which it gives one value go to one worker, which can then
            share work between them.
        data: What the runs learn from, if `migration` needs it to recognize a folder.

    Returns:
        Every row in the folder, those of earlier commands too.
    """
    reused.cache_clear()
    with ResultStore(options, conditions or {}, data) as store:
        pending = [run for run in runs if not store.holds(run.identity)]
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        if len(pending) < len(runs):
            console.print(f"Resuming: {len(runs) - len(pending)} of {len(runs)} runs are done.")
        device = distribute.describe_device(options) if pending else None
        with _progress_bar(console) as bar:
            done = len(runs) - len(pending)
            task = bar.add_task(options.command, total=len(runs), completed=done)
            for run, metrics in _measure_all(pending, measure, options.jobs or 1, together):
                store.add({**run.identity, **metrics, "device": device})
                done += 1
                bar.update(task, completed=done, description=escape.printable(run))
                if not console.is_terminal:
                    console.print(f"[{done}/{len(runs)}] {escape.printable(run)}")
        return store.frame()


def _measure_all(
    runs: Sequence[Run],
    measure: Callable[[Run], Mapping[str, Any]],
    jobs: int,
    together: Callable[[Run], object],
) -> Iterator[tuple[Run, Mapping[str, Any]]]:
    def labelled(group: Sequence[Run]) -> list[tuple[Run, Mapping[str, Any]]]:
        return [(run, measure(run)) for run in group]

    groups = [list(group) for _, group in itertools.groupby(runs, together)]
    jobs = min(joblib.effective_n_jobs(jobs), len(groups))
    if jobs <= 1:
        return ((run, measure(run)) for run in runs)
    pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    return itertools.chain.from_iterable(pool(map(joblib.delayed(labelled), groups)))


def _progress_bar(console: Console) -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
