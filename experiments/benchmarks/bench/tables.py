"""Test error on real tables, for each way to take a context, over that of the concatenation."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from keras import layers
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.preprocessing import StandardScaler

from ...common.harness import models
from ...common.harness.options import Schedule
from ...common.harness.runner import Run, run_grid
from ...common.harness.training import Trainer
from ..ratios import ratio_interval
from ..settings import TEST, TRAIN, VALIDATION
from . import public_tables
from .timing import Effort, Row

TABLES = ("bikes", "orange juice", "gas", "schools")
WIDTH, STEPS, BATCH, SEEDS = 64, 3200, 128, 5
# How the two hidden layers and the output take the context, and the arguments of a dynamic one.
NETWORKS: dict[str, tuple[list[str], dict[str, bool]]] = {
    "concat": (["concat", "x", "x"], {}),
    "x": (["x"] * 3, {}),
    "every_layer": (["concat"] * 3, {}),
    "film": (["film", "film", "x"], {}),
    "default": (["additive"] * 3, {}),
    "gated": (["multiplicative"] * 3, {}),
    "residual": (["residual"] * 3, {}),
    "static_bias": (["additive"] * 3, {"dynamic_bias": False}),
}
# The learning rates and penalties that each regime tries: a network's, then boosting's.
REGIMES = {
    "plain Adam": {"network": ([0.001], [0.0]), "boosting": ([0.1], [0.0])},
    "equal search": {
        "network": ([0.003, 0.01, 0.03], [0.03, 0.3]),
        "boosting": ([0.03, 0.1, 0.3], [0.0, 30.0]),
    },
}

# Trains for a run, and returns a prediction per held-out row and the run's costs.
Learner = Callable[[Run], tuple[np.ndarray, dict[str, float]]]


class Table(NamedTuple):
    """The context is `ids`, numbered from 0 in each column, and `numbers`, which may have none."""

    x: np.ndarray
    ids: np.ndarray
    numbers: np.ndarray
    y: np.ndarray
    part: np.ndarray


def scaled(table: public_tables.Table) -> Table:
    """Return arrays whose numbers have mean 0 and deviation 1 on the training rows."""
    x, context = pd.get_dummies(table.rows.drop(columns=table.context)), table.rows[table.context]
    ids = context.select_dtypes("category")
    values = np.column_stack([x, context.drop(columns=ids.columns), table.y]).astype(float)
    values = StandardScaler().fit(values[table.part == TRAIN]).transform(values).astype(np.float32)
    inputs, numbers, target = np.split(values, [x.shape[1], -1], axis=1)
    codes = np.column_stack([ids[name].cat.codes for name in ids]).astype(np.int32)
    return Table(inputs, codes, numbers, target, table.part)


def network(name: str, table: Table, width: int) -> keras.Model:
    """Return two relu layers and a linear output, on `[x, ids, numbers]`."""
    inputs = [keras.Input(array.shape[1:], dtype=array.dtype.name) for array in table[:3]]
    h, ids, numbers = inputs
    counts = table.ids.max(axis=0) + 1
    context = models.embedded(keras.ops.add(ids, counts.cumsum() - counts), int(counts.sum()))
    if numbers.shape[1]:
        context = layers.Concatenate()([context, numbers])
    (*hidden, last), dynamic = NETWORKS[name]
    for kind in hidden:
        h = layers.ReLU()(models.layer(kind, h, context, width, dynamic))
    return keras.Model(inputs, models.layer(last, h, context, 1, dynamic))


def _network_learner(name: str, table: Table, steps: int) -> Learner:
    train = table.part == TRAIN
    seen, held_out = ([array[rows] for array in table[:3]] for rows in (train, ~train))
    epochs = max(round(steps * BATCH / train.sum()), 1)

    @functools.cache
    def trainer() -> Trainer:
        build = functools.partial(network, name, table)
        budget = network("concat", table, WIDTH).count_params()
        width = models.matched_width(lambda width: build(width).count_params(), budget)
        decay = keras.Variable(0.0, trainable=False)
        adam = functools.partial(keras.optimizers.Adam, weight_decay=decay)
        return Trainer(lambda: build(width), "mse", adam)

    def learn(run: Run) -> tuple[np.ndarray, dict[str, float]]:
        rate, penalty = run.settings["rate"], run.settings["penalty"]
        schedule = Schedule(epochs, BATCH, rate, weight_decay=penalty)
        if run.settings["regime"] != "plain Adam":
            schedule = replace(schedule, decay="cosine")
        seconds = trainer().fit(seen, table.y[train], schedule, run.seed)
        return trainer().predict(held_out), {"parameters": trainer().parameters, "seconds": seconds}

    return learn


def _boosting_learner(table: Table, trees: int) -> Learner:
    values, y = np.hstack([table.ids, table.x, table.numbers]), table.y[:, 0]
    train, validation = table.part == TRAIN, table.part == VALIDATION

    @functools.cache  # no seed changes it
    def fit(rate: float, penalty: float) -> tuple[np.ndarray, dict[str, float]]:
        start = time.perf_counter()
        model = HistGradientBoostingRegressor(
            learning_rate=rate,
            l2_regularization=penalty,
            max_iter=trees,
            categorical_features=list(range(table.ids.shape[1])),
            early_stopping=True,
            n_iter_no_change=20,
        ).fit(values[train], y[train], X_val=values[validation], y_val=y[validation])
        return model.predict(values[~train])[:, None], {"seconds": time.perf_counter() - start}

    return lambda run: fit(run.settings["rate"], run.settings["penalty"])


def _final_runs(title: str, table: Table, model: str, effort: Effort) -> Iterator[pd.DataFrame]:
    """Yield each regime's runs at the setting that was best on validation, with the first seed."""
    steps, seeds = (50, 2) if effort.quick else (STEPS, SEEDS)
    kind = "boosting" if model == "boosting" else "network"
    if kind == "boosting":
        learn = _boosting_learner(table, steps // 5)
    else:
        learn = _network_learner(model, table, steps)
    options = replace(effort.options, out=effort.options.out / f"tables-{keras.backend.backend()}")
    held_out = table.part != TRAIN

    def measure(run: Run) -> dict[str, float]:
        predicted, costs = learn(run)
        squares, part = np.square(predicted - table.y[held_out]), table.part[held_out]
        validation, test = (math.sqrt(squares[part == each].mean()) for each in (VALIDATION, TEST))
        return {"validation_rmse": validation, "rmse": test, "parameters": math.nan, **costs}

    def rows_of(settings: list[dict[str, Any]], seeds: range) -> pd.DataFrame:
        runs = [Run(setting, model, seed) for setting in settings for seed in seeds]
        wanted = pd.DataFrame(run.identity for run in runs)
        return wanted.merge(run_grid(options, runs, measure, {"regimes": REGIMES}))

    for regime, grids in REGIMES.items():
        settings = [
            {"table": title, "regime": regime, "rate": rate, "penalty": penalty}
            for rate, penalty in itertools.product(*grids[kind])
        ]
        errors = rows_of(settings, range(1)).validation_rmse.fillna(math.inf)
        yield rows_of([settings[errors.argmin()]], range(seeds))


def suite(effort: Effort) -> Iterator[Row]:
    """A row's time is that of a whole training. Each run is kept, so the suite resumes."""
    found = public_tables.load(effort.options.data, TABLES[: 1 if effort.quick else None])
    tables = [(title, scaled(table)) for title, table in found.items()]
    names = ["concat", "residual", "boosting"] if effort.quick else [*NETWORKS, "boosting"]
    results = pd.concat(
        runs for pair in tables for name in names for runs in _final_runs(*pair, name, effort)
    )
    for regime, rows in results.groupby("regime", sort=False):
        for title, own in [*rows.groupby("table", sort=False), ("geometric mean", rows)]:
            yield from compared(f"{regime}: {title}", own)


def compared(
    case: str, runs: pd.DataFrame, against: str = "concat", error: str = "rmse"
) -> Iterator[Row]:
    """Yield each model's error over a peer's: a geometric mean, paired by table and seed."""
    runs = runs.set_index(["table", "seed"])
    peer = runs[runs.model == against]
    for name, own in runs.groupby("model", sort=False):
        ratio = ratio_interval(own[error], peer[error])
        columns = ("error_ratio", "error_low", "error_high", "diverged")
        extras = {error: own[error].mean(), **dict(zip(columns, ratio, strict=True))}
        seconds = own.seconds.align(peer.seconds, join="inner")
        yield Row.timed(case, str(name), *seconds, weights=own.parameters.mean(), extras=extras)
