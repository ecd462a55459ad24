"""Geometric means of errors and of their ratios, for the benchmarks' reports."""

import numpy as np
import pandas as pd

from ..common.reports.intervals import Interval, interval


def geometric_mean(values: pd.Series) -> float:
    """Return NaN if any value is NaN, so that a run that diverged is not hidden."""
    return float(np.exp(np.log(values.to_numpy(float)).mean()))


def with_range(by_seed: pd.Series, pattern: str) -> str:
    """Format the geometric mean, with the lowest and highest seed if there are several."""
    mean = format(geometric_mean(by_seed), pattern)
    if len(by_seed) == 1:
        return mean
    return f"{mean} ({min(by_seed):{pattern}} to {max(by_seed):{pattern}})"


def ratio_interval(ours: pd.Series, theirs: pd.Series) -> Interval:
    """Return the interval, over the index's level `seed`, of the mean ratio of paired errors."""
    ours, theirs = ours.astype(float).align(theirs.astype(float), join="inner")
    logs = interval(np.log(ours / theirs).groupby("seed").mean(skipna=False))
    return Interval(np.exp(logs.mean), np.exp(logs.low), np.exp(logs.high), logs.diverged)
