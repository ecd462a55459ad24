"""The estimators against scikit-learn's gradient boosting, all with their defaults."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from dynamic_kernels.sklearn import DynamicClassifier, DynamicRegressor

from ...common.harness.runner import Run, run_grid
from ..settings import TEST
from . import public_tables
from .public_tables import READERS, TUNED_ON, Table
from .tables import compared
from .timing import Effort, Row

SEEDS = 3
MODELS = ("boosting", "concat", "dynamic")
# Boosting splits on no more categories than this, so wider columns are target-encoded for it.
MOST_CATEGORIES = 255


def estimator(name: str, table: Table, seed: int, quick: bool) -> BaseEstimator:
    classifies = table.y.dtype == "category"
    if name != "boosting":
        kind = DynamicClassifier if classifies else DynamicRegressor
        brief: dict[str, Any] = {"max_epochs": 1} if quick else {}
        return kind(table.context if name == "dynamic" else None, **brief, random_state=seed)
    counts = table.rows.select_dtypes("category").nunique()
    wide = TargetEncoder(target_type="auto" if classifies else "continuous")
    encoder = ColumnTransformer(
        [("wide", wide, list(counts.index[counts > MOST_CATEGORIES]))], remainder="passthrough"
    )
    trees = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
    np.random.seed(seed)  # the encoder's folds
    return make_pipeline(encoder.set_output(transform="pandas"), trees(random_state=seed))


def suite(effort: Effort) -> Iterator[Row]:
    """A row's time is that of a whole `fit`. Each run is kept, so the suite resumes."""
    tables = public_tables.load(effort.options.data, list(READERS)[: 1 if effort.quick else None])

    def measure(run: Run) -> dict[str, float]:
        table = tables[run.settings["table"]]
        test = table.part == TEST
        rows = np.random.default_rng(run.seed).permutation(np.flatnonzero(~test))[: table.most_rows]
        model, start = estimator(run.model, table, run.seed, effort.quick), time.perf_counter()
        model.fit(table.rows.iloc[rows], table.y[rows])
        seconds, x, y = time.perf_counter() - start, table.rows[test], table.y[test]
        if y.dtype == "category":
            error = metrics.log_loss(y, model.predict_proba(x), labels=model.classes_)
        else:
            error = metrics.root_mean_squared_error(y, model.predict(x))
        return {"error": error, "rows": len(rows), "seconds": seconds, "parameters": np.nan}

    seeds, names = (range(2), MODELS[::2]) if effort.quick else (range(SEEDS), MODELS)
    runs = [Run({"table": t}, name, seed) for seed in seeds for t in tables for name in names]
    folder = effort.options.out / f"estimators-log-loss-{keras.backend.backend()}"
    conditions = {"defaults": DynamicRegressor().get_params()}
    results = run_grid(replace(effort.options, out=folder), runs, measure, conditions)
    tuned = results.table.isin(TUNED_ON)
    for title, half in (("defaults chosen on", results[tuned]), ("held apart", results[~tuned])):
        parts: list[tuple[object, pd.DataFrame]] = [*half.groupby("table", sort=False)]
        for name, own in parts + [("geometric mean", half)] * bool(parts):
            yield from compared(f"{title}: {name}", own, "boosting", "error")
    yield from compared("all tables: geometric mean", results, "boosting", "error")
    if not effort.quick:
        networks = results[results.model.isin(MODELS[1:])]
        yield from compared("networks alone: geometric mean", networks, "concat", "error")
