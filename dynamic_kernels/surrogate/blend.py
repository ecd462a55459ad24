"""The fitted model, in scaled units: a weighted mean of networks and Gaussian processes."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .._utils.scaling import Standard
from .arrays import parts
from .mesh import Mesh, Neighbours, weighted
from .networks import Networks
from .process import Process, Warp
from .uncertainty import Uncertainty

NETWORKS = "dynamic networks"
# The nodes around each point, and their shares. None for the mesh's own nodes, in their order.
Stencil: TypeAlias = tuple[np.ndarray, np.ndarray] | None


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

    def __call__(self, settings: np.ndarray, nodes: slice | np.ndarray) -> np.ndarray:
        """As (settings, processes, nodes, quantities)."""
        if not self.processes:
            return np.empty((len(settings), 0))
        snapshots = self.snapshots[:, nodes]
        shares = np.stack([process.shares(settings) for process in self.processes], axis=1)
        return np.tensordot(shares, snapshots, 1)


@dataclass(frozen=True, eq=False)
class Blend:
    mesh: Mesh
    networks: Networks | None
    contexts: list[Context]
    # For each quantity, the weight of the networks on their own.
    network_weights: np.ndarray
    # Each member's weight in the discord: their squared distance from the blend.
    say: np.ndarray
    direct: Interpolation
    # Interpolates the networks' residuals, which are added to their prediction.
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
        context, blocks = self.context(setting), parts(len(points), self.say.size)
        return np.concatenate([self.networks(context, points[b]).mean(axis=0) for b in blocks])

    def __call__(
        self, settings: np.ndarray, point_sets: list[np.ndarray | None], rounding: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each setting's values and variances at its points, or with None at its nodes.

        A point within `rounding` of its node, along each axis, is that node.
        """
        stencils: dict[int, Stencil] = {}
        for part in parts(len(settings), self.uncertainty.squares[0].size * len(self.say)):
            some, queries = settings[part], []
            for setting, points in zip(some, point_sets[part], strict=True):
                nodes = self.mesh.at(setting)
                if self.mesh.motion or id(points) not in stencils:
                    stencils = {id(points): self._stencil(nodes, points, rounding)}
                queries.append((setting, nodes, points, stencils[id(points)]))
            # Only the nodes around the points need values.
            arounds = [stencil[0].ravel() for *_, stencil in queries if stencil]
            used = np.unique(np.concatenate(arounds)) if len(arounds) == len(some) else slice(None)
            by_node = (
                f(some, used) for f in (self.direct, self.residual, self.uncertainty.variance)
            )
            for (setting, nodes, points, stencil), *own in zip(queries, *by_node, strict=True):
                yield self._at(setting, nodes, points, stencil, used, *own)

    def _stencil(
        self, nodes: np.ndarray, points: np.ndarray | None, rounding: np.ndarray
    ) -> Stencil:
        if points is None:
            return None
        on_node = np.zeros(len(points), bool)
        if self.mesh.shared and points.shape == nodes.shape:
            on_node = (np.abs(points - nodes) <= self.mesh.tolerance + rounding).all(axis=1)
            if on_node.all():
                return None
        around, shares = self.neighbours(nodes).weights(points)
        if self.mesh.motion is None:
            # Of several nodes at one place, a point takes the one with its own number.
            around[on_node] = np.flatnonzero(on_node)[:, None]
        return around, shares

    def _at(
        self,
        setting: np.ndarray,
        nodes: np.ndarray,
        points: np.ndarray | None,
        stencil: Stencil,
        used: slice | np.ndarray,
        direct: np.ndarray,
        residual: np.ndarray,
        variance: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`direct`, `residual` and `variance` are those at the `used` nodes."""
        points = nodes if points is None else points
        correction = np.zeros_like(variance)
        if self.mesh.shared:
            smooth = self.network_mean(setting, nodes[used] if stencil else points)
            members = [smooth, *direct, *(smooth + each for each in residual)]
            values, discord = mixed(members, self.weights, self.say)
            variance, correction = variance + self.uncertainty.of_discord * discord, values - smooth
        if stencil is None:
            return values, variance
        around, shares = stencil
        around = around if isinstance(used, slice) else np.searchsorted(used, around)
        shift, unevenness = weighted(correction[around], shares)
        variance = weighted(variance[around], shares)[0]
        values = self.network_mean(setting, points) + shift
        return values, variance + self.uncertainty.of_unevenness * unevenness


def mixed(
    members: Sequence[np.ndarray] | np.ndarray, weights: np.ndarray, say: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the members' values, and their disagreement around it."""
    mean, discord = np.zeros((2, *members[0].shape))
    for member, weight in zip(members, weights, strict=True):
        mean += weight * member
    for member, weight in zip(members, say, strict=True):
        discord += weight * (member - mean) ** 2
    return mean, discord
