"""Reading a data frame's columns as numbers, labels or times, whatever types they came in."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api import types

from .features import Kind

# A column of more different cells than this, nearly all numbers, is not one of labels.
_FEW_VALUES = 20
_ISO_DATE = r"\d{4}-\d\d-\d\d($|[ T]\d)"
_ZONED = r"\d[ T]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_OTHER_DATE = r"\d\d?([/.-])\d\d?\1\d{4}($| )"


def read(table: pd.DataFrame, kinds: Mapping[str, Kind]) -> pd.DataFrame:
    columns = {name: _read(table[name], kind) for name, kind in kinds.items()}
    return pd.DataFrame(columns, table.index)


def kind_of(cells: pd.Series) -> Kind:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "category"
    inferred = types.infer_dtype(cells)
    if inferred in ("datetime64", "datetime", "date", "period"):
        return "date"
    if not inferred.startswith(("string", "mixed", "bytes", "time")) or inferred.endswith("float"):
        return "number"
    if inferred.startswith("timedelta"):
        return "number"
    if odd := [cell for cell in cells if not types.is_scalar(cell)]:
        raise TypeError(
            "Each cell of the argument must be a string, a number or a date. "
            f"Received: {odd[0]!r} in column {cells.name!r}"
        )
    texts = cells.dropna().astype(str)
    if texts.str.match(_ISO_DATE).mean() > 0.9:
        return "date"
    if texts.str.match(_OTHER_DATE).mean() > 0.9:
        raise ValueError(
            f"Column {cells.name!r} holds dates whose day and month could be in either order. "
            f"Convert it with `pandas.to_datetime`. Received: {texts.iloc[0]!r}"
        )
    # Whole numbers that come as text are codes. A stray word among fractions is refused later.
    values = pd.to_numeric(texts, errors="coerce")
    mostly = values.notna().mean() > 0.9 and texts.nunique() > _FEW_VALUES
    return "number" if (values % 1 > 0).any() and (mostly or values.notna().all()) else "category"


def _read(cells: pd.Series, kind: Kind) -> pd.Series:
    # Integers stay exact, since they may be ids.
    if kind == "category" or (kind == "number" and types.is_integer_dtype(cells)):
        return cells
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if kind == "date":
        if types.is_datetime64_any_dtype(cells):
            return cells
        # A number could count any unit of time, so it is read as text.
        given = cells.astype(str) if types.is_numeric_dtype(cells) else cells.astype(object)
        values = pd.to_datetime(given, errors="coerce", utc=True, format="ISO8601")
        zoned = given.astype(str).str.contains(_ZONED).any()
        stamps = [*map(pd.Timestamp, given.where(values.notna()))] if zoned else None
        values = pd.Series(stamps, cells.index, object) if zoned else values.dt.tz_localize(None)
    elif types.is_timedelta64_dtype(cells):
        values = cells.dt.total_seconds()
    else:
        values = pd.to_numeric(cells.astype(object) if cells.dtype.kind == "M" else cells, "coerce")
        values = values.astype(float).replace([np.inf, -np.inf], np.nan)
    if (faulty := values.isna() & cells.notna() & (cells.astype(object) != "")).any():
        wanted = "dates, as text like 2024-01-31" if kind == "date" else "finite numbers"
        raise ValueError(
            f"Column {cells.name!r} must hold {wanted}, or missing values. "
            f"Received: {cells[faulty].iloc[0]!r} in row {faulty.argmax()}"
        )
    return values.rename(cells.name)
