"""Turn a table's cells into numbers, dates and comparable labels."""

import contextlib
import re
import statistics
import unicodedata
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from math import inf, isfinite, nan
from typing import Any

import numpy as np
import pandas as pd

from ..errors import UnclearError

PIVOT_YEAR = 1969
# These mean "no value" among numbers and dates, but may be real labels among words.
MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
_NO_VALUE = re.compile(r"[-–—.]+|none|nat|\\n|[+-]?inf(inity)?|#[a-z/0]+[!?]")
CURRENCY = re.compile(r"[a-z]{0,3}[$¢-¥฿₠-₿]|usd|eur|gbp|chf|inr|jpy|cny|[ca][au]d|(rs|kr|rp)\.?")
_ACCOUNTING_ZERO = re.compile(rf"({CURRENCY.pattern}) ?[-–—]|[-–—] ?({CURRENCY.pattern})")
_PLAIN = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2}|[eE]-[0-9]{3})?")
_UNIT = r"(?:[^\W\d_]|[°%‰/'\"$¢-¥฿₠-₿])[^\d()+,<>=:-]{0,19}?(?:(?<=[mnts])[23]\b)?"
_DIGITS = r"(?:(?<!\w)[.,])?[0-9](?:[0-9.,'’ ]{0,40}[0-9])?\.?(?:[eE][+-]?[0-9]+)?"
_PARTS = re.compile(rf"([-+(]?) ?({_UNIT})? *([-+(]?)({_DIGITS})(\)?) *({_UNIT})?([-)]?)")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
# The first alternative groups by threes; the second is the Indian 12,34,567.
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(({0}[0-9]{{3}})+|({0}[0-9]{{2}})+{0}[0-9]{{3}})({1}[0-9]*)?"
_THOUSANDS = {".": _GROUPED.format("[, '’]", r"\."), ",": _GROUPED.format("[. '’]", ",")}
_YEAR_LAST = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})\b(.*)")
_OFFSET = re.compile(r"(?i) ?\(?(?:UTC|GMT) ?([+-]) ?(\d\d?)(?::?(\d\d))?\)?( \(.*\))?$")
_HAS_YEAR = re.compile(r"\d{4}|\d[ -][A-Za-z]{3,}[ -]\d{2}")


def fold(text: object) -> str:
    """Return the form in which a label is compared: no letter case, and single spaces."""
    if isinstance(text, float) and text.is_integer():
        text = int(text)
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def _holds_nothing(cell: object) -> bool:
    """Tell whether a cell among numbers or dates stands for a missing value."""
    return (text := fold(cell)) in MISSING or _NO_VALUE.fullmatch(text) is not None


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the different cells, and those cells, the last one empty."""
    codes, values = pd.factorize(cells.to_numpy(object))
    return np.where(codes < 0, len(values), codes), [*values, ""]


def _locate(cells: pd.Series, faulty: np.ndarray) -> str:
    return f"data row {cells.index[faulty][0] + 1} has {str(cells[faulty].iloc[0])[:60]!r}"


class Numbers:
    """A column's different cells, each read under both decimal marks.

    `marks` are those under which every cell that is not a word is a number. A unit that stands in
    front and is no currency ends in "…", since it is more often part of a code.
    """

    def __init__(self, cells: pd.Series) -> None:
        self.cells, (self.codes, self.distinct) = cells, distinct(cells)
        point, comma, self.units = zip(*map(_number, self.distinct), strict=True)
        self.under = {".": (points := np.array(point)), ",": (commas := np.array(comma))}
        self.words, self.gaps = np.isinf(points) & np.isinf(commas), np.isnan(points)
        self.marks = [m for m in ".," if (np.isinf(self.under[m]) == self.words).all()]
        self.ambiguous = np.isfinite(points) & np.isfinite(commas) & (points != commas)

    def mark(self, given: str = "", usual: str = "") -> str:
        """Return the decimal mark that the column shows, or else the given one, or "".

        The file's `usual` mark never settles 2.581: European files hold coordinates with points.
        """
        if len(self.marks) == 1:
            return self.marks[0]
        dotted = self.ambiguous & (abs(self.under["."]) < abs(self.under[","]))
        plain = not self.ambiguous.any() or ((dotted | self.gaps).all() and not any(self.units))
        return given or "." * bool(usual != "," and (plain or (usual and not dotted.any())))

    def unit(self) -> tuple[str, bool]:
        """Return the commonest unit, and whether dropping it leaves the numbers comparable."""
        unit = statistics.mode([*filter(None, self.units), ""])
        bare = ~self.words & ~self.gaps & (self.under["."] != 0) & [not u for u in self.units]
        # A unit on only some cells matters, as in 950 and 1.2k, unless it is a currency.
        return unit, not unit or not bare.any() or bool(CURRENCY.fullmatch(unit))

    def values(self, decimal: str, unit: str) -> pd.Series:
        """Return floats, with NaN for missing. Only `decimal` may settle a cell like 1,234."""
        name, decimal = f"column {self.cells.name!r}", decimal or self.mark("", ",")
        if (stray := self.words | [other not in ("", unit) for other in self.units]).any():
            wanted = f"numbers in {unit!r}" if unit else "numbers"
            fault = _locate(self.cells, stray[self.codes])
            raise UnclearError(f"{name} should hold {wanted}, but {fault}", "missing")
        if not self.marks or (self.ambiguous.any() and self.mark(decimal, ",") != decimal):
            fault = _locate(self.cells, np.isinf(self.under[decimal or "."])[self.codes])
            raise UnclearError(f"{name} has the decimal mark {decimal or '.'!r}, but {fault}")
        if self.ambiguous.any() and not decimal:
            either = " or ".join(f"{self.under[m][self.ambiguous][0]:g}" for m in ".,")
            fault = _locate(self.cells, self.ambiguous[self.codes])
            raise UnclearError(f"{name}: {fault}, which could be {either}", "decimal")
        values = self.under[self.mark(decimal or ".")][self.codes]
        return pd.Series(values, self.cells.index, name=self.cells.name)


def usual_mark(columns: Iterable[Numbers], separator: str) -> str:
    """Guess a file's decimal mark. It is "." only if commas separate cells that have points."""
    shown = {column.marks[0] for column in columns if len(column.marks) == 1}
    return "," if separator == ";" or "," in shown else "." * (separator == "," and bool(shown))


def parse_numbers(table: pd.DataFrame, decimal: str = "") -> pd.DataFrame:
    """Return a table from `read_table` as floats, or name the first cell that cannot be one."""
    columns, values = {name: Numbers(cells) for name, cells in table.items()}, {}
    usual = usual_mark(columns.values(), table.attrs["separator"])
    for name, numbers in columns.items():
        unit, droppable = numbers.unit()
        values[name] = numbers.values(numbers.mark(decimal, usual), unit.rstrip("…") * droppable)
    return pd.DataFrame(values)


def _number(cell: object) -> tuple[float, float, str]:
    """Read a cell with each decimal mark, and its unit. NaN means missing, and inf a word."""
    if isinstance(cell, float | int | Decimal):
        return (value := float(cell) if isfinite(cell) else nan), value, ""
    if _PLAIN.fullmatch(text := str(cell)):
        return float(text), _value(text, ",") if "." in text else float(text), ""
    if _holds_nothing(text):
        return nan, nan, ""
    if _ACCOUNTING_ZERO.fullmatch(fold(text)):
        return 0.0, 0.0, ""
    parts = _PARTS.fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-").strip())
    if not parts or not (sign := _SIGNS.get("".join(parts.group(1, 3, 5, 7)))):
        return inf, inf, ""
    before, after = (fold(unit or "") for unit in parts.group(2, 6))
    unit = before + after + ("…" if before and not CURRENCY.fullmatch(before) else "")
    return sign * _value(parts[4], "."), sign * _value(parts[4], ","), unit


def _value(digits: str, decimal: str) -> float:
    if re.fullmatch(_THOUSANDS[decimal], digits):
        digits = re.sub(rf"[^0-9{decimal}-]", "", digits)
    elif decimal == "," and "." in digits:
        return inf
    return float(plain) if _PLAIN.fullmatch(plain := digits.replace(decimal, ".")) else inf


def date_format(cells: pd.Series, given: str = "") -> str:
    """Return the format that dates like 31/01/2024 show, or "" for dates that need none."""
    found = [match for cell in distinct(cells)[1] if (match := _YEAR_LAST.match(str(cell).strip()))]
    day_first = [match for match in found if int(match[1]) > 12 or match[2] == "."]
    month_first = [match for match in found if int(match[3]) > 12 and match[2] != "."]
    if day_first and month_first:
        fault = f"mixes dates like {day_first[0][0]!r} and {month_first[0][0]!r}"
        raise UnclearError(f"column {cells.name!r} {fault}; write them like 2024-01-31")
    for match in day_first or month_first:
        order = ["%d", "%m"] if day_first else ["%m", "%d"]
        return match[2].join([*order, "%Y" if len(match[4]) == 4 else "%y"])
    swappable = [match[0] for match in found if int(match[1]) != int(match[3])]
    if swappable and not ("%d" in given and "%m" in given):
        fault = f"{swappable[0]!r} could have its day or its month first"
        raise UnclearError(f"column {cells.name!r}: {fault}", "date")
    return given if swappable else ""


def parse_dates(cells: pd.Series, pattern: str = "", first_year: int = PIVOT_YEAR) -> pd.Series:
    """Return times, with NaT for missing. Two-digit years count up from `first_year`.

    If any has a zone, they are time stamps that each keep their own offset.
    """
    codes, values = distinct(cells)
    order = pattern if "%d" in pattern and "%m" in pattern else date_format(cells)
    dates = np.empty(len(values), object)
    for position, cell in enumerate(values):
        try:
            stamp, short = _date(cell, pattern, order)
            year = first_year + (stamp.year - first_year) % 100
            dates[position] = stamp.replace(year=year) if short else stamp
        except (ValueError, OverflowError):
            fault = f"dates like {pattern or '2024-01-31'}, but {_locate(cells, codes == position)}"
            raise UnclearError(f"column {cells.name!r} should hold {fault}", "date") from None
    if not any(stamp.tzinfo for stamp in dates):
        dates = np.array([stamp.to_datetime64() for stamp in dates], "datetime64[us]")
    return pd.Series(dates[codes], cells.index, dates.dtype, cells.name)


def _date(cell: object, pattern: str, order: str) -> tuple[pd.Timestamp, bool]:
    """Return a cell's time, and whether its year has two digits."""
    text = fold(cell) if isinstance(cell, float) else str(cell).strip().replace("−", "-")
    # Databases write the last possible year for "no end".
    if _holds_nothing(text) or re.search(r"^9999[/.-]|[/. -]9999( |$)", text):
        return pd.NaT, False
    with contextlib.suppress(ValueError):
        return pd.Timestamp(datetime.strptime(text, pattern)), "%y" in pattern
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):  # Spreadsheets count days: 1954 to 2119.
        return pd.Timestamp(1899, 12, 30) + pd.Timedelta(days=float(text.replace(",", "."))), False
    # pandas would read UTC+2 as POSIX does, as two hours behind.
    text = _OFFSET.sub(lambda zone: f" {zone[1]}{zone[2]:0>2}:{zone[3] or '00'}", text)
    short = not re.search(r"\d{4}", text)
    if match := _YEAR_LAST.fullmatch(text):
        day_first = order.find("%d") < order.find("%m") or (match[2] == "." and "." not in order)
        day, month = match.group(1, 3) if day_first else match.group(3, 1)
        short = len(match[4]) == 2
        text = f"{'20' * short}{match[4]}-{month:0>2}-{day:0>2}{match[5]}" * (int(month) <= 12)
    if not _HAS_YEAR.search(text):
        raise ValueError(text)
    return pd.Timestamp(text), short
