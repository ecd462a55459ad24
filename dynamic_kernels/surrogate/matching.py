"""Recognizing one mesh in runs that renumber, repeat, leave out or round its nodes."""

import numpy as np
from scipy.spatial import KDTree

from .._utils.scaling import ROUNDING

# Points are the same within this share of the coordinates' size, however fine the mesh is.
_SAME = 1e-11
# A mesh of which a part moves has more than this share of nodes that only one run has.
_MOST_LONE_NODES = 0.01
# Each run of one mesh has at least this share of its points in common with the first run.
_LEAST_SHARED = 0.25


def on_one_mesh(sets: list[np.ndarray], values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The nodes, with the first run's first, and the values by node. None if there is no one mesh.

    `values` is (runs, points, quantities), padded to the longest run.
    """
    first = sets[0]
    size = np.fmax.reduce(np.abs(first), axis=None) or 1.0
    extent = np.max(np.fmax.reduce(first) - np.fmin.reduce(first))
    rounding = ROUNDING * min(2 * size, 20 * extent)
    if all(
        each is first or (each.shape == first.shape and np.abs(each - first).max() <= rounding)
        for each in sets
    ):
        return first, values
    if (found := _places(sets, size)) is None:
        return None
    places, by_run = found
    own = by_run[0][by_run[0] >= 0]
    # A node is a place, and which of the copies at that place it is.
    place = np.r_[own, own.max() + 1 : len(places)]
    copy = np.zeros(len(place), int)
    order = np.lexsort([*values[0, : len(first)][by_run[0] >= 0].T, own])
    copy[order] = np.arange(len(own)) - np.searchsorted(own[order], own[order])
    by_node = np.full((len(values), len(place), values.shape[-1]), np.nan)
    for row, run, at in zip(by_node, values, by_run, strict=True):
        source = _sources(place, copy, at, run[: len(at)])
        row[source >= 0] = run[source[source >= 0]]
    return places[place], by_node


def _places(sets: list[np.ndarray], size: float) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """The different places of all runs' points, and each point's place: -1 if it has none."""
    places, tree = sets[0][:0], None
    by_run: list[np.ndarray] = []
    for points in sets:
        known, at = ~np.isnan(points).any(axis=1), np.full(len(points), -1, "int32")
        if len(places):
            tree = tree or KDTree(places)
            distances, nearest = tree.query(points[known], 2)
            # Rounding must not bring a point near another node than its own.
            slack = np.clip(distances[:, 1] / 4, _SAME * size, 4 * ROUNDING * size)
            at[known] = np.where(distances[:, 0] <= slack, nearest[:, 0], -1)
            if np.mean((at >= 0) & (at <= by_run[0].max())) < _LEAST_SHARED:
                return None
        if (new := known & (at < 0)).any():
            keys = np.round(points[new] / (_SAME * size / 10))
            _, firsts, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            at[new] = len(places) + which.ravel()
            places, tree = np.r_[places, points[new][firsts]], None
        if len(places) > 2 * max(map(len, sets)):
            return None
        by_run.append(at)
    seen_by = np.zeros(len(places), int)
    for at in by_run:
        seen_by[at[at >= 0]] += 1
    one_mesh = (by_run[0] >= 0).any() and np.mean(seen_by == 1) < _MOST_LONE_NODES
    return (places, by_run) if one_mesh else None


def _sources(place: np.ndarray, copy: np.ndarray, at: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each node, the run's point that has its values, or -1.

    The copies at one place, such as an interface's two sides, are told apart by their numbers if
    they have all kept those, and else by the order of their values.
    """
    order = np.lexsort([*values.T, at])
    start, end = (np.searchsorted(at[order], place, side) for side in ("left", "right"))
    source = np.where(end > start, order[np.minimum(start + copy, end - 1)], -1)
    number = np.arange(len(place))
    moved = (number >= len(at)) | (at[np.minimum(number, len(at) - 1)] != place)
    return np.where(np.isin(place, place[moved]), source, number)
