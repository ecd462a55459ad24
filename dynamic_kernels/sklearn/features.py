"""Encode a table's columns as numbers, by rules that are fitted once and can be saved as JSON."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from .._utils.checks import listed

Kind = Literal["number", "category", "date"]

MAX_CATEGORIES = 2_000
MIN_CATEGORY_ROWS = 3


@dataclass(frozen=True)
class Feature:
    """One number or category, taken from a column.

    A date column gives several: its `part` is "time", "month", "day_of_week" or "hour".
    An `embedded` category is one input: its position counted from 1, or 0 if it is unknown.
    """

    column: str
    part: str | None = None
    categories: list[str] = field(default_factory=list)
    center: float = 0.0
    scale: float = 1.0
    ceiling: float | None = None
    has_gaps: bool = False
    embedded: bool = False

    @property
    def width(self) -> int:
        return 1 if self.embedded else len(self.categories) or 1 + self.has_gaps

    def values(self, table: pd.DataFrame) -> np.ndarray:
        """Return the numbers, or the categories' positions, with NaN for missing and unknown."""
        cells = _part(table[self.column], self.part)
        if not self.categories:
            ceiling = np.inf if self.ceiling is None else self.ceiling
            return np.minimum(cells.to_numpy(float, na_value=np.nan), ceiling)
        positions = pd.Index(self.categories).get_indexer(as_labels(cells))
        return np.where(positions < 0, np.nan, positions)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        values = self.values(table)[:, None]
        if self.embedded:
            return np.nan_to_num(values + 1)
        if self.categories:
            return values == np.arange(self.width)
        missing = ~np.isfinite(values)
        # Nearly linear for ordinary values and logarithmic for outliers.
        scaled = 3 * np.arcsinh(np.where(missing, 0, values - self.center) / (3 * self.scale))
        return np.hstack([scaled, missing]) if self.has_gaps else scaled


def as_labels(cells: pd.Series) -> np.ndarray:
    """Return each cell as text: a gap as "", and 7.0 as "7", since gaps make integers floats."""
    codes, values = pd.factorize(cells.to_numpy(object))
    whole = (int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v for v in values)
    return np.array([*map(str, whole), ""], object)[codes]


def encode(features: Sequence[Feature], table: pd.DataFrame) -> np.ndarray:
    """Return a network's input for the rows of `table`."""
    return np.hstack([feature.encode(table) for feature in features], dtype="float32")


def warn_of_blanks(features: Sequence[Feature], table: pd.DataFrame, stacklevel: int) -> None:
    """Name the columns in which no row has a value, or a label that training saw."""
    informed = dict.fromkeys((feature.column for feature in features), False)
    for feature in features:
        values = feature.values(table)
        gap = 0 if feature.categories[:1] == [""] else np.nan
        informed[feature.column] |= bool((~np.isnan(values) & (values != gap)).any())
    if blank := [name for name, known in informed.items() if not known]:
        warnings.warn(
            "These columns tell nothing, since in every row they are empty or have a label that "
            f"training never saw: {listed(list(map(repr, blank)))}",
            stacklevel=stacklevel,
        )


def fit_features(
    cells: pd.Series, kind: Kind, embed_above: float = np.inf, gaps: Collection[str] = ("",)
) -> list[Feature]:
    """Fit a column's features to its training rows. A column that tells nothing gives none.

    More than `embed_above` labels are embedded. The labels in `gaps` may mean no value.
    """
    if kind == "number":
        features = [_number(cells)]
    elif kind == "category":
        features = [_category(cells, None, embed_above, gaps)]
    else:
        cycles = ("month", "day_of_week", "hour")
        features = [
            _number(cells, "time"),
            *(_category(cells, c, embed_above, gaps) for c in cycles),
        ]
    return [feature for feature in features if feature]


def center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the mean distance from it of all but the farthest hundredth."""
    center = np.median(values)
    distances = np.abs(values - center)
    usual = np.minimum(distances, np.quantile(distances, 0.99)).mean()
    # The factor makes this the standard deviation of a normal column.
    return float(center), float(1.25 * (usual or distances.mean()) or 1.0)


def _number(cells: pd.Series, part: str | None = None) -> Feature | None:
    values = _part(cells, part).to_numpy(float, na_value=np.nan)
    if len(np.unique(values)) < 2:
        return None
    filled = values[~np.isnan(values)]
    # A trend is not carried past the last date seen: networks extrapolate it wildly.
    ceiling = float(filled.max()) if part == "time" else None
    has_gaps = len(filled) < len(values)
    return Feature(str(cells.name), part, [], *center_and_scale(filled), ceiling, has_gaps)


def _category(
    cells: pd.Series, part: str | None, embed_above: float, gaps: Collection[str]
) -> Feature | None:
    counts = pd.Series(as_labels(_part(cells, part))).value_counts().to_dict()
    # However a table spells a gap, it comes first, so that the spelling changes no result.
    names = sorted(counts, key=lambda name: (name not in gaps, name))
    if max(embed_above, 1) < len(names) < len(cells):
        return Feature(str(cells.name), part, names, embedded=True)
    common = [name for name in names if counts[name] >= MIN_CATEGORY_ROWS]
    kept = set(sorted(common, key=lambda name: -counts[name])[:MAX_CATEGORIES])
    if len(names) < 2 or not kept:
        return None
    return Feature(str(cells.name), part, [name for name in names if name in kept])


def _part(cells: pd.Series, part: str | None) -> pd.Series:
    if part is None:
        return cells
    if part == "time":
        return (cells - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return getattr(cells.dt, part)
