"""The fitted model, in scaled units: a weighted mean of networks and Gaussian processes."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._utils.scaling import Standard
from .mesh import Mesh, Neighbours
from .networks import Networks
from .process import Process, Warp
from .uncertainty import Uncertainty

NETWORKS = "dynamic networks"
# Predictions are made for so many settings that they hold about this many values.
VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Context:
    """From settings to what steers one network."""

    warp: Warp
    scale: Standard

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        return np.c_[self.scale(self.warp(settings)), np.ones(len(settings))]


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Processes between the same snapshots, each with a weight for each quantity."""

    processes: list[Process]
    weights: np.ndarray  # (processes, quantities)
    snapshots: np.ndarray  # (settings, points, quantities)

    def __call__(self, settings: np.ndarray) -> np.ndarray:
        """As (settings, processes, points, quantities)."""
        flat = self.snapshots.reshape(len(self.snapshots), -1)
        values = np.array([process.shares(settings) @ flat for process in self.processes])
        shape = len(self.processes), len(settings), *self.snapshots.shape[1:]
        return values.reshape(shape).swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class Blend:
    mesh: Mesh
    networks: Networks | None
    contexts: list[Context]
    # For each quantity, the weight of the networks on their own.
    network_weights: np.ndarray
    # How much each member's distance from the blend counts as discord.
    say: np.ndarray
    direct: Interpolation
    # Between what the networks leave of the snapshots. It is added to their prediction.
    residual: Interpolation
    uncertainty: Uncertainty

    @property
    def weights(self) -> np.ndarray:
        return np.r_[[self.network_weights], self.direct.weights, self.residual.weights]

    @functools.cached_property
    def _around(self) -> Neighbours:
        return Neighbours(self.mesh.nodes)

    def neighbours(self, nodes: np.ndarray) -> Neighbours:
        return self._around if self.mesh.motion is None else Neighbours(nodes)

    def context(self, setting: np.ndarray) -> np.ndarray:
        return np.concatenate([context(setting[None]) for context in self.contexts])

    def network_mean(self, setting: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.networks is None:
            return np.zeros((len(points), len(self.network_weights)))
        return self.networks(self.context(setting), points).mean(axis=0, dtype="float64")

    def __call__(
        self, settings: np.ndarray, point_sets: list[np.ndarray | None], rounding: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each setting's values and variances at its points, or with None at its nodes.

        A point within `rounding` of its node, along each axis, is that node.
        """
        count = max(VALUES_AT_ONCE // self.uncertainty.squares[0].size // len(self.say), 1)
        for start in range(0, len(settings), count):
            some, sets = settings[start : start + count], point_sets[start : start + count]
            by_node = self.direct(some), self.residual(some), self.uncertainty.variance(some)
            for setting, points, *own in zip(some, sets, *by_node, strict=True):
                yield self._at(setting, points, self.mesh.tolerance + rounding, *own)

    def _at(
        self,
        setting: np.ndarray,
        points: np.ndarray | None,
        slack: np.ndarray,
        direct: np.ndarray,
        residual: np.ndarray,
        variance: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        nodes = self.mesh.at(setting)
        points = nodes if points is None else points
        if not self.mesh.shared:
            return self.network_mean(setting, points), self._around.spread(variance, points)[0]
        on_nodes = points.shape == nodes.shape and (np.abs(points - nodes) <= slack).all()
        smooth = self.network_mean(setting, points if on_nodes else nodes)
        members = np.array([smooth, *direct, *(smooth + each for each in residual)])
        values, discord = mixed(members, self.weights, self.say)
        variance = variance + self.uncertainty.of_discord * discord
        if on_nodes:
            return values, variance
        neighbours = self.neighbours(nodes)
        correction, unevenness = neighbours.spread(values - smooth, points)
        variance = neighbours.spread(variance, points)[0]
        values = self.network_mean(setting, points) + correction
        return values, variance + self.uncertainty.of_unevenness * unevenness


def mixed(
    members: np.ndarray, weights: np.ndarray, say: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the members' values, and their discord around it."""
    mean = np.einsum("m...q,mq->...q", members, weights)
    return mean, np.einsum("m...q,mq->...q", (members - mean) ** 2, say)
