"""Predict from raw rows with the network that `dynamic-kernels compare` saved."""

import functools
import os
import warnings
from pathlib import Path

import keras
import pandas as pd

from dynamic_kernels.sklearn.features import warn_of_blanks

from ..common import migration
from ..common.errors import InputError
from ..common.tables.reader import Table, find_column, read_rows
from .labels import blank, look_up
from .preprocessing import Preprocessing
from .settings import MODEL_FILE, PREPROCESSING_FILE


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
        a column `p(<class>)` follows with each one's probability.

    Raises:
        ValueError: If a column is absent, or a cell cannot be read.
    """
    sources = [rows] if context_table is None else [rows, context_table]
    path = Path(folder, PREPROCESSING_FILE)
    fitted = Preprocessing.load(path, *sources, encoding=encoding)
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    table = _values(fitted, rows, context_table, encoding or fitted.encoding)
    warn_of_blanks([*fitted.x, *fitted.context], fitted.labelled(table), stacklevel=3)
    model = keras.saving.load_model(Path(folder, MODEL_FILE))
    network = functools.partial(model.predict, batch_size=4096, verbose=0)
    outputs = migration.network(network, path, fitted)(fitted.inputs(table))
    if not fitted.classes:
        return pd.DataFrame({fitted.target: fitted.decode(outputs)}, index)
    names = [f"p({name})" for name in fitted.classes]
    predictions = pd.DataFrame(outputs, index, names)
    predictions.insert(0, fitted.target, fitted.typed_classes()[fitted.decode(outputs)])
    return predictions


def _values(
    fitted: Preprocessing, rows: Table, context_table: Table | None, encoding: str
) -> pd.DataFrame:
    if context_table is None:
        table = read_rows(rows, fitted.columns, encoding)[fitted.columns]
        return fitted.read(blank(table, fitted.missing))
    if not fitted.keys:
        raise InputError("this network was trained without a context table")
    table, lookup = (
        blank(read_rows(source, fitted.keys, encoding), fitted.missing)
        for source in (rows, context_table)
    )
    added, notes = look_up(table, lookup, fitted.keys)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    names = {find_column(name, [*table, *added]): name for name in fitted.columns}
    table = fitted.read(table.rename(columns=names))
    added = fitted.read(added.rename(columns=names)).set_axis(table.index)
    if clashes := list(added.columns.intersection(table.columns)):
        raise InputError(f"both tables have a column {clashes[0]!r}; remove one")
    return pd.concat([table, added], axis=1)
