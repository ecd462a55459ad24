"""Read a table as people and programs save it, within the limits on its size."""

import contextlib
import csv
import difflib
import gzip
import io
import itertools
import os
import re
import sys
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from ..errors import InputError, UnclearError, naming
from .cells import fold

MAX_MEGABYTES = 200
MAX_LINES = 2_000_000
MAX_COLUMNS = 5_000
MAX_ROWS_AROUND = 30

_COMMENT = re.compile(r"^[#%]+ *(?=[^\s#%])(?!of )")
_TOTAL = re.compile(r"((grand )?totals?|sum):?")

Row = tuple[int, list[Any]]  # a line number and its cells
Table: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] = (),
    header: bool = True,
    encoding: str = "UTF-8",
    comments: bool = False,
) -> pd.DataFrame:
    """Return a file's cells as written. Only a workbook or Parquet file gives any but text.

    The `columns` must be there, in any letter case or spacing, and come back as spelled here.
    With no `header`, columns are numbered from 0. What was left out is said on standard error
    and in `attrs["notes"]`. `attrs["separator"]` is that of a text file. With `comments`, the
    first lines may start with # or %, and the last of those may be the header.
    """
    path, separator, done = Path(path), "", Counter[str]()
    with naming(path):
        try:
            content, suffix = _unpack(path)
            if suffix in (".parquet", ".pq"):
                rows, table = None, _parquet(content)
            elif suffix in (".xlsx", ".xlsm"):
                rows, done["left out {} sheet(s) but the first visible one"] = _workbook(content)
            else:
                rows, separator = _delimited(content, encoding)
        except (InputError, ImportError):
            raise
        except Exception as error:  # Each library raises its own kind for a damaged file.
            raise InputError(f"cannot read it: {getattr(error, 'strerror', '') or error}") from None
        if rows and comments:
            rows = _without_comments(rows, columns)
        table = table if rows is None else _table(rows, columns, header, done)
        if table.empty:
            raise InputError("the table has a header but no rows")
        table = table.rename(columns={find_column(name, table.columns): name for name in columns})
    notes = [f"{path.name}: {what.format(count)}." for what, count in done.items() if count]
    sys.stderr.writelines(f"{note}\n" for note in notes)
    table.attrs = {"notes": notes, "separator": separator}
    return table


def read_rows(source: Table, columns: Sequence[str], encoding: str) -> pd.DataFrame:
    """Return a file as `read_table` does, or a data frame in the same form."""
    if not isinstance(source, pd.DataFrame):
        return read_table(source, columns=columns, encoding=encoding)
    if source.empty:
        raise InputError("the data frame has no rows")
    table = _with_index(source)
    table.attrs = {"notes": [], "separator": ""}
    return table.rename(columns={find_column(name, table): name for name in columns})


def find_column(name: str, available: Iterable[str]) -> str:
    """Return the one of `available` that `name` means, or refuse it with the nearest."""
    if name in available:
        return name
    keys = {str(other): _key(other) for other in available}
    matches = [other for other, key in keys.items() if key == _key(name)]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be column {matches[0]!r} or {matches[1]!r}")
    if matches:
        return matches[0]
    names = {key: other for other, key in keys.items()}
    longer = sorted((key for key in names if len(name) > 2 and _key(name) in key), key=len)
    if nearest := longer or difflib.get_close_matches(_key(name), names, n=1):
        raise InputError(f"there is no column {name!r}; did you mean {names[nearest[0]]!r}?")
    listed = ", ".join(repr(other[:40]) for other in list(keys)[:12]) + ", ..." * (len(keys) > 12)
    raise InputError(f"there is no column {name!r}; the columns are {listed}")


def _key(name: object) -> str:
    return re.sub(r"[ _-]", "", fold(name))


def _unpack(path: Path) -> tuple[bytes, str]:
    """Return the bytes of the table in a file, and the suffix that tells their format."""
    _check(size=path.stat().st_size)
    limit = MAX_MEGABYTES * 10**6 + 1
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if n[-1] != "/" and Path(n).name[0] != "."]
            if len(names) != 1:
                raise InputError(f"the archive has {len(names)} files; it needs just the table")
            content, path = archive.open(names[0]).read(limit), Path(names[0])
    elif path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            content, path = file.read(limit), path.with_suffix("")
    else:
        content = path.read_bytes()
    _check(size=len(content))
    return content, path.suffix.lower()


def _parquet(content: bytes) -> pd.DataFrame:
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(io.BytesIO(content))
    size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    # Repeated values take no room here, but as text a cell needs two bytes.
    _check(max(size, 2 * about.num_rows * about.num_columns), about.num_rows, about.num_columns)
    table = _with_index(pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable"))
    for name in [name for name, dtype in table.dtypes.items() if dtype == "object"]:
        table[name] = table[name].map(lambda c: c if pd.api.types.is_hashable(c) else str(c))
    return table


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """An index becomes columns, unless it only numbers the rows or is a column already."""
    table, counts = table.rename(columns=str), table.index.dtype.kind in "iu"
    names = [name for name in table.index.names if name not in table and (name or not counts)]
    return table.reset_index(names).reset_index(drop=True).rename(columns=str)


def _workbook(content: bytes) -> tuple[list[Row], int]:
    """Return the first visible sheet's rows, and how many others there are."""
    from openpyxl import load_workbook

    _check(size=sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    book, written = (load_workbook(io.BytesIO(content), True, data_only=d) for d in (True, False))
    name = next(sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible")
    cells = zip(*(itertools.chain(*each[name].rows) for each in (book, written)), strict=True)
    # Programs that calculate nothing store no value with a formula, or a zero with each.
    results = {c.value for c, source in cells if (source.data_type, c.data_type) == ("f", "n")}
    if None in results or results == {0}:
        raise InputError("its formulas have no stored values; open it in a spreadsheet and save it")
    sheet = pd.read_excel(book, name, header=None, dtype=object, na_filter=False, engine="openpyxl")
    rows = sheet.fillna("").map(lambda cell: cell if isinstance(cell, float) else str(cell).strip())
    return list(enumerate(rows.to_numpy(object).tolist(), 1)), len(book.sheetnames) - 1


def _delimited(content: bytes, encoding: str) -> tuple[list[Row], str]:
    """Return the rows of a text file, and its separator."""
    try:
        text = itertools.islice(io.TextIOWrapper(io.BytesIO(content), encoding), MAX_LINES + 1)
        lines = [unicodedata.normalize("NFC", line).removeprefix("\ufeff") for line in text]
    except UnicodeError:
        fault = f'the file is not {encoding} text; save it as "CSV UTF-8"'
        raise UnclearError(fault, "encoding") from None
    _check(lines=len(lines))

    def agreement(separator: str) -> int:
        widths: Counter[int] = Counter()
        # The rows before a fault still count; the full read reports it.
        with contextlib.suppress(InputError):
            for _, cells in _rows((line[:100_000] for line in lines[:200]), separator):
                widths[len(cells)] += len(cells) > 1
        return max(widths.values(), default=0)

    # Where two fit equally well the earlier wins, since commas also occur inside numbers.
    best = max("\t;|,", key=agreement)
    separator = best if agreement(best) else ","
    for _, cells in itertools.islice(_rows(lines, separator), MAX_ROWS_AROUND + 1):
        _check(columns=len(cells))
    return list(_rows(lines, separator)), separator


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    # pandas would fill up a short row, and let an unclosed quote swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip(" \t\n\0\xa0\u3000") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} has a stray quote or an overlong cell ({error})") from None


def _check(size: int = 0, lines: int = 0, columns: int = 0) -> None:
    if size > MAX_MEGABYTES * 10**6:
        raise InputError(f"the table passes the limit of {MAX_MEGABYTES} MB")
    if lines > MAX_LINES:
        raise InputError(f"the table passes the limit of {MAX_LINES:,} lines")
    if columns > MAX_COLUMNS:
        raise InputError(f"the table has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def _without_comments(rows: list[Row], columns: Sequence[str]) -> list[Row]:
    """COMSOL and `numpy.savetxt` write the header as the last comment before the numbers."""
    filled = [row for row in rows if any(row[1])]
    comments = list(itertools.takewhile(lambda row: _COMMENT.match(str(row[1][0])), filled))
    if not comments or len(comments) == len(filled):
        return rows
    (line, (first, *others)), after = comments[-1], filled[len(comments)]
    rest = [row for row in rows if row[0] >= after[0]]
    # A first row without numbers is either the real header or, if it is as wide, the units.
    has_numbers = any(re.match(r"[-+.]*\d", str(cell)) for cell in after[1])
    if not has_numbers and len(after[1]) != len(others) + 1:
        return rest
    return [(line, [first if first in columns else _COMMENT.sub("", first), *others]), *rest]


def _table(lines: list[Row], columns: Sequence[str], header: bool, done: Counter) -> pd.DataFrame:
    """Return the data rows, and count in `done` what became of the others."""
    if not (rows := [row for row in lines if any(row[1])]):
        raise InputError("the file is empty")
    top = [cells for _, cells in rows[: MAX_ROWS_AROUND + 1]]
    start = _header_position(top, columns) if header else _title_rows(top)
    (top_line, first), body = rows[start], rows[start + header :]
    _check(columns=len(first))
    done["left out {} empty row(s)"] = len(lines) - len(rows)
    done[f"left out {{}} row(s) above line {top_line}, where the table starts"] = start
    if header:
        body = [row for row in body if row[1] != first]
        done["left out {} repeat(s) of the header"] = len(rows) - start - 1 - len(body)
    named = max(position for position, cell in enumerate(first, 1) if cell)
    for _ in range(MAX_ROWS_AROUND):
        if len(body) < 2 or named < 2 or not (kind := _footer(body)):
            break
        done[f"left out {{}} row of {kind} (line {body.pop()[0]})"] = 1
    for line, cells in body:
        if len(cells) < named or any(cells[len(first) :]):
            expected = f"line {top_line} has {len(first)}"
            raise InputError(f"line {line} has {len(cells)} cell(s), but {expected}")
        cells[len(first) :] = [""] * (len(first) - len(cells))
    kept = [i for i, name in enumerate(first) if name or any(cells[i] for _, cells in body)]
    names: dict[str, None] = {}
    for position in kept:
        name = base = " ".join(str(first[position]).split()) or f"column {position + 1}"
        if name in names:
            name = f"{base} (column {position + 1})"
            done["added the position to {} repeated column name(s)"] += header
        names[name] = None
    table = pd.DataFrame([cells for _, cells in body], columns=range(len(first)), dtype=object)
    return table[kept].set_axis(list(names) if header else range(len(kept)), axis=1)


def _header_position(top: list[list[str]], columns: Sequence[str]) -> int:
    """Find the row with most of the wanted names or, failing that, the first nearly full one."""
    wanted, width = set(map(_key, columns)), max(sum(map(bool, cells)) for cells in top)
    # The first column often has no name: data frames write their index there.
    full = [1 + sum(map(bool, cells[1:])) >= 0.8 * width for cells in top]
    return max(range(len(top)), key=lambda i: (len(wanted & set(map(_key, top[i]))), full[i]))


def _title_rows(top: list[list[str]]) -> int:
    """Count the rows above a table with no header: they have a word first and are half empty."""
    width = Counter(map(len, top)).most_common(1)[0][0]
    titles = [re.search(r"[^\W\d_]|^$", str(r[0])) and 2 * sum(map(bool, r)) <= width for r in top]
    return next((position for position, title in enumerate(titles) if not title), 0)


def _footer(body: list[Row]) -> str:
    """Name the last row if it holds totals or a footnote, and no other row starts as it does."""
    (position, label), *others = ((i, cell) for i, cell in enumerate(body[-1][1]) if cell)
    footnote = not others and not position and re.search(r"[^\W\d_]{2}[ :]", str(label))
    kind = "totals" if _TOTAL.fullmatch(fold(label)) else "notes" if footnote else ""
    return kind and kind * all(row[position : position + 1] != [label] for _, row in body[:-1])
