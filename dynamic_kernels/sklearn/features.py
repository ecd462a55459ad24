"""Encode a table's columns as numbers, by rules that are fitted once and can be saved as JSON."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from .._utils.checks import listed
from .times import on_the_clock, zone_of

Kind = Literal["number", "category", "date"]

# Relative differences up to about eight float32 steps count as rounding.
_ROUNDING = 1e-6
_YEARS = 1900, 2100
# A column of integers is ordered if the target is smoother along it than chance, by this many
# standard deviations. The second threshold is for the target times another column.
_SMOOTH, _SMOOTH_WITH_ANOTHER = 2.2, 3.5
# Fewer values can hardly pass that test, so the target must simply rise or fall along them.
_FEWEST_TO_TEST = 7


@dataclass(frozen=True)
class Feature:
    """One number or category, taken from a column.

    A date column gives several: its `part` is "time", "month", "day_of_week" or "hour".
    An `embedded` category is one input: its position counted from 1, or 0 if it is unknown. If its
    labels are numbers that are `ordered`, an unknown one counts as the nearest. A number beyond
    `floor` or `ceiling` counts as that: a context multiplies in every layer, and would run away.
    """

    column: str
    part: str | None = None
    categories: list[str] = field(default_factory=list)
    center: float = 0.0
    scale: float = 1.0
    ceiling: float | None = None
    has_gaps: bool = False
    embedded: bool = False
    floor: float | None = None
    ordered: bool = False
    zone: str = "UTC"

    @property
    def width(self) -> int:
        return 1 if self.embedded else len(self.categories) or 1 + self.has_gaps

    def values(self, table: pd.DataFrame) -> np.ndarray:
        """Return the numbers, or the categories' positions, with NaN for missing and unknown."""
        cells = table[self.column]
        cells = _part(on_the_clock(cells, self.zone), self.part) if self.part else cells
        if not self.categories:
            return cells.astype(float).clip(self.floor, self.ceiling).to_numpy()
        if self.ordered:
            known, given = np.array([*map(float, self.categories)]), cells.astype(float).to_numpy()
            nearest = np.searchsorted((known[1:] + known[:-1]) / 2, given)
            return np.where(np.isnan(given), np.nan, nearest)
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
        scaled = 3 * np.arcsinh(
            (np.where(missing, self.center, values) - self.center) / (3 * self.scale)
        )
        return np.hstack([scaled, missing]) if self.has_gaps else scaled


def as_labels(cells: pd.Series) -> np.ndarray:
    """Return each cell as text: a gap as "", and 7.0 as "7", since gaps make integers floats."""
    codes, values = pd.factorize(cells.to_numpy(object))
    whole = (int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v for v in values)
    return np.array([*map(str, whole), ""], object)[codes]


def network_inputs(features: Sequence[Feature], table: pd.DataFrame) -> list[np.ndarray]:
    """Return `[numbers, ids]`. Each starts with a column of zeros, so neither is empty."""
    zeros = np.zeros((len(table), 1))
    return [
        np.hstack([zeros, *(f.encode(table) for f in features if f.embedded == ids)]).astype(dtype)
        for ids, dtype in ((False, "float32"), (True, "int32"))
    ]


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
    table: pd.DataFrame,
    kinds: Mapping[str, Kind],
    target: np.ndarray,
    may_hold_ids: Collection[str],
    gaps: Collection[str] = ("",),
) -> list[Feature]:
    """Decide from the training rows what each column in `kinds` gives. It may be nothing.

    `target` has a number for each row, and the labels in `gaps` may mean no value.
    """
    found: list[Feature | None] = []
    for name, kind in kinds.items():
        cells = table[name]
        if kind == "category":
            found.append(_category(cells, None, gaps))
        elif kind == "date":
            clock = on_the_clock(cells, zone := zone_of(cells))
            cycles = (_category(_part(clock, c), c, gaps) for c in ("month", "day_of_week", "hour"))
            parts = [_number(_part(clock, "time"), "time"), *cycles]
            found += [replace(feature, zone=zone) for feature in parts if feature]
        elif name in may_hold_ids and _recur_as_ids(cells):
            others = table[[other for other in kinds if kinds[other] == "number"]]
            found += _ids(cells, _is_ordered(cells, target, others.drop(columns=name)), gaps)
        else:
            found.append(_number(cells))
    return [feature for feature in found if feature]


def _recur_as_ids(cells: pd.Series) -> bool:
    return not (cells % 1 > 0).any() and 2 < cells.nunique() <= cells.count() / 2


def _ids(cells: pd.Series, ordered: bool, gaps: Collection[str]) -> list[Feature | None]:
    if ordered:
        known = as_labels(cells.dropna().drop_duplicates().sort_values()).tolist()
        return [_number(cells), Feature(str(cells.name), None, known, embedded=True, ordered=True)]
    # Floats may be a quantity after all, unless it is gaps that made them floats.
    quantity = cells.dtype.kind == "f" and not cells.hasnans
    return [_number(cells) if quantity else None, _category(cells, None, gaps)]


def _is_ordered(cells: pd.Series, target: np.ndarray, others: pd.DataFrame) -> bool:
    """Whether these are years, or neighbouring values have like effects (Young's test, 1941)."""
    if cells.dropna().between(*_YEARS).all():
        return True
    centered, numbers = target - target.mean(), others.astype(float)
    effects = np.column_stack([centered, (numbers - numbers.mean()).fillna(0).T.mul(centered).T])
    means = pd.DataFrame(effects, cells.index).groupby(cells).mean()
    count, steps = len(means), np.diff(means[0])
    if count < _FEWEST_TO_TEST:
        return bool((steps > 0).all() or (steps < 0).all())
    smoothness = 1 - (means.diff() ** 2).sum() / (2 * count * means.var(ddof=0))
    deviations = smoothness / np.sqrt((count - 2) / (count**2 - 1))
    return bool(deviations[0] > _SMOOTH or deviations.max() > _SMOOTH_WITH_ANOTHER)


def center_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the mean distance from it of all but the farthest hundredth."""
    center = np.median(values)
    distances = np.abs(values - center)
    distances[_is_rounding(distances, center)] = 0
    usual = np.minimum(distances, np.quantile(distances, 0.99)).mean()
    # The factor makes this the standard deviation of a normal column.
    return float(center), float(1.25 * (usual or distances.mean()) or 1.0)


def _is_rounding(distance: np.ndarray, center: float) -> np.ndarray:
    """Whether each distance is rounding. A whole unit never is: the number may be a time stamp."""
    return distance <= np.clip(_ROUNDING * abs(center), None, max(0.25, 1e-15 * abs(center)))


def _number(cells: pd.Series, part: str | None = None) -> Feature | None:
    filled = cells.astype(float).dropna().to_numpy()
    if not len(filled):
        return None
    low, high, has_gaps = float(filled.min()), float(filled.max()), len(filled) < len(cells)
    # Times are exact, however many days they are from 1970.
    origin = low if part else 0
    center, scale = center_and_scale(filled - origin)
    if _is_rounding(np.abs(filled - origin - center), center).all() and not has_gaps:
        return None
    return Feature(str(cells.name), part, [], origin + center, scale, high, has_gaps, floor=low)


def _category(cells: pd.Series, part: str | None, gaps: Collection[str]) -> Feature | None:
    # However a table spells a gap, it comes first, so that the spelling changes no result.
    names = sorted(set(as_labels(cells)), key=lambda name: (name not in gaps, name))
    recur = 1 < len(names) < len(cells)
    return Feature(str(cells.name), part, names, embedded=True) if recur else None


def _part(clock: pd.Series, part: str) -> pd.Series:
    if part == "time":
        return (clock - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return getattr(clock.dt, part)
