"""Every model on every data set, whole and with few runs."""

import functools
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import dynamic_kernels as dk
from dynamic_kernels._utils.scaling import Standard
from dynamic_kernels.surrogate import surrogate
from dynamic_kernels.surrogate.networks import WIDTH, Networks

from ...common.files import save_array
from ...common.harness.runner import Run, on_one_core_each, run_grid
from .. import training
from ..networks import Plan
from ..problem import Problem
from ..search import best_rate
from ..settings import TEST, TRAIN, Recipe
from . import classical, report, settings
from .data import Runs, error, split
from .settings import MODELS, NETWORKS, PICTURED, QUICK_MODELS, QUICK_STEPS, SIZES, STEPS, Options

# A model's predictions for the test runs, and its further columns of `results.csv`.
Prediction = tuple[np.ndarray, dict[str, Any]]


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
    conditions = {"steps": contest.recipe.steps, "surrogate_steps": contest.surrogate_steps}
    results = run_grid(options, runs, contest, conditions, lambda run: (run.model, run.settings))
    report.write(options, datasets, results)


def _concatenating(
    members: int, sizes: tuple[int, int, int], random: np.random.Generator
) -> Networks:
    # They are wider, so that their kernels have as many weights as the dynamic ones with factors.
    first, *others = Networks.start(members, sizes, random, width=WIDTH * 5 // 4).layers
    later = [{"kernel": each["kernel"], "bias": each["bias"][:, -1:]} for each in others]
    return Networks([{"kernel": first["kernel"], "bias": first["bias"]}, *later])


class WithConcatenation(dk.Surrogate):
    """The same surrogate, but its networks take the parameters only beside the coordinates."""

    _start = _concatenating


def _problem(form: str, train: Runs, test: Runs) -> Problem:
    """Scale by the training runs. `DynamicMLP` takes the parameters in their own units."""
    parameters, snapshots, coordinates = map(np.concatenate, zip(train, test, strict=True))
    if train.coordinates.ndim == 2:
        coordinates = train.coordinates
    if form != "dynamic":
        parameters = Standard.of(train.parameters)(parameters)
    features = Standard.of(train.coordinates)(coordinates)
    part = np.repeat([TRAIN, TEST], [len(train.parameters), len(test.parameters)])
    return Problem.scaled("", coordinates, features, parameters, snapshots, part)


class Tuned:
    """Trains at the rate that does best on an eighth of the training runs."""

    def __init__(self, plan: Plan, problem: Problem, recipe: Recipe, seed: int) -> None:
        self.learner, self.halvings = training.Learner(plan, recipe), recipe.most_doublings
        rows = np.random.default_rng(0).permutation(problem.rows(TRAIN))
        held, seen = np.split(rows, [max(len(rows) // 8, 3)])
        error_at = functools.cache(lambda rate: self._error(problem, seen, held, rate, seed))
        self.rate = best_rate(error_at, recipe.first_rate, recipe.most_doublings)
        self.held_out_error = error_at(self.rate)

    def _error(
        self, problem: Problem, seen: np.ndarray, scored: np.ndarray, rate: float, seed: int
    ) -> float:
        self.learner.learn(problem, seen, rate, seed)
        return np.std(self.learner.predict(problem, scored) - problem.values[scored])

    def learn(self, problem: Problem, seed: int) -> float:
        """Return the rate used. The best one may diverge with another seed, and is then halved."""
        rows = problem.rows(TRAIN)
        for rate in self.rate / 2.0 ** np.arange(self.halvings + 1):
            if self._error(problem, rows, rows, rate, seed) <= 2 * self.held_out_error:
                break
        return rate


class Contest:
    """Measures runs. It keeps what the seeds of one model on one case can share."""

    def __init__(self, options: Options, datasets: Mapping[str, Runs]) -> None:
        self.options, self.datasets = options, datasets
        self.recipe = Recipe(QUICK_STEPS if options.quick else STEPS)
        self.surrogate_steps = QUICK_STEPS if options.quick else surrogate.STEPS
        self.current: object = None
        self.shared: Any = None

    def __call__(self, run: Run) -> dict[str, Any]:
        name, size = case = run.settings["dataset"], run.settings["size"]
        whole = self.datasets[name]
        train, test = map(whole.take, split(name, len(whole.parameters), size == "few", run.seed))
        if self.current != (run.model, case):
            self.current, self.shared = (run.model, case), None
        start = time.perf_counter()
        if run.model in settings.SURROGATES:
            predicted, found = self._surrogate(run, train, test)
        elif run.model in NETWORKS:
            predicted, found = self._network(run, train, test)
        else:
            # On a whole set, every seed has the same runs.
            if size == "few" or self.shared is None:
                kind, logs = run.model.split("_")[1], run.model.endswith("_log")
                self.shared = classical.predict(kind, logs, train, test.parameters)
            predicted, found = self.shared[0], {"choice": self.shared[1]}
        if case == PICTURED and run.seed == self.options.seed:
            save_array(report.picture_path(self.options.out, run.model), predicted[..., 0])
        seconds = round(time.perf_counter() - start, 1)
        measured = {"error": error(predicted, test.snapshots), "seconds": seconds}
        return {**measured, "runs": len(train.parameters), **found}

    def _network(self, run: Run, train: Runs, test: Runs) -> Prediction:
        form, width, depth = NETWORKS[run.model]
        problem = _problem(form, train, test)
        plan = Plan(form, problem.sizes, width, depth=depth)
        if run.model in settings.TUNED:
            self.shared = self.shared or Tuned(plan, problem, self.recipe, run.seed)
            found = {"choice": f"rate {self.shared.learn(problem, run.seed):g}"}
            model = self.shared.learner.trainer.model
        else:
            model, found = training.plain_fit(plan, problem, self.recipe, run.seed), {}
        return problem.scaling.undo(training.predict(model, problem, problem.rows(TEST))), found

    def _surrogate(self, run: Run, train: Runs, test: Runs) -> Prediction:
        kind = WithConcatenation if run.model == "surrogate_concat" else dk.Surrogate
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
