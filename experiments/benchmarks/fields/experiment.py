"""Every model on every problem, in each view."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.files import replacing
from ...common.harness.runner import Run, fingerprint, on_one_core_each, run_grid
from . import classical, networks, report
from .networks import Plan
from .problem import Problem
from .settings import (
    CLASSICAL,
    EQUAL_TIME,
    HIDDEN_LAYERS,
    MODELS,
    OURS,
    PICTURED_VIEW,
    UNEQUAL,
    VIEWS,
    Options,
    Recipe,
)
from .training import Learner, Outcome, by_validation, scored, searched

QUICK_MODELS = (OURS, "concat", "film", "interpolation")
TIMED_POINTS = 2**13


def run(options: Options, problems: Sequence[Problem]) -> None:
    options = on_one_core_each(options)
    views = options.views or ((PICTURED_VIEW,) if options.quick else VIEWS)
    by_name = {problem.name: problem for problem in problems}
    runs = [
        Run({"problem": problem.name, "view": view}, model, seed)
        for model in options.models or (QUICK_MODELS if options.quick else MODELS)
        for problem in sorted(problems, key=lambda problem: problem.sizes)
        for view in ([UNEQUAL] if model in CLASSICAL else views)
        for seed in (options.seeds[:1] if model in CLASSICAL else options.seeds)
    ]
    conditions: dict[str, Any] = dataclasses.asdict(options.training)
    if options.file:
        (own,) = problems
        conditions["data"] = fingerprint(own.features, own.parameters, own.values, own.part)
    results = run_grid(
        options,
        runs,
        Contest(by_name, options.training, options.seed, options.out),
        conditions,
        together=lambda run: (run.model, by_name[run.settings["problem"]].sizes),
    )
    report.write(options, problems, results)


class Contest:
    """Measures runs. It keeps each search, which the first seed does for all."""

    def __init__(self, problems: dict[str, Problem], recipe: Recipe, seed: int, out: Path) -> None:
        self.problems, self.recipe, self.first_seed, self.out = problems, recipe, seed, out
        self.learners: dict[Plan, Learner] = {}
        self.searches: dict[tuple[Plan, str], Outcome] = {}
        self.raced: dict[tuple[str, str], tuple[Plan, Outcome]] = {}

    def __call__(self, run: Run) -> dict[str, Any]:
        problem, view = self.problems[run.settings["problem"]], run.settings["view"]
        if run.model == "interpolation":
            predictor, stored = classical.interpolation(problem)
        elif run.model == "pod":
            predictor, stored = classical.interpolation(problem, networks.budget(problem.sizes))
        else:
            return self._network(run, problem, view)
        return {**self._saved(run, scored(problem, predictor)), "parameters": stored}

    def _network(self, run: Run, problem: Problem, view: str) -> dict[str, Any]:
        if view == EQUAL_TIME:
            plan, outcome = self._race(run.model, problem)
        else:
            plan = networks.plan_for(run.model, view, problem.sizes)
            outcome = self._search(plan, problem)
        if run.seed != self.first_seed:
            outcome = self._learner(plan).learn(problem, outcome.rate, run.seed, view == EQUAL_TIME)
        return {
            **self._saved(run, outcome),
            "parameters": networks.weight_count(plan),
            "width": plan.width,
            "rate": outcome.rate,
            "steps": outcome.steps,
            "seconds": round(outcome.seconds, 3),
            "time_per_point": round(time_per_point(plan.width), 3),
        }

    def _saved(self, run: Run, outcome: Outcome) -> dict[str, float]:
        if run.seed == self.first_seed:
            path = report.picture_path(self.out, model=run.model, **run.settings)
            with replacing(path) as partial:
                np.save(partial, outcome.picture.astype("float32"))
        return {"validation_error": outcome.validation_error, "error": outcome.error}

    def _learner(self, plan: Plan) -> Learner:
        if plan not in self.learners:
            # A compiled network is large, and only this model's are needed again.
            self.learners = {p: each for p, each in self.learners.items() if p[:2] == plan[:2]}
            self.learners[plan] = Learner(plan, self.recipe)
        return self.learners[plan]

    def _search(self, plan: Plan, problem: Problem) -> Outcome:
        if (plan, problem.name) not in self.searches:
            learn = functools.partial(self._learner(plan).learn, problem, seed=self.first_seed)
            self.searches[plan, problem.name] = searched(learn, self.recipe)
        return self.searches[plan, problem.name]

    def _race(self, model: str, problem: Problem) -> tuple[Plan, Outcome]:
        """The better, in the given seconds, of the model's two best networks in the other views."""
        if (model, problem.name) not in self.raced:
            plans = [networks.plan_for(model, v, problem.sizes) for v in VIEWS if v != EQUAL_TIME]
            searches = {plan: self._search(plan, problem) for plan in plans}
            entries = []
            for plan in sorted(searches, key=lambda p: by_validation(searches[p]))[:2]:
                rate = searches[plan].rate
                outcome = self._learner(plan).learn(problem, rate, self.first_seed, timed=True)
                entries.append((plan, outcome))
            self.raced[model, problem.name] = min(entries, key=lambda e: by_validation(e[1]))
        return self.raced[model, problem.name]


@functools.cache
def time_per_point(width: int) -> float:
    """Of the plain network that a model folds into for one context, over that at width 16."""
    random = np.random.default_rng(0)

    def seconds(width: int) -> float:
        h = random.standard_normal((TIMED_POINTS, 2), "float32")
        shapes = [(2, width), *[(width, width)] * (HIDDEN_LAYERS - 1), (width, 1)]
        *kernels, last = (random.standard_normal(shape, "float32") / width for shape in shapes)
        start = time.perf_counter()
        for kernel in kernels:
            h = h @ kernel + kernel[0]
            h /= 1 + np.exp(-h)
        h @ last
        return time.perf_counter() - start

    return (
        1.0 if width == 16 else statistics.median(seconds(width) / seconds(16) for _ in range(25))
    )
