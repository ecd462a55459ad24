"""A user's arrays and data frames as plain arrays, with their rows and columns in one order."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.checks import listed

# One array for all runs, or a list with an array for each.
PerRun: TypeAlias = ArrayLike | Sequence[ArrayLike]

_NETCDF_FILL = 9.969209968386869e36
# Work on large arrays is done in parts of about this many values, to bound the memory.
VALUES_AT_ONCE = 2**21


def parts(count: int, values_each: int) -> list[slice]:
    """Slices of `count` rows or columns, each of which holds `values_each` values."""
    size = max(VALUES_AT_ONCE // max(values_each, 1), 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def numbers(name: str, given: Any, allow_infinite: bool = False) -> np.ndarray:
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
    if not allow_infinite and (endless := np.isinf(values)).any():
        first = tuple(np.argwhere(endless)[0].tolist())
        raise ValueError(f"`{name}` has {endless.sum()} infinite values, the first at {first}")
    return values


def is_listed(given: Any) -> bool:
    """Whether this is a list of arrays."""
    several = isinstance(given, list | tuple) or getattr(given, "dtype", None) == "O"
    return several and len(given) > 0 and all(np.ndim(part) > 0 for part in given)


def _is_numbered(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def in_order_of(other: Any, given: Any, what: str) -> Any:
    """A frame's or series' rows in the order of another's. Plain row numbers are no labels."""
    if not all(isinstance(each, pd.DataFrame | pd.Series) for each in (other, given)):
        return given
    wanted, index = other.index, given.index
    if len(index) != len(wanted) or index.equals(wanted):
        return given
    same_labels = index.is_unique and set(index) == set(wanted)
    is_numbered = _is_numbered(index) or _is_numbered(wanted)
    if same_labels and not is_numbered:
        return given.loc[wanted]
    if is_numbered and not same_labels:
        return given
    raise ValueError(
        f"{what} have different indexes, so it is unclear which rows belong together. Put both in "
        "one order, and give them the same index or pass one as an array. "
        f"Received: {listed(list(map(str, wanted)), 3)} and {listed(list(map(str, index)), 3)}"
    )


def names_of(given: Any) -> list[str]:
    """The names of a frame's columns, or of the first frame's in a list."""
    first = next(iter(given)) if is_listed(given) else given
    named = isinstance(first, pd.DataFrame) and not _is_numbered(first.columns)
    return list(map(str, first.columns)) if named else []


def with_columns(names: Sequence[str], given: Any, what: str) -> Any:
    """Those columns of a frame, or of each frame in a list. Arrays stay as they are."""
    if is_listed(given):
        return [with_columns(names, part, what) for part in given] if names else given
    if not names or not (own := names_of(given)) or own == list(names):
        return given
    if not set(names) <= set(own):
        raise ValueError(f"`{what}` needs the columns {listed(names)}. Received: {listed(own)}")
    return given.rename(columns=str)[list(names)]


def point_sets(given: PerRun, runs: int, sizes: Sequence[int] = ()) -> list[np.ndarray]:
    """Coordinates as (points, axes): one array that all runs share, or one for each."""
    sets: Any = given
    if is_listed(given):
        # Vectors are the points of one mesh, unless they fit the runs as points on one axis.
        lengths = [np.shape(part)[0] for part in sets]
        apart = np.ndim(next(iter(sets))) > 1 or len(set(lengths)) > 1 or lengths == list(sizes)
    else:
        apart = np.ndim(sets) == 3
    if apart and len(sets) != runs:
        raise ValueError(
            f"`coordinates` must be (points, axes), or have an entry for each of the {runs} runs. "
            f"Received: {len(sets)} entries"
        )
    found: list[np.ndarray] = []
    for part in sets if apart else [sets]:
        each = numbers("coordinates", part)
        each = each[:, None] if each.ndim == 1 else each
        if each.ndim != 2 or not each.size or (found and each.shape[1] != found[0].shape[1]):
            raise ValueError(
                "`coordinates` must be (points, axes), with the same axes in every run. "
                f"Received: shape {each.shape}"
            )
        # Copies of one mesh share their memory.
        found.append(found[0] if found and np.array_equal(each, found[0]) else each)
    return found
