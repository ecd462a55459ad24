"""Train one model on the photos and score it."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

import dynamic_kernels as dk

from .. import models
from ..runner import Run
from ..training import Schedule, Trainer
from .dataset import Dataset, Examples
from .recipes import Recipe


class Scorer:
    """Keeps the last network compiled, since consecutive runs mostly differ by seed or rate."""

    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        self._data, self._recipe = data, recipe
        self._trainers: dict[tuple[Any, ...], Trainer] = {}

    def score(self, run: Run, tuned: Mapping[str, Any], *, validation: bool) -> dict[str, Any]:
        """Return the metrics on the validation or the test photos, with the values in `tuned`."""
        recipe = self._recipe
        train, held = (
            Examples(recipe.feature_scale * x, tuned["context_scale"] * context, labels)
            for x, context, labels in self._data.split(
                run.settings["embedding"], validation=validation, standardize=recipe.standardize
            )
        )
        if run.model == "logistic":
            return _logistic(train, held, tuned["inverse_penalty"])
        trainer = self._trainer(run)
        schedule = Schedule(recipe.epochs, recipe.batch_size, tuned["learning_rate"], recipe.decay)
        targets = keras.utils.to_categorical(train.labels, self._data.classes)
        fit = trainer.fit([train.x, train.context], targets, schedule, run.seed)
        return {
            "accuracy": _accuracy(trainer.predict([held.x, held.context]), held.labels),
            "parameters": trainer.parameters,
            "seconds": fit.seconds,
            "seconds_per_epoch": fit.seconds / fit.epochs,
        }

    def _trainer(self, run: Run) -> Trainer:
        key = (run.model, *(run.settings[name] for name in ("embedding", "hidden", "rank_factor")))
        if key not in self._trainers:
            features, classes = self._data.features.shape[1], self._data.classes
            retraction = "cayley" if self._recipe.paper_step else "lazy"
            trainer = Trainer(
                partial(build_network, run, self._recipe, features, classes),
                keras.losses.CategoricalCrossentropy(
                    from_logits=True, label_smoothing=self._recipe.label_smoothing
                ),
                partial(dk.SVDAdam, retraction=retraction),
                jit_compile=False,
            )
            self._trainers = {key: trainer}
        return self._trainers[key]


def build_network(run: Run, recipe: Recipe, features: int, classes: int) -> keras.Model:
    """Return the run's network, from `[features, context]` to a logit per class."""
    dynamic = {"rank_factor": run.settings["rank_factor"], "dynamic_bias": recipe.dynamic_bias}
    if recipe.paper_step:
        dynamic["update"] = "paper"
    architecture = models.Architecture(
        hidden=[recipe.width] * run.settings["hidden"],
        outputs=classes,
        activation="elu",
        input_dropout=recipe.input_dropout,
        wide_concat=True,
        dynamic=dynamic,
        dynamic_output=None,
    )
    return models.build(run.model, features, run.settings["embedding"], architecture)


def _logistic(train: Examples, held: Examples, inverse_penalty: float) -> dict[str, Any]:
    start = time.perf_counter()
    model = LogisticRegression(C=inverse_penalty, max_iter=1000)
    model.fit(np.hstack([train.x, train.context]), train.labels)
    seconds = time.perf_counter() - start
    return {
        "accuracy": _accuracy(model.predict_proba(np.hstack([held.x, held.context])), held.labels),
        "parameters": model.coef_.size + model.intercept_.size,
        "seconds": seconds,
        "seconds_per_epoch": None,
    }


def _accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the percentage right, or NaN for a network that diverged."""
    if not np.isfinite(scores).all():
        return np.nan
    return 100 * float(np.mean(scores.argmax(axis=1) == labels))
