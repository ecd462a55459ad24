"""The points that runs share, and interpolation between them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from sklearn.tree import DecisionTreeRegressor

from .arrays import VALUES_AT_ONCE
from .design import Design, merged
from .process import Process

NEIGHBOURS = 8
# Where runs share no mesh, this many of their points stand in for one.
SAMPLED_NODES = 2000
# Squared distances in the scaled coordinates, below which two points are one.
TOUCHING = 1e-16


@dataclass(frozen=True, eq=False)
class Motion:
    """How nodes that keep their numbers move with the parameters."""

    process: Process
    nodes: np.ndarray  # (settings, points, axes)


@dataclass(frozen=True, eq=False)
class Mesh:
    nodes: np.ndarray  # (points, axes); for a moving mesh, their mean
    # Whether every run has a value for each of these nodes, by its number.
    shared: bool
    # How far a point may lie from its node.
    tolerance: float = 0.0
    motion: Motion | None = None

    @classmethod
    def of(cls, points: np.ndarray, design: Design, random: np.random.Generator) -> Self:
        if len(points) == 1:
            return cls(points[0], True)
        if not np.isnan(points).any():
            nodes = merged(points, design.which)
            some = slice(None, None, 1 + points.size // VALUES_AT_ONCE)
            flat = nodes[:, some].reshape(len(nodes), -1)
            process = Process.start("Gaussian", design.settings, design.counts).fitted(flat)
            expected = np.empty_like(flat)
            for fold, units in enumerate(design.folds):
                expected[design.held(fold)] = process.left_out(units)[0] @ flat
            expected = expected.reshape(len(nodes), -1, points.shape[-1])
            off = np.linalg.norm(expected[design.which] - points[:, some], axis=-1)
            apart = np.unique(points[0], axis=0)
            spacing = np.median(KDTree(apart).query(apart, 2)[0][:, 1])
            # If the parameters cannot predict where a node lies, its number means another point
            # in each run.
            if np.median(off) < spacing / 2:
                tolerance = min(3 * off.max(), spacing)
                return cls(
                    nodes.mean(axis=0), True, float(tolerance), Motion(replace(process), nodes)
                )
        found = points[~np.isnan(points).any(axis=-1)]
        return cls(np.unique(random.choice(found, SAMPLED_NODES), axis=0), False)

    def at(self, setting: np.ndarray) -> np.ndarray:
        if self.motion is None:
            return self.nodes
        return np.tensordot(self.motion.process.shares(setting[None])[0], self.motion.nodes, 1)

    def on_nodes(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each run's values by node. Without a shared mesh, those at its nearest points."""
        if self.shared:
            return values
        sampled = []
        for own_points, own in zip(points, values, strict=True):
            known = ~np.isnan(own).all(axis=1)
            sampled.append(own[known][KDTree(own_points[known]).query(self.nodes)[1]])
        return np.array(sampled)


class Neighbours:
    """Finds the nodes around a point, by a decision tree, which stock layers can follow too."""

    def __init__(self, nodes: np.ndarray) -> None:
        self.nodes, self._nearest = nodes, KDTree(nodes)
        self.tree = DecisionTreeRegressor(random_state=0).fit(nodes, nodes)
        self._node_in_leaf = np.zeros(self.tree.tree_.node_count, int)
        self._node_in_leaf[self.tree.apply(nodes)] = np.arange(len(nodes))

    def around(self, leaves: np.ndarray) -> np.ndarray:
        """For each of these leaves of the tree, the nodes nearest to the one in it."""
        ranks = range(1, min(NEIGHBOURS, len(self.nodes)) + 1)
        return self._nearest.query(self.nodes[self._node_in_leaf[leaves]], ranks)[1]

    def weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes around each point, and their shares by inverse distance."""
        around = self.around(self.tree.apply(points))
        squared = np.sum((self.nodes[around] - points[:, None]) ** 2, axis=-1) + TOUCHING
        shares = (squared.min(axis=1, keepdims=True) / squared) ** 2
        return around, shares / shares.sum(axis=1, keepdims=True)


def weighted(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of (points, neighbours, quantities) over the neighbours."""
    mean = np.sum(shares[..., None] * values, axis=1)
    return mean, np.sum(shares[..., None] * (values - mean[:, None]) ** 2, axis=1)
