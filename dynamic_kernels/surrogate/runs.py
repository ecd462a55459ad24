"""A user's runs: checked, and put in one form."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.checks import listed
from .._utils.scaling import varies
from .arrays import PerRun, in_order_of, is_listed, names_of, numbers, point_sets, with_columns
from .faults import diverged, without_marks
from .matching import on_one_mesh
from .parameters import Parameters, encoded, levels_of, parameter_table

MOST_RUNS, MOST_VALUES, MOST_PARAMETERS, MOST_AT_ONE_POINT = 10_000, 100_000_000, 1_000, 10_000_000


class LeftOutWarning(UserWarning):
    """Runs or values that a fit took for no data."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Sorted by their parameters. Runs with fewer points than the longest are padded with NaN."""

    parameters: np.ndarray  # (runs, columns), with a column for each value of a label
    values: np.ndarray  # (runs, points, quantities), NaN where missing
    points: np.ndarray  # (runs, points, axes), or (1, points, axes) if all share them
    groups: np.ndarray  # (runs,), numbered from 0
    # Each run's row in the user's table, which here lacks the runs that were left out.
    rows: np.ndarray
    table: pd.DataFrame
    levels: dict[str, list[str]]
    # Whether the user's snapshots have an axis for the quantities.
    has_quantity_axis: bool
    notes: list[str]


def checked_runs(
    parameters: Parameters, snapshots: PerRun, coordinates: PerRun | None, groups: ArrayLike | None
) -> Runs:
    table = parameter_table(parameters)
    snapshots = in_order_of(table, snapshots, "`parameters` and `snapshots`")
    numbered = _group_numbers(in_order_of(table, groups, "`parameters` and `groups`"), len(table))
    if coordinates is None:
        snapshots, coordinates = _at_one_point(snapshots), [0.0]
    given = _per_run(snapshots, coordinates, len(table))
    shapes = [np.shape(each) for each in given]
    count = len(table) * int(np.prod(max(shapes)))
    _check_limits(table.shape, count, count // max(shapes)[0])
    coordinates = with_columns(names_of(coordinates), coordinates, "coordinates")
    sets = point_sets(coordinates, len(table), [shape[0] for shape in shapes])
    if any(each is not sets[0] for each in sets):
        _check_limits(table.shape, count + len(sets) * max(each.size for each in sets))
    values = np.full((len(table), max(shapes)[0], int(np.prod(shapes[0][1:]))), np.nan)
    for run, row, own, points in zip(table.index, values, given, sets * len(table), strict=False):
        if len(own) != len(points):
            raise ValueError(
                "`coordinates` must have a row for each point of `snapshots`. Received: "
                f"{len(own)} points in the run {run}, and coordinates of shape {points.shape}"
            )
        row[: len(own)] = numbers(f"snapshots[{run}]", own, True).reshape(len(own), -1)
        row[: len(own)][np.isnan(points).any(axis=1)] = np.nan
    if len(sets) == 1 and np.isnan(sets[0]).any():
        raise ValueError("`coordinates` that all runs share must have no missing value")
    kept, notes = _usable(values, table.index, sum(map(np.prod, shapes)))
    nodes, values = on_one_mesh(sets, values) or (None, values)
    table, levels = table[kept], levels_of(table[kept])
    matrix = encoded(table, levels)
    _check_limits(matrix.shape, count)
    # One order, whichever the runs came in.
    totals = np.array([np.nansum(run) for run in values])[kept]
    rows = np.lexsort([totals, *matrix.T[varies(matrix)][::-1]])
    order = np.flatnonzero(kept)[rows]
    points = _padded([sets[run] for run in order]) if nodes is None else nodes[None]
    has_axis = len(shapes[0]) == 2
    return Runs(
        matrix[rows], values[order], points, numbered[order], rows, table, levels, has_axis, notes
    )


def _at_one_point(snapshots: Any) -> np.ndarray:
    values = numbers("snapshots", snapshots, allow_infinite=True)
    if values.ndim not in (1, 2):
        raise ValueError(
            "Without `coordinates`, `snapshots` must be (runs,) or (runs, quantities). "
            f"Received: shape {values.shape}"
        )
    return values[:, None]


def _per_run(snapshots: Any, coordinates: Any, runs: int) -> Any:
    """An array for each run. Data frames are put in the order of the first, and of their points."""
    if is_listed(snapshots):
        given = with_columns(names_of(snapshots), list(snapshots), "snapshots")
        own_points = is_listed(coordinates) and len(coordinates) == len(given)
        given = [
            in_order_of(points, each, "`coordinates` and `snapshots`")
            for points, each in zip(
                coordinates if own_points else [coordinates] * len(given), given, strict=True
            )
        ]
    else:
        if isinstance(snapshots, pd.DataFrame) and (
            set(snapshots.columns) == set(getattr(coordinates, "axes", [()])[0])
        ):
            snapshots = in_order_of(coordinates, snapshots.T, "`coordinates` and `snapshots`").T
        given = np.ma.asarray(snapshots)
    shapes = [np.shape(each) for each in given] if is_listed(given) or given.ndim else []
    if len(shapes) != runs or len({shape[1:] for shape in shapes}) > 1:
        raise ValueError(
            f"`snapshots` must have the same quantities for each of the {runs} rows of "
            f"`parameters`. Received: {len(shapes)} of shape {listed([*map(str, set(shapes))], 3)}"
        )
    if len(shapes[0]) not in (1, 2) or not all(map(all, shapes)):
        raise ValueError(
            "`snapshots` must be (runs, points) or (runs, points, quantities): flatten a grid. "
            f"Received: shape {(len(shapes), *min(shapes))}"
        )
    return given


def _usable(values: np.ndarray, labels: pd.Index, count: int) -> tuple[np.ndarray, list[str]]:
    """Make marks missing, in place. Return which runs to keep, and what to tell the user."""
    before = np.sum(~np.isnan(values))
    present = ~np.isnan(without_marks(values))
    if (lacking := ~present.any(axis=(0, 1))).any():
        raise ValueError(f"`snapshots` has only missing values for quantity {lacking.argmax()}")
    empty, blown_up = ~present.any(axis=(1, 2)), diverged(values)
    if blown_up.mean() > 0.5:
        runs = listed(list(map(str, labels[blown_up])), 3)
        raise ValueError(f"`snapshots` has infinite values in most runs. Received: runs {runs}")
    notes = [
        f"{runs.sum()} run(s) {reason}, and are left out: {listed(list(map(str, labels[runs])))}."
        for runs, reason in ((empty, "have no values"), (blown_up, "have diverged"))
        if runs.any()
    ]
    if marks := before - present.sum():
        notes.append(f"{marks:,} value(s) are marks such as -9999 or 1e20, and count as missing.")
    for note in notes:
        warnings.warn(note, LeftOutWarning, stacklevel=4)
    if missing := count - present.sum():
        notes.append(f"In all, {missing:,} of the {count:,} values are missing.")
    return ~empty & ~blown_up, notes


def _check_limits(table: tuple[int, ...], values: int, at_one_point: int = 0) -> None:
    for count, limit, what in (
        (table[0], MOST_RUNS, "runs"),
        (table[1], MOST_PARAMETERS, "parameters, counting each value of a label"),
        (values, MOST_VALUES, "values, counting coordinates that differ between the runs"),
        (at_one_point, MOST_AT_ONE_POINT, "values at one point, as runs times quantities"),
    ):
        if count > limit:
            raise ValueError(f"A surrogate takes at most {limit:,} {what}. Received: {count:,}")


def _padded(sets: list[np.ndarray]) -> np.ndarray:
    whole = np.full((len(sets), max(map(len, sets)), sets[0].shape[1]), np.nan)
    for row, points in zip(whole, sets, strict=True):
        row[: len(points)] = points
    return whole


def _group_numbers(groups: ArrayLike | None, count: int) -> np.ndarray:
    if groups is None:
        return np.arange(count)
    if np.shape(groups) != (count,) or pd.isna(np.asarray(groups)).any():
        raise ValueError(
            f"`groups` must have a label for each of the {count} runs, and none missing. "
            f"Received: shape {np.shape(groups)}"
        )
    return pd.factorize(np.asarray(groups))[0]
