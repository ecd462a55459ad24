"""Turn the text in a table's cells into numbers, dates and comparable labels."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from ..errors import InputError

MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>"})
# These mean "no value" among numbers, but may be real labels among words.
NO_NUMBER = re.compile(r"[-–—.]+|none|[+-]?inf(inity)?|#[a-z/0]+[!?]", re.IGNORECASE)

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2}|[eE]-[0-9]{3})?")
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")
_UNIT = re.compile(r"[$€£¥₹%]|(?<=[0-9]) [^\W\d_][\w/]*$")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
# The first alternative groups by threes; the second is the Indian 12,34,567.
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(({0}[0-9]{{3}})+|({0}[0-9]{{2}})+{0}[0-9]{{3}})({1}[0-9]*)?"
_THOUSANDS = {
    ".": (re.compile(_GROUPED.format("[, '’]", r"\.")), str.maketrans("", "", ", '’")),
    ",": (re.compile(_GROUPED.format("[. '’]", ",")), str.maketrans("", "", ". '’")),
}
_YEAR_LAST = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})\b(.*)")
_HAS_YEAR = re.compile(r"\d{4}|\d[ -][A-Za-z]{3,}[ -]\d{2}")


def fold(text: object) -> str:
    """Return the form in which a label is compared: no letter case, and single spaces."""
    if isinstance(text, float) and text.is_integer():
        text = int(text)
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def _number(text: str, decimal: str) -> tuple[float, str] | None:
    """Return a cell's value and the unit beside it, or None where it is no number."""
    unit = ""
    if not _PLAIN.fullmatch(text):
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
        if found := _UNIT.search(text):
            unit, text = found[0].strip(), _UNIT.sub("", text, count=1).strip()
        if negative := _NEGATIVE.fullmatch(text):
            text = "-" + (negative[1] or negative[2])
    elif decimal == ".":
        return float(text), unit
    grouped, separators = _THOUSANDS[decimal]
    if grouped.fullmatch(text):
        text = text.translate(separators)
    if decimal == ",":
        if "." in text:
            return None
        text = text.replace(",", ".")
    return (float(text), unit) if _PLAIN.fullmatch(text) else None


def number_readings(texts: Iterable[str]) -> dict[str, dict[str, float]]:
    """Map each decimal mark under which all `texts` are numbers to their values."""
    texts = list(texts)
    readings = {}
    for decimal in ".,":
        values, units = {}, set()
        for text in texts:
            if number := _number(text, decimal):
                values[text] = number[0]
                units.add(number[1])
            elif NO_NUMBER.fullmatch(text):
                values[text] = float("nan")
            else:
                break
        else:
            if len(units - {""}) <= 1 and (units or not texts):
                readings[decimal] = values
    return readings


def is_ambiguous(readings: dict[str, dict[str, float]]) -> bool:
    """Tell whether the choice of a decimal mark changes any value, as it does for 1,234."""
    return len(readings) == 2 and not pd.Series(readings["."]).equals(pd.Series(readings[","]))


def is_code(text: str) -> bool:
    """Tell whether digits would be damaged as a number: 007, or more than a float can hold."""
    return _CODE.fullmatch(text) is not None


def is_number(text: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    return bool(_number(text, ".") or _number(text, ","))


def parse_numbers(series: pd.Series) -> pd.Series:
    """Return a column as floats, with NaN where a value is missing.

    Raises:
        InputError: naming the first cell that is no number, or that has two readings.
    """
    if pd.api.types.is_numeric_dtype(series):
        return series.astype(float)
    cells = series.dropna().astype(str).str.strip()
    cells = cells[~cells.str.lower().isin(MISSING)]
    texts = [text for text in cells.unique() if not NO_NUMBER.fullmatch(text)]
    readings = number_readings(texts)
    if is_ambiguous(readings):
        text = next(text for text in texts if readings["."][text] != readings[","][text])
        raise InputError(
            f"column {series.name!r}: {text!r} could be {readings['.'][text]:g} or "
            f"{readings[','][text]:g}; save it with a decimal point and no thousands separator"
        )
    if not readings:
        raise InputError(f"column {series.name!r} should hold numbers, but {_fault(cells, texts)}")
    values = cells.map(next(iter(readings.values())))
    return values.reindex(series.index).astype(float)


def _fault(cells: pd.Series, texts: list[str]) -> str:
    for text in texts:
        if not is_number(text):
            return _locate(cells, text)
    examples = {}
    for text in texts:
        point, comma = _number(text, "."), _number(text, ",")
        number = point or comma
        if number and (number[1] or not (point and comma)):
            examples[number[1], point is None] = text
    first, second = list(examples.values())[:2]
    return f"it mixes units or decimal marks, as in {first!r} and {second!r}"


def _locate(cells: pd.Series, text: str) -> str:
    row = cells.index[(cells == text).argmax()]
    return f"data row {row + 1 if pd.api.types.is_integer(row) else row} has {text[:60]!r}"


def parse_dates(series: pd.Series) -> pd.Series:
    """Return a column as time stamps without a zone, with NaT where a value is missing.

    Raises:
        InputError: naming the first cell that is no date, or where day and month could be swapped.
    """
    if pd.api.types.is_datetime64_any_dtype(series):
        return pd.to_datetime(series, utc=True).dt.tz_localize(None)
    if pd.api.types.is_numeric_dtype(series):
        # Spreadsheets count days; this range is 1954 to 2119.
        if series.dropna().between(20_000, 80_000).all():
            return pd.to_datetime(series, unit="D", origin="1899-12-30").dt.as_unit("us")
        series = series.map(fold, na_action="ignore")
    cells = series.dropna().astype(str)
    texts = pd.Series(_year_first(list(cells.unique()), series.name), dtype=object)
    texts = texts.where([_HAS_YEAR.search(text) is not None for text in texts])
    dates = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    if dates.isna().any():
        fault = _locate(cells, dates.index[dates.isna().argmax()])
        raise InputError(f"column {series.name!r} should hold dates like 2024-01-31, but {fault}")
    dates = dates.dt.tz_localize(None).dt.as_unit("us")
    return pd.Series(dates[cells].to_numpy(), cells.index, name=series.name).reindex(series.index)


def _year_first(texts: list[str], column: object) -> dict[str, str]:
    """Respell dates like 31/01/2024 year first, with one order of day and month for them all."""
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    day_first = [match[0] for match in matches if int(match[1]) > 12 or match[2] == "."]
    month_first = [match[0] for match in matches if int(match[3]) > 12 and match[2] != "."]
    swappable = [match[0] for match in matches if int(match[1]) != int(match[3])]
    if day_first and month_first:
        raise InputError(
            f"column {column!r} mixes dates like {day_first[0]!r} and {month_first[0]!r}; "
            "write them like 2024-01-31"
        )
    if swappable and not day_first and not month_first:
        raise InputError(
            f"column {column!r}: {swappable[0]!r} could have its day or its month first; "
            "write dates like 2024-01-31"
        )
    spelled = {text: text for text in texts}
    for match in matches:
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        century = "" if len(match[4]) == 4 else "19" if int(match[4]) >= 69 else "20"
        date = f"{century}{match[4]}-{month:0>2}-{day:0>2}{match[5]}"
        spelled[match[0]] = date if int(month) <= 12 else ""
    return spelled
