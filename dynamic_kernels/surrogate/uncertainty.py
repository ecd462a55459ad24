"""How far to trust a prediction, from the errors that validation found near it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from .arrays import parts
from .design import Design
from .process import Process, Warp

# The share of validation's errors within two deviations. New runs fare a little worse.
COVERAGE = 0.96
# These shares of the mean error over settings, and over nodes, are added to each local error.
ANY_SETTING, ANY_NODE = 0.1, 0.02
# A query is far at this many times the distance within which 95% of the runs have a neighbour,
# but never within `NEAR` of a run. It is also far at `NEAR` outside a range. Ranges have size 1.
FAR, NEAR = 1.5, 0.05
CANDIDATES = 512
# Settings that keep within this share of their ranges of a plane lie in it, but for their digits.
_FIXED = 1e-3
ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The variance of a prediction: that of one Gaussian process, `guide`, rescaled by validation.

    The scale at a node is the held-out error of nearby runs there, over the process's variance at
    those runs. So the variance grows away from the runs, and where validation found large errors.
    """

    guide: Process
    # Each held-out squared error over the process's variance, as (settings, points, quantities).
    squares: np.ndarray
    # The distance from the nearest run up to which validation has tested predictions.
    reach: float
    # For each quantity, the factors of two more terms: the members' disagreement, and, between
    # nodes, the variance among the neighbouring nodes' corrections.
    of_discord: np.ndarray
    of_unevenness: np.ndarray

    @classmethod
    def of(
        cls,
        guide: Process,
        design: Design,
        squares: np.ndarray,
        nodes: np.ndarray,
        errors: np.ndarray,
        discord: np.ndarray | float,
    ) -> tuple[Self, np.ndarray]:
        """From each setting's squared held-out errors at all nodes. It keeps that very array.

        `errors` and `discord` are each run's at the `nodes`. There it also returns each setting's
        variance without what its own unit has shown, or any discord.
        """
        count, solver = len(design.settings), replace(guide)
        left_out = np.empty((count, 1, 1))
        for fold, units in enumerate(design.folds):
            left_out[design.held(fold), 0, 0] = solver.left_out(units)[1]
        del solver
        squares /= left_out
        overall = np.nanmean(squares[:, nodes], axis=(0, 1), dtype="float64")
        for row in squares:
            row[...] = np.where(np.isnan(row), overall, row)
            row += ANY_NODE * row.mean(axis=0, dtype="float64")
        z, ones = _even(guide, design.settings), np.ones(errors.shape[-1])
        sampled = cls(guide, squares[:, nodes], 0.0, ones, 0 * ones)
        nearest, held_out = np.empty(count), np.empty(sampled.squares.shape)
        for rows in parts(count, count):
            others = design.others(rows)
            nearest[rows] = np.where(others, cdist(z[rows], z), np.inf).min(axis=1)
            held_out[rows] = sampled._local(design.settings[rows], others) * left_out[rows]
        reach = max(FAR * float(np.quantile(nearest, 0.95)), NEAR)
        factor = factor_to_cover(errors**2, held_out[design.which] + discord)
        squares *= factor
        return cls(guide, squares, reach, factor, 0 * ones), held_out * factor

    def _local(
        self,
        settings: np.ndarray,
        usable: np.ndarray | bool = True,
        nodes: slice | np.ndarray = ALL,
    ) -> np.ndarray:
        z = [self.guide.warp(each) * self.guide.rates for each in (settings, self.guide.settings)]
        squared = np.where(usable, cdist(*z, "sqeuclidean") + 1e-30, np.inf)
        # The few nearest runs count alike, since one run's error may be small by luck.
        few = np.sort(squared, axis=1)[:, :3]
        closeness = 1 / (squared + np.where(np.isfinite(few), few, 0).max(axis=1)[:, None]) ** 2
        shares = [each / each.sum(axis=1, keepdims=True) for each in (closeness, squared < np.inf)]
        mix, squares = shares[0] + ANY_SETTING * shares[1], self.squares[:, nodes]
        # In parts, since the product makes a copy of the squares in double precision.
        blocks = parts(squares.shape[1], squares[:, 0].size)
        return np.concatenate([np.tensordot(mix, squares[:, each], 1) for each in blocks], axis=1)

    def variance(self, settings: np.ndarray, nodes: slice | np.ndarray) -> np.ndarray:
        # A power can fold a whole side of a range into one point, and hide how far a setting is.
        off_centre = np.abs(_even(self.guide, settings) - 0.5).max(axis=1)
        lost = np.maximum(off_centre - 1, 0)[:, None, None] ** 2
        local = self._local(settings, nodes=nodes)
        return local * self.guide.variance(settings)[:, None, None] + lost

    def distances(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each setting's distance to the nearest run, and how far it lies outside each range."""
        z = _even(self.guide, settings)
        # Where the field changes fast, a small step outside the range is a long one.
        off_centre = np.maximum(np.abs(z - 0.5), np.abs(self.guide.warp(settings) - 0.5))
        return cdist(z, _even(self.guide, self.guide.settings)).min(axis=1), off_centre - 0.5

    def next_settings(self, count: int) -> np.ndarray:
        """Choose settings one by one, each to lower the candidates' total variance most.

        Candidates lie between two runs or near one, so that they keep to what makes sense.
        """
        if not count:
            return self.guide.settings[:0]
        runs, random = self.guide.settings, np.random.default_rng(0)
        low, high = runs.min(axis=0), runs.max(axis=0)
        anywhere = low + (high - low) * qmc.Sobol(len(low), seed=0).random(CANDIDATES)
        first, second = random.choice(runs, (2, CANDIDATES))
        between = first + (second - first) * random.uniform(0.1, 0.9, (CANDIDATES, 1))
        pool, whole = np.concatenate([anywhere, between]), (runs % 1 == 0).all(axis=0)
        # Whole numbers stay whole. Switches, such as a label's columns, are set as in some run.
        switches = whole & (low == 0) & (high == 1)
        pool[:, whole], pool[:, switches] = (
            pool[:, whole].round(),
            np.r_[second, first][:, switches],
        )
        nearest = self.distances(pool)[0]
        near = (nearest <= self.reach) | (np.arange(len(pool)) >= CANDIDATES)
        pool = np.unique(pool[near & (nearest > 0) & _keep_constraints(pool, runs)], axis=0)
        if not len(pool):
            return pool
        means = self.squares.mean(axis=(1, 2), keepdims=True)
        size = replace(self, squares=means)._local(pool).ravel() + 1e-30
        covariance = self.guide.joint_variance(pool)
        chosen: list[int] = []
        for _ in range(min(count, len(pool))):
            variance = np.abs(covariance.diagonal()) + self.guide.noise + 1e-12
            gain = size @ covariance**2 / variance
            gain[chosen] = -1
            chosen.append(best := int(gain.argmax()))
            covariance = covariance - np.outer(covariance[best], covariance[best]) / variance[best]
        return pool[chosen]


def _keep_constraints(candidates: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Which keep each linear relation of the runs, such as shares that add up to 1."""
    mean, width = runs.mean(axis=0), np.ptp(runs, axis=0)
    _, sizes, directions = np.linalg.svd((runs - mean) / width, full_matrices=False)
    fixed = directions[sizes < _FIXED * np.sqrt(len(runs))]
    # With as few runs as parameters, such relations hold by chance.
    fixed = fixed[: len(fixed) * (len(runs) > runs.shape[1] + 1)]
    return (np.abs((candidates - mean) / width @ fixed.T) < 4 * _FIXED).all(axis=1)


def _even(guide: Process, settings: np.ndarray) -> np.ndarray:
    """Map settings to 0 to 1, on the linear or logarithmic scale that spreads the runs evenly."""
    return Warp.first_guess(guide.settings)(settings)


def factor_to_cover(
    squares: np.ndarray, variance: np.ndarray, fixed: np.ndarray | float = 0.0
) -> np.ndarray:
    """By quantity, the f that puts `COVERAGE` of the errors within 2·√(fixed + f·variance)."""
    needed = (squares / 4 - fixed) / np.maximum(variance, 1e-30)
    needed = needed.reshape(-1, needed.shape[-1])
    needed[0, np.isnan(needed).all(axis=0)] = 0
    return np.maximum(np.nanquantile(needed, COVERAGE, axis=0), 0)
