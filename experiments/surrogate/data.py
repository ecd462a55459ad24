"""A user's runs: an `.npz` file, or a table of parameters beside a result file for each."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import meshio
import numpy as np
import pandas as pd

from ..common import snapshots
from ..common.errors import InputError, naming
from ..common.reports import escape
from ..common.tables.cells import fold
from ..common.tables.reader import find_column, read_table
from . import results
from .results import is_counter, numbers_of
from .settings import ERROR_MAP, MESH, MODEL, NEXT_RUNS, PREDICTED, REPORT, Options

# As `dk.Surrogate`'s own, which is slow to import.
MOST_RUNS, MOST_VALUES = 10_000, 100_000_000


class Runs(NamedTuple):
    parameters: pd.DataFrame
    snapshots: Any
    coordinates: Any
    groups: np.ndarray | None
    quantities: list[str] | None
    # The first run's, whose cells the predictions get.
    mesh: meshio.Mesh | None = None
    test: np.ndarray | None = None
    # The names of the coordinates' columns.
    axes: Sequence[str] = ()


def read_runs(options: Options) -> Runs:
    if options.out.exists() and not options.out.is_dir():
        raise InputError(f"--out must be a folder, but {options.out} is a file")
    taken = [
        n for n in (MESH, REPORT, ERROR_MAP, NEXT_RUNS, "errors.png") if (options.out / n).exists()
    ]
    if taken and not (options.out / MODEL).exists():
        raise InputError(
            f"{options.out} has a {taken[0]} that is no surrogate's: choose another --out"
        )
    return _from_npz(options) if options.source.suffix.lower() == ".npz" else _from_table(options)


def _from_npz(options: Options) -> Runs:
    for flag in ("folder", "file", "group", "ignore", "quantities", "coordinates"):
        if getattr(options, flag):
            raise InputError(f"{'--' * (flag != 'folder')}{flag} is for a table, not an .npz file")
    found = snapshots.read(options.source)
    test = found.test
    if test is not None and (
        test.shape != found.values.shape[:1] or not np.isin(test, (0, 1)).all()
    ):
        raise InputError(f"{options.source}: test must be {len(found.values)} booleans")
    mesh = results.grid_mesh(found.grid)
    arrays = pd.DataFrame(found.parameters), found.values, found.coordinates, found.groups
    return Runs(*arrays, None, mesh, test)


def _from_table(options: Options) -> Runs:
    named = [name for name in (options.file, options.group, *options.ignore) if name]
    table = read_table(options.source, columns=named, encoding=options.encoding)
    folder = options.folder or options.source.parent
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    with naming(options.source):
        if len(table) > MOST_RUNS:
            raise InputError(f"it has {len(table):,} runs, and the limit is {MOST_RUNS:,}")
        key, paths = _files(table, options.file, folder, options.source)
        groups = table[options.group].map(fold).to_numpy() if options.group else None
        if groups is not None and not groups.all():
            raise InputError(f"column {options.group!r} has an empty cell")
        # Files may be named by a parameter's values, as in 100.vtu, and runs grouped by one.
        labels = [name for name in (key, options.group) if name and _is_label(table[name])]
        parameters = parameters_of(table.drop(columns=[*labels, *options.ignore]), options)
    parameters.index = [str(path.relative_to(folder)) for path in paths]
    found = [results.read(paths[0], options, options.quantities)]
    for path in paths[1:]:
        # The first file settles which arrays are read, and in which order.
        found.append(results.read(path, options, found[0].arrays, found[0].axes))
        if (
            found[-1].names != found[0].names
            or found[-1].points.shape[1] != found[0].points.shape[1]
        ):
            raise InputError(f"{path} has other axes or components than {paths[0]}")
        if len(paths) * found[-1].values.size > MOST_VALUES:
            raise InputError(f"the runs hold more than {MOST_VALUES:,} values: name --quantities")
    values, points = [each.values for each in found], [each.points for each in found]
    return Runs(
        parameters, values, points, groups, found[0].names, found[0].mesh, None, found[0].axes
    )


def _is_label(cells: pd.Series) -> bool:
    words = results.plain_numbers(cells).isna().any()
    return bool(words or results.is_named_as_counter(cells.name))


def parameters_of(table: pd.DataFrame, options: Options) -> pd.DataFrame:
    """All columns but those that count the rows, or that hold one word or nothing throughout."""
    unused = [
        name
        for name, cells in table.items()
        if is_counter(cells) or (cells.nunique() == 1 < len(cells) and _is_label(cells))
    ]
    if unused:
        print(escape.printable(f"Not parameters: {', '.join(map(str, unused))}."), file=sys.stderr)
    if len(unused) == table.shape[1]:
        raise InputError("it has no column of parameters")
    return numbers_of(table.drop(columns=unused), options, "if it is no parameter, --ignore it")


def _files(table: pd.DataFrame, key: str | None, folder: Path, own: Path) -> tuple[str, list[Path]]:
    """The column that names the files, and those. A name needs no suffix, and a counter no more."""
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in results.SUFFIXES)
    # Neither the table nor what this command has written is a run.
    ours = {MESH, ERROR_MAP, NEXT_RUNS}
    paths = [
        path
        for path in paths
        if path.resolve() != own.resolve() and not path.name.startswith(PREDICTED)
        if not (path.name in ours and path.with_name(REPORT).exists())
    ]

    def index(keys: Iterable[Iterable[str]]) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path, names in zip(paths, keys, strict=True):
            for name in set(map(_spelling, names)):
                found.setdefault(name, []).append(path)
        return found

    inner = [path.relative_to(folder) for path in paths]
    by_name = index((str(p), str(p.with_suffix("")), p.name, p.stem, str(p.parent)) for p in inner)
    by_number = index(re.findall(r"\d+", str(p.with_suffix("")))[-1:] for p in inner)

    def matches(name: str) -> list[list[Path]]:
        counted = by_number if name == key or results.is_named_as_counter(name) else {}
        spellings = [_spelling(cell) for cell in table[name]]
        last = [each.rpartition("/")[2] for each in spellings]
        pairs = zip(spellings, last, strict=True)
        return [by_name.get(a) or by_name.get(b) or counted.get(a, []) for a, b in pairs]

    def rank(name: str) -> tuple[int, bool]:
        return sum(map(bool, matches(name))), any(_spelling(c) in by_name for c in table[name])

    name = find_column(key, table) if key else max(table, key=rank)
    if not any(found := matches(name)):
        raise InputError(
            f"no column names the files in {folder}; add one, and save each run as one of "
            f"{', '.join(results.SUFFIXES)}"
        )
    for cell, own_paths in zip(table[name], found, strict=True):
        if len(own_paths) != 1:
            fault = " or ".join(map(str, own_paths[:2])) or f"no file in {folder}"
            raise InputError(f"{cell!r} in column {name!r} could be {fault}")
    chosen = pd.Series([each[0] for each in found])
    if chosen.duplicated().any():
        raise InputError(f"two rows name the file {chosen[chosen.duplicated()].iloc[0]}")
    return name, list(chosen)


def _spelling(name: object) -> str:
    """In any letter case, with either slash, and a whole number with any zeros in front."""
    text = fold(name).replace("\\", "/").removeprefix("./")
    return text.lstrip("0") or "0" if text.isdigit() else text
