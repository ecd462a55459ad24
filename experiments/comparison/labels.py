"""Compare labels and keys, and look keys up in a context table."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..common.tables.cells import MISSING, distinct, fold

_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+?)(\.0*)?")
_SAME_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


def label(cell: object) -> str:
    """Return the form in which a label is compared: "North." as "north", 007 and 7.0 as "7"."""
    text = fold(cell)
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] + whole[2] if whole else text.removesuffix(".") or text


def labels(cells: pd.Series) -> pd.Series:
    """Return each cell's `label`, and "" where it is empty."""
    codes, values = distinct(cells)
    spelled = np.array([*map(label, values)], dtype=object)
    return pd.Series(spelled[codes], cells.index, name=cells.name, dtype=object)


def as_trained(cells: pd.Series, trained: Sequence[str]) -> pd.Series:
    """Return each cell's label or, if training never saw that, the one that the cell stands for."""
    # A data frame may have turned the label 1.50 into the number 1.5, and NA into a gap.
    others: dict[object, str] = {}
    for name in reversed(trained):
        if name in MISSING:
            others |= dict.fromkeys(MISSING, name)
        elif "." in name and name.removeprefix("-").replace(".", "", 1).isdecimal():
            others[float(name)] = name
        elif name in _SAME_TRUTH:
            others[_SAME_TRUTH[name]] = name
    others |= {name: name for name in trained}
    codes, found = distinct(cells)
    names = [others.get(name := label(cell), others.get(cell, name)) for cell in found]
    return pd.Series(np.array(names, object)[codes], cells.index, name=cells.name)


def blank(table: pd.DataFrame, markers: Sequence[str]) -> pd.DataFrame:
    """Empty the cells that hold one of the user's own `markers` of a missing value."""
    if not markers:
        return table
    wanted = list(map(label, markers))
    return table.apply(lambda cells: cells.astype(object).mask(labels(cells).isin(wanted), ""))


def look_up(
    table: pd.DataFrame, lookup: pd.DataFrame, keys: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the row of `lookup` for each row of `table`, and notes on those that found none."""
    wanted, offered = (
        pd.MultiIndex.from_arrays([labels(frame[key]) for key in keys]) for frame in (table, lookup)
    )
    named = np.array([all(key) for key in offered])
    offered, added = offered[named], lookup.drop(columns=list(keys))[named]
    if offered.has_duplicates:
        repeated = ", ".join(offered[offered.duplicated()][0])
        raise InputError(f"the context table has more than one row for {repeated!r}")
    positions = offered.get_indexer(wanted)
    notes = []
    if not named.all():
        notes.append(f"Left out {(~named).sum():,} row(s) of the context table with no key.")
    if count := int((positions < 0).sum()):
        example = ", ".join(wanted[positions.argmin()])
        unmatched = f"{count:,} row(s), such as {example!r}, are not in the context table"
        if count == len(table):
            raise InputError(f"all {unmatched}")
        notes.append(f"{unmatched}; their context counts as missing.")
    # The rows keep their numbers in the context table, for messages.
    return added.reindex(np.where(positions < 0, -1, added.index[positions])), notes
