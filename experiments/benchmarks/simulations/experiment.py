"""Every model on every data set, whole and with few runs."""

import dataclasses
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import dynamic_kernels as dk
from dynamic_kernels.surrogate import surrogate

from ...common.files import replacing
from ...common.harness.runner import Run, on_one_core_each, run_grid
from . import classical, networks, report
from .data import Runs, error, split
from .settings import (
    MODELS,
    NETWORKS,
    PICTURED,
    QUICK_MODELS,
    QUICK_STEPS,
    SIZES,
    STEPS,
    SURROGATES,
    Options,
)


def run(options: Options, datasets: Mapping[str, Runs]) -> None:
    options = on_one_core_each(options)
    runs = [
        Run({"dataset": name, "size": size}, model, seed)
        for model in options.models or (QUICK_MODELS if options.quick else MODELS)
        for name in datasets
        for size in options.sizes or (PICTURED[1:] if options.quick else SIZES)
        for seed in options.seeds
    ]
    contest = Contest(options, datasets)
    conditions = {"steps": contest.steps, "surrogate_steps": contest.surrogate_steps}
    results = run_grid(options, runs, contest, conditions, lambda run: (run.model, run.settings))
    report.write(options, datasets, results)


@dataclasses.dataclass
class Contest:
    options: Options
    datasets: Mapping[str, Runs]

    def __post_init__(self) -> None:
        usual = STEPS, surrogate.STEPS
        self.steps, self.surrogate_steps = (QUICK_STEPS,) * 2 if self.options.quick else usual
        # What the seeds of one model on one case share.
        self.kept: dict[object, Any] = {}

    def __call__(self, run: Run) -> dict[str, Any]:
        name, size = case = run.settings["dataset"], run.settings["size"]
        whole = self.datasets[name]
        train, test = map(whole.take, split(name, len(whole.parameters), size == "few", run.seed))
        key, start = (run.model, case), time.perf_counter()
        found: dict[str, Any] = {}
        self.kept = {key: self.kept[key]} if key in self.kept else {}
        if run.model in SURROGATES:
            predicted, found = self._surrogate(run, train, test)
        elif run.model == "deeponet":
            deeponet = self.kept.setdefault(key, networks.DeepONet(self.steps))
            predicted, found = (
                deeponet(train, test, run.seed),
                {"choice": f"rate {deeponet.rate:g}"},
            )
        elif run.model in NETWORKS:
            predicted = networks.plain_fit(run.model, train, test, self.steps, run.seed)
        else:
            # On a whole set, every seed has the same runs.
            if size == "few" or key not in self.kept:
                kind, logs = run.model.split("_")[1], run.model.endswith("_log")
                self.kept[key] = classical.predict(kind, logs, train, test.parameters)
            predicted, found = self.kept[key][0], {"choice": self.kept[key][1]}
        if case == PICTURED and run.seed == self.options.seed:
            with replacing(report.picture_path(self.options.out, run.model)) as partial:
                np.save(partial, predicted[..., 0].astype("float32"))
        seconds = round(time.perf_counter() - start, 1)
        measured = {"error": error(predicted, test.snapshots), "seconds": seconds}
        return {**measured, "runs": len(train.parameters), **found}

    def _surrogate(self, run: Run, train: Runs, test: Runs) -> tuple[np.ndarray, dict[str, Any]]:
        kind = networks.WithConcatenation if run.model == "surrogate_concat" else dk.Surrogate
        steps = 0 if run.model == "surrogate_classical" else self.surrogate_steps
        model = kind(run.seed, steps=steps, verbose=False).fit(*train)
        with warnings.catch_warnings(action="ignore", category=surrogate.FarFromRunsWarning):
            predicted, deviation = model.predict(test.parameters, test.coordinates, return_std=True)
        found = model.report(next_runs=0)
        validated = found.errors["on the mesh"] / test.snapshots.std(axis=(0, 1))
        return predicted, {
            "coverage": 100 * np.mean(np.abs(predicted - test.snapshots) <= 2 * deviation),
            "validation_error": 100 * np.sqrt(np.mean(validated**2)),
            "choice": found.models.weight.groupby("model").sum().idxmax(),
        }
