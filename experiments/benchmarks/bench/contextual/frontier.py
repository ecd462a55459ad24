"""Test accuracy against compiled time: contextual layers, narrower ones and pruned ones."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

import contextual_neurons as cn

from ....common.harness.training import accuracy
from ..timing import Effort, Row
from . import networks, training
from .layer import BATCHES, race_predictions
from .task import Part
from .training import Trained

TIMED_ROWS = 1024


def suite(effort: Effort) -> Iterator[Row]:
    """Yield the frontier at each batch size."""
    recipe = training.QUICK if effort.quick else training.FULL
    models = list(training.trained(recipe, effort.options))
    results = pd.DataFrame(
        record
        for seed, own in itertools.groupby(models, lambda trained: trained.seed)
        for record in _measure(list(own), recipe.task(seed).test, effort)
    )
    for batch, rows in results.groupby("batch"):
        yield from summarize(f"frontier, batch {batch}, 1 thread", rows)


def _measure(models: list[Trained], test: Part, effort: Effort) -> Iterator[dict[str, object]]:
    """Yield a record for each of one seed's networks, each way to run it and each batch size."""
    predictors, records = {}, {}
    for network, seed, model, seconds in models:
        read = cn.activity(model, test.x).read.item() if network.is_contextual else network.read
        for runtime, predict in networks.runtimes(network, model).items():
            predictors[f"{network} {runtime}"] = predict
            records[f"{network} {runtime}"] = {
                "network": str(network),
                "runtime": runtime,
                "seed": seed,
                "rival": not network.is_contextual,
                "accuracy": accuracy(predict(test.x), test.y),
                "read": read,
                "training_seconds": seconds,
            }
    for batch in BATCHES:
        for row in race_predictions("", predictors, test.x[:TIMED_ROWS], batch, 1, effort):
            yield {**records[row.contender], "batch": batch, "ms": row.ms}


def summarize(case: str, results: pd.DataFrame) -> Iterator[Row]:
    """Yield each network in its quickest runtime: a mean over the seeds, with their range."""
    times = results.groupby(["network", "runtime"], sort=False).ms.mean()
    quickest = times.groupby("network", sort=False).idxmin()
    runs = results.set_index(["network", "runtime"]).sort_index()
    chosen = {key: runs.loc[[key]].set_index("seed") for key in quickest}
    rivals = pd.concat(chosen.values()).query("rival")
    peer = next(iter(chosen.values()))
    for (network, runtime), own in chosen.items():
        extras = {
            **_with_range("accuracy", own.accuracy),
            "read": own.read.mean(),
            "training_seconds": own.training_seconds.mean(),
        }
        if not own.rival.any():
            theirs = [time_to_reach(own.accuracy[seed], rivals.loc[[seed]]) for seed in own.index]
            extras |= _with_range("against_rivals", own.ms / theirs)
        seconds = (own.ms / 1000).align(peer.ms / 1000, join="inner")
        yield Row.timed(case, f"{network} ({runtime})", *seconds, extras=extras)


def _with_range(name: str, values: pd.Series) -> dict[str, float]:
    return {name: values.mean(), f"{name}_low": values.min(), f"{name}_high": values.max()}


def time_to_reach(accuracy: float, rivals: pd.DataFrame) -> float:
    """Return the least time in which the rivals reach an accuracy.

    Between two rivals the logarithm of the time is interpolated. An accuracy that none reaches
    gets the time of the most accurate, which favours the rivals.
    """
    rivals = rivals.sort_values("ms")
    best = rivals[rivals.accuracy > rivals.accuracy.cummax().shift(fill_value=-np.inf)]
    return float(np.exp(np.interp(accuracy, best.accuracy, np.log(best.ms))))
