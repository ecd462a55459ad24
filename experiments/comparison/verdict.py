"""Say in a sentence what the test rows show. Validation picks which models are compared."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..common import migration
from ..common.harness.names import FACTORED
from ..common.reports.intervals import Interval, over_rows
from .settings import WITHOUT_CONTEXT


@dataclass(frozen=True)
class Outcome:
    """A model's scores by run and test row; `shuffled` gives each row another row's context."""

    name: str
    validation: float
    test: np.ndarray
    shuffled: np.ndarray

    @property
    def kind(self) -> str:
        return migration.model_kind(self.name)


def best(outcomes: Sequence[Outcome], names: Collection[str], metric: str) -> Outcome | None:
    """Return the one of `names` with the best validation score. The first wins a tie."""
    choose = max if metric == "accuracy" else min
    candidates = [outcome for outcome in outcomes if outcome.kind in names]
    return choose(candidates, key=lambda outcome: outcome.validation, default=None)


def _others(outcomes: Sequence[Outcome], names: Collection[str]) -> set[str]:
    return {outcome.kind for outcome in outcomes} - set(names)


@dataclass(frozen=True)
class Judge:
    """Compares scores on the test rows, whose `clusters` come from the split."""

    metric: str
    clusters: np.ndarray

    @property
    def _step(self) -> float:
        return 100.0 if self.metric == "accuracy" else 0.0

    def score(self, scores: np.ndarray) -> Interval:
        found = over_rows([scores], self.clusters, self._step)
        return Interval(found.mean, max(found.low, 0), min(found.high, self._step or math.inf))

    def gain(self, ours: np.ndarray, theirs: np.ndarray) -> Interval:
        """Return by how much `ours` is better, row by row."""
        sign = 1 if self.metric == "accuracy" else -1
        return over_rows([sign * ours, -sign * theirs], self.clusters, self._step)

    def on_context(self, outcomes: Sequence[Outcome]) -> str:
        ours = best(outcomes, _others(outcomes, WITHOUT_CONTEXT), self.metric)
        theirs = best(outcomes, WITHOUT_CONTEXT, self.metric)
        if ours is None or theirs is None:
            return "None: that takes a model with context and one without, such as x."
        gain = self.gain(ours.test, theirs.test)
        gap = self._describe(gain)
        evidence = f"{ours.name}, the best model with it, {gap} {theirs.name}, the best without"
        if gain.high < 0:
            return f"Context does not help here: {evidence}."
        if gain.low <= 0:
            return f"Context makes no clear difference: {evidence}."
        # A model may win by its architecture alone. If so, the wrong context serves it as well.
        if self.gain(ours.test - ours.shuffled, np.zeros_like(ours.test)).low <= 0:
            return f"Context may not be what helps: {evidence}, but does as well with it shuffled."
        return f"Context helps: {evidence}."

    def on_dynamic_kernels(self, outcomes: Sequence[Outcome]) -> str | None:
        ours = best(outcomes, FACTORED, self.metric)
        theirs = best(outcomes, _others(outcomes, FACTORED), self.metric)
        if ours is None or theirs is None:
            return None
        gain = self.gain(ours.test, theirs.test)
        finding = "win" if gain.low > 0 else "lose" if gain.high < 0 else "make no clear difference"
        return (
            f"Dynamic kernels {finding}: {ours.name} {self._describe(gain)} {theirs.name}, "
            "the best other model."
        )

    def _describe(self, gain: Interval) -> str:
        better = gain.mean >= 0
        values = (gain.mean, gain.low, gain.high) if better else (-gain.mean, -gain.high, -gain.low)
        size, low, high = (f"{value:.{gain.decimals}f}" for value in values)
        bounds = f"(95% interval {low} to {high})"
        if self.metric == "accuracy":
            return f"is {size} points {'more' if better else 'less'} accurate {bounds} than"
        return f"has an MAE {size} {'lower' if better else 'higher'} {bounds} than"
