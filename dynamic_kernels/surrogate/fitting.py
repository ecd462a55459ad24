"""Fit every member with each fold held out, and blend them by their errors on those runs.

A fold's network never sees its runs. Its processes get their lengths without them, and predict
each of them from all other runs. The final model is the mean of the folds' networks, with
processes on all runs.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from .._utils.scaling import Standard
from .blend import NETWORKS, Blend, Context, Interpolation, mixed
from .design import Design, merged
from .mesh import Mesh, Neighbours
from .networks import Networks
from .process import KERNELS, Process, gap_filler
from .uncertainty import Uncertainty, factor_to_cover

RESIDUAL_KERNELS = ("Matérn 3/2", "Cauchy")
CONTEXT_KERNEL, GUIDE_KERNEL = "Cauchy", "Matérn 3/2"
MEMBERS = (
    NETWORKS,
    *(f"Gaussian process ({kernel})" for kernel in KERNELS),
    *(f"{NETWORKS}, corrected by a Gaussian process ({kernel})" for kernel in RESIDUAL_KERNELS),
)
# Each member's say in the discord is its weight, plus this over its relative squared error.
DISSENT = 2.0
RUNS_PER_STEP, POINTS_PER_RUN = 16, 32
# Each fold's network also never sees this share of the nodes, which then stand for new points.
HIDDEN_SHARE, MOST_HIDDEN, LEAST_NODES = 0.02, 100, 10

# Makes untrained networks, as `Networks.start` does.
Start = Callable[[int, tuple[int, int, int], np.random.Generator], Networks]


@dataclass(frozen=True, eq=False)
class Validation:
    """Mean squared errors on held-out runs, in scaled units."""

    by_run: np.ndarray  # (runs, quantities)
    by_node: np.ndarray  # (points, quantities)
    by_member: np.ndarray  # (members, quantities); NaN for one that does not apply
    on_mesh: np.ndarray  # (quantities,)
    on_new_points: np.ndarray  # (quantities,)


@dataclass(eq=False)
class Fitting:
    """One fit. `points` and `values` are scaled, and shaped as in `Runs`."""

    design: Design
    points: np.ndarray
    values: np.ndarray
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.mesh = Mesh.of(self.points, self.design, self.random)
        self.snapshots = merged(self.mesh.on_nodes(self.points, self.values), self.design.which)
        self.folds = range(len(self.design.folds))
        count = len(self.mesh.nodes)
        hidden = int(np.clip(HIDDEN_SHARE * count, 1, MOST_HIDDEN))
        hidden *= self.mesh.shared and count >= LEAST_NODES
        order = self.random.permutation(count)
        self.hidden = [order[k * hidden : (k + 1) * hidden] for k in self.folds]

    def run(
        self, start: Start, steps: int, progress: Callable[[int], None]
    ) -> tuple[Blend, Validation]:
        if not steps and not self.mesh.shared:
            raise ValueError("Runs that share no mesh need the networks. Received: steps=0")
        direct = _Processes(self.design, self.snapshots)
        # Without a shared mesh the processes are no members, and one serves each purpose.
        kernels = KERNELS if self.mesh.shared else [CONTEXT_KERNEL]
        by_fold = [{kernel: direct.fitted(kernel, k) for kernel in kernels} for k in self.folds]
        contexts = [_context(each[CONTEXT_KERNEL]) for each in by_fold]
        context = np.array([each(self.design.settings) for each in contexts], "float32")
        networks = None
        if steps:
            sizes = self.points.shape[-1], context.shape[-1], self.values.shape[-1]
            networks = start(len(context), sizes, self.random)
            networks = networks.trained(self._batches(context), steps, progress)
        guide = direct.fitted(GUIDE_KERNEL)
        if networks and not self.mesh.shared:
            return self._networks_alone(networks, contexts, context, guide)
        processes = [guide if each == GUIDE_KERNEL else direct.fitted(each) for each in KERNELS]

        # As (folds, settings, points, quantities).
        smooth = np.zeros((len(context), *self.snapshots.shape), "float32")
        if networks:
            nodes = self.mesh.motion.nodes if self.mesh.motion else self.mesh.nodes[None]
            for row in range(len(self.snapshots)):
                smooth[:, row] = networks(context[:, row], nodes[row % len(nodes)])
        members = np.empty((len(MEMBERS) if networks else 1 + len(KERNELS), *self.snapshots.shape))
        for k in self.folds:
            held = self.design.held(k)
            members[0, held] = smooth[k, held]
            members[1 : 1 + len(KERNELS), held] = direct.left_out([*by_fold[k].values()], k)
        correctors: list[Process] = []
        residuals = np.zeros((1, 1, self.values.shape[-1]))
        if networks:
            correctors, residuals = self._corrected(smooth, members[-len(RESIDUAL_KERNELS) :])
        usable = np.r_[bool(networks), [True] * (len(members) - 1)]
        weights, by_member = _weights(members, self.snapshots, self.design.counts, usable)
        # A poor member also shows where the field is hard, as a smeared shock does.
        say = weights + DISSENT * np.nan_to_num(np.nanmin(by_member, axis=0) / (by_member + 1e-30))
        predicted, discord = np.empty((2, *self.snapshots.shape))
        for row in range(len(predicted)):
            predicted[row], discord[row] = mixed(members[:, row], weights, say)
        del members
        errors = predicted[self.design.which] - self.values
        uncertainty, held_out = Uncertainty.of(
            guide, self.design, errors, discord[self.design.which]
        )
        variance = held_out + uncertainty.of_discord * discord
        squares, unevenness, fixed = self._between_nodes(predicted, smooth, variance)
        # A hidden node lies midway between others, where interpolation is at its best.
        factor = np.maximum(factor_to_cover(squares, unevenness, fixed), 0.25)
        uncertainty = replace(uncertainty, of_unevenness=factor)
        own, of_direct, of_residual = np.split(weights, [1, 1 + len(KERNELS)])
        whole = direct.whole(self.mesh.nodes, smooth.mean(axis=0))
        blend = Blend(
            self.mesh,
            networks,
            contexts,
            own[0],
            say,
            Interpolation(processes, of_direct, whole),
            Interpolation(correctors, of_residual, residuals),
            uncertainty,
        )
        squared = errors**2
        means = _mean(squared, 1), _mean(squared, 0), by_member, _mean(squared, (0, 1))
        return blend, Validation(*means, _mean(squares, 0))

    def _corrected(self, smooth: np.ndarray, out: np.ndarray) -> tuple[list[Process], np.ndarray]:
        """The processes on what the networks leave, and that. `out` gets held-out predictions."""
        residual = _Processes(self.design, self.snapshots - smooth.mean(axis=0, dtype="float64"))
        correctors = [residual.fitted(kernel) for kernel in RESIDUAL_KERNELS]
        for k in self.folds:
            own = _Processes(self.design, self.snapshots - smooth[k], residual.filler)
            held = self.design.held(k)
            out[:, held] = smooth[k, held] + own.left_out(correctors, k)
        return correctors, residual.whole(self.mesh.nodes)

    def _batches(self, context: np.ndarray) -> Iterator[list[np.ndarray]]:
        which, folds = self.design.which, np.array(self.folds)[:, None]
        seen = [np.flatnonzero(np.isin(which, self.design.seen(k))) for k in self.folds]
        present = ~np.isnan(self.values).all(axis=2)
        # Each run's points that have a value come first.
        order = np.argsort(~present, axis=1, kind="stable").astype("int32")
        counts = present.sum(axis=1)
        hidden = np.array([np.isin(np.arange(order.shape[1]), each) for each in self.hidden])
        points = np.broadcast_to(self.points, (len(which), *self.points.shape[1:]))
        while True:
            runs = np.array([np.resize(self.random.permutation(s), RUNS_PER_STEP) for s in seen])
            rows, size = runs[..., None], (*runs.shape, POINTS_PER_RUN)
            drawn = order[rows, self.random.integers(counts[rows], size=size)]
            values = self.values[rows, drawn]
            values[hidden[folds[..., None], drawn]] = np.nan
            batch = points[rows, drawn], context[folds, which[runs]], values
            yield [each.astype("float32") for each in batch]

    def _between_nodes(
        self, predicted: np.ndarray, smooth: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """At the hidden nodes of held-out runs: squared errors, unevenness and nodes' variance."""
        found = [np.full((3, 1, self.values.shape[-1]), np.nan)]
        for k, hidden in enumerate(self.hidden if len(self.hidden[0]) else ()):
            rest = np.setdiff1d(np.arange(len(self.mesh.nodes)), hidden)
            runs = np.flatnonzero(np.isin(self.design.which, self.design.held(k)))
            rows = self.design.which[runs]
            spread = functools.partial(
                _spread_runs, Neighbours(self.mesh.nodes[rest]), self.mesh.nodes[hidden]
            )
            correction, unevenness = spread((predicted[rows] - smooth[k, rows])[:, rest])
            errors = smooth[k, rows][:, hidden] + correction - self.values[runs][:, hidden]
            parts = errors**2, unevenness, spread(variance[rows][:, rest])[0]
            found.append(np.reshape(parts, (3, -1, errors.shape[-1])))
        return np.concatenate(found, axis=1)

    def _networks_alone(
        self, networks: Networks, contexts: list[Context], context: np.ndarray, guide: Process
    ) -> tuple[Blend, Validation]:
        errors = np.empty_like(self.values)
        for k in self.folds:
            for run in np.flatnonzero(np.isin(self.design.which, self.design.held(k))):
                own = context[:, self.design.which[run]], np.nan_to_num(self.points[run])
                errors[run] = networks(*own)[k] - self.values[run]
        by_node, overall = self.mesh.on_nodes(self.points, errors), _mean(errors**2, (0, 1))
        uncertainty, _ = Uncertainty.of(guide, self.design, by_node, np.zeros_like(by_node))
        alone = np.ones((1, len(overall)))
        none = Interpolation([], np.zeros((0, len(overall))), np.zeros((1, 1, len(overall))))
        blend = Blend(self.mesh, networks, contexts, alone[0], alone, none, none, uncertainty)
        means = _mean(errors**2, 1), _mean(by_node**2, 0), overall[None]
        return blend, Validation(*means, overall, overall)


class _Processes:
    """Processes between snapshots that may have gaps. No gap is filled from a held-out run."""

    def __init__(
        self, design: Design, snapshots: np.ndarray, filler: Process | None = None
    ) -> None:
        self.design, self.shape = design, snapshots.shape
        self.values = snapshots.reshape(len(snapshots), -1)
        self.filler = filler or gap_filler(design.settings, design.counts, self.values)
        self._last: dict[int | None, np.ndarray] = {}

    def _filled(self, fold: int | None) -> np.ndarray:
        if fold not in self._last:
            unseen = None if fold is None else self.design.held(fold)
            self._last = {fold: self.filler.filled(self.values, unseen)}
        return self._last[fold]

    def whole(self, nodes: np.ndarray, base: np.ndarray | float = 0.0) -> np.ndarray:
        """A node that no run has is a new point: it gets `base`, and its neighbours' correction."""
        filled = self._filled(None).reshape(self.shape)
        unknown = np.isnan(self.values).all(axis=0).reshape(self.shape[1:])
        if not unknown.any():
            return filled
        corrections = filled - base
        for own, gaps in zip(corrections.T, unknown.T, strict=True):
            if gaps.any():
                own[gaps] = Neighbours(nodes[~gaps]).spread(own[~gaps], nodes[gaps])[0]
        return corrections + base

    def fitted(self, kernel: str, fold: int | None = None) -> Process:
        start = Process.start(kernel, self.design.settings, self.design.counts)
        return start.fitted(self._filled(fold), None if fold is None else self.design.seen(fold))

    def left_out(self, processes: list[Process], fold: int) -> np.ndarray:
        # A copy of each, whose large factor is freed at once.
        shares = [replace(each).left_out(self.design.folds[fold])[0] for each in processes]
        return (shares @ self._filled(fold)).reshape(len(processes), -1, *self.shape[1:])


def _context(process: Process) -> Context:
    """The parameters as a process has learnt to see them, with those that matter most largest."""
    scale = Standard.of(process.warp(process.settings))
    weight = np.sqrt(process.rates / process.rates.sum())
    return Context(process.warp, Standard(scale.mean, scale.deviation / weight))


def _weights(
    members: np.ndarray, snapshots: np.ndarray, counts: np.ndarray, usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each quantity, weights of at least 0 that add up to 1, and each member's own error."""
    weights, by_member = np.zeros((2, len(members), snapshots.shape[-1]))
    for q, truth in enumerate(np.moveaxis(snapshots, -1, 0)):
        products = np.zeros((len(members),) * 2)
        for row, count in enumerate(counts):
            errors = np.nan_to_num(members[:, row, :, q] - truth[row])
            products += count * errors @ errors.T
        by_member[:, q] = products.diagonal() / (counts @ np.sum(~np.isnan(truth), axis=1))
        products = products[usable][:, usable]
        # The least w'Pw with a sum of 1 is a multiple of the least w'Pw - 2·sum(w).
        size = np.sqrt(products.diagonal()) + 1e-30
        root = np.linalg.cholesky(products / np.outer(size, size) + 0.01 * np.eye(len(size)))
        found = optimize.nnls(root.T, np.linalg.solve(root, size.min() / size))[0] / size
        weights[usable, q] = found / found.sum()
    by_member[~usable] = np.nan
    return weights, by_member


def _spread_runs(
    neighbours: Neighbours, points: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Neighbours.spread`, for values with a first axis of runs."""
    parts = neighbours.spread(np.hstack(list(values)), points)
    mean, variance = (np.array(np.split(part, len(values), axis=1)) for part in parts)
    return mean, variance


def _mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Over what is not NaN, and NaN where all is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.sum(~np.isnan(values), axis)
