"""Reading and writing meshes, with VTK."""

import contextlib
import html
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import h5py
import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkPoints, vtkStringArray
from vtkmodules.vtkCommonCore import vtkStringOutputWindow as Messages
from vtkmodules.vtkCommonDataModel import vtkCellArray, vtkUnstructuredGrid
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkIOLegacy import vtkDataSetReader
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader, vtkXMLUnstructuredGridWriter

from ..common.errors import InputError, naming
from ..common.reports import escape

Mesh: TypeAlias = Any  # a `vtkUnstructuredGrid`

_XML, _XDMF = ("vtu", "vtp", "vti", "vtr", "vts"), (".xdmf", ".xmf")
PARALLEL = tuple(f".p{name}" for name in _XML)
SUFFIXES = (*(f".{name}" for name in _XML), *PARALLEL, ".vtk", *_XDMF)
MOST_BYTES = 2**31
_VERTEX, _QUAD, _HEXAHEDRON = 1, 9, 12
_COMPONENT = re.compile(r"(.+)(?:\[(\d+)\]|:(\d+))")


def pieces_of(path: Path) -> list[Path]:
    """The files that a parallel file, such as a `.pvtu`, joins."""
    if path.suffix.lower() not in PARALLEL:
        return []
    with contextlib.suppress(ElementTree.ParseError):  # `read` names that fault
        return [path.parent / p.get("Source", "") for p in ElementTree.parse(path).iter("Piece")]
    return []


@contextlib.contextmanager
def _refusing_complaints(also_warnings: bool) -> Iterator[None]:
    """VTK raises nothing. It prints its errors, and goes on with what it has read."""
    before, messages = vtkOutputWindow.GetInstance(), Messages()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(messages)
    try:
        yield
    finally:
        vtkOutputWindow.SetInstance(before)
    kinds = "ERROR|Warning" if also_warnings else "ERROR"
    if fault := re.search(rf"(?:{kinds}): In .*\n(?:\w+ \(\w+\): )?(.*)", messages.GetOutput()):
        raise InputError(f"cannot read it as a mesh ({fault[1][:200].strip()})")


def read(path: Path) -> Mesh:
    """All its pieces and functions as one mesh, without the ghost cells of a parallel run."""
    suffix = path.suffix.lower()
    with naming(path):
        if sum(each.stat().st_size for each in (path, *pieces_of(path))) > MOST_BYTES:
            raise InputError(f"it passes the limit of {MOST_BYTES // 2**30} GiB")
        reader = _reader(path)
        with _refusing_complaints(also_warnings=suffix == ".vtk"):
            reader.UpdateInformation()
            about, pipeline = reader.GetOutputInformation(0), reader.GetExecutive()
            if (steps := len(set(about.Get(pipeline.TIME_STEPS()) or ()))) > 1:
                raise InputError(f"it has {steps} time steps: give each a file and a row")
            reader.Update()
        mesh = _joined(list(_blocks(reader.GetOutputDataObject(0))))
        if not mesh.GetNumberOfPoints():
            raise InputError("cannot read it as a mesh (it has no points)")
    if mesh.GetCellGhostArray():
        mesh.RemoveGhostCells()
    return mesh


def _reader(path: Path) -> Any:
    if path.suffix.lower() in _XDMF:
        reader: Any = vtkXdmfReader()
        reader.SetInputString(text := _checked_xdmf(path), len(text.encode()))
        reader.SetReadFromInputString(True)
        return reader
    if path.suffix.lower() != ".vtk":
        reader = vtkXMLGenericDataObjectReader()
        reader.SetFileName(str(path))
        return reader
    reader = vtkDataSetReader()
    for kind in ("Scalars", "Vectors", "Tensors", "Normals", "TCoords", "Fields"):
        getattr(reader, f"ReadAll{kind}On")()
    # Without a last line break, VTK would not notice a file that ends within a number.
    reader.SetBinaryInputString(content := path.read_bytes() + b"\n", len(content))
    reader.SetReadFromInputString(True)
    return reader


def _checked_xdmf(path: Path) -> str:
    """VTK would not notice missing data, and would read numbers in single precision by default."""
    try:
        # Some releases of dolfinx misspell this namespace.
        root = ElementTree.fromstring(
            path.read_bytes().replace(b"https://www.w3", b"http://www.w3")
        )
    except ElementTree.ParseError as error:
        raise InputError(f"cannot read it as a mesh ({error})") from None
    for item in root.iter("DataItem"):
        text, form = (item.text or "").strip(), item.get("Format", "XML")
        if form == "Binary":
            item.text = str(path.parent.resolve() / text)
        elif item.get("NumberType", item.get("DataType", "Float")) == "Float":
            item.attrib.setdefault("Precision", "8")
        if form == "HDF":
            name, _, key = text.rpartition(":")
            item.text = f"{path.parent.resolve() / name}:{key}"
            try:
                with h5py.File(path.parent / name) as file:
                    file[key]
            except (OSError, KeyError):
                raise InputError(f"its data {text} is missing or damaged") from None
    return ElementTree.tostring(root, "unicode")


def _blocks(data: Any) -> Iterator[Mesh]:
    if data is not None and data.IsA("vtkMultiBlockDataSet"):
        for index in range(data.GetNumberOfBlocks()):
            yield from _blocks(data.GetBlock(index))
    elif data is not None and data.IsA("vtkDataSet") and data.GetNumberOfPoints():
        yield data if data.IsA("vtkUnstructuredGrid") else _appended([data])


def _appended(parts: list[Any]) -> Mesh:
    if not parts:
        return vtkUnstructuredGrid()
    append = vtkAppendFilter()
    append.SetOutputPointsPrecision(append.DOUBLE_PRECISION)
    for part in parts:
        append.AddInputData(part)
    append.Update()
    mesh = append.GetOutput()
    if len(parts) == 1 and mesh.GetNumberOfCells() == parts[0].GetNumberOfCells():
        # The filter has sorted the arrays by name.
        mesh.GetPointData().ShallowCopy(parts[0].GetPointData())
        mesh.GetCellData().ShallowCopy(parts[0].GetCellData())
    return mesh


def _joined(blocks: list[Mesh]) -> Mesh:
    """Blocks with the same points and cells hold different functions. Others are pieces."""
    pieces: dict[tuple[bytes, bytes], Mesh] = {}
    for block in blocks if len(blocks) > 1 else ():
        piece = pieces.setdefault((points(block).tobytes(), _cells(block)[0].tobytes()), block)
        for on_cells in (False, True):
            for array in _arrays(block, on_cells).values():
                _data(piece, on_cells).AddArray(array)
    filled = [p for p in pieces.values() if _arrays(p, False) or _arrays(p, True)]
    names = {(*sorted(_arrays(each, False)), *sorted(_arrays(each, True))) for each in filled}
    if len(names) > 1:
        raise InputError("its functions lie on different meshes: save each in its own file")
    return _appended(filled or blocks[:1]) if len(blocks) != 1 else blocks[0]


def _data(mesh: Mesh, on_cells: bool) -> Any:
    return mesh.GetCellData() if on_cells else mesh.GetPointData()


def _arrays(mesh: Mesh, on_cells: bool) -> dict[str, Any]:
    data = _data(mesh, on_cells)
    found = filter(None, map(data.GetArray, range(data.GetNumberOfArrays())))
    return {array.GetName() or "": array for array in found}


def values(mesh: Mesh, on_cells: bool) -> dict[str, np.ndarray]:
    """The arrays of numbers, by name."""
    arrays = _arrays(mesh, on_cells).items()
    return {name: vtk_to_numpy(each) for name, each in arrays if not each.IsA("vtkBitArray")}


def _cells(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """All cells' points in one row, and where each cell starts in it."""
    cells = mesh.GetCells() or vtkCellArray()
    return vtk_to_numpy(cells.GetConnectivityArray()), vtk_to_numpy(cells.GetOffsetsArray())


def points(mesh: Mesh, on_cells: bool = False) -> np.ndarray:
    """The nodes, or the mean of each cell's."""
    nodes = vtk_to_numpy(mesh.GetPoints().GetData()).astype("float64")
    if not on_cells:
        return nodes
    corners, starts = _cells(mesh)
    return np.add.reduceat(nodes[corners], starts[:-1]) / np.diff(starts)[:, None]


def keeping(mesh: Mesh, names: list[str], on_cells: bool = False) -> Mesh:
    """With those arrays alone. They show `with_values` where values lie, and their components."""
    for place in (False, True):
        for name in _arrays(mesh, place):
            if place != on_cells or name not in names:
                _data(mesh, place).RemoveArray(name)
    mesh.GetFieldData().Initialize()
    return mesh


def _mesh_of(nodes: np.ndarray, kind: int, cells: np.ndarray) -> Mesh:
    mesh, rows = vtkUnstructuredGrid(), vtkCellArray()
    rows.SetData(cells.shape[1], numpy_to_vtk(cells.astype("int64").ravel(), deep=True))
    _move(mesh, nodes)
    mesh.SetCells(kind, rows)
    return mesh


def _in_space(nodes: np.ndarray) -> np.ndarray:
    return np.pad(nodes, [(0, 0), (0, 3)])[:, :3]


def _move(mesh: Mesh, nodes: np.ndarray) -> None:
    mesh.SetPoints(vtkPoints())
    mesh.GetPoints().SetData(numpy_to_vtk(_in_space(nodes), deep=True))


def grid(shape: tuple[int, ...]) -> Mesh | None:
    """The cells of a grid of two or three axes. Its points are still to be given."""
    if len(shape) not in (2, 3) or min(shape) < 2:
        return None
    number = np.arange(np.prod(shape)).reshape(shape)
    corners = [(0, 0), (1, 0), (1, 1), (0, 1)]
    offsets = corners if len(shape) == 2 else [(*c, k) for k in (0, 1) for c in corners]
    cells = [number[tuple(slice(1, None) if o else slice(-1) for o in each)] for each in offsets]
    kind = _QUAD if len(shape) == 2 else _HEXAHEDRON
    return _mesh_of(np.zeros((number.size, 3)), kind, np.reshape(cells, (len(cells), -1)).T)


def with_values(
    like: Mesh,
    nodes: np.ndarray,
    columns: Mapping[str, np.ndarray],
    setting: Mapping[str, Any],
) -> Mesh:
    """With the cells of `like`, where they fit these points, and else as a cloud of points."""
    mesh, on_cells = vtkUnstructuredGrid(), like is not None and bool(_arrays(like, True))
    own = points(like, on_cells) if like is not None and like.GetNumberOfCells() else nodes[:0]
    fits = len(own) == len(nodes)
    if fits and (not on_cells or np.allclose(own, _in_space(nodes), atol=1e-5 * abs(own).max())):
        mesh.CopyStructure(like)
        if not on_cells:
            _move(mesh, nodes)
    else:
        mesh, on_cells = _mesh_of(nodes, _VERTEX, np.arange(len(nodes))[:, None]), False
    originals = {} if like is None else _arrays(like, False) | _arrays(like, True)
    for name, joined in _with_components(columns).items():
        array = numpy_to_vtk(joined, deep=True)
        array.SetName(name)
        if name in originals:
            array.CopyComponentNames(originals[name])
        index = _data(mesh, on_cells).AddArray(array)
        for data in (_data(like, False), _data(like, True)) if name in originals else ():
            for role in range(data.NUM_ATTRIBUTES):  # such as the mesh's vectors or tensors
                if data.GetAttribute(role) is originals[name]:
                    _data(mesh, on_cells).SetActiveAttribute(index, role)
    for name, value in setting.items():
        array = vtkStringArray() if isinstance(value, str) else numpy_to_vtk(np.zeros(0), True)
        array.InsertNextValue(value)
        array.SetName(name)
        mesh.GetFieldData().AddArray(array)
    return mesh


def _with_components(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With `U[0]` to `U[2]`, or ParaView's `U:0` to `U:2`, as one array again."""
    groups: dict[str, dict[int, str]] = {}
    for name in columns:
        if match := _COMPONENT.fullmatch(name):
            groups.setdefault(match[1], {})[int(match[2] or match[3])] = name
    arrays = dict(columns)
    for whole, parts in groups.items():
        if whole not in arrays and len(parts) == max(parts) + 1 > 1:
            arrays[whole] = np.column_stack([arrays.pop(parts[n]) for n in sorted(parts)])
    return arrays


def write(path: Path, mesh: Mesh) -> None:
    writer = vtkXMLUnstructuredGridWriter()
    writer.SetInputData(copy := vtkUnstructuredGrid())
    copy.DeepCopy(mesh)
    for data in (copy.GetPointData(), copy.GetCellData(), copy.GetFieldData()):
        for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
            # VTK would write a name's quotes and brackets into the XML as they are.
            array.SetName(html.escape(escape.printable(array.GetName())))
    writer.SetDataModeToBinary()
    # Python reports a full disk, which VTK would only log.
    writer.WriteToOutputStringOn()
    writer.Write()
    path.write_text(writer.GetOutputString(), "utf-8")
