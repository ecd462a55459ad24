"""The estimators' network, with one member, in each of its ways to take the context."""

import functools
import time
from pathlib import Path

import numpy as np

from dynamic_kernels.sklearn.calibration import Target
from dynamic_kernels.sklearn.features import network_inputs
from dynamic_kernels.sklearn.network import Sizes, members_network
from dynamic_kernels.sklearn.training import Rows, Trainer, outputs_of

from ..common.files import replacing
from .data import Problem

SIZES = Sizes(members=1, units=64, depth=2, bins=32)
LEARNING_RATE = 0.02


class Network:
    """One kind of network, compiled once and trained from any number of seeds."""

    def __init__(self, name: str, problem: Problem, epochs: int) -> None:
        self.problem, self.fitted = problem, problem.preprocessing.for_network(name)
        fitted, train, validation = self.fitted, problem.split.train, problem.split.validation
        y, ones = problem.y, np.ones(len(problem.y))
        if fitted.classes:
            target = Target.of_classes(y[train], ones[train], len(fitted.classes))
            validation = validation[y[validation] >= 0]
        else:
            target, y = Target("mae"), (y - fitted.center) / fitted.scale
        self.table, features = fitted.labelled(problem.table), [*fitted.x, *fitted.context]
        rows = Rows(network_inputs(features, self.table), y, ones)[np.r_[train, validation]]
        context, seen = {feature.column for feature in fitted.context}, rows.inputs[0][: len(train)]
        way = "concat" if name == "x" else name
        build = functools.partial(
            members_network, features, context, seen, SIZES, target.resting, way
        )
        held_out = [np.arange(len(train), len(rows))]
        self.trainer = Trainer(build, target, rows, held_out, LEARNING_RATE, epochs)

    def fit(self, seed: int) -> dict[str, float]:
        """Train, keep the epoch with the least validation loss, and describe the run."""
        start = time.perf_counter()
        self.model, losses = self.trainer.fit(seed)
        return {
            "parameters": self.model.count_params(),
            "best_epoch": 1 + int(np.argmin(losses)),
            "seconds": round(time.perf_counter() - start, 2),
        }

    def predict(self, rows: np.ndarray, context_rows: np.ndarray) -> np.ndarray:
        table = self.table.iloc[rows].copy()
        for feature in self.fitted.context:
            table[feature.column] = self.table[feature.column].array[context_rows]
        features = [*self.fitted.x, *self.fitted.context]
        outputs = outputs_of(self.model, network_inputs(features, table))
        return np.where(np.isfinite(outputs).all(axis=1), self.fitted.decode(outputs), np.nan)

    def save(self, path: Path) -> None:
        with replacing(path) as draft:
            self.model.save(draft)
