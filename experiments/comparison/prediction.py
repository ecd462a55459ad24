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
from .preprocessing import Preprocessing, join_context
from .settings import MODEL_FILE, PREPROCESSING_FILE

Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def predict(
    folder: str | os.PathLike[str], rows: Table, *, context_table: Table | None = None
) -> pd.DataFrame:
    """Predict the target of new rows.

    Args:
        folder: The `--out` of `dynamic-kernels compare`.
        rows: A data frame or a CSV file with the columns that training used, in any order.
        context_table: The `--context-table`, which may now have more keys. Leave it out if `rows`
            already has its columns.

    Returns:
        A data frame with the index of `rows`. Its first column has the target's name. For classes,
        which come as text, a column `p(<class>)` follows with each one's probability.

    Raises:
        ValueError: If a column is absent, or a cell cannot be read.
    """
    fitted = Preprocessing.load(Path(folder, PREPROCESSING_FILE))
    columns = list(dict.fromkeys(feature.column for feature in (*fitted.x, *fitted.context)))
    index = rows.index if isinstance(rows, pd.DataFrame) else None
    if context_table is None:
        table = _table(rows, columns, [])
    elif fitted.keys:
        table, lookup = (_table(each, fitted.keys, fitted.keys) for each in (rows, context_table))
        table, unmatched = join_context(table, lookup, fitted.keys)
        if unmatched:
            warnings.warn(unmatched, stacklevel=2)
        table = _table(table, columns, [])
    else:
        raise InputError(f"the network in {folder} was trained without a context table")
    model = keras.saving.load_model(Path(folder, MODEL_FILE))
    outputs = model.predict(fitted.inputs(table), batch_size=4096, verbose=0)
    if not fitted.classes:
        return pd.DataFrame({fitted.target: fitted.decode(outputs)}, index)
    names = [f"p({name})" for name in fitted.classes]
    predictions = pd.DataFrame(softmax(outputs, axis=1), index, names)
    predictions.insert(0, fitted.target, np.array(fitted.classes)[fitted.decode(outputs)])
    return predictions


def _table(source: Table, columns: Sequence[str], text: Sequence[str]) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        return read_table(source, columns=columns, text=text)
    if source.empty:
        raise InputError("the data frame has no rows")
    names = {find_column(name, source.columns): name for name in columns}
    return source.rename(columns=str).rename(columns=names).reset_index(drop=True)
