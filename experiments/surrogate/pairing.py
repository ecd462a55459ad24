"""Finding each row's result file. Where that is in doubt, the command stops."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..common.errors import InputError
from ..common.tables.cells import fold
from ..common.tables.reader import find_column
from . import meshes, results, tables
from .settings import ERROR_MAP, MESH, NEXT_RUNS, PREDICTED, REPORT, Options

Index = dict[str, list[Path]]


class Pairing(NamedTuple):
    """One way to read a column: each row's possible files."""

    column: str
    files: list[list[Path]]
    # The column holds only numbers, which may match the files by chance.
    is_numeric: bool

    @property
    def paired(self) -> int:
        """How many rows get files of their own."""
        return len({each[0] for each in self.files if each})


def files_of(table: pd.DataFrame, folder: Path, options: Options) -> tuple[str, list[Path | None]]:
    """The column that names the files, and each row's file: None for a run that has none."""
    paths = _candidates(folder, options.source)
    names = [find_column(options.file, table)] if options.file else list(table)
    ways = list(_pairings(table[names], folder, paths))
    # Any whole numbers could match the files, so those of an ordinary column only raise a doubt.
    plausible = [way for way, is_plausible in ways if is_plausible or options.file]
    best = max(plausible, key=lambda way: (way.paired, not way.is_numeric), default=None)
    if best is None:
        raise InputError(
            f"no column names the files in {folder}. Add one, and save each run as one of "
            f"{', '.join(results.SUFFIXES)}. If the results are in the table, name its --quantities"
        )
    for other, _ in ways:
        _refuse_rival(best, other)
    chosen = _one_file_each(best, table[best.column], options)
    _refuse_gaps(best, chosen, table[best.column], paths)
    return best.column, chosen


def _candidates(folder: Path, table: Path) -> list[Path]:
    """Neither the table, nor a parallel file's pieces, nor what this command wrote is a run."""
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in results.SUFFIXES)
    others = {table.resolve(), *(p.resolve() for path in paths for p in meshes.pieces_of(path))}
    return [
        path
        for path in paths
        if path.resolve() not in others and not path.name.startswith(PREDICTED)
        if not (path.name in (MESH, ERROR_MAP, NEXT_RUNS) and path.with_name(REPORT).exists())
    ]


def _spelling(name: object) -> str:
    """In any letter case, with either slash, and a whole number such as 007 or 7.0 as 7."""
    text = fold(name).replace("\\", "/").removeprefix("./").strip("/")
    whole = re.fullmatch(r"0*(\d+)([.,]0)?", text)
    return whole[1] if whole else text


def _pairings(
    table: pd.DataFrame, folder: Path, paths: list[Path]
) -> Iterator[tuple[Pairing, bool]]:
    """Each column's matches by name, and by the number that ends a file's or a folder's name."""
    by_name: Index = collections.defaultdict(list)
    from_folder: Index = collections.defaultdict(list)
    by_number: dict[int, Index] = collections.defaultdict(lambda: collections.defaultdict(list))
    above = folder.resolve().parts[1:]
    for path in paths:
        inner = path.relative_to(folder)
        ends = [each.parts for each in (inner, inner.with_suffix(""), *inner.parents[:-1])]
        tails = {(*above, *end)[start:] for end in ends for start in range(len(above) + len(end))}
        for name in {_spelling("/".join(tail)) for tail in tails}:
            by_name[name].append(path)
        for end in ends:
            from_folder[_spelling("/".join(end))].append(path)
        for depth, part in [*enumerate(inner.parent.parts), (-1, inner.stem)]:
            for number in re.findall(r"\d+", part)[-1:]:
                by_number[depth][_spelling(number)].append(path)
    for name, column in table.items():
        cells = list(map(_spelling, column))
        is_numeric = all(re.fullmatch(r"[-+.,\d]*", cell) for cell in cells)
        named = [by_name.get(cell, []) for cell in cells]
        # Paths from another machine have other folders in front, the same in every row.
        for start in range(1, 1 + max(cell.count("/") for cell in cells)):
            parts = [cell.split("/") for cell in cells]
            if not any(named) and len({tuple(each[:start]) for each in parts if any(each)}) == 1:
                named = [from_folder.get("/".join(each[start:]), []) for each in parts]
        counted = [[index.get(cell, []) for cell in cells] for index in by_number.values()]
        for files in filter(any, [named, *counted]):
            is_plausible = files is named or tables.is_named_as_counter(name)
            yield Pairing(str(name), files, is_numeric), is_plausible


def _refuse_rival(best: Pairing, other: Pairing) -> None:
    rows = len(best.files)
    is_one_to_one = other.paired == sum(map(bool, other.files)) > rows / 2
    if not is_one_to_one or (other.is_numeric and not best.is_numeric):
        return
    for ours, theirs in zip(best.files, other.files, strict=True):
        if ours and theirs and not set(ours) & set(theirs):
            same = other.column == best.column
            advice = "write each file's path in it" if same else "say which with --file"
            columns = repr(best.column) + f" and {other.column!r}" * (not same)
            raise InputError(f"by {columns}, one row could be {ours[0]} or {theirs[0]}: {advice}")


def _one_file_each(best: Pairing, cells: pd.Series, options: Options) -> list[Path | None]:
    """Of a run's files, its result is no log, and lies in no folder below another result."""
    found = best.files
    if any(len(each) > 1 for each in found):
        has_meshes = any(map(results.is_mesh, sum(found, [])))
        found = [
            [
                p
                for p in each
                if results.is_mesh(p) or not has_meshes and results.has_points(p, options)
            ]
            for each in found
        ]
    chosen: list[Path | None] = []
    for cell, own in zip(cells, found, strict=True):
        # OpenFOAM keeps the boundary's patches in folders beside the internal mesh.
        is_folder = len(own) > 1 and len({path.stem for path in own}) == len(own)
        own = [p for p in own if not (is_folder and any(o.parent in p.parent.parents for o in own))]
        if len(own) > 1:
            raise InputError(
                f"{cell!r} in column {best.column!r} could be {own[0]} or {own[1]}: write each "
                "file's path in it"
            )
        chosen.append(own[0] if own else None)
    if twice := [p for p, count in collections.Counter(filter(None, chosen)).items() if count > 1]:
        raise InputError(f"two rows name the file {twice[0]}")
    return chosen


def _refuse_gaps(
    best: Pairing, chosen: list[Path | None], cells: pd.Series, paths: list[Path]
) -> None:
    """A few rows may lack a file. But if a like file is left over too, all may be off by one."""
    lost = [cell for cell, path in zip(cells, chosen, strict=True) if path is None]
    where = f"{lost[0]!r} in column {best.column!r} has no file" if lost else ""
    if len(lost) > len(chosen) / 2:
        raise InputError(f"{where}, and nor have most rows")
    patterns = {re.sub(r"\d+", "#", str(path)) for path in chosen if path}
    spare = [p for p in set(paths) - set(chosen) if re.sub(r"\d+", "#", str(p)) in patterns]
    if lost and spare and best.is_numeric:
        raise InputError(f"{where}, and {min(spare)} has no row: write each file's name in it")
