"""Encode a table's columns as numbers, by rules that are fitted once and saved as JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from ..errors import InputError
from ..tables import fold, parse_dates, parse_numbers
from ..tables.cells import is_code, is_number

MAX_CATEGORIES = 2_000
MIN_CATEGORY_ROWS = 3
FEW_VALUES = 20

Kind = Literal["number", "category", "date"]

_WHOLE_NUMBER = re.compile(r"0*(\d+?)(\.0*)?")
_DATE = (
    r"\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d{2,4}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
)


def labels(cells: pd.Series) -> pd.Series:
    """Spell each category one way: "North" as "north", 007 and 7.0 as "7", missing as ""."""

    def label(cell: object) -> str:
        text = fold(cell)
        whole = _WHOLE_NUMBER.fullmatch(text)
        return whole[1] if whole else text.removesuffix(".") or text

    codes, distinct = pd.factorize(cells)
    spelled = np.array([*map(label, distinct), ""], dtype=object)
    return pd.Series(spelled[codes], cells.index, name=cells.name, dtype=object)


def kind_of(cells: pd.Series) -> Kind:
    """Tell what a column holds. A stray word among numbers must not make them categories."""
    if pd.api.types.is_numeric_dtype(cells):
        return "number"
    filled = cells.dropna().astype(str)
    if filled.str.match(rf"(?:{_DATE})($|[ T]\d)").mean() > 0.9:
        return "date"
    counts = filled.value_counts()
    if len(counts) <= FEW_VALUES or any(map(is_code, counts.index)):
        return "category"
    words = counts[[not is_number(text) for text in counts.index]]
    return "number" if len(words) <= 3 or words.sum() < 0.1 * len(filled) else "category"


@dataclass(frozen=True)
class Feature:
    """One number or category, taken from a column.

    A date column gives several: its `part` is "time", "month", "day_of_week" or "hour".
    """

    column: str
    part: str | None = None
    categories: list[str] = field(default_factory=list)
    center: float = 0.0
    scale: float = 1.0
    ceiling: float | None = None
    has_gaps: bool = False

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.has_gaps

    def values(self, table: pd.DataFrame) -> np.ndarray:
        """Return the numbers, or the categories' positions, with NaN for missing and unknown."""
        cells = _part(table[self.column], self.part)
        if self.categories:
            positions = pd.Index(self.categories, dtype=object).get_indexer(labels(cells))
            return np.where(positions < 0, np.nan, positions)
        return parse_numbers(cells).clip(upper=self.ceiling).to_numpy()

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        values = self.values(table)[:, None]
        if self.categories:
            return values == np.arange(self.width)
        missing = ~np.isfinite(values)
        # Nearly linear for ordinary values and logarithmic for outliers.
        scaled = 3 * np.arcsinh(np.where(missing, 0, values - self.center) / (3 * self.scale))
        return np.hstack([scaled, missing]) if self.has_gaps else scaled


def encode(features: Sequence[Feature], table: pd.DataFrame) -> np.ndarray:
    """Return a network's input for the rows of `table`."""
    return np.hstack([feature.encode(table) for feature in features], dtype="float32")


def parse(cells: pd.Series, kind: Kind) -> pd.Series:
    """Read a whole column as its kind, so that all rows agree on decimal marks and date order."""
    if kind == "category":
        return cells
    try:
        return parse_dates(cells) if kind == "date" else parse_numbers(cells)
    except InputError as error:
        raise InputError(f"{error} (or name the column in --categorical or --ignore)") from None


def fit_features(cells: pd.Series, kind: Kind) -> list[Feature]:
    """Fit a column's features to its training rows. A column that tells nothing gives none."""
    if kind == "number":
        features = [_number(cells)]
    elif kind == "category":
        features = [_category(cells)]
    else:
        cycles = [_category(cells, part) for part in ("month", "day_of_week", "hour")]
        features = [_number(cells, "time"), *cycles]
    return [feature for feature in features if feature]


def center_and_scale(values: pd.Series) -> tuple[float, float]:
    """Return the median, and the mean distance from it of all but the farthest hundredth."""
    distances = (values - values.median()).abs().dropna()
    usual = distances.clip(upper=distances.quantile(0.99)).mean()
    # The factor makes this the standard deviation of a normal column.
    return float(values.median()), float(1.25 * (usual or distances.mean()) or 1.0)


def _number(cells: pd.Series, part: str | None = None) -> Feature | None:
    values = _part(cells, part)
    if values.nunique(dropna=False) < 2:
        return None
    center, scale = center_and_scale(values)
    # A trend is not carried past the last date seen: networks extrapolate it wildly.
    ceiling = float(values.max()) if part == "time" else None
    return Feature(str(cells.name), part, [], center, scale, ceiling, bool(values.isna().any()))


def _category(cells: pd.Series, part: str | None = None) -> Feature | None:
    counts = labels(_part(cells, part)).value_counts().sort_index()
    common = counts[counts >= MIN_CATEGORY_ROWS].nlargest(MAX_CATEGORIES)
    if len(counts) < 2 or common.empty:
        return None
    return Feature(str(cells.name), part, sorted(common.index))


def _part(cells: pd.Series, part: str | None) -> pd.Series:
    if part is None:
        return cells
    dates = parse_dates(cells)
    if part == "time":
        return (dates - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return getattr(dates.dt, part)
