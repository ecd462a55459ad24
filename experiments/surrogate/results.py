"""One run's result file: reading its points and quantities, and writing a prediction."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..common.errors import InputError, naming
from ..common.reports import escape
from ..common.tables.cells import fold
from ..common.tables.reader import find_column
from . import meshes, tables
from .settings import Options

TABLES = (".csv", ".tsv")
SUFFIXES = (*meshes.SUFFIXES, *TABLES)
_PARAVIEW_AXIS = re.compile(r"points[:_ ]?[012]")
_AXIS = re.compile(
    r"(?:coord(?:inate)?s?[:_ -]?)?([rxyz])(?:[ _-]?coord(?:inate)?)?"
    r" ?(?:[\[(] ?(?:[mcknμµu]?m|in|ft|-) ?[\])])?",
    re.IGNORECASE,
)
# What ParaView adds to the solver's own arrays.
_HELPER = re.compile(
    r"vtk.*|arc_length|points_magnitude|(point|cell|process) ?id|cell type|block (name|number)"
    r"|structured coordinates.*"
)
_VALID = "vtkValidPointMask"


class Result(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    # A name for each column of the values, and the arrays or columns that they came from.
    names: list[str]
    arrays: list[str]
    axes: list[str]
    units: dict[str, str]
    # With those arrays alone.
    mesh: meshes.Mesh | None


def is_mesh(path: Path) -> bool:
    return path.suffix.lower() in meshes.SUFFIXES


def read(path: Path, options: Options, wanted: Sequence[str], axes: Sequence[str] = ()) -> Result:
    """Without names, all of the file's quantities: those on its points or else on its cells."""
    if not is_mesh(path):
        return _from_table(path, options, wanted, axes or options.coordinates)
    mesh = meshes.read(path)
    with naming(path):
        on_points, on_cells = (meshes.values(mesh, place) for place in (False, True))
        both = on_cells | on_points
        arrays = [find_column(name, both) for name in wanted]
        if not wanted:
            # Whole numbers are the mesh's own tags.
            floats = [n for n in both if both[n].dtype.kind == "f" and not _is_helper(n, both)]
            arrays = [name for name in on_points if name in floats] or floats
            _tell(arrays, both)
        if not arrays:
            raise InputError("it holds a mesh, but no results")
        data = on_points if set(arrays) <= set(on_points) else on_cells
        if not set(arrays) <= set(data):
            raise InputError("some --quantities lie on points and some on cells: fit them apart")
    points = meshes.points(mesh, data is on_cells)
    columns = [data[name].reshape(len(points), -1) for name in arrays]
    names = [
        f"{name}[{index}]" if each.shape[1] > 1 else name
        for name, each in zip(arrays, columns, strict=True)
        for index in range(each.shape[1])
    ]
    values = _only_valid(np.hstack(columns), data.get(_VALID))
    return Result(
        points, values, names, arrays, [], {}, meshes.keeping(mesh, arrays, data is on_cells)
    )


def _is_helper(name: str, present: Iterable[str]) -> bool:
    vector = name.removesuffix("_Magnitude")
    has_vector = vector != name and bool({f"{vector}:0", f"{vector}_0"} & set(present))
    return has_vector or bool(_HELPER.fullmatch(fold(name)))


def _only_valid(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """ParaView gives zeros to the points of a line or a grid that lie outside the mesh."""
    return values if valid is None else np.where(valid.reshape(-1, 1) != 0, values, np.nan)


def _tell(arrays: Sequence[str], present: Iterable[str], start: str = "") -> None:
    left = ", ".join(name for name in present if name not in arrays)
    end = f" Left out, unless --quantities names them: {left}." * bool(left)
    print(escape.printable(f"{start}Quantities: {', '.join(arrays)}.{end}"), file=sys.stderr)


def _from_table(path: Path, options: Options, wanted: Sequence[str], axes: Sequence[str]) -> Result:
    table = tables.read(path, options, [*axes, *wanted])
    with naming(path):
        axes = list(axes or _axes(table))
        arrays = list(wanted) or [
            str(name)
            for name, cells in table.drop(columns=axes).items()
            if tables.has_numbers(cells) and not tables.is_counter(cells)
            if not _is_helper(str(name), table)
        ]
        if not arrays:
            raise InputError("it holds coordinates, but no results")
        if not wanted:
            _tell(arrays, table.drop(columns=axes), f"Coordinates: {', '.join(axes)}. ")
        used = table[[*axes, *arrays]]
        found = tables.numbers_of(used, options, "mend it, or name other --quantities")
        units = tables.units_of(used)
    valid = tables.plain_numbers(table[_VALID]).to_numpy() if _VALID in table else None
    points, values = found[axes].to_numpy(), _only_valid(found[arrays].to_numpy(), valid)
    placed = ~np.isnan(points).any(axis=1)
    return Result(points[placed], values[placed], arrays, arrays, axes, units, None)


def _axes(table: pd.DataFrame) -> list[str]:
    if of_paraview := [name for name in table if _PARAVIEW_AXIS.fullmatch(fold(name))]:
        return sorted(of_paraview, key=fold)
    letters = {name: match[1] for name in table if (match := _AXIS.fullmatch(name))}
    # Beside x and y, a Z or an R is more likely a quantity.
    if not letters or len({letter.isupper() for letter in letters.values()}) > 1:
        raise InputError(f"name its --coordinates, among {', '.join(list(table)[:12])}")
    return sorted(letters, key=letters.__getitem__)


def has_points(path: Path, options: Options) -> bool:
    """Whether a table has columns of coordinates, which a solver's log lacks."""
    try:
        table = tables.read(path, options, options.coordinates)
    except InputError:
        return False
    found = (_AXIS.fullmatch(name) or _PARAVIEW_AXIS.fullmatch(fold(name)) for name in table)
    return bool(options.coordinates) or any(found)


def read_points(
    path: Path, options: Options, axes: Sequence[str]
) -> tuple[np.ndarray, dict[str, str], meshes.Mesh | None]:
    """Of a mesh or a table to predict on, with their units."""
    if is_mesh(path):
        mesh = meshes.keeping(meshes.read(path), [])
        return meshes.points(mesh), {}, mesh
    table = tables.read(path, options, axes)
    with naming(path):
        table = table[list(axes or _axes(table))]
        points = tables.numbers_of(table, options, "mend that cell").to_numpy()
        return points, tables.units_of(table), None


def write(
    path: Path,
    points: np.ndarray,
    columns: Mapping[str, np.ndarray],
    like: meshes.Mesh | None,
    axes: Sequence[str] = (),
    setting: Mapping[str, object] | None = None,
) -> None:
    """The parameters' `setting` goes into a mesh's field data, or a table's last columns."""
    if path.suffix != ".csv":
        return meshes.write(path, meshes.with_values(like, points, columns, setting or {}))
    names = axes or [*"xyz", *(f"axis {index}" for index in range(3, points.shape[1]))]
    table = pd.DataFrame(
        np.column_stack([points, *columns.values()]), columns=[*names[: points.shape[1]], *columns]
    )
    write_table(path, table.assign(**{f"setting of {k}": v for k, v in (setting or {}).items()}))


def write_table(path: Path, table: pd.DataFrame) -> None:
    """No name or label can run as a formula."""
    words = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    safe = table.assign(**{name: table[name].map(escape.spreadsheet) for name in words})
    safe.rename(columns=escape.spreadsheet).to_csv(path, index=False)
