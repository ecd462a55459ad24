"""A user's parameters, as a table of numbers and labels, and as the matrix that the models get."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.checks import listed
from .arrays import numbers

Parameters: TypeAlias = ArrayLike | pd.DataFrame | Mapping[str, ArrayLike]
# For each parameter that is a label, its different values.
Levels: TypeAlias = Mapping[str, Sequence[str]]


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
        array = np.array(given, object)
        if not any(isinstance(cell, str) for cell in array.flat):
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
    table = table.set_axis(list(names), axis=1) if names else table
    for name, cells in table.items():
        if cells.isna().any():
            run = cells.index[cells.isna()][0]
            raise ValueError(f"The parameter {name!r} has no value for the run {run}")
    return table.infer_objects()


def _numbered(count: int) -> list[str]:
    return [f"parameter {index}" for index in range(count)]


def levels_of(table: pd.DataFrame) -> dict[str, list[str]]:
    """A column of words or of pandas' categories is a label. One with a number in it is not."""
    levels = {}
    for name, cells in table.items():
        words = cells.dtype.kind == "O" and not cells.astype(str).str.match(r"\W*\d").any()
        if words or isinstance(cells.dtype, pd.CategoricalDtype):
            if cells.is_unique:
                raise ValueError(
                    f"The parameter {name!r} has another label in every run, so nothing can be "
                    "learned from it. If it names the runs, make it the index"
                )
            levels[str(name)] = sorted(set(map(str, cells)))
    return levels


def column_names(names: Sequence[str], levels: Levels) -> list[str]:
    """The parameter behind each column of `encoded`."""
    return [name for name in names for _ in levels.get(name, [name])]


def encoded(table: pd.DataFrame, levels: Levels) -> np.ndarray:
    """A column for each number, and one of 0 or 1 for each value of a label."""
    columns = []
    for name, cells in table.items():
        if name in levels:
            columns.append(np.equal.outer(np.array(cells.astype(str)), list(levels[str(name)])))
            if not (known := columns[-1].any(axis=1)).all():
                raise ValueError(
                    f"The parameter {name!r} must be one of {listed(levels[str(name)])}. "
                    f"Received: {cells[~known].iloc[0]!r}"
                )
        elif cells.dtype.kind in "biuf":
            columns.append(numbers(str(name), cells.to_numpy("float64")))
        else:
            raise ValueError(
                f"The parameter {name!r} must hold numbers. For labels that look like numbers, "
                f'use `astype("category")`. Received: dtype {cells.dtype}'
            )
    return np.column_stack(columns).astype("float64")


def decoded(rows: np.ndarray, names: Sequence[str], levels: Levels) -> pd.DataFrame:
    owners = np.array(column_names(names, levels))
    table: dict[str, Any] = {}
    for name in names:
        own = rows[:, owners == name]
        table[name] = np.take(levels[name], own.argmax(axis=1)) if name in levels else own[:, 0]
    return pd.DataFrame(table)
