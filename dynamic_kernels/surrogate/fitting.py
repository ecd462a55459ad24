"""Fit every member with each fold held out, and blend them by their errors on those runs.

A fold's network never sees its runs. Its processes get their lengths without them, and predict
each of them from all other runs. The final model is the mean of the folds' networks, with
processes on all runs. On a large mesh, a sample of the nodes sets the lengths and the weights.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import optimize
from scipy.spatial import KDTree

from .._utils.scaling import Standard
from .arrays import parts
from .blend import NETWORKS, Blend, Context, Interpolation, mixed
from .design import Design, merged
from .mesh import Mesh, Neighbours, weighted
from .networks import Networks
from .process import KERNELS, Process, gap_filler
from .quantities import Quantities
from .uncertainty import Uncertainty, factor_to_cover
from .validation import ErrorSums, Validation, mean_of_present

RESIDUAL_KERNELS = ("Matérn 3/2", "Cauchy")
CONTEXT_KERNEL, GUIDE_KERNEL = "Cauchy", "Matérn 3/2"
MEMBERS = (
    NETWORKS,
    *(f"Gaussian process ({kernel})" for kernel in KERNELS),
    *(f"{NETWORKS}, corrected by a Gaussian process ({kernel})" for kernel in RESIDUAL_KERNELS),
)
# In the members' disagreement, each counts by its weight plus this over its relative squared error.
DISSENT = 2.0
RUNS_PER_STEP, POINTS_PER_RUN = 16, 32
# Each fold's network also never sees this share of the nodes, which then stand for new points.
HIDDEN_SHARE, MOST_HIDDEN, LEAST_NODES = 0.02, 100, 10
# So many nodes around each hidden one are enough to interpolate it.
AROUND_HIDDEN = 24

# Makes untrained networks, as `Networks.start` does.
Start = Callable[[int, tuple[int, int, int], np.random.Generator], Networks]
Nodes: TypeAlias = slice | np.ndarray


@dataclass(eq=False)
class Fitting:
    """One fit. `points` and `values` are scaled, and shaped as in `Runs`. It uses `values` up."""

    design: Design
    mesh: Mesh
    points: np.ndarray
    values: np.ndarray
    quantities: Quantities
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.snapshots = merged(self.mesh.on_nodes(self.points, self.values), self.design.which)
        self.folds, count = range(len(self.design.folds)), len(self.mesh.nodes)
        self.blocks = parts(count, self.values[:, 0].size)
        size, order = self.blocks[0].stop, self.random.permutation(count)
        most = MOST_HIDDEN if size >= count else size // (AROUND_HIDDEN * len(self.folds))
        hidden = max(min(int(HIDDEN_SHARE * count), MOST_HIDDEN, most), 1)
        hidden *= self.mesh.shared and count >= LEAST_NODES
        self.hidden = [order[k * hidden : (k + 1) * hidden] for k in self.folds]
        self.sample = np.sort(order[:size])
        if size < count and hidden:
            centres = self.mesh.nodes[np.concatenate(self.hidden)]
            around = KDTree(self.mesh.nodes).query(centres, min(AROUND_HIDDEN, count))[1]
            self.sample = np.union1d(order[: max(size, len(centres))], around)
        self.networks: Networks | None = None
        self.correctors: list[Process] = []

    def run(
        self, start: Start, steps: int, progress: Callable[[int], None]
    ) -> tuple[Blend, Validation]:
        if not steps and not self.mesh.shared:
            raise ValueError("Runs that share no mesh need the networks. Received: steps=0")
        snapshots = self.snapshots[:, self.sample]
        self.filler = self._filler(snapshots)
        # Without a shared mesh the processes are no members, and one serves each purpose.
        kernels = list(KERNELS) if self.mesh.shared else [CONTEXT_KERNEL]
        self.by_fold = [self._fitted(kernels, self.filler, snapshots, k) for k in self.folds]
        contexts = [_context(each[kernels.index(CONTEXT_KERNEL)]) for each in self.by_fold]
        self.context = np.array([each(self.design.settings) for each in contexts], "float32")
        if steps:
            sizes = self.points.shape[-1], self.context.shape[-1], self.values.shape[-1]
            networks = start(len(contexts), sizes, self.random)
            self.networks = networks.trained(self._batches(), steps, progress)
        if self.networks and not self.mesh.shared:
            (guide,) = self._fitted([GUIDE_KERNEL], self.filler, snapshots)
            return self._networks_alone(self.networks, contexts, guide)
        processes = self._fitted(kernels, self.filler, snapshots)
        # As (folds, settings, points, quantities).
        smooth = np.array([self._smooth(k, self.sample) for k in self.folds])
        if self.networks:
            self._fit_correctors(snapshots - smooth.mean(axis=0, dtype="float64"))

        members = np.empty((1 + len(kernels) + len(self.correctors), *snapshots.shape))
        for k in self.folds:
            members[:, self.design.held(k)] = self._members(
                k, self._shares(k), snapshots, smooth[k]
            )
        usable = np.r_[bool(self.networks), [True] * (len(members) - 1)]
        weights, by_member = _weights(members, snapshots, self.design.counts, usable)
        # A poor member also shows where the field is hard, as a smeared shock does.
        say = weights + DISSENT * np.nan_to_num(np.nanmin(by_member, axis=0) / (by_member + 1e-30))
        predicted, discord = np.empty((2, *snapshots.shape))
        for row in range(len(predicted)):
            predicted[row], discord[row] = mixed(members[:, row], weights, say)
        for index in np.flatnonzero(usable):
            errors = self.quantities.errors(snapshots, members[index] - snapshots)
            by_member[index] = mean_of_present(errors[self.design.which] ** 2, (0, 1))
        del members, snapshots

        sums, residuals = self._on_all_nodes(weights, predicted, smooth)
        uncertainty, held_out = Uncertainty.of(
            processes[kernels.index(GUIDE_KERNEL)],
            self.design,
            sums.squares,
            self.sample,
            predicted[self.design.which] - self.values[:, self.sample],
            discord[self.design.which],
        )
        variance = held_out + uncertainty.of_discord * discord
        errors, true, unevenness, fixed = self._between_nodes(predicted, smooth, variance)
        # A hidden node lies midway between others, where interpolation is at its best.
        factor = np.maximum(factor_to_cover(errors**2, unevenness, fixed), 0.25)
        on_new_points = mean_of_present(self.quantities.errors(true, errors) ** 2, 0)
        self._fill_gaps(residuals)
        own, of_direct, of_residual = np.split(weights, [1, 1 + len(kernels)])
        blend = Blend(
            self.mesh,
            self.networks,
            contexts,
            own[0],
            say,
            Interpolation(processes, of_direct, self.snapshots),
            Interpolation(self.correctors, of_residual, residuals),
            replace(uncertainty, of_unevenness=factor),
        )
        return blend, sums.validation(by_member, on_new_points)

    def _fit_correctors(self, residuals: np.ndarray) -> None:
        self.residual_filler = self._filler(residuals)
        self.correctors = self._fitted(list(RESIDUAL_KERNELS), self.residual_filler, residuals)

    def _filler(self, values: np.ndarray) -> Process:
        return gap_filler(self.design.settings, self.design.counts, _flat(values))

    def _fitted(
        self, kernels: list[str], filler: Process, values: np.ndarray, fold: int | None = None
    ) -> list[Process]:
        """A process for each kernel, whose lengths owe nothing to the fold's runs."""
        held, seen = (
            (None, None) if fold is None else (self.design.held(fold), self.design.seen(fold))
        )
        filled, design = filler.filled(_flat(values), held), self.design
        return [
            Process.start(k, design.settings, design.counts).fitted(filled, seen) for k in kernels
        ]

    def _smooth(self, fold: int, nodes: Nodes) -> np.ndarray:
        """What the fold's network gives at these nodes, for every setting."""
        places = (self.mesh.motion.nodes if self.mesh.motion else self.mesh.nodes[None])[:, nodes]
        values = np.zeros((len(self.snapshots), places.shape[1], self.values.shape[-1]), "float32")
        if self.networks:
            network = self.networks.member(fold)
            for row, context in enumerate(self.context[fold]):
                values[row] = network(context[None], places[row % len(places)])[0]
        return values

    def _shares(self, fold: int) -> list[np.ndarray]:
        """For each process, how it predicts the fold's settings from the others."""
        # A copy of each, whose large Cholesky factor is freed at once.
        processes = [*self.by_fold[fold], *self.correctors]
        return [replace(each).left_out(self.design.folds[fold])[0] for each in processes]

    def _members(
        self, fold: int, shares: list[np.ndarray], snapshots: np.ndarray, smooth: np.ndarray
    ) -> np.ndarray:
        """Each member's prediction of the fold's settings. No gap is filled from those."""
        held = self.design.held(fold)
        filled, own = self.filler.filled(_flat(snapshots), held), _flat(smooth[held])
        members = [own, *(each @ filled for each in shares[: len(KERNELS)])]
        if self.correctors:
            filled = self.residual_filler.filled(_flat(snapshots - smooth), held)
            members += [own + each @ filled for each in shares[len(KERNELS) :]]
        return np.reshape(members, (len(members), len(held), *snapshots.shape[1:]))

    def _on_all_nodes(
        self, weights: np.ndarray, on_sample: np.ndarray, smooth_on_sample: np.ndarray
    ) -> tuple[ErrorSums, np.ndarray]:
        """The blend's held-out errors, and what the networks' mean leaves of the snapshots."""
        sums = ErrorSums(self.snapshots.shape, self.design.which, self.quantities)
        residuals = self.snapshots.copy() if self.networks else np.zeros((1, 1, weights.shape[1]))
        is_whole = len(self.blocks) == 1
        for k in self.folds:
            held, shares = self.design.held(k), [] if is_whole else self._shares(k)
            runs, rows = self.design.runs_of(k)
            for block in self.blocks:
                smooth = smooth_on_sample[k] if is_whole else self._smooth(k, block)
                if is_whole:
                    predicted = on_sample[held]
                else:
                    members = self._members(k, shares, self.snapshots[:, block], smooth)
                    predicted = np.einsum("m...q,mq->...q", members, weights)
                true = self.values[runs, block]
                sums.add(runs, block, true, predicted[rows] - true)
                if self.networks:
                    residuals[:, block] -= smooth.astype("float64") / len(self.folds)
        return sums, residuals

    def _fill_gaps(self, residuals: np.ndarray) -> None:
        """In place. A node that no run has gets the networks' value, and its neighbours' shift."""
        unknown = np.concatenate([np.isnan(self.snapshots[:, b]).all(axis=0) for b in self.blocks])
        filled = [(self.snapshots, self.filler)]
        filled += [(residuals, self.residual_filler)] if self.networks else []
        for values, filler in filled:
            for block in self.blocks:
                part = values[:, block]
                part[...] = filler.filled(_flat(part)).reshape(part.shape)
        corrections, nodes = filled[-1][0], self.mesh.nodes
        for q in np.flatnonzero(unknown.any(axis=0)):
            gaps, known = np.flatnonzero(unknown[:, q]), np.flatnonzero(~unknown[:, q])
            around, shares = Neighbours(nodes[known]).weights(nodes[gaps])
            for row in corrections[..., q]:
                row[gaps] = np.sum(shares * row[known[around]], axis=1)
            if self.networks:
                smooth = sum(self._smooth(k, gaps)[..., q] / len(self.folds) for k in self.folds)
                self.snapshots[:, gaps, q] = smooth + corrections[:, gaps, q]

    def _batches(self) -> Iterator[list[np.ndarray]]:
        which, folds = self.design.which, np.array(self.folds)[:, None]
        seen = [np.flatnonzero(np.isin(which, self.design.seen(k))) for k in self.folds]
        absent = np.isnan(self.values).all(axis=2)
        counts, order = np.sum(~absent, axis=1), np.empty(absent.shape, "int32")
        for row, gaps in zip(order, absent, strict=True):
            # Each run's points that have a value come first.
            row[:] = np.argsort(gaps, kind="stable")
        hidden = np.array([np.isin(np.arange(order.shape[1]), each) for each in self.hidden])
        points = np.broadcast_to(self.points, (len(which), *self.points.shape[1:]))
        while True:
            runs = np.array([np.resize(self.random.permutation(s), RUNS_PER_STEP) for s in seen])
            rows, size = runs[..., None], (*runs.shape, POINTS_PER_RUN)
            drawn = order[rows, self.random.integers(counts[rows], size=size)]
            values = self.values[rows, drawn]
            values[hidden[folds[..., None], drawn]] = np.nan
            batch = points[rows, drawn], self.context[folds, which[runs]], values
            yield [each.astype("float32") for each in batch]

    def _between_nodes(
        self, predicted: np.ndarray, smooth: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """At the hidden nodes of held-out runs: errors, values, unevenness and nodes' variance."""
        found, nodes = (
            [np.full((4, 1, self.values.shape[-1]), np.nan)],
            self.mesh.nodes[self.sample],
        )
        for k, hidden in enumerate(self.hidden if len(self.hidden[0]) else ()):
            inside = np.searchsorted(self.sample, hidden)
            rest = np.setdiff1d(np.arange(len(nodes)), inside)
            around, shares = Neighbours(nodes[rest]).weights(nodes[inside])
            for run in self.design.runs_of(k)[0]:
                row, true = self.design.which[run], self.values[run, hidden]
                near = rest[around]
                shift, unevenness = weighted(predicted[row, near] - smooth[k, row, near], shares)
                errors, fixed = smooth[k, row, inside] + shift - true, variance[row, near]
                found.append(np.array([errors, true, unevenness, weighted(fixed, shares)[0]]))
        return np.concatenate(found, axis=1)

    def _networks_alone(
        self, networks: Networks, contexts: list[Context], guide: Process
    ) -> tuple[Blend, Validation]:
        errors, which = np.empty_like(self.values), self.design.which
        by_run, counts = np.empty((2, len(which), errors.shape[-1]))
        for k in self.folds:
            for run in self.design.runs_of(k)[0]:
                own = self.context[k, which[run], None], np.nan_to_num(self.points[run])
                errors[run] = networks.member(k)(*own)[0] - self.values[run]
                squares = self.quantities.errors(self.values[run], errors[run]) ** 2
                by_run[run], counts[run] = mean_of_present(squares, 0), np.sum(squares >= 0, axis=0)
        overall = np.nansum(by_run * counts, axis=0) / counts.sum(axis=0)
        true, errors = (self.mesh.on_nodes(self.points, each) for each in (self.values, errors))
        squares = merged(errors**2, which).astype("float32")
        everywhere = np.arange(errors.shape[1])
        uncertainty, _ = Uncertainty.of(guide, self.design, squares, everywhere, errors, 0.0)
        alone = np.ones((1, len(overall)))
        none = Interpolation([], np.zeros((0, len(overall))), np.zeros((1, 1, len(overall))))
        blend = Blend(self.mesh, networks, contexts, alone[0], alone, none, none, uncertainty)
        by_node = mean_of_present(self.quantities.errors(true, errors) ** 2, 0)
        return blend, Validation(by_run, by_node, overall[None], overall, overall)


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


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
