"""Timing functions that predict, on a given number of threads."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from ..timing import Contender, Effort, Row, race
from .networks import Predict

BATCHES = (1, 256)
# A call on one sample takes microseconds, so it is timed this many times as often.
SINGLE_SAMPLE_CALLS = 20


def race_predictions(
    case: str,
    predictors: Mapping[str, Predict],
    x: np.ndarray,
    batch: int,
    threads: int,
    effort: Effort,
) -> list[Row]:
    """Time each function on batches of `x`, whose length must be a multiple of `batch`."""
    contenders = {name: _cycling(predict, x, batch) for name, predict in predictors.items()}
    calls = effort.calls * (SINGLE_SAMPLE_CALLS if batch == 1 else 1)
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        with threadpool_limits(threads, "blas"):
            return race(case, contenders, replace(effort, calls=calls))
    finally:
        numba.set_num_threads(before)


def _cycling(predict: Predict, x: np.ndarray, batch: int) -> Contender:
    """Each call takes the next batch: one repeated sample would teach the branch predictor."""
    batches = itertools.cycle(np.split(x, len(x) // batch))
    return Contender(lambda: predict(next(batches)))
