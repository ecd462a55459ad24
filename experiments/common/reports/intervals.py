"""95% intervals: over seeds, and over both seeds and test rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats


class Interval(NamedTuple):
    """A mean and its interval. The ends are NaN if the values do not vary."""

    mean: float
    low: float = math.nan
    high: float = math.nan
    diverged: int = 0

    @property
    def has_ends(self) -> bool:
        return not math.isnan(self.low)

    @property
    def within_noise(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def decimals(self) -> int:
        """Enough to show the margin to two significant digits."""
        margin = (self.high - self.low) / 2 or abs(self.mean) / 100 or 1
        return max(1 - math.floor(math.log10(margin)), 0)

    def format(self, digits: int, scale: float = 1, sign: str = "") -> str:
        """Return text such as `0.31 (0.10 to 0.52)`, with enough digits to tell the ends apart."""
        while 0 < (self.high - self.low) * scale < 10**-digits:
            digits += 1
        mean, low, high = (f"{value * scale:{sign}.{digits}f}" for value in self[:3])
        text = f"{mean} ({low} to {high})" if self.has_ends else mean.replace(f"{sign}nan", "none")
        return f"{text}, without {self.diverged} diverged seed(s)" if self.diverged else text


def interval(values: ArrayLike) -> Interval:
    """Return Student's interval for the mean of `values`. It counts those that are not finite."""
    given = np.asarray(values, float)
    sample = given[np.isfinite(given)]
    mean, margin = float(sample.mean()) if len(sample) else math.nan, math.nan
    # Scores come in steps, so a few can be equal by luck. That does not make them certain.
    if len(sample) > 1 and np.ptp(sample) > 1e-5 * np.abs(sample).max():
        margin = float(stats.t.ppf(0.975, len(sample) - 1) * stats.sem(sample))
    return Interval(mean, mean - margin, mean + margin, len(given) - len(sample))


def paired_interval(results: pd.DataFrame, metric: str, model: str, other: str) -> Interval:
    """Return the interval of `model` minus `other` over their common seeds, for one setting."""
    ours, theirs = (results[results.model == n].set_index("seed")[metric] for n in (model, other))
    ours, theirs = ours.astype(float).align(theirs.astype(float), join="inner")
    return interval(ours - theirs)


def over_rows(terms: Sequence[np.ndarray], clusters: np.ndarray, step: float = 0.0) -> Interval:
    """Add up the means of `terms`, allowing for the luck of both the test rows and the seeds.

    Args:
        terms: Each holds a score per run and test row. They share the rows but not the runs.
        clusters: A number per test row. Rows that share one may depend on each other.
        step: The score of a right answer, if scores are all or nothing. It keeps a perfect score
            or a handful of disagreements from looking certain.
    """
    by_row = np.sum([term.mean(axis=0) for term in terms], axis=0)
    rows, mean = len(by_row), float(by_row.mean())
    _, members = np.unique(clusters, return_inverse=True)
    sizes = np.bincount(members)
    # The jackknife over clusters stays reliable when they are few or uneven.
    shifts = np.bincount(members, by_row - mean) / (rows - sizes)
    even_clusters = rows**2 / (sizes**2).sum()  # a few large clusters count as few
    parts = [((len(sizes) - 1) * shifts.var() + 2 * (step / rows) ** 2, max(even_clusters - 1, 1))]
    for term in terms:
        if (runs := len(term)) > 1:
            parts.append((term.mean(axis=1).var(ddof=1) / runs, runs - 1))
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return Interval(mean, mean, mean)
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in parts)  # Satterthwaite
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))
    return Interval(mean, mean - margin, mean + margin)
