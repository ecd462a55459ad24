"""How far to trust a prediction, from the errors that validation found near it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from .design import Design, merged
from .process import Process, Warp

# The share of validation's errors within two deviations. New runs fare a little worse.
COVERAGE = 0.96
# Part of each node's error is expected at any setting, and part of each setting's at any node.
ANY_SETTING, ANY_NODE = 0.1, 0.02
# A query is far at this many times the distance within which 95% of the runs have a neighbour,
# but never within `NEAR` of a run. It is also far at `NEAR` outside a range. Ranges have size 1.
FAR, NEAR = 1.5, 0.05
CANDIDATES = 512


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """A variance is the guide's, times the validated errors of nearby runs over the guide's there.

    So it grows away from the runs, and is large where, and near those runs at which, errors were.
    """

    guide: Process
    squares: np.ndarray  # (settings, points, quantities)
    reach: float
    # For each quantity, how much to add of the members' discord, and between nodes of the
    # variance among the corrections around.
    of_discord: np.ndarray
    of_unevenness: np.ndarray

    @classmethod
    def of(
        cls, guide: Process, design: Design, errors: np.ndarray, discord: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """`errors` and `discord` are each run's at the nodes, while it was held out.

        Also returns each setting's variance without what its own unit has shown, or any discord.
        """
        left_out = np.empty((len(design.settings), 1, 1))
        left_out[np.concatenate(design.units), 0, 0] = guide.left_out(design.units)[1]
        squares = merged(errors**2, design.which) / left_out
        overall = np.nanmean(squares, axis=(0, 1))
        squares = np.where(np.isnan(squares), overall, squares)
        squares += ANY_NODE * squares.mean(axis=1, keepdims=True)
        z, others, ones = _even(guide, design.settings), design.others(), np.ones(errors.shape[-1])
        nearest = np.where(others, cdist(z, z), np.inf).min(axis=1)
        reach = max(FAR * float(np.quantile(nearest, 0.95)), NEAR)
        raw = cls(guide, squares.astype("float32"), reach, ones, 0 * ones)
        held_out = raw._local(design.settings, others) * left_out
        factor = factor_to_cover(errors**2, held_out[design.which] + discord)
        scaled = replace(raw, squares=(squares * factor).astype("float32"), of_discord=factor)
        return scaled, held_out * factor

    def _local(self, settings: np.ndarray, usable: np.ndarray | bool = True) -> np.ndarray:
        z = [self.guide.warp(each) * self.guide.rates for each in (settings, self.guide.settings)]
        squared = np.where(usable, cdist(*z, "sqeuclidean") + 1e-30, np.inf)
        # The few nearest runs count alike, since one run's error may be small by luck.
        few = np.sort(squared, axis=1)[:, :3]
        closeness = 1 / (squared + np.where(np.isfinite(few), few, 0).max(axis=1)[:, None]) ** 2
        shares = [each / each.sum(axis=1, keepdims=True) for each in (closeness, squared < np.inf)]
        return np.tensordot(
            (shares[0] + ANY_SETTING * shares[1]).astype("float32"), self.squares, 1
        )

    def variance(self, settings: np.ndarray) -> np.ndarray:
        # A power can fold a whole side of a range into one point, and hide how far a setting is.
        off_centre = np.abs(_even(self.guide, settings) - 0.5).max(axis=1)
        lost = np.maximum(off_centre - 1, 0)[:, None, None] ** 2
        return self._local(settings) * self.guide.variance(settings)[:, None, None] + lost

    def distances(self, settings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """To the nearest run, and outside each parameter's range."""
        z = _even(self.guide, settings)
        # Where the field changes fast, a small step outside the range is a long one.
        off_centre = np.maximum(np.abs(z - 0.5), np.abs(self.guide.warp(settings) - 0.5))
        return cdist(z, _even(self.guide, self.guide.settings)).min(axis=1), off_centre - 0.5

    def next_settings(self, count: int) -> np.ndarray:
        """Those that take most from the variance of all candidates, each given the ones before.

        Candidates lie between two runs or near one, so that they keep to what makes sense.
        """
        if not count:
            return self.guide.settings[:0]
        runs, random = self.guide.settings, np.random.default_rng(0)
        low, high = runs.min(axis=0), runs.max(axis=0)
        anywhere = low + (high - low) * qmc.Halton(len(low), seed=0).random(CANDIDATES)
        first, second = random.choice(runs, (2, CANDIDATES))
        between = first + (second - first) * random.uniform(0.1, 0.9, (CANDIDATES, 1))
        pool = np.r_[anywhere[self.distances(anywhere)[0] <= self.reach], between]
        # Parameters that were whole numbers stay so, unless that leaves too few new settings.
        for rounded in (np.where((runs % 1 == 0).all(axis=0), pool.round(), pool), pool):
            new = np.unique(rounded[self.distances(rounded)[0] > 0], axis=0)
            if len(new) >= count:
                break
        pool = new
        size = replace(self, squares=self.squares.mean(axis=(1, 2)))._local(pool) + 1e-30
        covariance = self.guide.joint_variance(pool)
        chosen: list[int] = []
        for _ in range(min(count, len(pool))):
            variance = np.abs(covariance.diagonal()) + self.guide.noise + 1e-12
            gain = size @ covariance**2 / variance
            gain[chosen] = -1
            chosen.append(best := int(gain.argmax()))
            covariance = covariance - np.outer(covariance[best], covariance[best]) / variance[best]
        return pool[chosen]


def _even(guide: Process, settings: np.ndarray) -> np.ndarray:
    """In the scale over which the runs are spread, whatever the guide has learnt."""
    return Warp.first_guess(guide.settings)(settings)


def factor_to_cover(
    squares: np.ndarray, variance: np.ndarray, fixed: np.ndarray | float = 0.0
) -> np.ndarray:
    """By quantity, the f that puts `COVERAGE` of the errors within 2·√(fixed + f·variance)."""
    needed = (squares / 4 - fixed) / np.maximum(variance, 1e-30)
    needed = needed.reshape(-1, needed.shape[-1])
    needed[0, np.isnan(needed).all(axis=0)] = 0
    return np.maximum(np.nanquantile(needed, COVERAGE, axis=0), 0)
