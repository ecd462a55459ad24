"""One run's result file: reading it, and writing one that ParaView opens."""

import html
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import meshio
import numpy as np
import pandas as pd

from ..common.errors import InputError, UnclearError, naming
from ..common.files import replacing
from ..common.reports import escape
from ..common.tables.cells import fold, parse_numbers
from ..common.tables.reader import find_column, read_table
from .settings import Options

_MESHES = {".vtu": meshio.vtu, ".vtk": meshio.vtk, ".xdmf": meshio.xdmf, ".xmf": meshio.xdmf}
SUFFIXES = (*_MESHES, ".csv", ".tsv")
MOST_BYTES = 2**31
# The names of columns that only number the rows, and of those that hold coordinates.
_COUNTER = re.compile(
    r"((run|case|sim(ulation)?|sample|design|node|point|cell)[ _-]?(id|no\.?|nr|number|#)?"
    r"|id|no\.?|nr|#|index|column 1)"
)
_AXIS = re.compile(
    r"(?:points[:_ ]?([012])|(?:coord(?:inate)?s?[:_ -]?)?([rxyz])(?:[ _-]?coord(?:inate)?)?)"
    r" ?(?:[\[(] ?(?:[mcknμu]?m|in|ft|-) ?[\])])?"
)
_COMPONENT = re.compile(r"(.*)\[\d+\]")


class Result(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    # A name for each column of the values, and the arrays or columns that they came from.
    names: list[str]
    arrays: list[str]
    axes: list[str]
    # With those arrays alone, where the file has them.
    mesh: meshio.Mesh | None


def plain_numbers(cells: pd.Series) -> pd.Series:
    """Under either decimal mark, with NaN for any other cell."""
    return pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")


def is_counter(cells: pd.Series) -> bool:
    """Whether a column only tells the rows apart. `NO` may be a gas, and `ID` a diameter."""
    numbers = plain_numbers(cells)
    whole = numbers.isna().all() or ((numbers % 1 == 0).all() and numbers.is_unique)
    return bool(whole and is_named_as_counter(cells.name))


def is_named_as_counter(name: object) -> bool:
    return bool(_COUNTER.fullmatch(fold(name)))


def numbers_of(table: pd.DataFrame, options: Options, advice: str) -> pd.DataFrame:
    try:
        return parse_numbers(table, options.decimal)
    except UnclearError as error:
        advice = "give --decimal" if error.setting == "decimal" else advice
        raise InputError(f"{error}; {advice}") from None


def read(path: Path, options: Options, wanted: Sequence[str], axes: Sequence[str] = ()) -> Result:
    """Without names, all of the file's quantities: those on its points or else on its cells."""
    if path.suffix.lower() not in _MESHES:
        return _from_table(path, options, wanted, axes or options.coordinates)
    mesh = read_mesh(path)
    with naming(path):
        on_cells = {name: np.concatenate(each) for name, each in mesh.cell_data.items() if each}
        both = on_cells | mesh.point_data
        arrays = [find_column(name, both) for name in wanted]
        if not wanted:
            # Whole numbers are the mesh's own tags.
            floats = [name for name, values in both.items() if values.dtype.kind == "f"]
            arrays = [name for name in floats if name in mesh.point_data] or floats
            _tell(arrays, both)
        if not arrays:
            raise InputError("it holds a mesh, but no results")
        if set(arrays) <= set(mesh.point_data):
            data, points = {name: mesh.point_data[name] for name in arrays}, mesh.points
            kept = meshio.Mesh(mesh.points, mesh.cells, data)
        elif set(arrays) <= set(on_cells):
            data, points = {name: on_cells[name] for name in arrays}, _centres(mesh)
            kept = meshio.Mesh(
                mesh.points, mesh.cells, None, {n: mesh.cell_data[n] for n in arrays}
            )
        else:
            raise InputError("some --quantities lie on points and some on cells: fit them apart")
    columns = [values.reshape(len(points), -1) for values in data.values()]
    names = [
        f"{name}[{index}]" if each.shape[1] > 1 else name
        for name, each in zip(arrays, columns, strict=True)
        for index in range(each.shape[1])
    ]
    # meshio leaves out, and warns of, the cells that it does not know.
    return Result(points, np.hstack(columns), names, arrays, [], kept if mesh.cells else None)


def _tell(arrays: Sequence[str], present: Iterable[str], start: str = "") -> None:
    left = ", ".join(name for name in present if name not in arrays)
    end = f" Left out, unless --quantities names them: {left}." * bool(left)
    print(escape.printable(f"{start}Quantities: {', '.join(arrays)}.{end}"), file=sys.stderr)


def _centres(mesh: meshio.Mesh) -> np.ndarray:
    return np.array(
        [
            mesh.points[np.unique(np.concatenate(cell))].mean(axis=0)
            for block in mesh.cells
            for cell in block.data
        ]
        if any(block.type.startswith("polyhedron") for block in mesh.cells)
        else np.concatenate([mesh.points[block.data].mean(axis=1) for block in mesh.cells])
    )


def read_mesh(path: Path) -> meshio.Mesh:
    with naming(path):
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"it passes the limit of {MOST_BYTES // 2**30} GiB")
        reader = _MESHES[path.suffix.lower()]
        try:
            if reader is meshio.xdmf and b'"Temporal"' in path.read_bytes():
                return _only_step(path)
            return reader.read(str(path))
        except InputError:
            raise
        except Exception as error:  # A damaged file ends in whatever error its parser meets.
            raise InputError(
                f"cannot read it as a mesh ({error or type(error).__name__})"
            ) from None


def _only_step(path: Path) -> meshio.Mesh:
    """Solvers save even a steady result as a series in time."""
    with meshio.xdmf.TimeSeriesReader(path) as series:
        if series.num_steps != 1:
            raise InputError(f"it has {series.num_steps} time steps: give each a file and a row")
        return meshio.Mesh(*series.read_points_cells(), *series.read_data(0)[1:])


def _from_table(path: Path, options: Options, wanted: Sequence[str], axes: Sequence[str]) -> Result:
    table = read_table(path, columns=[*axes, *wanted], encoding=options.encoding)
    with naming(path):
        axes = list(axes or _axes(table))
        arrays = list(wanted) or [
            name
            for name, cells in table.drop(columns=axes).items()
            if not is_counter(cells) and cells.str.match(r"\W*\d").any()
        ]
        if not arrays:
            raise InputError("it holds coordinates, but no results")
        if not wanted:
            _tell(arrays, table.drop(columns=axes), f"Coordinates: {', '.join(axes)}. ")
        found = numbers_of(table[[*axes, *arrays]], options, "mend it, or name other --quantities")
    found = found.dropna(subset=axes)
    return Result(found[axes].to_numpy(), found[arrays].to_numpy(), arrays, arrays, axes, None)


def _axes(table: pd.DataFrame) -> list[str]:
    found = {name: match for name in table if (match := _AXIS.fullmatch(fold(name)))}
    if not found:
        raise InputError(f"name its --coordinates, among {', '.join(list(table)[:12])}")
    return sorted(found, key=lambda name: found[name][1] or found[name][2])


def read_points(
    path: Path, options: Options, axes: Sequence[str]
) -> tuple[np.ndarray, meshio.Mesh | None]:
    """Of a mesh or a table to predict on."""
    if path.suffix.lower() in _MESHES:
        mesh = read_mesh(path)
        return mesh.points, meshio.Mesh(mesh.points, mesh.cells)
    table = read_table(path, columns=axes, encoding=options.encoding)
    with naming(path):
        return numbers_of(
            table[list(axes or _axes(table))], options, "mend that cell"
        ).to_numpy(), None


def grid_mesh(grid: tuple[int, ...]) -> meshio.Mesh | None:
    """The cells of a grid of two or three axes. Its points are still to be given."""
    if len(grid) not in (2, 3) or min(grid) < 2:
        return None
    number = np.arange(np.prod(grid)).reshape(grid)
    corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
    offsets = corners if len(grid) == 2 else [(*c, k) for k in (0, 1) for c in corners]
    cells = [number[tuple(slice(1, None) if o else slice(-1) for o in each)] for each in offsets]
    kind = "quad" if len(grid) == 2 else "hexahedron"
    return meshio.Mesh(np.zeros((number.size, 3)), [(kind, np.reshape(cells, (len(cells), -1)).T)])


def write(
    path: Path,
    points: np.ndarray,
    columns: Mapping[str, np.ndarray],
    like: meshio.Mesh | None,
    axes: Sequence[str] = (),
) -> None:
    """With the cells of `like`, where they fit these points, and else as a cloud of points."""
    with replacing(path) as partial:
        if path.suffix == ".csv":
            axes = axes or [
                "x",
                "y",
                "z",
                *(f"axis {index}" for index in range(3, points.shape[1])),
            ]
            header = list(map(escape.spreadsheet, [*axes[: points.shape[1]], *columns]))
            rows = np.column_stack([points, *columns.values()])
            pd.DataFrame(rows, columns=header).to_csv(partial, index=False)
        else:
            save_mesh(partial, _mesh_of(points, _as_arrays(columns), like))


def save_mesh(path: Path, mesh: meshio.Mesh) -> None:
    """meshio would write a name's quotes and brackets into the XML as they are."""

    def safe(data: Mapping[str, object]) -> dict[str, object]:
        return {
            html.escape(escape.printable(name))
            .encode("ascii", "xmlcharrefreplace")
            .decode(): values
            for name, values in data.items()
        }

    points = _in_space(mesh.points)
    meshio.vtu.write(
        path, meshio.Mesh(points, mesh.cells, safe(mesh.point_data), safe(mesh.cell_data))
    )


def _in_space(points: np.ndarray) -> np.ndarray:
    return np.pad(points, [(0, 0), (0, 3)])[:, :3]


def _as_arrays(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With components such as `U[0]` joined again."""
    parts: dict[str, list[np.ndarray]] = {}
    for name, values in columns.items():
        parts.setdefault(_COMPONENT.sub(r"\1", name), []).append(values)
    return {name: np.column_stack(each) if each[1:] else each[0] for name, each in parts.items()}


def _mesh_of(
    points: np.ndarray, arrays: dict[str, np.ndarray], like: meshio.Mesh | None
) -> meshio.Mesh:
    if like is not None and like.cell_data:
        centres = _centres(like)
        slack = 1e-5 * np.abs(centres).max()
        if len(centres) == len(points) and np.allclose(centres, _in_space(points), atol=slack):
            ends = np.cumsum([len(block) for block in like.cells])[:-1]
            data = {name: np.split(values, ends) for name, values in arrays.items()}
            return meshio.Mesh(like.points, like.cells, None, data)
    elif like is not None and like.cells and len(like.points) == len(points):
        return meshio.Mesh(points, like.cells, arrays)
    return meshio.Mesh(points, [("vertex", np.arange(len(points))[:, None])], arrays)
