"""Every model on every problem, in each view."""

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...common.files import save_array
from ...common.harness.models import matched_width
from ...common.harness.runner import Run, fingerprint, on_one_core_each, run_grid
from ..networks import Plan, build
from ..problem import Problem
from ..search import best_rate
from ..settings import TEST, TRAIN, VALIDATION
from ..training import Learner
from . import classical, report, settings
from .settings import CLASSICAL, EQUAL_TIME, EQUAL_WEIGHTS, MODELS, OURS, VIEWS, Options

QUICK_MODELS = (OURS, "concat", "film", "interpolation")
TIMED_POINTS = 2**13


def run(options: Options, problems: Sequence[Problem]) -> None:
    options = on_one_core_each(options)
    views = options.views or ((settings.PICTURED_VIEW,) if options.quick else VIEWS)
    by_name = {problem.name: problem for problem in problems}
    runs = [
        Run({"problem": problem.name, "view": view}, model, seed)
        for model in options.models or (QUICK_MODELS if options.quick else MODELS)
        for problem in sorted(problems, key=lambda problem: problem.sizes)
        for view in ([settings.UNEQUAL] if model in CLASSICAL else views)
        for seed in (options.seeds[:1] if model in CLASSICAL else options.seeds)
    ]
    conditions: dict[str, Any] = dataclasses.asdict(options.training)
    if options.file:
        (own,) = problems
        conditions["data"] = fingerprint(own.features, own.parameters, own.values, own.part)

    def together(run: Run) -> object:
        return run.model, by_name[run.settings["problem"]].sizes

    results = run_grid(options, runs, Contest(options, by_name), conditions, together)
    report.write(options, problems, results)


@functools.cache
def weight_count(plan: Plan, frozen_too: bool = False) -> int:
    """Leave out the encoder's `missing_kernel`, which parameters without NaN never use."""
    model = build(plan)
    weights = model.weights if frozen_too else model.trainable_weights
    return sum(math.prod(weight.shape) for weight in weights if weight.name != "missing_kernel")


def budget(sizes: tuple[int, int, int]) -> int:
    """The number of weights that every model gets at equal weights."""
    return weight_count(plan_for(OURS, EQUAL_WEIGHTS, sizes))


def plan_for(model: str, view: str, sizes: tuple[int, int, int]) -> Plan:
    if view in settings.WIDTH_VIEWS:
        return Plan(model, sizes, settings.WIDTH_VIEWS[view])
    if model == OURS:
        return Plan(model, sizes, settings.LEAN_WIDTH, settings.LEAN_RANK)

    def weights_at(width: int) -> int:
        return weight_count(Plan(model, sizes, width), frozen_too=True)

    return Plan(model, sizes, matched_width(weights_at, budget(sizes)))


class Outcome(NamedTuple):
    """A run's columns of `results.csv`, and its errors on the pictured snapshots."""

    metrics: dict[str, float]
    picture: np.ndarray

    @property
    def rank(self) -> float:
        """The validation error. A run that diverged comes last."""
        return np.nan_to_num(self.metrics["validation_error"], nan=math.inf)


def _scored(problem: Problem, predict: classical.Predictor, **details: float) -> Outcome:
    validation, test = (predict(problem.rows(part)) for part in (VALIDATION, TEST))
    pictured = test[np.searchsorted(problem.rows(TEST), problem.pictured)]
    errors = {
        "validation_error": problem.error(validation, VALIDATION),
        "error": problem.error(test, TEST),
    }
    return Outcome(errors | details, (pictured - problem.values[problem.pictured])[..., 0])


class Contest:
    """Measures runs. The first seed searches for each rate, and the other seeds reuse it."""

    def __init__(self, options: Options, problems: dict[str, Problem]) -> None:
        self.options, self.problems = options, problems
        self.learners: dict[Plan, Learner] = {}
        self.first_seeds: dict[tuple[Plan, Problem, float, bool], Outcome] = {}

    def __call__(self, run: Run) -> dict[str, float]:
        problem, view = self.problems[run.settings["problem"]], run.settings["view"]
        if run.model in CLASSICAL:
            most = budget(problem.sizes) if run.model == "pod" else None
            predictor, stored = classical.interpolation(problem, most)
            outcome = _scored(problem, predictor, parameters=stored)
        else:
            plan, rate = self._choose(run.model, view, problem)
            outcome = self._learn(plan, problem, rate, view == EQUAL_TIME, run.seed)
        if run.seed == self.options.seed:
            path = report.picture_path(self.options.out, problem.name, view, run.model)
            save_array(path, outcome.picture)
        return outcome.metrics

    def _choose(self, model: str, view: str, problem: Problem) -> tuple[Plan, float]:
        """Return the network and the rate that are best on validation."""
        recipe = self.options.training

        def error(plan: Plan, rate: float, timed: bool = False) -> float:
            return self._learn(plan, problem, rate, timed, self.options.seed).rank

        if view != EQUAL_TIME:
            plan = plan_for(model, view, problem.sizes)
            at_rate = functools.partial(error, plan)
            return plan, best_rate(at_rate, recipe.first_rate, recipe.most_doublings)
        # The model's two best networks in the other views compete, each in the given seconds.
        others = dict(self._choose(model, each, problem) for each in VIEWS if each != EQUAL_TIME)
        finalists = sorted(others.items(), key=lambda choice: error(*choice))[:2]
        return min(finalists, key=lambda choice: error(choice[0], choice[1], timed=True))

    def _learn(self, plan: Plan, problem: Problem, rate: float, timed: bool, seed: int) -> Outcome:
        key = plan, problem, rate, timed
        if seed == self.options.seed and key in self.first_seeds:
            return self.first_seeds[key]
        if plan not in self.learners:
            # A compiled network is large, and only this model's are needed again.
            self.learners = {p: each for p, each in self.learners.items() if p[:2] == plan[:2]}
            self.first_seeds = {k: v for k, v in self.first_seeds.items() if k[0][:2] == plan[:2]}
            self.learners[plan] = Learner(plan, self.options.training)
        learner = self.learners[plan]
        details = {"parameters": weight_count(plan), "width": plan.width, "rate": rate}
        details |= learner.learn(problem, problem.rows(TRAIN), rate, seed, timed)
        details["time_per_point"] = round(time_per_point(plan.width, plan.depth), 3)
        outcome = _scored(problem, functools.partial(learner.predict, problem), **details)
        if seed == self.options.seed:
            self.first_seeds[key] = outcome
        return outcome


@functools.cache
def time_per_point(width: int, depth: int) -> float:
    """Time the plain network that a model folds into for one context, relative to width 16."""
    random = np.random.default_rng(0)

    def seconds(width: int) -> float:
        h = random.standard_normal((TIMED_POINTS, 2), "float32")
        shapes = [(2, width), *[(width, width)] * (depth - 1), (width, 1)]
        *kernels, last = (random.standard_normal(shape, "float32") / width for shape in shapes)
        start = time.perf_counter()
        for kernel in kernels:
            h = h @ kernel + kernel[0]
            h /= 1 + np.exp(-h)
        h @ last
        return time.perf_counter() - start

    if width == 16:
        return 1.0
    return statistics.median(seconds(width) / seconds(16) for _ in range(25))
