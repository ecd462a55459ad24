"""The classical rivals, from EZyRB: POD, with radial basis functions or a Gaussian process."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from ezyrb import GPR, POD, RBF
from sklearn.gaussian_process import kernels
from sklearn.model_selection import KFold

from .data import Runs

FOLDS = 10
# The share of the snapshots' energy that POD drops.
DROPPED = (0.3, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 0.0)
SMOOTHINGS = (0, 1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 1000)
# Beyond these shapes the kernels tend to the scale-free ones, or to polynomials.
SHAPES = tuple(2.0 ** np.arange(-6, 8))
SCALE_FREE = ("linear", "thin_plate_spline", "cubic", "quintic")
SHAPED = ("gaussian", "multiquadric", "inverse_quadratic")
SMOOTHNESS = (0.5, 1.5, 2.5, math.inf)
MOST_FITTED = 30

# A description, and a function that makes the model.
Candidate = tuple[str, Callable[[], Any]]


def _radial(z: np.ndarray, coefficients: np.ndarray) -> Iterator[Candidate]:
    forms = [*itertools.product(SCALE_FREE, [1.0]), *itertools.product(SHAPED, SHAPES)]
    for (kernel, shape), smoothing in itertools.product(forms, SMOOTHINGS):
        label = f"{kernel}, shape {shape:g}, smoothing {smoothing:g}"
        yield label, functools.partial(RBF, kernel, smoothing, epsilon=shape)


def _gaussian(z: np.ndarray, coefficients: np.ndarray) -> Iterator[Candidate]:
    """Fit the noise and a length per parameter, by marginal likelihood on the leading modes."""
    counts = {min(_rank(coefficients, dropped), MOST_FITTED) for dropped in (1e-2, 1e-4, 0)}
    for nu, count in itertools.product(SMOOTHNESS, sorted(counts)):
        matern = kernels.Matern(np.ones(z.shape[1]), (1e-3, 1e4), nu=nu)
        kernel = kernels.ConstantKernel(1, (1e-5, 1e8)) * matern
        fitted = GPR(kernel + kernels.WhiteKernel(1e-3, (1e-12, 10)), False, 0)
        fitted.fit(z, coefficients[:, :count] / coefficients[:, 0].std())
        found = fitted.model.kernel_
        found.set_params(**{f"{each.name}_bounds": "fixed" for each in found.hyperparameters})
        yield f"Matérn {nu}, fitted on {count} modes", functools.partial(GPR, found, False, 0)


def _modes(snapshots: np.ndarray) -> np.ndarray:
    pod = POD("svd", rank=-1)
    pod.fit(snapshots.T)
    return pod.modes


def _rank(coefficients: np.ndarray, dropped: float) -> int:
    tail = np.cumsum(np.square(coefficients).sum(axis=0)[::-1])[::-1]
    return int(np.sum(tail > dropped * tail[0]))


def predict(kind: str, logs: bool, runs: Runs, queries: np.ndarray) -> tuple[np.ndarray, str]:
    """Choose by cross-validation, fit on all runs, and return the predictions and the choice.

    With `logs`, each parameter that is positive and spans a decade is taken as its logarithm.
    """
    given, count = np.r_[runs.parameters, queries], len(runs.parameters)
    wide = logs & (given.min(axis=0) > 0) & (given[:count].max(0) > 10 * given[:count].min(0))
    given[:, wide] = np.log(given[:, wide])
    span = np.ptp(given[:count], axis=0)
    z, asked = np.split((given - given[:count].min(axis=0)) / np.where(span, span, 1), [count])
    mean, deviation = runs.snapshots.mean(axis=0), runs.snapshots.std(axis=(0, 1))
    modes = _modes(flat := ((runs.snapshots - mean) / deviation).reshape(count, -1))
    coefficients, folds = flat @ modes, []
    for train, held in KFold(FOLDS, shuffle=True, random_state=0).split(z):
        # Each fold has its own modes, or dropping those of the held-out runs would seem to pay.
        own = coefficients @ _modes(coefficients[train])
        folds.append((train, held, own, [_rank(own[train], share) - 1 for share in DROPPED]))

    def validated(candidate: Candidate) -> tuple[float, float]:
        errors = np.zeros(len(DROPPED))
        for train, held, own, last in folds:
            try:
                (model := candidate[1]()).fit(z[train], own[train])
            except ValueError:  # a singular matrix, or too few runs for the kernel's polynomial
                return math.inf, 0
            change = np.square(model.predict(z[held]) - own[held]) - np.square(own[held])
            errors += np.nan_to_num(np.cumsum(change.sum(axis=0))[last], nan=math.inf)
        return errors.min(), DROPPED[errors.argmin()]

    with warnings.catch_warnings(action="ignore"):  # many candidates fit badly, and warn
        candidates = (_radial if kind == "rbf" else _gaussian)(z, coefficients)
        (_, dropped), (label, make) = min(
            ((validated(c), c) for c in candidates), key=lambda x: x[0]
        )
        (model := make()).fit(z, coefficients[:, : (rank := _rank(coefficients, dropped))])
    values = model.predict(asked).reshape(len(asked), rank) @ modes[:, :rank].T
    return values.reshape(-1, *mean.shape) * deviation + mean, f"{label}, {rank} modes"
