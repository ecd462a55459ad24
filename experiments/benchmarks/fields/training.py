"""Train one network on one problem, and find its learning rate."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np

from dynamic_kernels.surrogate.networks import present_squared_error

from ...common.harness.training import Trainer, best_rate
from . import networks
from .networks import Plan
from .problem import TEST, TRAIN, VALIDATION, Problem
from .settings import Recipe

# The rate changes after this many steps, which are also drawn and run in one go.
STAGE = 50
PREDICTED_POINTS = 2**15


class Outcome(NamedTuple):
    validation_error: float
    error: float
    picture: np.ndarray
    rate: float
    steps: int
    seconds: float


class Learner:
    """One network, compiled once."""

    def __init__(self, plan: Plan, recipe: Recipe) -> None:
        self.plan, self.recipe = plan, recipe
        self.contexts: np.ndarray | None = None
        adam = functools.partial(keras.optimizers.Adam, beta_2=recipe.beta_2)
        self.trainer = Trainer(self._built, present_squared_error, adam)

    def _built(self) -> keras.Model:
        model = networks.build(self.plan)
        if model.encoder and self.contexts is not None:
            model.encoder.adapt(self.contexts)  # as `fit` does
        return model

    def learn(self, problem: Problem, rate: float, seed: int, timed: bool = False) -> Outcome:
        """Train with a short warm-up and a cosine decay, for the steps or by the clock."""
        recipe, seen, steps = self.recipe, problem.rows(TRAIN), 0
        self.contexts = problem.parameters[seen]

        def draw(random: np.random.Generator) -> list[np.ndarray]:
            rows = random.choice(seen, (STAGE, recipe.snapshots))
            points = random.integers(len(problem.features), size=(*rows.shape, recipe.points))
            flat = problem.values.reshape(-1, problem.values.shape[-1])
            values = flat.take(rows[..., None] * len(problem.features) + points, axis=0)
            return [problem.features.take(points, axis=0), problem.parameters[rows], values]

        def rates() -> Iterator[float]:
            nonlocal steps
            start, done = time.perf_counter(), 0.0
            while done < 1:
                warmth = min((done + STAGE / recipe.steps / 2) / recipe.warm_up, 1)
                yield rate * warmth * (1 + math.cos(math.pi * done)) / 2
                steps += STAGE
                done = steps / recipe.steps
                if timed:
                    self.trainer.wait()
                    done = (time.perf_counter() - start) / recipe.seconds

        seconds = self.trainer.fit_on_draws(draw, rates(), seed)
        outcome = scored(problem, functools.partial(self.predict, problem))
        return outcome._replace(rate=rate, steps=steps, seconds=seconds)

    def predict(self, problem: Problem, rows: np.ndarray) -> np.ndarray:
        count = max(PREDICTED_POINTS // len(problem.features), 1)
        x = np.broadcast_to(problem.features, (count, *problem.features.shape))
        # Filled up to one shape, which is traced once.
        batches = np.resize(rows, (math.ceil(len(rows) / count), count))
        predict = self.trainer.model.predict_on_batch
        return np.concatenate([predict([x, problem.parameters[b]]) for b in batches])[: len(rows)]


def scored(problem: Problem, predict: Callable[[np.ndarray], np.ndarray]) -> Outcome:
    validation, test = (predict(problem.rows(part)) for part in (VALIDATION, TEST))
    gaps = test[np.searchsorted(problem.rows(TEST), problem.pictured)]
    gaps = gaps - problem.values[problem.pictured]
    errors = problem.error(validation, VALIDATION), problem.error(test, TEST)
    return Outcome(*errors, gaps[..., 0], math.nan, 0, math.nan)


def searched(learn: Callable[[float], Outcome], recipe: Recipe) -> Outcome:
    """At the rate that is best on validation."""
    once = functools.cache(learn)
    first, doublings = recipe.first_rate, recipe.most_doublings
    return once(best_rate(lambda rate: once(rate).validation_error, first, doublings))


def by_validation(outcome: Outcome) -> float:
    """A run that diverged comes last."""
    return math.inf if math.isnan(outcome.validation_error) else outcome.validation_error
