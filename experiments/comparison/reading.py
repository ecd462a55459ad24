"""Read the user's tables in order: the cells as written, then the roles, then the schema."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ..common.errors import InputError, UnclearError, naming
from ..common.tables.cells import MISSING
from ..common.tables.reader import find_column, read_table
from .labels import blank, labels, look_up
from .schema import Column, Kind, decide, read_times
from .settings import Options

MIN_ROWS = 50

_OR_ELSE = "the column in --categorical or --ignore"
ADVICE = {
    "encoding": "or name its encoding, as in --encoding cp1252",
    "decimal": "name the decimal mark with --decimal . or --decimal , or for single columns with "
    f"--decimal-comma, or {_OR_ELSE}",
    "date": f"name the form, as in --date-format %d/%m/%Y, a gap in --missing, or {_OR_ELSE}",
    "missing": f"name cells that mean no value in --missing, or {_OR_ELSE}",
    "unit": "name the column in --numeric to drop the unit, or in --categorical or --ignore",
}


@dataclass(frozen=True)
class Reading:
    """The rows that have a target. `options` spells each column's name as `table` does.

    `order` holds the groups or times of a `--split`, and `joined` the context table's columns.
    """

    options: Options
    table: pd.DataFrame
    written_target: pd.Series
    order: pd.Series
    joined: list[str]
    schema: dict[str, Column]
    notes: list[str]


def read(options: Options) -> Reading:
    """Read the tables. A refusal names the flag that would help."""
    if bool(options.context_table) != bool(options.on):
        raise InputError("--context-table and --on go together")
    if not options.context and not options.context_table:
        raise InputError("name the context with --context COLUMNS or --context-table FILE")
    try:
        return _read(options)
    except UnclearError as error:
        raise InputError(f"{error} ({ADVICE.get(error.setting, f'or name {_OR_ELSE}')})") from None


def _read(options: Options) -> Reading:
    encoding = options.encoding or "UTF-8"
    wanted = [options.target, *options.on, *([] if options.context_table else options.context)]
    files = [read_table(options.table, columns=wanted, encoding=encoding)]
    if options.context_table:
        files.append(read_table(options.context_table, columns=options.on, encoding=encoding))
    notes = [note for file in files for note in file.attrs.pop("notes")]
    separators = [file.attrs.pop("separator") for file in files]
    options = _settle_roles(options, dict.fromkeys(name for file in files for name in file))
    target, (method, split_column) = options.target, options.split
    ignored = set(options.ignore) - {split_column, *options.on}
    cells, *lookup = (
        blank(file.drop(columns=list(ignored), errors="ignore"), options.missing) for file in files
    )

    # A row with no target is often a remark, and must not make numbers look like labels.
    parts, count = [cells := cells[labels(cells[target]) != ""]], len(files[0])
    if cells.empty:
        raise InputError(f"no row has a value for {target!r}")
    if lookup:
        added, remarks = look_up(cells, lookup[0], options.on)
        if target in added:
            raise InputError(f"the target {target!r} cannot also be in the context table")
        if clashes := list(added.columns.intersection(cells.columns)):
            raise InputError(f"both tables have a column {clashes[0]!r}; rename one or --ignore it")
        parts, notes = [cells, added], notes + remarks

    roles: dict[str, Kind] = dict.fromkeys({*options.on} - {*options.context}, "category")
    roles |= dict.fromkeys(options.numeric, "number")
    roles |= dict.fromkeys(options.categorical, "category")
    roles |= {split_column: "category"} if method == "group" else {}
    roles |= {target: "number"} if options.metric == "mae" else {}
    schema: dict[str, Column] = {}
    values: dict[str, pd.Series] = {}
    paths = (options.table, options.context_table)
    for part, path, separator in zip(parts, paths, separators, strict=False):
        with naming(path):
            its_schema, its_values, remarks = decide(part, separator, roles, options)
        schema, notes = schema | its_schema, notes + remarks
        values |= {name: column.set_axis(cells.index) for name, column in its_values.items()}

    table = pd.DataFrame(values)
    order = table[split_column or target]
    if method == "time" and schema[split_column].kind == "category":
        order = read_times(order, options)
    if method == "group" and (gaps := sorted({*labels(order)} & MISSING - {""})):
        notes.append(f"{gaps[0]!r} is a group. If it means no value, name it in --missing.")
    kept = pd.Series(True, table.index)
    for name, column in {target: table[target], split_column or target: order}.items():
        kept &= column.notna() & (column.astype(object) != "")
        if left_out := count - kept.sum():
            notes.append(f"Left out {left_out:,} row(s) with no value for {name!r}.")
            count -= left_out
    if count < MIN_ROWS:
        raise InputError(
            f"only {count} row(s) have a value for {target!r}"
            f"{f' and {split_column!r}' if split_column else ''}; at least {MIN_ROWS} are needed"
        )
    joined = [name for part in parts[1:] for name in part]
    return Reading(options, table[kept], cells[target][kept], order[kept], joined, schema, notes)


def _settle_roles(options: Options, columns: Iterable[str]) -> Options:
    """Spell each column in the flags as the table does, and refuse roles that conflict."""
    method, split_column = options.split
    target = find_column(options.target, columns)
    split_column = split_column and find_column(split_column, columns)
    lists: dict[str, Any] = {
        flag: list(dict.fromkeys(find_column(name, columns) for name in getattr(options, flag)))
        for flag in ("context", "ignore", "categorical", "numeric", "on", "decimal_comma")
    }
    options = replace(options, target=target, split=(method, split_column), **lists)
    for name in (target, *options.context):
        if name in options.ignore:
            raise InputError(f"column {name!r} is in --ignore, but also the target or context")
    if target in (*options.context, *options.on, split_column):
        raise InputError(f"the target {target!r} cannot also be context, a key or the --split")
    if both := sorted({*options.categorical} & {*options.numeric}):
        raise InputError(f"column {both[0]!r} is in both --categorical and --numeric")
    return options
