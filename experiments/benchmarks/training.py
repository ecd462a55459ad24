"""Train one network on one problem."""

import functools
import math
import time
from collections.abc import Iterator

import keras
import numpy as np

from dynamic_kernels.surrogate.networks import present_squared_error

from ..common.harness.training import Trainer
from . import networks
from .problem import Problem
from .settings import TRAIN, Recipe

# The rate changes after this many steps, which are also drawn and run in one go.
STAGE = 50
PREDICTED_POINTS = 2**15


def draw(
    problem: Problem, rows: np.ndarray, recipe: Recipe, steps: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Return the features, parameters and values of some batches, with the steps first."""
    count = problem.values.shape[1]
    rows = random.choice(rows, (steps, recipe.snapshots))
    points = random.integers(count, size=(*rows.shape, recipe.points))
    places = rows[..., None] * count + points
    features, values = (a.reshape(-1, a.shape[-1]) for a in (problem.features, problem.values))
    features = features.take(points if problem.features.ndim == 2 else places, axis=0)
    return [features, problem.parameters[rows], values.take(places, axis=0)]


def predict(model: keras.Model, problem: Problem, rows: np.ndarray) -> np.ndarray:
    features = np.broadcast_to(problem.features, (*problem.values.shape[:2], problem.sizes[0]))
    count = max(PREDICTED_POINTS // features.shape[1], 1)
    # The last batch is filled up, so that only one shape is traced.
    batches = np.resize(rows, (math.ceil(len(rows) / count), count))
    values = [model.predict_on_batch([features[b], problem.parameters[b]]) for b in batches]
    return np.concatenate(values)[: len(rows)]


def plain_fit(plan: networks.Plan, problem: Problem, recipe: Recipe, seed: int) -> keras.Model:
    """Train with Keras' `fit` and `optimizer="adam"`, and tune nothing."""
    keras.utils.set_random_seed(seed)
    drawn = draw(problem, problem.rows(TRAIN), recipe, recipe.steps, np.random.default_rng(seed))
    *inputs, values = (each.reshape(-1, *each.shape[2:]) for each in drawn)
    model, backend = networks.build(plan), keras.backend.backend()
    at_once = STAGE if backend == "tensorflow" else 1
    model.compile("adam", "mse", jit_compile=backend != "torch", steps_per_execution=at_once)
    model.fit(inputs, values, batch_size=recipe.snapshots, verbose=0)
    return model


class Learner:
    """One network, which is compiled once and trained from scratch any number of times."""

    def __init__(self, plan: networks.Plan, recipe: Recipe) -> None:
        self.plan, self.recipe = plan, recipe
        self.contexts: np.ndarray | None = None
        adam = functools.partial(keras.optimizers.Adam, beta_2=recipe.beta_2)
        self.trainer = Trainer(self._build, present_squared_error, adam)
        self.predict = functools.partial(predict, self.trainer.model)

    def _build(self) -> keras.Model:
        model = networks.build(self.plan)
        if getattr(model, "encoder", None) and self.contexts is not None:
            model.encoder.adapt(self.contexts)  # as `fit` does
        return model

    def learn(
        self, problem: Problem, rows: np.ndarray, rate: float, seed: int, timed: bool = False
    ) -> dict[str, float]:
        """Train on `rows` with a warm-up and a cosine decay, and return the steps and seconds.

        It lasts for the recipe's steps or, if `timed`, for its seconds.
        """
        recipe, steps, self.contexts = self.recipe, 0, problem.parameters[rows]

        def rates() -> Iterator[float]:
            nonlocal steps
            start, done = time.perf_counter(), 0.0
            while done < 1:
                warm_up = min((done + STAGE / recipe.steps / 2) / recipe.warm_up, 1)
                yield rate * warm_up * (1 + math.cos(math.pi * done)) / 2
                steps += STAGE
                done = steps / recipe.steps
                if timed:
                    self.trainer.wait()
                    done = (time.perf_counter() - start) / recipe.seconds

        stage = functools.partial(draw, problem, rows, recipe, STAGE)
        seconds = self.trainer.fit_on_draws(stage, rates(), seed)
        return {"steps": steps, "seconds": round(seconds, 3)}
