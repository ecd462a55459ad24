"""Which run a model needs next, given the results so far. Only validation errors count."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.harness.runner import Run
from .. import search
from ..ratios import geometric_mean
from .settings import FIRST_RATE, MOST_DOUBLINGS, SEARCH_DIVISOR, Options

SEARCH, FINAL = "search", "final"


class Entry(NamedTuple):
    """One model of one width on one device."""

    dataset: str
    units: int
    model: str

    def rows(self, results: pd.DataFrame, stage: str) -> pd.DataFrame:
        if results.empty:
            return results
        wanted = {**self._asdict(), "stage": stage}
        return results[(results[list(wanted)] == pd.Series(wanted)).all(axis=1)]


class Choice(NamedTuple):
    encoder: bool
    doublings: int

    @classmethod
    def of(cls, row: pd.Series) -> "Choice":
        return cls(bool(row.encoder), round(math.log2(row.rate / FIRST_RATE)))

    @property
    def rate(self) -> float:
        return FIRST_RATE * 2.0**self.doublings


def validation_error(rows: pd.DataFrame) -> pd.Series:
    """Seen and unseen settings count alike. A run that diverged comes last."""
    return np.sqrt(rows.validation_seen * rows.validation_unseen).fillna(math.inf)


def mean_error(rows: pd.DataFrame) -> float:
    return geometric_mean(validation_error(rows))


def standing(final: pd.DataFrame) -> pd.DataFrame:
    """Of each entry's final runs, those of the choice that is best on validation."""
    if final.empty:
        return final
    chosen = ["encoder", "rate", "steps"]
    entries = (rows.groupby(chosen) for _, rows in final.groupby(list(Entry._fields)))
    return pd.concat(min((rows for _, rows in choices), key=mean_error) for choices in entries)


def untried(errors: dict[Choice, float]) -> list[Choice]:
    """The choices to try next. None are left once the best has a worse rate on each side.

    The encoder is tried at the best rate without it and at half that, and goes on if it wins.
    """

    def around(best: Choice, offsets: tuple[int, ...]) -> list[Choice]:
        tried = {each.doublings for each in errors if each.encoder == best.encoder}
        near = search.untried(tried, best.doublings, offsets, MOST_DOUBLINGS)
        return [Choice(best.encoder, doublings) for doublings in near]

    plain = min((each for each in errors if not each.encoder), key=errors.__getitem__, default=None)
    if plain is None:
        return around(Choice(False, 0), (-1, 0, 1))
    return (
        around(plain, (-1, 1))
        or around(Choice(True, plain.doublings), (-1, 0))
        or around(min(errors, key=errors.__getitem__), (-1, 1))
    )


def next_runs(options: Options, entry: Entry, results: pd.DataFrame) -> list[Run]:
    """The next round of the entry's search or, after that, its missing final runs."""
    tried, errors = entry.rows(results, SEARCH), {}
    for index, row in tried.iterrows():
        errors[Choice.of(row)] = validation_error(tried)[index]
    steps = options.steps_for(entry.dataset)

    def run(stage: str, choice: Choice, steps: int, seed: int) -> Run:
        settings = {"dataset": entry.dataset, "units": entry.units, "stage": stage, "steps": steps}
        settings |= {"encoder": int(choice.encoder), "rate": choice.rate}
        return Run(settings, entry.model, seed)

    if not options.quick and (choices := untried(errors)):
        return [run(SEARCH, each, steps // SEARCH_DIVISOR, options.seed) for each in choices]
    final = entry.rows(results, FINAL)

    def done(choice: Choice, steps: int) -> pd.DataFrame:
        return final.loc[
            [i for i, row in final.iterrows() if (Choice.of(row), row.steps) == (choice, steps)]
        ]

    def missing(choice: Choice, steps: int) -> list[Run]:
        seeds = set(done(choice, steps).get("seed", ()))
        return [run(FINAL, choice, steps, seed) for seed in options.seeds if seed not in seeds]

    best = min(errors, key=errors.__getitem__, default=Choice(False, 0))
    plain = min((each for each in errors if not each.encoder), key=errors.__getitem__, default=best)
    # A choice may suit only a short run, which would be unfair to this model. So until the long
    # runs are as good as the short one, the rate is halved for as long as that helps.
    for choice in dict.fromkeys([best, plain]):
        before = math.inf
        while abs(choice.doublings) <= MOST_DOUBLINGS:
            if runs := missing(choice, steps):
                return runs
            if (error := mean_error(done(choice, steps))) > before:
                break
            if math.isfinite(error) and error <= errors.get(best, math.inf):
                return []
            choice, before = choice._replace(doublings=choice.doublings - 1), error
    # No long run is as good as the short one was, so this model may stop early.
    return missing(best, steps // SEARCH_DIVISOR) + missing(best, steps // 2)
