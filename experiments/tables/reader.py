"""Read delimited text, as people and spreadsheets save it."""

import csv
import difflib
import io
import itertools
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from ..errors import InputError
from .cells import MISSING, fold, is_ambiguous, is_code, is_number, number_readings

MAX_MEGABYTES = 200
MAX_LINES = 2_000_000
MAX_COLUMNS = 5_000
MAX_ROWS_ABOVE_HEADER = 30

# Where two fit equally well the earlier wins, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line number and its cells


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] = (),
    header: bool = True,
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a delimited UTF-8 file.

    A column comes back as numbers if all its cells are numbers, and otherwise as text; pass it to
    `parse_numbers` or `parse_dates` to insist. Each kind of row left out is counted in a sentence,
    which goes to standard error and to the list `attrs["notes"]`.

    Args:
        path: The file.
        columns: Names that must be there, in any letter case or spacing. They come back under the
            spelling given here, along with all other columns.
        header: Whether the file names its columns. If not, they are numbered from 0.
        text: Those of `columns` to keep as written, with only an empty cell as missing.

    Raises:
        InputError: naming the cause, if the file cannot be read without guessing.
    """
    path = Path(path)
    try:
        content = _read_text(path)
        separator = _separator(content)
        table, skipped = _cells(list(_rows(content, separator)), columns, header)
        table = table.rename(columns={find_column(name, table.columns): name for name in columns})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    table = _typed(table, separator, text)
    table.attrs["notes"] = [
        f"{path.name}: left out {count} {kind}." for kind, count in skipped.items() if count
    ]
    for note in table.attrs["notes"]:
        print(note, file=sys.stderr)
    return table


def find_column(name: str, available: Iterable[str]) -> str:
    """Return the one of `available` that `name` means, whatever its case or spacing.

    Raises:
        InputError: with the nearest name, if there is none.
    """
    names = [str(other) for other in available]
    if name in names:
        return name
    matches = [other for other in names if _key(other) == _key(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{name!r} could be column {matches[0]!r} or {matches[1]!r}")
    keys = {_key(other): other for other in names}
    if nearest := difflib.get_close_matches(_key(name), keys, n=1):
        raise InputError(f"there is no column {name!r}; did you mean {keys[nearest[0]]!r}?")
    listed = ", ".join(repr(other[:40]) for other in names[:12]) + (", ..." * (len(names) > 12))
    raise InputError(f"there is no column {name!r}; the columns are {listed}")


def _key(name: str) -> str:
    return re.sub(r"[ _-]", "", fold(name))


def _read_text(path: Path) -> str:
    try:
        if (megabytes := path.stat().st_size / 1e6) > MAX_MEGABYTES:
            raise InputError(f"the file has {megabytes:,.0f} MB; the limit is {MAX_MEGABYTES} MB")
        content = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        raise InputError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None
    if (lines := content.count("\n")) > MAX_LINES:
        raise InputError(f"the file has {lines:,} lines; the limit is {MAX_LINES:,}")
    return unicodedata.normalize("NFC", content)


def _rows(content: str, separator: str) -> Iterator[Row]:
    # Lenient parsing would let one unclosed quote swallow every row after it.
    reader = csv.reader(
        io.StringIO(content), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip(" \t\n\0\xa0\u3000") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} has a stray quote or an overlong cell ({error})") from None


def _separator(content: str) -> str:
    """Return the separator that splits the most of the first rows into equally many cells."""

    def agreement(separator: str) -> int:
        widths: Counter[int] = Counter()
        try:
            for _, cells in itertools.islice(_rows(content[:1_000_000], separator), 200):
                widths[len(cells)] += len(cells) > 1
        except InputError:
            pass  # The rows before the fault still count; the full read reports it.
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _header_position(rows: list[Row], columns: Sequence[str]) -> int:
    """Find the row with most of the wanted names or, failing that, the first nearly full one."""
    wanted = {_key(name) for name in columns}
    top = [cells for _, cells in rows[: MAX_ROWS_ABOVE_HEADER + 1]]
    width = max(sum(map(bool, cells)) for cells in top)

    def rank(position: int) -> tuple[int, bool]:
        cells = top[position]
        # The first column often has no name: data frames write their index there.
        filled = 1 + sum(map(bool, cells[1:]))
        return len(wanted & {_key(cell) for cell in cells}), filled >= 0.8 * width

    return max(range(len(top)), key=rank)


def _title_rows(rows: list[Row]) -> int:
    """Count the rows above a table with no header: they start with a word and are half empty."""
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for position, (_, cells) in enumerate(rows[: MAX_ROWS_ABOVE_HEADER + 1]):
        if is_number(cells[0]) or 2 * sum(map(bool, cells)) > width:
            return position
    return 0


def _cells(
    all_rows: list[Row], columns: Sequence[str], header: bool
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the data rows as text, and how many rows of each other kind there were."""
    rows = [row for row in all_rows if any(row[1])]
    if not rows:
        raise InputError("the file is empty")
    if (width := max(len(cells) for _, cells in rows)) > MAX_COLUMNS:
        raise InputError(f"the table has {width:,} columns; the limit is {MAX_COLUMNS:,}")
    start = _header_position(rows, columns) if header else _title_rows(rows)
    skipped = {
        "empty row(s)": len(all_rows) - len(rows),
        f"row(s) above line {rows[start][0]}, where the table starts": start,
    }
    first, body = rows[start][1], rows[start + header :]
    if not body:
        raise InputError("the table has a header but no rows")
    if len(body) > 1 and _is_total(body):
        skipped[f"row of totals (line {body.pop()[0]})"] = 1

    named = max(position for position, cell in enumerate(first, 1) if cell)
    for line, cells in body:
        if len(cells) < named or any(cells[len(first) :]):
            raise InputError(
                f"line {line} has {len(cells)} cell(s), but line {rows[start][0]} has {len(first)}"
            )
    table = pd.DataFrame([cells for _, cells in body], dtype=object)
    table = table.reindex(columns=range(len(first)))
    table = table.where(table.notna(), "")
    table = table[[position for position in table if first[position] or table[position].any()]]
    if not header:
        return table.set_axis(range(table.shape[1]), axis=1), skipped
    names = [" ".join(first[position].split()) or f"column {position + 1}" for position in table]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"line {rows[start][0]} names {count} columns {name!r}")
    return table.set_axis(names, axis=1), skipped


def _is_total(body: list[Row]) -> bool:
    """Tell whether the last row starts with "Total", and is the only one that does."""
    position, label = next((i, cell) for i, cell in enumerate(body[-1][1]) if cell)
    return bool(_TOTAL.fullmatch(label)) and not any(
        cells[position : position + 1] == [label] for _, cells in body[:-1]
    )


def _typed(table: pd.DataFrame, separator: str, text: Sequence[str]) -> pd.DataFrame:
    typed, undecided, marks = {}, {}, set()
    for name, cells in table.items():
        distinct = set(cells.unique())
        missing = {""} if name in text else {cell for cell in distinct if cell.lower() in MISSING}
        typed[name] = cells.mask(cells.isin(missing))
        if name in text or any(map(is_code, distinct)):
            continue
        readings = number_readings(distinct - missing)
        if is_ambiguous(readings):
            undecided[name] = readings
        elif readings:
            typed[name] = _numbers(cells, next(iter(readings.values())))
            marks |= set(readings) if len(readings) == 1 else set()
    # 1.234 and 1,234 follow the file's other columns. With no such hint, only a point outside a
    # semicolon file is safe to read; the rest stays text, which `parse_numbers` then explains.
    for name, readings in undecided.items():
        if len(marks) == 1:
            typed[name] = _numbers(table[name], readings[next(iter(marks))])
        elif separator != ";" and not any("," in cell for cell in readings["."]):
            typed[name] = _numbers(table[name], readings["."])
    return pd.DataFrame({name: column.to_numpy() for name, column in typed.items()})


def _numbers(cells: pd.Series, values: dict[str, float]) -> pd.Series:
    numbers = cells.map(values).astype(float)
    whole = (numbers == numbers.round()).all() and numbers.abs().max() < 2**53
    return numbers.astype("int64") if whole else numbers
