"""From a raw data frame to the network's two inputs: scaled numbers, and ids."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api import types

from .features import Feature, Kind, fit_features

# A column of more different cells than this, nearly all numbers, is not one of labels.
_FEW_VALUES = 20
_ISO_DATE = r"\d{4}-\d\d-\d\d($|[ T]\d)"
_OTHER_DATE = r"\d\d?([/.-])\d\d?\1\d{4}($| )"


class Preparation:
    """Fitted to the training rows. `context` holds the names of the context's columns."""

    def __init__(self, table: pd.DataFrame, context: Collection[str]) -> None:
        self.kinds = {str(name): _kind(cells) for name, cells in table.items()}
        features: list[Feature] = []
        for name, cells in (values := self.read(table)).items():
            kind = self.kinds[str(name)]
            if kind == "number" and name in context and _holds_ids(cells):
                features += fit_features(cells, "category", embed_above=0)
                if not types.is_float_dtype(table[name]) or cells.hasnans:
                    continue
            features += fit_features(cells, kind, embed_above=0)
        self.numbers = [feature for feature in features if not feature.embedded]
        self.ids = [feature for feature in features if feature.embedded]
        self.context = set(context)
        seen = _encoded(self.numbers, values).astype("float32")
        # A context multiplies in every layer, so beyond these the outputs would run away.
        self.ends = seen.min(axis=0), seen.max(axis=0)

    def read(self, table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({name: _read(table[name], kind) for name, kind in self.kinds.items()})

    def transform(self, table: pd.DataFrame) -> list[np.ndarray]:
        """Return `[numbers, ids]`. Each starts with a column of zeros, so neither is empty."""
        table = self.read(table)
        numbers = _encoded(self.numbers, table).astype("float32").clip(*self.ends)
        return [numbers, _encoded(self.ids, table).astype("int32")]

    def steering(self) -> list[np.ndarray]:
        """The places of the context in each of the two inputs, after that of the zeros."""
        return [
            np.flatnonzero([1, *(f.column in self.context for f in side for _ in range(f.width))])
            for side in (self.numbers, self.ids)
        ]


def _encoded(features: list[Feature], table: pd.DataFrame) -> np.ndarray:
    return np.hstack([np.zeros((len(table), 1)), *(f.encode(table) for f in features)])


def _kind(cells: pd.Series) -> Kind:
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
        # A number could count any unit of time, so it is read as text.
        given = cells.astype(str) if types.is_numeric_dtype(cells) else cells
        values = pd.to_datetime(given, errors="coerce", utc=True, format="ISO8601")
        values = values.dt.tz_localize(None)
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
    return values


def _holds_ids(values: pd.Series) -> bool:
    return not (values % 1 > 0).any() and 2 < values.nunique() <= values.count() / 2
