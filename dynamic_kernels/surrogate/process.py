"""The classical model: a Gaussian process between snapshots, with one kernel for all points."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

from .arrays import parts


def _matern_3(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    decay = np.exp(-(r := np.sqrt(3 * squared)))
    return (1 + r) * decay, -1.5 * decay


def _matern_5(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    decay = np.exp(-(r := np.sqrt(5 * squared)))
    return (1 + r + r * r / 3) * decay, -5 / 6 * (1 + r) * decay


def _cauchy(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (value := 1 / (1 + squared / 2)), -value * value / 2


def _gaussian(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # The floor keeps clear of subnormal numbers, which are slow.
    return (value := np.exp(np.maximum(-squared / 2, -100))), -value / 2


# From a squared distance to the covariance and its slope, the roughest kernel first.
KERNELS: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    "Matérn 3/2": _matern_3,
    "Matérn 5/2": _matern_5,
    "Cauchy": _cauchy,
    "Gaussian": _gaussian,
}
# A kernel's lengths are fitted on no more settings than this, and gaps filled in such blocks.
MOST_AT_ONCE = 400
# Added to the diagonal for each setting, so that rounding cannot break Cholesky's method.
_JITTER = 1e-14
# The spacing of the grid in `shares`, in length scales.
_GRID = 2.0**-16


@dataclass(frozen=True, eq=False)
class Warp:
    """Maps each parameter's range to 0 to 1, a positive one through a power (Box and Cox)."""

    low: np.ndarray
    high: np.ndarray
    power: np.ndarray

    @classmethod
    def first_guess(cls, settings: np.ndarray) -> Self:
        """The logarithm where the settings are spread more evenly under it."""
        low, high = settings.min(axis=0), settings.max(axis=0)
        linear, logarithmic = (cls(low, high, np.full(len(low), power)) for power in (1.0, 0.0))
        off = [np.abs(np.mean(warp(settings), axis=0) - 0.5) for warp in (linear, logarithmic)]
        return cls(low, high, np.where((high > 10 * low) & (off[1] < off[0]), 0.0, 1.0))

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        warped, positive = (settings - self.low) / (self.high - self.low), self.low > 0
        high, power = self.high[positive], self.power[positive]
        low, given = self.low[positive] / high, settings[:, positive] / high
        # Far outside the range it goes on in a straight line, since a power needs a positive base.
        near = np.clip(given, low / 4, 4)
        curve = special.boxcox(near, power) + near ** (power - 1) * (given - near)
        warped[:, positive] = 1 - curve / special.boxcox(low, power)
        return warped


@dataclass(frozen=True, eq=False)
class Process:
    """A Gaussian process. Its methods take the snapshots, as a row for each of its `settings`."""

    kernel: str
    warp: Warp
    # One over each parameter's length scale.
    rates: np.ndarray
    # The variance of one run, over the kernel's.
    noise: float
    settings: np.ndarray
    # How many runs each row is the mean of.
    counts: np.ndarray

    @classmethod
    def start(cls, kernel: str, settings: np.ndarray, counts: np.ndarray) -> Self:
        rates = np.full(settings.shape[1], 1.6 / settings.shape[1] ** 0.5)
        return cls(kernel, Warp.first_guess(settings), rates, 3e-4, settings, counts)

    def fitted(self, values: np.ndarray, rows: np.ndarray | None = None) -> Self:
        """With the lengths, powers and noise under which these rows are likeliest."""
        rows = np.arange(len(values)) if rows is None else rows
        rows = np.random.default_rng(0).permutation(rows)[:MOST_AT_ONCE]
        centred = values[rows] - values[rows].mean(axis=0)
        # As few columns as rows, with the same likelihood.
        variances, modes = np.linalg.eigh(centred @ centred.T)
        if variances[-1] <= 0:
            return self
        factor = modes * np.sqrt(np.maximum(variances / variances[-1], 1e-16))
        sample, width = self._on(rows), len(self.rates)
        found = optimize.minimize(
            lambda numbers: sample._with(numbers).misfit(factor, self.warp.power),
            np.r_[np.log(self.rates), self.warp.power, np.log(self.noise)],
            jac=True,
            method="L-BFGS-B",
            bounds=[(-6, 6)] * width + [(-2, 3)] * width + [(-32, 2)],
            options={"maxiter": 50, "ftol": 1e-6},
        )
        return self._with(found.x)

    def _on(self, rows: np.ndarray) -> Self:
        return replace(self, settings=self.settings[rows], counts=self.counts[rows])

    def _with(self, numbers: np.ndarray) -> Self:
        rates, power = np.split(numbers[:-1], 2)
        warp, noise = replace(self.warp, power=power), float(np.exp(numbers[-1]))
        return replace(self, rates=np.exp(rates), warp=warp, noise=noise)

    def misfit(self, values: np.ndarray, usual_power: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior per row, and its gradient by log rates, powers and log noise.

        The points count as one observation, since they are far from independent.
        """
        count, z = len(values), self.warp(self.settings) * self.rates
        covariance, slope = KERNELS[self.kernel](cdist(z, z, "sqeuclidean"))
        cholesky = self._factored(covariance)
        solved = linalg.cho_solve((cholesky, True), values, check_finite=False)
        energy = np.sum(solved * values)
        by_covariance = (_inverse(cholesky) - count / energy * (solved @ solved.T)) / 2
        pull = by_covariance * slope
        by_z = 4 * (pull.sum(axis=1)[:, None] * z - pull @ z)
        up, down = (replace(self.warp, power=self.warp.power + step) for step in (1e-4, -1e-4))
        z_by_power = (up(self.settings) - down(self.settings)) * self.rates / 2e-4
        # The prior: lengths alike, and powers near the usual ones unless runs are plenty.
        firmness = max(1, 8 * len(self.rates) / count)
        uneven, unusual = (
            np.log(self.rates) - np.log(self.rates).mean(),
            self.warp.power - usual_power,
        )
        value = count / 2 * np.log(energy) + np.log(cholesky.diagonal()).sum()
        gradient = np.r_[
            np.sum(by_z * z, axis=0) + uneven,
            np.sum(by_z * z_by_power, axis=0) + firmness * unusual,
            self.noise * np.sum(by_covariance.diagonal() / self.counts),
        ]
        return (
            value + (uneven @ uneven + firmness * unusual @ unusual) / 2
        ) / count, gradient / count

    def _factored(self, covariance: np.ndarray) -> np.ndarray:
        """Cholesky's factor, in the covariance's own memory."""
        # Adding a constant to the kernel gives the process an unknown mean.
        covariance += 1
        noise = self.noise / self.counts + _JITTER * len(covariance)
        covariance[np.diag_indices_from(covariance)] += noise
        return linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)

    def _covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        rows, columns = (self.warp(each) * self.rates for each in (first, second))
        covariance = np.empty((len(rows), len(columns)))
        for part in parts(len(rows), len(columns)):
            covariance[part] = KERNELS[self.kernel](cdist(rows[part], columns, "sqeuclidean"))[0]
        return covariance

    @functools.cached_property
    def _cholesky(self) -> np.ndarray:
        return self._factored(self._covariance(self.settings, self.settings))

    def _solve(self, values: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self._cholesky, True), values, check_finite=False)

    def shares(self, queries: np.ndarray) -> np.ndarray:
        """A prediction is these shares, which add up to 1, of the rows.

        A smooth kernel's solve magnifies rounding a millionfold, which would spoil a finite
        difference. So it is made at the nearest point of a fine grid, and continued by its slope.
        """
        z, own = (self.warp(each) * self.rates for each in (queries, self.settings))
        anchors = np.round(z / _GRID) * _GRID
        covariance, slope = KERNELS[self.kernel](cdist(own, anchors, "sqeuclidean"))
        offsets = z - anchors
        change = 2 * slope * (np.sum(anchors * offsets, axis=1) - own @ offsets.T)
        shares = (self._solve(covariance + 1) + self._solve(change)).T
        return shares + (1 - shares.sum(axis=1, keepdims=True)) / len(self.settings)

    def _explained(self, queries: np.ndarray) -> np.ndarray:
        cross = self._covariance(self.settings, queries) + 1
        return linalg.solve_triangular(self._cholesky, cross, lower=True, check_finite=False)

    def variance(self, queries: np.ndarray) -> np.ndarray:
        """The variance of a new run at each query, in units of the kernel's variance."""
        unexplained = 2 - np.sum(self._explained(queries) ** 2, axis=0)
        return np.maximum(unexplained, 0) + self.noise + _JITTER * len(self.settings)

    def joint_variance(self, queries: np.ndarray) -> np.ndarray:
        """The covariance between the queries that the settings leave."""
        explained = self._explained(queries)
        return self._covariance(queries, queries) + 1 - explained.T @ explained

    def left_out(self, units: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The shares and the variance of each unit's rows in turn, from all the other rows."""
        rows, count = np.concatenate(units), len(self.settings)
        precision = self._solve(np.equal.outer(np.arange(count), rows).astype("float64")).T
        shares, variances = [], []
        by_unit = np.split(precision, np.cumsum([len(unit) for unit in units])[:-1])
        for unit, part in zip(units, by_unit, strict=True):
            covariance = np.linalg.inv(part[:, unit])
            own = -covariance @ part
            own[:, unit] = 0
            own += (1 - own.sum(axis=1, keepdims=True)) / (count - len(unit))
            own[:, unit] = 0
            shares.append(own)
            variances.append(
                np.abs(covariance.diagonal()) + self.noise * (1 - 1 / self.counts[unit])
            )
        return np.concatenate(shares), np.concatenate(variances)

    def filled(self, values: np.ndarray, unseen: np.ndarray | None = None) -> np.ndarray:
        """With each NaN predicted from its column, though not from the rows `unseen`."""
        columns = np.flatnonzero(np.isnan(values).any(axis=0))
        if not len(columns):
            return values
        known = values[:, columns]
        if unseen is not None:
            known[unseen] = np.nan
        gaps = np.isnan(known)
        mean = np.nansum(known, axis=0) / np.maximum(np.sum(~gaps, axis=0), 1)
        known = np.where(gaps, 0, known - mean)
        for rows in _blocks(self.warp(self.settings) * self.rates, np.arange(len(values))):
            block = replace(self._on(rows), noise=max(self.noise, 1e-9))
            known[rows] = block._conditional(known[rows], gaps[rows])
        whole = values.copy()
        whole[:, columns] = np.where(np.isnan(values[:, columns]), known + mean, values[:, columns])
        return whole

    def _conditional(self, values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        precision, pull = _inverse(self._cholesky), self._solve(values)
        alike: dict[bytes, list[int]] = {}
        for column, pattern in enumerate(gaps.T):
            alike.setdefault(pattern.tobytes(), []).append(column)
        for columns in alike.values():
            rows = np.flatnonzero(gaps[:, columns[0]])[:, None]
            values[rows, columns] = -np.linalg.solve(precision[rows, rows.T], pull[rows, columns])
        return values


def gap_filler(settings: np.ndarray, counts: np.ndarray, values: np.ndarray) -> Process:
    """A process fitted to values that may hold NaN, by filling and fitting in turn."""
    process = start = Process.start("Matérn 5/2", settings, counts)
    gaps = np.isnan(values).sum(axis=0)
    if gaps.any():
        fullest = np.lexsort([np.random.default_rng(0).random(len(gaps)), gaps])
        sample = values[:, fullest[: max(256, np.sum(gaps == 0))]]
        for _ in range(3):
            process = start.fitted(process.filled(sample))
    return process


def _inverse(cholesky: np.ndarray) -> np.ndarray:
    lower = np.tril(linalg.lapack.dpotri(cholesky, lower=True)[0])
    return lower + np.tril(lower, -1).T


def _blocks(z: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Halve the rows along their longest axis, until each part is small."""
    if len(rows) <= 2 * MOST_AT_ONCE:
        return [rows]
    ordered = rows[np.argsort(z[rows, np.ptp(z[rows], axis=0).argmax()])]
    return [block for half in np.array_split(ordered, 2) for block in _blocks(z, half)]
