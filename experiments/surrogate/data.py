"""A user's runs: an `.npz` file, or a table of parameters with their results in it or beside it."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common import snapshots
from ..common.errors import InputError, naming
from ..common.reports import escape
from ..common.tables.cells import fold
from ..common.tables.reader import find_column
from . import folder, meshes, pairing, results, tables
from .settings import ERROR_MAP, MESH, MODEL, NEXT_RUNS, PICTURE, REPORT, Options

# As `dk.Surrogate`'s own, which is slow to import.
MOST_RUNS, MOST_VALUES = 10_000, 100_000_000


@dataclass
class Runs:
    parameters: pd.DataFrame
    snapshots: Any
    coordinates: Any
    groups: np.ndarray | None
    quantities: list[str] | None = None
    # The first run's, whose cells the predictions get.
    mesh: meshes.Mesh | None = None
    test: np.ndarray | None = None
    # Those of the "parameters" and of the "axes", by name.
    units: dict[str, dict[str, str]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def read_runs(options: Options) -> Runs:
    folder.require_room(options.out, (MODEL, REPORT, PICTURE, ERROR_MAP, NEXT_RUNS))
    runs = _from_npz(options) if options.source.suffix.lower() == ".npz" else _from_table(options)
    folder.require_room(options.out, [MESH] * (runs.mesh is not None))
    return runs


def _from_npz(options: Options) -> Runs:
    for flag in ("folder", "file", "group", "ignore", "quantities", "coordinates"):
        if getattr(options, flag):
            raise InputError(f"{'--' * (flag != 'folder')}{flag} is for a table, not an .npz file")
    found = snapshots.read(options.source, needs_points=False)
    test = found.test
    if test is not None and (
        test.shape != found.values.shape[:1] or not np.isin(test, (0, 1)).all()
    ):
        raise InputError(f"{options.source}: test must be {len(found.values)} booleans")
    values, points = (found.values, found.coordinates) if found.grid else (found.values[:, 0], None)
    mesh = meshes.grid(found.grid)
    return Runs(pd.DataFrame(found.parameters), values, points, found.groups, mesh=mesh, test=test)


def _from_table(options: Options) -> Runs:
    named = [name for name in (options.file, options.group, *options.ignore) if name]
    table, where = (
        tables.read(options.source, options, named),
        options.folder or options.source.parent,
    )
    if not where.is_dir():
        raise InputError(f"{where} is not a folder")
    with naming(options.source):
        if len(table) > MOST_RUNS:
            raise InputError(f"it has {len(table):,} runs, and the limit is {MOST_RUNS:,}")
        present = set(map(fold, table))
        in_table = options.quantities and present >= set(map(fold, options.quantities))
        if in_table and not (options.folder or options.file):
            return _without_files(table, options)
        key, paths = pairing.files_of(table, where, options)
        found = pd.Series(paths, table.index).dropna()
        lost = ", ".join(map(str, table[key].drop(found.index)))
        # Files may be named by a parameter's values, as in 100.vtu.
        is_name = tables.is_named_as_counter(key) or tables.plain_numbers(table[key]).isna().all()
        runs = _settings(table.loc[found.index], [key] * bool(is_name), options)
    runs.parameters.index = [str(path.relative_to(where)) for path in found]
    runs.remarks += [f"Left out, since they have no file: the runs {lost}."] * bool(lost)
    print(*map(escape.printable, runs.remarks), sep="\n", end="\n" * bool(lost), file=sys.stderr)
    return _with_files(runs, list(found), options)


def _without_files(table: pd.DataFrame, options: Options) -> Runs:
    names = [find_column(name, table) for name in options.quantities]
    runs = _settings(table, names, options)
    runs.snapshots, runs.quantities = tables.numbers_of(table[names], options, "mend it"), names
    labels = next(
        (cells for _, cells in table.items() if tables.is_counter(cells)), table.index + 1
    )
    runs.parameters.index = runs.snapshots.index = pd.Index(labels).astype(str)
    return runs


def _with_files(runs: Runs, paths: list[Path], options: Options) -> Runs:
    first = results.read(paths[0], options, options.quantities)
    runs.snapshots, runs.coordinates, size = [first.values], [first.points], first.points.size
    for path in paths[1:]:
        # The first file settles which arrays are read, and in which order.
        found = results.read(path, options, first.arrays, first.axes)
        if found.names != first.names or found.points.shape[1] != first.points.shape[1]:
            raise InputError(f"{path} has other axes or components than {paths[0]}")
        with naming(path):
            tables.require_units(found.units, first.units, str(paths[0]))
        same = np.array_equal(found.points, first.points)
        if len(paths) * (found.values.size + size * (not same)) > MOST_VALUES:
            raise InputError(f"the runs hold more than {MOST_VALUES:,} values: name --quantities")
        runs.snapshots.append(found.values)
        runs.coordinates.append(first.points if same else found.points)
    runs.quantities, runs.mesh = first.names, first.mesh
    runs.coordinates[0] = pd.DataFrame(first.points, columns=first.axes or None)
    runs.units["axes"] = {name: first.units[name] for name in first.axes}
    return runs


def _settings(table: pd.DataFrame, others: list[str], options: Options) -> Runs:
    """The parameters and groups of a table, whose columns `others` are none."""
    groups = table[options.group].map(fold).to_numpy() if options.group else None
    rest = table.drop(columns=[*others, *options.ignore])
    if groups is not None and not groups.all():
        raise InputError(f"column {options.group!r} has an empty cell")
    if options.group and options.group in rest and _only_names_groups(rest, options.group):
        rest = rest.drop(columns=options.group)
    parameters, units = parameters_of(rest, options)
    left = ", ".join(name for name in table if name not in parameters and name not in others)
    said = f"Parameters: {', '.join(parameters)}." + f" Not parameters: {left}." * bool(left)
    print(escape.printable(said), file=sys.stderr)
    return Runs(parameters, None, None, groups, units={"parameters": units})


def _only_names_groups(table: pd.DataFrame, group: str) -> bool:
    """Words and whole numbers do. A measured value, such as a Mach number, is a parameter too."""
    numbers = tables.plain_numbers(table[group])
    if numbers.isna().all() or tables.is_named_as_counter(group):
        return not table[group].astype(str).str.fullmatch(r"[-+.,\d]+ *[^\W\d].*").all()
    if (numbers % 1 != 0).any():
        return False
    others = [n for n, cells in table.items() if n != group and not tables.is_counter(cells)]
    if not others or (table.groupby(others)[group].nunique() > 1).any():
        raise InputError(
            f"some runs differ only in {group!r}. If it is a parameter, give --group a copy of it "
            f"named job. If not, add --ignore {group}"
        )
    return True


def parameters_of(table: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, dict[str, str]]:
    """With their units. Not those that count the rows, or hold one word or nothing throughout."""
    found = {}
    for name, cells in table.items():
        if not tables.has_numbers(cells):
            found[name] = tables.labels_of(cells)
            is_unused = found[name].nunique(dropna=False) == 1 < len(cells)
            if found[name].is_unique and not tables.is_counter(cells):
                raise InputError(f"column {name!r} has another word in every row: --ignore it")
        if tables.is_counter(cells) or (name in found and is_unused):
            table = table.drop(columns=name)
    if not table.shape[1]:
        raise InputError("it has no column of parameters")
    numeric = table.drop(columns=[name for name in found if name in table])
    numbers = tables.numbers_of(numeric, options, "if it is no parameter, --ignore it")
    columns = {name: found[name] if name in found else numbers[name] for name in table}
    return pd.DataFrame(columns), tables.units_of(numeric)
