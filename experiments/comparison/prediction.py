"""Predict from raw rows with the network that `dynamic-kernels compare` saved."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
import pandas as pd
from scipy.special import softmax

import dynamic_kernels  # noqa: F401 (registers the layers that the saved model names)

from ..errors import InputError
from ..tables import find_column, read_table
from .labels import blank, look_up
from .preprocessing import Preprocessing
from .settings import MODEL_FILE, PREPROCESSING_FILE

Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def predict(
    folder: str | os.PathLike[str],
    rows: Table,
    *,
    context_table: Table | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Predict the target of new rows, reading each column as training did.

    Args:
        folder: The `--out` of `dynamic-kernels compare`.
        rows: A data frame or a file with the columns that training used, in any order.
        context_table: The `--context-table`, which may now have more keys. Leave it out if `rows`
            already has its columns.
        encoding: That of the files, if it is not the `--encoding` of training.

    Returns:
        A data frame with the index of `rows`. Its first column has the target's name. For classes,
        which come as text, a column `p(<class>)` follows with each one's probability.

    Raises:
        ValueError: If a column is absent, or a cell cannot be read.
    """
    fitted = Preprocessing.load(Path(folder, PREPROCESSING_FILE))
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    table = _values(fitted, rows, context_table, encoding or fitted.encoding)
    model = keras.saving.load_model(Path(folder, MODEL_FILE))
    outputs = model.predict(fitted.inputs(table), batch_size=4096, verbose=0)
    if not fitted.classes:
        return pd.DataFrame({fitted.target: fitted.decode(outputs)}, index)
    names = [f"p({name})" for name in fitted.classes]
    predictions = pd.DataFrame(softmax(outputs, axis=1), index, names)
    predictions.insert(0, fitted.target, np.array(fitted.classes)[fitted.decode(outputs)])
    return predictions


def _values(
    fitted: Preprocessing, rows: Table, context_table: Table | None, encoding: str
) -> pd.DataFrame:
    if context_table is None:
        table, separator = _cells(rows, fitted.columns, encoding)
        # A frame's other columns may hold anything. A file's show format 1 its decimal mark.
        table = table if separator else table[fitted.columns]
        return fitted.read(blank(table, fitted.missing), separator)
    if not fitted.keys:
        raise InputError("this network was trained without a context table")
    (table, separator), (lookup, its_separator) = (
        _cells(source, fitted.keys, encoding) for source in (rows, context_table)
    )
    table = blank(table, fitted.missing)
    added, notes = look_up(table, blank(lookup, fitted.missing), fitted.keys)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    names = {find_column(name, [*table, *added]): name for name in fitted.columns}
    table = fitted.read(table.rename(columns=names), separator)
    added = fitted.read(added.rename(columns=names), its_separator).set_axis(table.index)
    if clashes := list(added.columns.intersection(table.columns)):
        raise InputError(f"both tables have a column {clashes[0]!r}; remove one")
    return pd.concat([table, added], axis=1)


def _cells(source: Table, columns: Sequence[str], encoding: str) -> tuple[pd.DataFrame, str]:
    if not isinstance(source, pd.DataFrame):
        table = read_table(source, columns=columns, encoding=encoding)
        return table, table.attrs["separator"]
    if source.empty:
        raise InputError("the data frame has no rows")
    source = source.rename(columns=str).reset_index(drop=True)
    return source.rename(columns={find_column(name, source): name for name in columns}), ""
