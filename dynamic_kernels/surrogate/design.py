"""Where the runs lie among the parameters, and which of them are held out together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from .._utils.scaling import ROUNDING, Range
from .arrays import parts
from .process import Warp

FOLDS, LEAST_UNITS = 5, 3
# Settings within this share of an even spacing are a test rig's repeats, or rounded copies.
ALIKE = 0.02


def distinct(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each setting, and each row's setting. Rounding makes no new setting."""
    ranks = []
    for column, width in zip(parameters.T, Range.of(parameters).width, strict=True):
        values, which = np.unique(column, return_inverse=True)
        # Rounding is relative to a value's size, but at most a small share of the column's range.
        apart = np.diff(values) > np.clip(np.abs(values[1:]), 1e-9 * width, width) * ROUNDING
        ranks.append(np.r_[0, np.cumsum(apart)][which])
    _, first, which = np.unique(np.transpose(ranks), axis=0, return_index=True, return_inverse=True)
    return first, which.ravel()


def merged(values: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The mean over each setting's runs, of those that are not NaN. Without repeats, no copy."""
    if np.array_equal(which, np.arange(len(which))):
        return values
    members = sparse.csr_array((np.ones(len(which)), (which, np.arange(len(which)))))
    flat = values.reshape(len(values), -1)
    means = np.empty((members.shape[0], flat.shape[1]))
    for part in parts(flat.shape[1], len(flat)):
        with np.errstate(invalid="ignore"):
            some = flat[:, part]
            means[:, part] = (members @ np.nan_to_num(some)) / (members @ ~np.isnan(some))
    return means.reshape(-1, *values.shape[1:])


def _nearly_repeated(settings: np.ndarray) -> sparse.csr_array:
    """Link settings that nearly repeat each other. A long chain of close ones is not linked."""
    z, (count, width) = Warp.first_guess(settings)(settings), settings.shape
    reach = ALIKE * count ** (-1 / width)
    pairs = KDTree(z).query_pairs(reach, output_type="ndarray")

    def linked(pairs: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))

    cluster = sparse.csgraph.connected_components(linked(pairs), directed=False)[1]
    wide = cluster[np.linalg.norm(z - merged(z, cluster)[cluster], axis=1) > 2 * reach]
    return linked(pairs[~np.isin(cluster[pairs[:, 0]], wide)])


@dataclass(frozen=True, eq=False)
class Design:
    # The different rows of the parameters that vary.
    settings: np.ndarray
    # Each run's setting.
    which: np.ndarray
    # Each fold's units. A unit lists settings that are held out together: repeats or a group.
    folds: list[list[np.ndarray]]

    @classmethod
    def of(cls, parameters: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> Self:
        first, which = distinct(parameters)
        ties = sparse.csr_array((np.ones(len(which)), (which, groups)))
        links = ties @ ties.T + _nearly_repeated(parameters[first])
        count, unit = sparse.csgraph.connected_components(links, directed=False)
        if count < LEAST_UNITS:
            raise ValueError(
                f"To be validated, a surrogate needs {LEAST_UNITS} different settings of "
                f"`parameters`, in different `groups` if there are any. Received: {count}"
            )
        size = min(FOLDS, count)
        # Neighbours go to different folds, so that no fold leaves a wide hole.
        fold = np.concatenate([random.permutation(size) for _ in range(0, count, size)])[:count]
        units = [np.flatnonzero(unit == each) for each in range(count)]
        folds = [[units[each] for each in np.flatnonzero(fold == k)] for k in range(size)]
        return cls(parameters[first], which, folds)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.which)

    def held(self, fold: int) -> np.ndarray:
        return np.concatenate(self.folds[fold])

    def seen(self, fold: int) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.settings)), self.held(fold))

    def runs_of(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The fold's runs, and the place of each one's setting in `held`."""
        place, held = np.full(len(self.settings), -1), self.held(fold)
        place[held] = np.arange(len(held))
        runs = np.flatnonzero(place[self.which] >= 0)
        return runs, place[self.which[runs]]

    def others(self, rows: slice) -> np.ndarray:
        """For these settings, which of all settings validation lets predict them."""
        unit = np.empty(len(self.settings), int)
        for number, own in enumerate(own for fold in self.folds for own in fold):
            unit[own] = number
        return unit[rows, None] != unit
