"""Forecasts that need no network. Each returns a value per test window."""

import warnings
from collections.abc import Sequence

import numpy as np
from statsmodels.tsa.arima.model import ARIMA

from .windows import Windows

ARIMA_ORDER = (1, 1, 0)
# The likelihood's optimizer stalls on numbers as small as the daily growth.
ARIMA_UNIT = 1e-3


def persistence(test: Windows) -> np.ndarray:
    """Forecast that tomorrow equals today."""
    return test.history[:, -1]


def autoregression(train: Windows, test: Windows) -> np.ndarray:
    """Forecast with one least-squares fit to the scaled windows of all states."""
    # An intercept would be dominated by the huge scaled targets that follow windows of zeros.
    weights = np.linalg.lstsq(train.scaled_history, train.target / train.scale, rcond=None)[0]
    return test.history @ weights


def arima(series: Sequence[np.ndarray], test: Windows, in_sample: bool) -> np.ndarray:
    """Forecast a day ahead with an ARIMA per state. `in_sample` fits it to the test days too."""
    forecast = np.empty(len(test.target))
    for state in np.unique(test.state):
        rows = test.state == state
        days = test.day[rows]
        values = series[state][: days.max() + 1] / ARIMA_UNIT
        with warnings.catch_warnings(action="ignore"):  # about starting values, once per state
            known = ARIMA(values if in_sample else values[: days.min()], order=ARIMA_ORDER)
            fitted = known.fit(cov_type="none").apply(values)
        forecast[rows] = fitted.fittedvalues[days] * ARIMA_UNIT
    return forecast
