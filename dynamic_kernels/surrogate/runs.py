"""A user's runs: checked, and put in one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.checks import listed

MOST_RUNS, MOST_VALUES, MOST_PARAMETERS = 10_000, 100_000_000, 200

# One array for all runs, or a list with an array for each.
PerRun: TypeAlias = ArrayLike | Sequence[ArrayLike]
Parameters: TypeAlias = ArrayLike | pd.DataFrame | Mapping[str, ArrayLike]

_NETCDF_FILL = 9.969209968386869e36
# Other marks for "no value". They could be data, so they count only far from all the rest.
_MARKS = (-999, -9999, -99999, -32767, -32768, -2147483647, -2147483648, 1e20)
_HUGE = 0.99e30


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs with fewer points than the longest are filled up with NaN."""

    parameters: np.ndarray  # (runs, D)
    values: np.ndarray  # (runs, points, quantities), NaN where missing
    points: np.ndarray  # (runs, points, axes), or (1, points, axes) if all share them
    groups: np.ndarray  # (runs,), numbered from 0
    labels: list[str]
    parameter_names: list[str]
    # Whether the user's snapshots have an axis for the quantities.
    has_quantity_axis: bool


def numbers(name: str, given: Any) -> np.ndarray:
    """In float64, with NaN for masked entries."""
    try:
        array = np.ma.asarray(given)
    except ValueError:
        raise ValueError(f"`{name}` must be an array. Received: rows of unequal length") from None
    if array.dtype.kind == "c":
        raise ValueError(f"`{name}` is complex: put its real and imaginary parts on a last axis")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"`{name}` must be an array of numbers. Received: dtype {array.dtype}")
    values = np.ma.filled(array.astype("float64"), np.nan)
    values[np.abs(np.abs(values) / _NETCDF_FILL - 1) < 1e-4] = np.nan
    if (endless := np.isinf(values)).any():
        first = tuple(np.argwhere(endless)[0].tolist())
        raise ValueError(f"`{name}` has {endless.sum()} infinite values, the first at {first}")
    return values


def without_marks(values: np.ndarray) -> np.ndarray:
    """Turn a mark such as -9999 into NaN, in place. The last axis holds the quantities."""
    marks = np.r_[_MARKS, np.array(_MARKS, "float32")]
    for quantity in np.moveaxis(values, -1, 0):
        marked = np.isin(quantity, marks) | (np.abs(quantity) > _HUGE)
        if marked.any() and len(rest := quantity[~marked & ~np.isnan(quantity)]):
            width = np.ptp(rest)
            apart = (quantity < rest.min() - width) | (quantity > rest.max() + width)
            quantity[marked & apart] = np.nan
    return values


def parameter_table(given: Parameters, names: Sequence[str] = ()) -> pd.DataFrame:
    """A row per run. With `names`, those columns: by name if the table has any, else by place."""
    if isinstance(given, pd.Series):
        given = given.to_frame().T if names and given.index.dtype.kind == "O" else given.to_frame()
    elif isinstance(given, Mapping):
        columns = np.broadcast_arrays(*map(np.atleast_1d, given.values()))
        given = pd.DataFrame(dict(zip(given, columns, strict=True)))
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        table = given.rename(columns=str)
        if table.columns.has_duplicates:
            raise ValueError(f"`parameters` repeats a name. Received: {listed(list(table))}")
        unnamed = list(names) == _numbered(len(names))
        if names and not unnamed and (missing := [name for name in names if name not in table]):
            raise ValueError(f"`parameters` lacks {listed(missing)}. It has {listed(list(table))}")
        table = table[list(names)] if names and set(names) <= set(table) else table
    else:
        array = numbers("parameters", given)
        if array.ndim < 2:
            array = array.reshape((1, -1) if len(names) > 1 else (-1, 1))
        if array.ndim != 2:
            raise ValueError(f"`parameters` must have a row per run. Received: shape {array.shape}")
        table = pd.DataFrame(array, given.index if isinstance(given, pd.DataFrame) else None)
        table.columns = _numbered(array.shape[1])
    if table.empty or (names and table.shape[1] != len(names)):
        wanted = f"a column for each of {listed(names)}" if names else "rows and columns"
        raise ValueError(f"`parameters` must have {wanted}. Received: shape {table.shape}")
    return pd.DataFrame({name: _column(name, cells) for name, cells in table.items()}, table.index)


def _numbered(count: int) -> list[str]:
    return [f"parameter {index}" for index in range(count)]


def _column(name: object, cells: pd.Series) -> np.ndarray:
    if (cells := cells.infer_objects()).dtype.kind not in "biuf":
        raise ValueError(f"The parameter {name!r} must hold numbers. Received: dtype {cells.dtype}")
    values = numbers(str(name), cells.to_numpy("float64", na_value=np.nan))
    if np.isnan(values).any():
        run = cells.index[np.isnan(values)][0]
        raise ValueError(f"The parameter {name!r} has no value for the run {run}")
    return values


def point_sets(given: PerRun, runs: int, sizes: Sequence[int] = ()) -> list[np.ndarray]:
    """Coordinates as (points, axes): one array that all runs share, or one for each."""
    if is_listed(given):
        parts: Any = given
        # Vectors are the points of one mesh, unless they fit the runs as points on one axis.
        lengths = [np.shape(part)[0] for part in parts]
        apart = np.ndim(parts[0]) > 1 or len(set(lengths)) > 1 or lengths == list(sizes)
        sets = [numbers("coordinates", part) for part in (parts if apart else [parts])]
    else:
        array = numbers("coordinates", given)
        sets = list(array) if (apart := array.ndim == 3) else [array]
    if apart and len(sets) != runs:
        raise ValueError(
            f"`coordinates` must be (points, axes), or have an entry for each of the {runs} runs. "
            f"Received: {len(sets)} entries"
        )
    sets = [each[:, None] if each.ndim == 1 else each for each in sets]
    for each in sets:
        if each.ndim != 2 or not each.size or each.shape[1] != sets[0].shape[1]:
            raise ValueError(
                "`coordinates` must be (points, axes), with the same axes in every run. "
                f"Received: shape {each.shape}"
            )
    return sets


def is_listed(given: Any) -> bool:
    """Whether this is a list of arrays."""
    several = isinstance(given, list | tuple) or getattr(given, "dtype", None) == "O"
    return several and len(given) > 0 and all(np.ndim(part) > 0 for part in given)


def checked_runs(
    parameters: Parameters, snapshots: PerRun, coordinates: PerRun, groups: ArrayLike | None
) -> Runs:
    table = parameter_table(parameters)
    given: Any = snapshots if is_listed(snapshots) else np.ma.asarray(snapshots)
    shapes = [np.shape(each) for each in given] if is_listed(given) or given.ndim else []
    if len(shapes) != len(table) or len({shape[1:] for shape in shapes}) > 1:
        raise ValueError(
            f"`snapshots` must have the same quantities for each of the {len(table)} rows of "
            f"`parameters`. Received: {len(shapes)} of shape {listed([*map(str, set(shapes))], 3)}"
        )
    if len(shapes[0]) not in (1, 2) or not all(map(all, shapes)):
        raise ValueError(
            "`snapshots` must be (runs, points) or (runs, points, quantities): flatten a grid. "
            f"Received: shape {(len(shapes), *min(shapes))}"
        )
    sizes = [shape[0] for shape in shapes]
    _check_limits(len(table), table.shape[1], len(table) * int(np.prod(max(shapes))))
    sets = point_sets(coordinates, len(table), sizes)
    for label, size, points in zip(table.index, sizes, sets * len(table), strict=False):
        if size != len(points):
            raise ValueError(
                "`coordinates` must have a row for each point of `snapshots`. Received: "
                f"{size} points in the run {label}, and coordinates of shape {points.shape}"
            )
    named = zip(table.index, given, strict=True)
    values = without_marks(_padded([numbers(f"snapshots[{run}]", each) for run, each in named]))
    points = _padded(sets)
    if len(points) == 1 and np.isnan(points).any():
        raise ValueError("`coordinates` that all runs share must have no missing value")
    values[np.broadcast_to(np.isnan(points).any(axis=2), values.shape[:2])] = np.nan
    if (empty := np.isnan(values).all(axis=(0, 1))).any():
        raise ValueError(f"`snapshots` has only missing values for quantity {empty.argmax()}")
    points, values = _on_one_mesh(points, values)
    kept = ~np.isnan(values).all(axis=(1, 2))
    points = points[kept] if len(points) > 1 else points
    return Runs(
        table.to_numpy()[kept],
        values if kept.all() else values[kept],
        points,
        _group_numbers(groups, len(table))[kept],
        list(map(str, table.index[kept])),
        list(table),
        len(shapes[0]) == 2,
    )


def _on_one_mesh(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs may list one mesh's points in another order, or leave some out."""
    if (points == points[0]).all():
        return points[:1], values
    if len({*map(bytes, points[0])} & {*map(bytes, points[-1])}) < points.shape[1] / 4:
        return points, values
    table = pd.DataFrame(points.reshape(-1, points.shape[-1]))
    node = table.groupby(list(table), sort=False).ngroup().to_numpy().reshape(points.shape[:2])
    run, place = np.nonzero(node >= 0)
    node = node[run, place].astype(int)
    count = node.max() + 1
    if count > 2 * points.shape[1] or pd.Index(run * count + node).has_duplicates:
        return points, values
    nodes = np.empty((1, count, points.shape[-1]))
    by_node = np.full((len(values), count, values.shape[-1]), np.nan)
    nodes[0, node], by_node[run, node] = points[run, place], values[run, place]
    # A mesh of which a part moves has many nodes that only one run has.
    return (nodes, by_node) if np.mean(np.bincount(node) == 1) < 0.01 else (points, values)


def _check_limits(runs: int, parameters: int, values: int) -> None:
    for count, limit, what in (
        (runs, MOST_RUNS, "runs"),
        (parameters, MOST_PARAMETERS, "parameters"),
        (values, MOST_VALUES, "values, as runs times the longest run's points times quantities"),
    ):
        if count > limit:
            raise ValueError(f"A surrogate takes at most {limit:,} {what}. Received: {count:,}")


def _padded(parts: list[np.ndarray]) -> np.ndarray:
    whole = np.full((len(parts), max(map(len, parts)), parts[0][0].size), np.nan)
    for row, part in zip(whole, parts, strict=True):
        row[: len(part)] = part.reshape(len(part), -1)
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
