"""The grid of the COVID experiment, and how one run is scored."""

import dataclasses
import functools
import time
from collections.abc import Iterator

import numpy as np

from ...common.errors import InputError
from ...common.harness.runner import Run, fingerprint, grid, reused, run_grid
from . import baselines, data, networks, report
from .settings import BASELINES, MODELS, NETWORK_KINDS, PER_STATE_MODELS, RECIPES, Options
from .windows import WINDOW_DAYS, Windows, holdout_folds, split


def run(options: Options) -> None:
    """Run the grid that the flags describe, and report it."""
    runs = _plan(options)
    states = data.load(options.data)
    if options.holdout_states and options.holdout_states >= len(states.growth):
        raise InputError(
            f"--holdout-states must leave some of the {len(states.growth)} states to train on, "
            f"got {options.holdout_states}"
        )
    scorer = Scorer(options, states)
    conditions = {
        "holdout_states": options.holdout_states,
        "data": fingerprint(*scorer.series, states.statistics),
        "training": {k: dataclasses.asdict(v) for k, v in RECIPES[options.recipe].items()},
    }
    report.write(options, run_grid(options, runs, scorer.measure, conditions), states, scorer.test)


def _plan(options: Options) -> list[Run]:
    unfit = [model for model in options.models or () if model in PER_STATE_MODELS]
    if options.holdout_states and unfit:
        raise InputError(f"{unfit[0]} is fitted per state, so it cannot go with --holdout-states")
    pooled_only = options.quick or options.holdout_states
    models = options.models or [m for m in MODELS if not (pooled_only and m in PER_STATE_MODELS)]
    runs = grid([m for m in models if m in BASELINES], options.seeds, network=[None], hidden=[None])
    for kind in options.network or (["ffn"] if options.quick else NETWORK_KINDS):
        # By default skip the LSTM for `context`, which ignores it, and for `per_state` (too slow).
        skipped = ("context", "per_state") if kind == "lstm" and not options.models else ()
        names = [m for m in models if m not in (*BASELINES, *skipped)]
        depths = options.hidden or ([1] if options.quick else [1, 3, 5])
        runs += grid(names, options.seeds, network=[kind], hidden=depths)
    return runs


class Scorer:
    """Trains a run's model, or models, and scores one forecast for every test window."""

    def __init__(self, options: Options, states: data.States) -> None:
        self.options = options
        self.context = networks.contexts(states.statistics)
        self.series = [growth.to_numpy() for growth in states.growth.values()]
        self.train, self.test = split(self.series, options.validation)
        self._arima = functools.cache(self._fit_arima)  # it is the same for every seed

    def measure(self, run: Run) -> dict[str, float]:
        """Return the run's metrics. The first seed's forecasts are kept for the plots."""
        forecast, seconds, parameters = np.full(len(self.test.target), np.nan), 0.0, 0
        for train_rows, test_rows in self._folds(run):
            forecast[test_rows], spent, parameters = self._forecast(
                run, self.train[train_rows], self.test[test_rows]
            )
            seconds += spent
        if run.seed == self.options.seed:
            report.save_forecast(self.options.out, run, forecast)
        mae = float(np.abs(forecast - self.test.target).mean())
        return {
            "mae": mae,
            "paper_score": 1000 * mae**0.5,
            "parameters": parameters * (len(self.series) if run.model in PER_STATE_MODELS else 1),
            "seconds": round(seconds, 3),
        }

    def _folds(self, run: Run) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield which training windows each model learns from, and which test windows it gets."""
        if run.model == "per_state":
            for state in range(len(self.series)):
                yield self.train.state == state, self.test.state == state
        elif self.options.holdout_states:
            for held_out in holdout_folds(len(self.series), self.options.holdout_states, run.seed):
                yield ~np.isin(self.train.state, held_out), np.isin(self.test.state, held_out)
        else:
            yield np.ones_like(self.train.state, bool), np.ones_like(self.test.state, bool)

    def _forecast(self, run: Run, train: Windows, test: Windows) -> tuple[np.ndarray, float, int]:
        """Return the forecasts, the seconds of training and the number of parameters."""
        if run.model == "persistence":
            return baselines.persistence(test), 0.0, 0
        if run.model == "ar":
            start = time.perf_counter()
            return baselines.autoregression(train, test), time.perf_counter() - start, WINDOW_DAYS
        if run.model in BASELINES:
            return self._arima(run.model == "arima_in_sample")
        kind, hidden = run.settings["network"], run.settings["hidden"]
        recipe = RECIPES[self.options.recipe][kind]
        schedule = recipe.schedule.lasting(self.options.epochs)
        if run.model == "concat" and recipe.concat_rate:
            schedule = dataclasses.replace(schedule, learning_rate=recipe.concat_rate)
        recipe = dataclasses.replace(recipe, schedule=schedule)
        trainer = reused(networks.trainer, run.model, kind, hidden, self.context.shape[1], recipe)
        forecast, seconds = networks.forecast(trainer, recipe, self.context, train, test, run.seed)
        return forecast, seconds, trainer.parameters

    def _fit_arima(self, in_sample: bool) -> tuple[np.ndarray, float, int]:
        start = time.perf_counter()
        forecast = baselines.arima(self.series, self.test, in_sample)
        lags, _, error_lags = baselines.ARIMA_ORDER
        return forecast, time.perf_counter() - start, lags + error_lags
