"""Train one model on the photos and score it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

import dynamic_kernels as dk

from ...common.harness import models
from ...common.harness.options import Schedule
from ...common.harness.runner import Run, reused
from ...common.harness.training import Trainer, accuracy
from .data import Dataset, Examples
from .settings import Recipe, Setting


@dataclass(frozen=True)
class Scorer:
    data: Dataset
    recipe: Recipe

    def score(
        self, run: Run, tuned: Mapping[str, Any], *, validation: bool
    ) -> dict[str, float | None]:
        """Return the metrics on the validation or the test photos, with the values in `tuned`."""
        recipe = self.recipe
        train, held = (
            Examples(recipe.feature_scale * x, tuned["context_scale"] * context, labels)
            for x, context, labels in self.data.split(
                run.settings["embedding"], validation=validation, standardize=recipe.standardize
            )
        )
        if run.model == "logistic":
            return _logistic(train, held, tuned["inverse_penalty"])
        setting = Setting(*(run.settings[name] for name in Setting._fields))
        trainer = reused(self._trainer, run.model, setting)
        schedule = Schedule(recipe.epochs, recipe.batch_size, tuned["learning_rate"], recipe.decay)
        targets = keras.utils.to_categorical(train.labels, self.data.classes)
        seconds = trainer.fit([train.x, train.context], targets, schedule, run.seed)
        return {
            "accuracy": accuracy(trainer.predict([held.x, held.context]), held.labels),
            "parameters": trainer.parameters,
            "seconds": seconds,
            "seconds_per_epoch": seconds / recipe.epochs,
        }

    def _trainer(self, name: str, setting: Setting) -> Trainer:
        recipe, sizes = self.recipe, (self.data.features.shape[1], self.data.classes)
        return Trainer(
            partial(build_network, name, setting, recipe, *sizes),
            keras.losses.CategoricalCrossentropy(True, recipe.label_smoothing),
            dk.SVDAdam,
            jit_compile=False,
        )


def build_network(
    name: str, setting: Setting, recipe: Recipe, features: int, classes: int
) -> keras.Model:
    """Return a network from `[features, context]` to a logit per class."""
    architecture = models.Architecture(
        hidden=[recipe.width] * setting.hidden,
        outputs=classes,
        activation="elu",
        input_dropout=recipe.input_dropout,
        wide_concat=True,
        dynamic={
            "rank_factor": setting.rank_factor,
            "dynamic_bias": recipe.dynamic_bias,
            "update": "weighted",
            "orthogonal": True,
        },
    )
    return models.build(name, features, setting.embedding, architecture)


def _logistic(train: Examples, held: Examples, inverse_penalty: float) -> dict[str, float | None]:
    start = time.perf_counter()
    model = LogisticRegression(C=inverse_penalty, max_iter=1000)
    model.fit(np.hstack([train.x, train.context]), train.labels)
    seconds = time.perf_counter() - start
    return {
        "accuracy": accuracy(model.predict_proba(np.hstack([held.x, held.context])), held.labels),
        "parameters": model.coef_.size + model.intercept_.size,
        "seconds": seconds,
        "seconds_per_epoch": None,
    }
