"""Every model on every device: rounds of a search, and then the final runs."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...common.harness.runner import Run, on_one_core_each, run_grid
from . import report, settings
from .data import Clips
from .networks import Plan
from .search import FINAL, Entry, mean_error, next_runs, standing
from .settings import ADAM, CONCAT, MODELS, OURS, REAL, UNITS, WIDER, Options
from .training import learn

_RECIPE = ("STEPS", "STREAMS", "BLOCK", "BLOCKS_IN_A_ROW", "WARM_UP", "SEARCH_DIVISOR")


def run(options: Options, datasets: Mapping[str, Clips]) -> None:
    options = on_one_core_each(options)
    recipe = {name: getattr(settings, name) for name in _RECIPE}
    conditions = {"steps": options.steps, "recipe_values": recipe}
    measure = functools.partial(_measure, datasets)
    results = run_grid(options, [], measure, conditions)
    while runs := [
        run
        for entry in _entries(options, list(datasets), results)
        for run in next_runs(options, entry, results)
    ]:
        results = run_grid(options, runs, measure, conditions)
    report.write(options, results)


def _entries(options: Options, datasets: list[str], results: pd.DataFrame) -> list[Entry]:
    widths = options.units or (UNITS[:1] if options.quick else UNITS)
    models = options.models or ((OURS, CONCAT) if options.quick else MODELS)
    entries = [Entry(name, n, model) for name in datasets for n in widths[::-1] for model in models]
    if not options.models:
        # One device is enough to show our layer under Adam.
        entries = [e for e in entries if e.model != OURS + ADAM or e.dataset == REAL[0]]

    def error(entry: Entry) -> float:
        """NaN until the entry has all its runs."""
        pending = next_runs(options, entry, results)
        return np.nan if pending else mean_error(standing(entry.rows(results, FINAL)))

    for name in datasets if widths == UNITS and {OURS, CONCAT} <= set(models) else ():
        ours = error(Entry(name, UNITS[-1], OURS))
        for narrower, wider in zip((UNITS[-1], *WIDER), WIDER, strict=False):
            if name not in REAL or not error(Entry(name, narrower, CONCAT)) > ours:
                break
            entries.append(Entry(name, wider, CONCAT))
    return entries


def _measure(datasets: Mapping[str, Clips], run: Run) -> dict[str, Any]:
    given = run.settings
    clips = datasets[given["dataset"]]
    plan = Plan(run.model, given["units"], clips.knobs.shape[1], bool(given["encoder"]))
    return learn(clips, plan, given["rate"], given["steps"], run.seed, given["stage"] == FINAL)
