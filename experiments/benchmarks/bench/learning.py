"""The measurements behind the layers' defaults."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

import dynamic_kernels as dk

from ...common.harness import models
from ...common.harness.names import DYNAMIC
from ...common.harness.options import Schedule
from ...common.harness.training import Trainer, accuracy
from ...common.reports.intervals import interval
from .timing import Effort, Row

CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
Layer = Callable[[Any, Any, int], Any]


class Task(NamedTuple):
    """Samples in random order. The first 60% train, and the last 20% score."""

    x: np.ndarray
    c: np.ndarray
    y: np.ndarray

    def part(self, start: float, stop: float) -> tuple[list[np.ndarray], np.ndarray]:
        rows = slice(int(start * len(self.y)), int(stop * len(self.y)))
        return [self.x[rows], self.c[rows]], self.y[rows]


def _digits(seed: int, noise_columns: int) -> Task:
    random = np.random.default_rng(seed)
    pixels, labels = load_digits(return_X_y=True)
    order = random.permutation(len(labels))
    return Task(pixels[order] / 16, random.normal(size=(len(order), noise_columns)), labels[order])


def _linear(seed: int, norm: float) -> Task:
    random = np.random.default_rng(seed)
    x, weights = random.normal(size=(4000, 32)), random.normal(size=(32, 1))
    return Task(x, random.normal(size=(4000, 8)), x @ weights * norm / np.linalg.norm(weights))


def _clusters(seed: int, mean: float) -> Task:
    """Four tight clusters of contexts, each with a linear rule of its own."""
    random = np.random.default_rng(seed)
    centres, rules = random.uniform(-1, 1, (2, 4, 32))
    cluster, (x, jitter, noise) = random.integers(4, size=8000), random.normal(size=(3, 8000, 32))
    context = centres[cluster] - centres.mean() + mean + 0.05 * jitter
    return Task(x + 0.1 * noise, context, ((rules[cluster] * x).sum(axis=1) < 0).astype(int))


def _stack(task: Task, widths: list[int], layer: Layer, *, joined: bool = False) -> Trainer:
    def apply(h: Any, c: Any) -> Any:
        h = layers.Concatenate()([h, c]) if joined else h
        for width in widths[:-1]:
            h = layers.ReLU()(layer(h, c, width))
        return layer(h, c, widths[-1])

    return Trainer(
        lambda: models.model_of(apply, task.x.shape[1:], task.c.shape[1]),
        "mse" if task.y.dtype.kind == "f" else CROSS_ENTROPY,
        # A deep stack takes longer to compile than to train.
        jit_compile=len(widths) < 5,
    )


def _layer(name: str, **options: Any) -> Layer:
    return functools.partial(models.layer, name, dynamic=options)


def _score(trainer: Trainer, inputs: list[np.ndarray], y: np.ndarray) -> dict[str, float]:
    predicted = trainer.predict(inputs)
    if y.dtype.kind == "f":
        return {"mse": float(np.mean((predicted - y) ** 2))}
    return {"accuracy": accuracy(predicted, y)}


def _compare(
    case: str,
    trainers: Mapping[str, Trainer],
    task: Callable[[int], Task],
    schedule: Schedule,
    effort: Effort,
    seeds: int = 3,
) -> Iterator[Row]:
    """A row's time is that of a whole training.

    The gap is the 95% interval of a row's score less the first row's, paired by seed.
    """
    peer = None
    for name, trainer in trainers.items():
        seconds, scores = [], []
        for seed in range(1 if effort.quick else seeds):
            data = task(seed)
            seconds.append(trainer.fit(*data.part(0, 0.6), schedule, seed))
            scores.append(_score(trainer, *data.part(0.8, 1)))
        (metric,) = scores[0]
        values = [score[metric] for score in scores]
        extras = {metric: float(np.mean(values)), "deviation": float(np.std(values))}
        if peer is None:
            peer, peer_values = seconds, values
        elif len(values) > 1:
            gap = interval(np.subtract(values, peer_values))
            extras |= {"gap_low": gap.low, "gap_high": gap.high}
        yield Row.timed(case, name, seconds, peer, weights=trainer.parameters, extras=extras)


def defaults(effort: Effort) -> Iterator[Row]:
    """The initial values and the default rank."""

    def plain_adam(epochs: int) -> Schedule:
        return Schedule(1 if effort.quick else epochs, 32, 1e-3, "constant")

    def against_dense(task: Task, widths: list[int]) -> dict[str, Trainer]:
        dense = _stack(task, widths, _layer("x"))
        return {"Dense": dense} | {name: _stack(task, widths, _layer(name)) for name in DYNAMIC}

    trainers = against_dense(_linear(0, 1), [1])
    for norm in (0.1, 1, 5):
        case = f"one unit, true weights of norm {norm}"
        task = functools.partial(_linear, norm=norm)
        yield from _compare(case, trainers, task, plain_adam(25), effort)
    if effort.quick:
        return

    for case, columns, depth in (("ten hidden layers", 8, 10), ("300 columns of noise", 300, 1)):
        task, widths = functools.partial(_digits, noise_columns=columns), [*[64] * depth, 10]
        trainers = {"concat": _stack(task(0), widths, _layer("x"), joined=True)}
        trainers |= against_dense(task(0), widths)
        trainers["orthogonal=True"] = _stack(task(0), widths, _layer("additive", orthogonal=True))
        if depth == 1:
            bound = _layer("additive", rank=dk.rank_bound(64, 64, columns))
            trainers["rank bound"] = _stack(task(0), widths, bound)
        yield from _compare(f"digits, {case}", trainers, task, plain_adam(30), effort, seeds=10)


def updates(effort: Effort) -> Iterator[Row]:
    """The weighted update against the true gradient. In additive mode they are the same."""
    trainers = {
        update: _stack(_clusters(0, 0), [32, 2], _layer("multiplicative", update=update))
        for update in ("chain", "weighted")
    }
    for mean in (0, 1, 100):
        case = f"update rules, multiplicative, contexts of mean {mean}"
        task = functools.partial(_clusters, mean=mean)
        schedule = Schedule(1 if effort.quick else 20, 32, 0.01, "cosine")
        yield from _compare(case, trainers, task, schedule, effort, seeds=10)
