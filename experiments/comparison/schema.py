"""Decide, once and from the training file, what each column's cells mean."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import numpy as np
import pandas as pd

from ..common.errors import InputError, UnclearError
from ..common.tables.cells import PIVOT_YEAR, Numbers, date_format, parse_dates, usual_mark
from .labels import label
from .settings import Options

FEW_VALUES = 20
FEW_STRAYS = 3
# By convention a two-digit year falls in this range, but most tables mean a century earlier.
DOUBTFUL_YEARS = (2040, 2068)
MIN_YEARS_BETWEEN_CENTURIES = 10

Kind = Literal["number", "category", "date"]

_DATE = re.compile(
    r"(\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-]\d{2,4}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})($|[ T]\d)"
)
_DAY_NUMBERS = [
    (20_000, 80_000, "format them as dates in the spreadsheet"),
    (1900_01_01, 2100_01_01, "use --date-format %Y%m%d"),
]
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|.+ total")


@dataclass(frozen=True)
class Column:
    """How to read a column. A year of two digits lies in the century from `first_year`."""

    kind: Kind
    decimal: str = ""
    unit: str = ""
    date_format: str = ""
    first_year: int = PIVOT_YEAR

    def read(self, cells: pd.Series) -> pd.Series:
        if self.kind == "number":
            return Numbers(cells).values(self.decimal, self.unit)
        if self.kind == "date":
            return parse_dates(cells, self.date_format, self.first_year)
        return cells


def decide(
    table: pd.DataFrame, separator: str, roles: Mapping[str, Kind], options: Options
) -> tuple[dict[str, Column], dict[str, pd.Series], list[str]]:
    """Return each column's meaning, its values, and notes on whatever may surprise.

    A column in `roles` has the kind given there.
    """
    schema, values, notes, numeric = {}, {}, [], {}
    for name, cells in table.items():
        kind, reason, numbers = roles.get(name), "", Numbers(cells)
        dated = kind is None and _hold_dates(numbers, options.date_format)
        if dated and name != options.target:
            schema[name], values[name] = _dates(cells, numbers, options.date_format)
            if endless := (values[name].isna() & ~numbers.gaps[numbers.codes]).sum():
                notes.append(f"Read {endless:,} date(s) of the year 9999 in {name!r} as missing.")
            continue
        if kind is None:
            kind, reason = _kind(numbers, options.decimal_of(name))
        if kind == "number":
            numeric[name] = numbers
            continue
        schema[name], values[name] = Column("category"), cells
        notes += [f"Read {name!r} as labels: {reason}."] * bool(reason) + _label_notes(
            name, numbers
        )

    usual = usual_mark(numeric.values(), separator)
    for name, numbers in numeric.items():
        mark = numbers.mark(options.decimal_of(name), usual)
        schema[name] = column = _number_column(name, numbers, mark, name in options.numeric)
        values[name] = numbers.values(column.decimal, column.unit)
        if mark == "," != options.decimal_of(name) and separator != ";":
            notes.append(
                f"Read commas in {name!r} as decimal marks (for lists, use --categorical)."
            )
        notes += [] if name in options.numeric else _date_notes(values[name])
    return schema, {name: values[name] for name in table}, notes


def read_times(cells: pd.Series, options: Options) -> pd.Series:
    """Read labels that must give the rows an order, such as 2024-01 or the weeks 01 to 52."""
    with contextlib.suppress(InputError):
        return Numbers(cells).values(options.decimal_of(str(cells.name)), "")
    return _dates(cells, Numbers(cells), options.date_format)[1]


def _kind(numbers: Numbers, decimal: str) -> tuple[Kind, str]:
    """Tell numbers from labels, with the reason where labels look like numbers."""
    rows = np.bincount(numbers.codes, minlength=len(numbers.distinct)) * ~numbers.gaps
    if not rows[~numbers.words].any() or isinstance(numbers.distinct[0], bool):
        return "category", ""
    few = np.count_nonzero(rows) <= FEW_VALUES
    coded = np.array([unit.endswith("…") for unit in numbers.units])
    words = numbers.words | coded
    unit, droppable = numbers.unit()
    strays = words | [other not in ("", unit if droppable else "") for other in numbers.units]
    # A stray word or unit among many numbers must be refused, not make them all labels.
    oddities = {(numbers.distinct if words[i] else numbers.units)[i] for i in strays.nonzero()[0]}
    hardly_any = len(oddities) <= FEW_STRAYS or rows[strays].sum() < 0.1 * rows.sum()
    if 2 * rows[words].sum() > rows.sum() and (few or not hardly_any):
        code = numbers.distinct[coded.argmax()]
        # F1 and F2 are plainly labels, but R431 may be a price.
        if numbers.words.any() or len({*numbers.units}) > 2 or (few and code.isalnum()):
            return "category", ""
    else:
        code = _padded_code([str(cell) for cell in numbers.distinct])
    if code:
        return "category", f"{code!r} looks like a code (--numeric reads numbers)"
    if strays.any() and (few or not hardly_any):
        stray = str(numbers.distinct[strays.argmax()])[:60]
        return "category", f"{stray!r} is no plain number (--missing names cells with no value)"
    if few and not set(decimal or ".,") & set(numbers.marks):
        return "category", "its cells share no decimal mark"
    return "number", ""


def _padded_code(texts: list[str]) -> str:
    """Return a cell that would be damaged as a number: 007, or more than a float can hold."""
    digits = [text for text in texts if text.isdigit()]
    padded = [text for text in digits if text[0] == "0" and len(text) > 1]
    # 05 beside 465 is a padded number. Codes all have one width, or leading zeros at any width.
    widths = set(map(len, digits)) - {1}
    if padded and (len(widths) == 1 or max(map(len, padded)) > min(widths)):
        return padded[0]
    return next((text for text in digits if len(text) >= 16), "")


def _number_column(name: str, numbers: Numbers, decimal: str, forced: bool) -> Column:
    unit, droppable = numbers.unit()
    # With a stray word or code, reading the column names that cell.
    if (kept := droppable or forced) or numbers.words.any() or unit.endswith("…"):
        return Column("number", decimal, unit * kept)
    cell = numbers.distinct[numbers.units.index(unit)]
    raise UnclearError(f"column {name!r} has a unit in only some cells, as in {cell!r}", "unit")


def _date_notes(values: pd.Series) -> list[str]:
    """Point out dates that only the column's name tells from numbers."""
    if re.search(r"date|day(?!s)", str(values.name).lower()):
        for low, high, advice in _DAY_NUMBERS:
            if values.count() and values.dropna().between(low, high).all():
                return [f"Read {values.name!r} as numbers. If they are dates, {advice}."]
    return []


def _label_notes(name: str, numbers: Numbers) -> list[str]:
    spellings: dict[str, object] = {}
    notes = {}
    for cell in numbers.distinct:
        if (first := spellings.setdefault(text := label(cell), cell)) != cell and text:
            notes["same"] = f"In {name!r}, spellings like {first!r} and {cell!r} are one label."
        if _TOTAL.fullmatch(text):
            notes["sum"] = f"{cell!r} is a label in {name!r}. If its rows are sums, remove them."
    return list(notes.values())


def _hold_dates(numbers: Numbers, given: str) -> bool:
    filled = np.flatnonzero(~numbers.gaps[numbers.codes])
    # Rows spread evenly over the table tell as well as all of them.
    sample = numbers.codes[filled[:: 1 + len(filled) // 1_000]]
    texts = [str(numbers.distinct[code]) for code in sample]
    return sum(bool(_DATE.match(text)) or _fits(text, given) for text in texts) > 0.9 * len(texts)


def _fits(text: str, pattern: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(pattern and datetime.strptime(text, pattern))
    return False


def _dates(cells: pd.Series, numbers: Numbers, given: str) -> tuple[Column, pd.Series]:
    texts = [str(cell) for cell, gap in zip(numbers.distinct, numbers.gaps, strict=True) if not gap]
    fits = sum(_fits(text, given) for text in texts) > 0.9 * len(texts)
    pattern = given if fits else date_format(cells, given)
    column = Column("date", date_format=pattern)
    dates = column.read(cells)
    instants = pd.to_datetime(dates, utc=True)
    if not instants.dt.year.between(*DOUBTFUL_YEARS).any():
        return column, dates
    # The century turns in the middle of the longest run of years that no cell has.
    years = np.unique(instants.dropna().dt.year % 100)
    gaps = np.diff([*years, years[0] + 100])
    turned = replace(column, first_year=1900 + int(years[gaps.argmax()] + gaps.max() // 2) % 100)
    if (turned_dates := turned.read(cells)).equals(dates):
        return column, dates
    if gaps.max() < MIN_YEARS_BETWEEN_CENTURIES:
        raise UnclearError(f"column {cells.name!r} spans a century; give its years four digits")
    return turned, turned_dates
