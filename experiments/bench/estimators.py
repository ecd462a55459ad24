"""The estimators against scikit-learn's gradient boosting, all with their defaults."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn import ensemble, metrics
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from dynamic_kernels.sklearn import DynamicClassifier, DynamicRegressor

from ..common.harness.runner import Run, run_grid
from . import public_tables
from .public_tables import READERS, TEST, TUNED_ON, Table
from .tables import compared
from .timing import Effort, Row

SEEDS, MOST_ROWS = 3, 20_000
MODELS = ("boosting", "plain", "concat", "dynamic")
# Boosting splits on no more categories than this, so wider columns are target-encoded for it.
MOST_CATEGORIES = 255


def estimator(name: str, table: Table, seed: int, quick: bool) -> BaseEstimator:
    classifies = table.y.dtype == "category"
    if name != "boosting":
        options: dict[str, dict[str, Any]]
        options = {"plain": {"members": 1, "bins": 1}, "dynamic": {"context": table.context}}
        kind = DynamicClassifier if classifies else DynamicRegressor
        brief: dict[str, Any] = {"max_epochs": 1} if quick else {}
        return kind(**options.get(name, {}), **brief, random_state=seed)
    counts = table.rows.select_dtypes("category").nunique()
    wide = TargetEncoder(target_type="auto" if classifies else "continuous")
    encoder = ColumnTransformer(
        [("wide", wide, list(counts.index[counts > MOST_CATEGORIES]))], remainder="passthrough"
    )
    trees = (
        ensemble.HistGradientBoostingClassifier
        if classifies
        else ensemble.HistGradientBoostingRegressor
    )
    np.random.seed(seed)  # the encoder's folds
    return make_pipeline(encoder.set_output(transform="pandas"), trees(random_state=seed))


def suite(effort: Effort) -> Iterator[Row]:
    """A row's time is that of a whole `fit`. Each run is kept, so the suite resumes."""
    tables = public_tables.load(effort.options.data, list(READERS)[: 1 if effort.quick else None])

    def measure(run: Run) -> dict[str, float]:
        table = tables[run.settings["table"]]
        test = table.part == TEST
        rows = np.random.default_rng(run.seed).permutation(np.flatnonzero(~test))[:MOST_ROWS]
        model, start = estimator(run.model, table, run.seed, effort.quick), time.perf_counter()
        model.fit(table.rows.iloc[rows], table.y[rows])
        seconds, x, y = time.perf_counter() - start, table.rows[test], table.y[test]
        if y.dtype == "category":
            # The root of the Brier score, which is to probabilities what the RMSE is to numbers.
            y, predicted = y == model.classes_[1], model.predict_proba(x)[:, 1]
        else:
            predicted = model.predict(x)
        error = metrics.root_mean_squared_error(y, predicted)
        return {"rmse": error, "rows": len(rows), "seconds": seconds, "parameters": np.nan}

    seeds, names = (range(2), MODELS[::3]) if effort.quick else (range(SEEDS), MODELS)
    runs = [Run({"table": t}, name, seed) for seed in seeds for t in tables for name in names]
    folder = effort.options.out / f"estimators-{keras.backend.backend()}"
    conditions = {"defaults": DynamicRegressor().get_params(), "rows": MOST_ROWS}
    results = run_grid(replace(effort.options, out=folder), runs, measure, conditions)
    tuned = results.table.isin(TUNED_ON)
    for title, half in (("defaults chosen on", results[tuned]), ("held apart", results[~tuned])):
        parts: list[tuple[object, pd.DataFrame]] = [*half.groupby("table", sort=False)]
        for name, own in parts + [("geometric mean", half)] * bool(parts):
            yield from compared(f"{title}: {name}", own, "boosting")
    yield from compared("all tables: geometric mean", results, "boosting")
    if not effort.quick:
        networks = results[results.model.isin(MODELS[2:])]
        yield from compared("networks alone: geometric mean", networks, "concat")
