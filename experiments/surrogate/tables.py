"""The tables of runs and of points: their units, counters, labels and numbers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ..common.errors import InputError, UnclearError
from ..common.tables.cells import MISSING, fold, parse_numbers
from ..common.tables.reader import read_table
from .settings import Options

# The names of columns that only number the rows.
_COUNTER = re.compile(
    r"((run|case|job|sim(ulation)?|sample|design|node|point|cell)[ _-]?(id|no\.?|nr|number|#)?"
    r"|id|no\.?|nr|#|index|column 1)"
)
_NUMBER = r"\W*\d"
_AFTER_NUMBER = r"^\W*[\d.,'’ ]*\d\.?(?:[eE][-+]?\d+)?\s*(.*)"
_NO_UNIT = re.compile(r"[\[(]? ?[-–1]? ?[\])]?|units?")
# What `escape.spreadsheet` puts before a cell that could run as a formula.
_ESCAPED = re.compile(r"^'(?=\s*[-=+@])")


def read(path: Path, options: Options, columns: Sequence[str] = ()) -> pd.DataFrame:
    """As `read_table`, but a row of units under the header goes to `attrs["units"]`."""
    plain = [name for name in columns if not re.match(r"\s*[-=+@]", name)]
    table = read_table(path, columns=plain, encoding=options.encoding, comments=True)
    table = table.rename(columns=lambda name: name if name in columns else _ESCAPED.sub("", name))
    if lacking := [name for name in columns if name not in table]:
        raise InputError(f"{path}: there is no column {lacking[0]!r}")
    first, below = table.iloc[0].astype(str), table.iloc[1:50]
    numeric = below.apply(has_numbers).astype(bool) if len(below) else first.isna()
    blank = first.map(lambda cell: bool(_NO_UNIT.fullmatch(fold(cell))) and cell != "1")
    is_unit = ~first.str.match(r"[-+. ]*\d(?!/[^\W\d])") & ~first.map(fold).isin(MISSING - {""})
    units = {}
    if (numeric & ~blank).any() and is_unit[numeric].all() and blank[~numeric].all():
        units, table = first[~blank].str.strip("[]() ").to_dict(), table.iloc[1:]
    table.attrs["units"] = units
    return table


def has_numbers(cells: pd.Series) -> bool:
    return bool(cells.astype(str).str.match(_NUMBER).any())


def plain_numbers(cells: pd.Series) -> pd.Series:
    """Under either decimal mark, with NaN for any other cell."""
    return pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")


def is_counter(cells: pd.Series) -> bool:
    """Whether a column only tells the rows apart. `NO` may be a gas, and `ID` a diameter."""
    if not is_named_as_counter(cells.name):
        return False
    numbers = plain_numbers(cells)
    return bool(numbers.isna().all() or ((numbers % 1 == 0).all() and numbers.is_unique))


def is_named_as_counter(name: object) -> bool:
    return bool(_COUNTER.fullmatch(fold(name)))


def numbers_of(table: pd.DataFrame, options: Options, advice: str) -> pd.DataFrame:
    try:
        return parse_numbers(table, options.decimal)
    except UnclearError as error:
        advice = "give --decimal" if error.setting == "decimal" else advice
        raise InputError(f"{error}; {advice}") from None


def labels_of(cells: pd.Series, known: Sequence[str] = ()) -> pd.Series:
    """Each in its first spelling, so that `Steel` and `steel` are one. An empty cell is missing."""
    cells = cells.astype(str).str.replace(_ESCAPED, "", regex=True)
    spellings = {fold(cell).rstrip("."): cell or None for cell in reversed([*known, *cells])}
    return cells.map(lambda cell: cell if cell in known else spellings[fold(cell).rstrip(".")])


def units_of(table: pd.DataFrame) -> dict[str, str]:
    """For each column of numbers its unit, or "". Letter case counts: mPa is not MPa."""
    units = {}
    for name, cells in table.items():
        text = pd.Series(cells.unique()).astype(str)
        found = text[~text.str.fullmatch(r"[-+.,\deE]*")].str.extract(_AFTER_NUMBER)[0].dropna()
        own = sorted({*found, table.attrs.get("units", {}).get(name, "")} - {""})
        if len(own) > 1:
            raise InputError(f"column {name!r} has the units {own[0]!r} and {own[1]!r}: use one")
        units[str(name)] = "".join(own)
    return units


def require_units(found: Mapping[str, str], wanted: Mapping[str, str], where: str) -> None:
    """A number without a unit is taken to be in the wanted one. Nothing is converted."""
    for name, unit in found.items():
        if unit and unit != (own := wanted.get(name, "")):
            has = f"in {own!r}" if own else "without a unit"
            raise InputError(f"{name!r} is in {unit!r}, but was {has} in {where}: convert it")
