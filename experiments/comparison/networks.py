"""The networks of a comparison, at matched budgets and on one schedule."""

import functools
import math
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from scipy.special import log_softmax

import dynamic_kernels as dk

from ..common.harness import models
from ..common.harness.options import Schedule
from ..common.harness.training import Trainer
from .data import Problem

CONCAT_WIDTH = 64
HIDDEN_LAYERS = 2
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.1
EPOCHS = 40
QUICK_EPOCHS = 15


class Sizes(NamedTuple):
    """Widths. `ids` holds each embedded context column's place and its number of labels."""

    x: int
    context: int
    outputs: int
    ids: tuple[tuple[int, int], ...] = ()


def build(name: str, sizes: Sizes) -> keras.Model:
    """Return the network `name`, as wide as gives it about as many weights as `concat`."""
    return _build(name, sizes, _matched_width(name, sizes))


def _build(name: str, sizes: Sizes, width: int) -> keras.Model:
    options = {"rank": max(width // 2, 4), "update": "chain", "orthogonal": True}
    architecture = models.Architecture([width] * HIDDEN_LAYERS, sizes.outputs, dynamic=options)

    def network(x: keras.KerasTensor, context: keras.KerasTensor) -> keras.KerasTensor:
        return models.apply(name, x, _embed(context, sizes.ids), architecture)

    return models.model_of(network, (sizes.x,), sizes.context)


def _embed(context: keras.KerasTensor, ids: tuple[tuple[int, int], ...]) -> keras.KerasTensor:
    """Replace each id by its embedding. That of an unknown id stays at zero, where all start."""
    if not ids:
        return context
    parts = []
    for place, count in ids:
        column = ops.cast(ops.take(context, [place], axis=1), "int32")
        parts.append(models.embedded(column, count + 1, "zeros"))
    if others := sorted({*range(context.shape[1])} - {place for place, _ in ids}):
        parts.append(ops.take(context, others, axis=1))
    return ops.concatenate(parts, axis=1)


@functools.cache
def _matched_width(name: str, sizes: Sizes) -> int:
    if name == "concat":
        return CONCAT_WIDTH
    # All networks with context have the same embeddings, so the budget leaves them out.
    context = sizes.context + (models.EMBEDDING_WIDTH - 1) * len(sizes.ids)
    sizes = Sizes(sizes.x, context, sizes.outputs)
    budget = _build("concat", sizes, CONCAT_WIDTH).count_params()
    return models.matched_width(functools.partial(_build, name, sizes), budget)


def sizes_of(problem: Problem) -> Sizes:
    fitted = problem.preprocessing
    ends = np.cumsum([feature.width for feature in fitted.context]).tolist()
    ids = tuple(
        (end - 1, len(feature.categories))
        for end, feature in zip(ends, fitted.context, strict=True)
        if feature.embedded
    )
    x = sum(feature.width for feature in fitted.x)
    return Sizes(x, ends[-1], len(fitted.classes) or 1, ids)


def schedule_for(problem: Problem, epochs: int) -> Schedule:
    """Aim at 50 steps an epoch, with batches of 16 to 512."""
    batch_size = 2 ** round(math.log2(max(len(problem.split.train) / 50, 16)))
    return Schedule(epochs, min(batch_size, 512), LEARNING_RATE, "cosine")


class Network:
    """One kind of network, compiled once and trained from any number of seeds."""

    def __init__(self, name: str, problem: Problem, schedule: Schedule) -> None:
        self.problem, self.schedule = problem, schedule
        classifies = problem.metric == "accuracy"
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if classifies else "mae"
        optimizer = functools.partial(dk.SVDAdam, weight_decay=WEIGHT_DECAY)
        self.trainer = Trainer(lambda: build(name, sizes_of(problem)), loss, optimizer)

    def fit(self, seed: int) -> dict[str, float]:
        """Train, keep the epoch with the least validation loss, and describe the run."""
        problem, fitted = self.problem, self.problem.preprocessing
        train, validation = problem.split.train, problem.split.validation
        if fitted.classes:
            targets = problem.y
            validation = validation[targets[validation] >= 0]
        else:
            targets = ((problem.y - fitted.center) / fitted.scale)[:, None]
        validation_inputs = [side[validation] for side in problem.inputs]

        def validation_loss() -> float:
            outputs = self.trainer.predict(validation_inputs)
            if fitted.classes:
                rows = np.arange(len(validation))
                return -log_softmax(outputs, axis=1)[rows, targets[validation]].mean()
            return np.abs(outputs - targets[validation]).mean()

        inputs = [side[train] for side in problem.inputs]
        fit = self.trainer.fit(
            inputs, targets[train], self.schedule, seed, validate=validation_loss
        )
        return {
            "parameters": self.trainer.parameters,
            "best_epoch": 1 + int(np.argmin(fit.errors)),
            "seconds": round(fit.seconds, 2),
        }

    def predict(self, rows: np.ndarray, context_rows: np.ndarray) -> np.ndarray:
        x, context = self.problem.inputs
        outputs = self.trainer.predict([x[rows], context[context_rows]])
        diverged = ~np.isfinite(outputs).all(axis=1)
        return np.where(diverged, np.nan, self.problem.preprocessing.decode(outputs))

    def weights(self) -> list[np.ndarray]:
        return self.trainer.model.get_weights()
