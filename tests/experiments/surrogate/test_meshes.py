"""Result files from VTK's own writers, and mocks that follow each solver's layout."""

import html
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.surrogate import meshes, results
from dynamic_kernels_experiments.surrogate.settings import Options
from vtkmodules import vtkCommonDataModel as model
from vtkmodules import vtkIOParallelXML, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkFiltersGeneral import vtkImageDataToPointSet
from vtkmodules.vtkFiltersSources import vtkCellTypeSource, vtkPlaneSource
from vtkmodules.vtkIOLegacy import vtkDataSetWriter

pytestmark = pytest.mark.backend("torch")

NAMES = ["p", "T", "k", "omega", "nut"]
FORMATS = {
    "vtu": "UnstructuredGrid",
    "vtp": "PolyData",
    "vti": "ImageData",
    "vtr": "RectilinearGrid",
    "vts": "StructuredGrid",
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return results.read(Path(path), Options(), [])


def field(points):
    return points @ [1.0, 10, 100]


def add(data, name, values):
    (array := numpy_to_vtk(np.ascontiguousarray(values), deep=True)).SetName(name)
    data.AddArray(array)
    return array


def through(algorithm, data=None):
    if data is not None:
        algorithm.SetInputData(data)
    algorithm.Update()
    return algorithm.GetOutput()


def dataset(suffix, size=4):
    """Its array number n is the field plus n."""
    if suffix in ("vtu", "vtp"):
        (plane := vtkPlaneSource()).SetResolution(size, 9)
        data = through(plane) if suffix == "vtp" else through(vtkAppendFilter(), through(plane))
    elif suffix == "vtr":
        (data := model.vtkRectilinearGrid()).SetDimensions(size, 3, 2)
        for axis, count in zip("XYZ", (size, 3, 2), strict=True):
            getattr(data, f"Set{axis}Coordinates")(numpy_to_vtk(np.arange(count) ** 2.0, True))
    else:
        (data := model.vtkImageData()).SetDimensions(size, 3, 2)
        data.SetSpacing(0.5, 2, 3)
        data = through(vtkImageDataToPointSet(), data) if suffix == "vts" else data
    data.GetPointData().Initialize()
    points = np.array([data.GetPoint(i) for i in range(data.GetNumberOfPoints())])
    for number, name in enumerate(NAMES):
        add(data.GetPointData(), name, np.float32(field(points) + number))
    return data


def save(data, path, writer, *settings):
    writer.SetFileName(path)
    writer.SetInputData(data)
    for setting in settings:
        getattr(writer, setting)()
    assert writer.Write()
    return path


def assert_holds_the_field(found, count):
    assert found.names == NAMES and len(np.unique(found.points, axis=0)) == count
    np.testing.assert_allclose(found.values, field(found.points)[:, None] + range(5), atol=1e-3)


PARAVIEW = "SetHeaderTypeToUInt64", "EncodeAppendedDataOff", "SetCompressorTypeToNone"


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_xml_format_in_every_encoding(suffix):
    encodings = [["SetDataModeToAscii"], ["SetDataModeToBinary"], ["SetCompressorTypeToLZ4"], []]
    cases = [(4, each) for each in encodings] + [(size, PARAVIEW) for size in range(10, 25)]
    for size, settings in cases:
        data, writer = dataset(suffix, size), getattr(vtkIOXML, f"vtkXML{FORMATS[suffix]}Writer")()
        found = read(save(data, f"run.{suffix}", writer, *settings))
        assert_holds_the_field(found, data.GetNumberOfPoints())
        assert found.mesh.GetNumberOfCells() == data.GetNumberOfCells()


@pytest.mark.parametrize("suffix", FORMATS)
def test_their_parallel_forms_and_the_legacy_format(suffix):
    data, parallel = dataset(suffix), getattr(vtkIOParallelXML, f"vtkXMLP{FORMATS[suffix]}Writer")()
    parallel.SetNumberOfPieces(2)
    parallel.SetEndPiece(1)
    assert_holds_the_field(read(save(data, f"run.p{suffix}", parallel)), data.GetNumberOfPoints())
    assert len(meshes.pieces_of(Path(f"run.p{suffix}"))) == 2
    for version in (42, 51):
        for kind in ("SetFileTypeToASCII", "SetFileTypeToBinary"):
            (writer := vtkDataSetWriter()).SetFileVersion(version)
            found = read(save(data, "run.vtk", writer, kind))
            assert_holds_the_field(found, data.GetNumberOfPoints())


def cells_of(kind):
    (source := vtkCellTypeSource()).SetCellType(getattr(model, f"VTK_{kind}"))
    source.SetBlocksDimensions(2, 2, 1)
    source.SetCellOrder(2)
    mesh = through(source)
    mesh.GetPointData().Initialize()
    return mesh


def centres(mesh):
    cells = (mesh.GetCell(i) for i in range(mesh.GetNumberOfCells()))
    return np.array([vtk_to_numpy(cell.GetPoints().GetData()).mean(axis=0) for cell in cells])


def test_values_stay_on_their_cells_among_polyhedra_and_cells_of_any_type():
    append = vtkAppendFilter()
    for kind in ("POLYHEDRON", "HEXAHEDRON", "LAGRANGE_TETRAHEDRON", "POLYHEDRON", "PYRAMID"):
        append.AddInputData(cells_of(kind))
    mesh = through(append)
    add(mesh.GetCellData(), "p", field(centres(mesh)))
    found = read(save(mesh, "run.vtu", vtkIOXML.vtkXMLUnstructuredGridWriter()))
    np.testing.assert_allclose(found.values[:, 0], field(found.points), atol=1e-4)
    results.write(Path("out.vtu"), found.points, {"p": 2 * found.values[:, 0]}, found.mesh)
    back = meshes.read(Path("out.vtu"))
    assert [back.GetCellType(i) for i in range(back.GetNumberOfCells())] == [
        mesh.GetCellType(i) for i in range(mesh.GetNumberOfCells())
    ]
    assert back.GetCell(0).GetNumberOfFaces() == mesh.GetCell(0).GetNumberOfFaces() > 0
    np.testing.assert_allclose(meshes.values(back, True)["p"], 2 * field(centres(back)), atol=1e-3)


def test_vectors_and_tensors_come_back_as_they_went_in():
    mesh = dataset("vtu")
    data, random = mesh.GetPointData(), np.random.default_rng(0)
    given = {
        "U": random.random((50, 3)),
        'σ<"&': random.random((50, 9)),
        "e": random.random((50, 6)),
    }
    arrays = [add(data, html.escape(name), values) for name, values in given.items()]
    data.SetVectors(arrays[0]), data.SetTensors(arrays[1]), arrays[2].SetComponentName(5, "XZ")
    found = read(save(mesh, "run.vtu", vtkIOXML.vtkXMLUnstructuredGridWriter()))
    columns = dict(zip(found.names, found.values.T, strict=True))
    results.write(Path("out.vtu"), found.points, columns, found.mesh, (), {"a": 1.5, "m": "oak"})
    (reader := vtkIOXML.vtkXMLUnstructuredGridReader()).SetFileName("out.vtu")
    data, setting = through(reader).GetPointData(), reader.GetOutput().GetFieldData()
    for name, values in given.items():
        np.testing.assert_array_equal(vtk_to_numpy(data.GetArray(name)), values)
    assert (data.GetVectors().GetName(), data.GetTensors().GetName()) == ("U", 'σ<"&')
    assert data.GetArray("e").GetComponentName(5) == "XZ"
    assert [setting.GetAbstractArray(name).GetValue(0) for name in "am"] == [1.5, "oak"]


def test_all_pieces_of_one_file_are_read_without_their_ghost_cells():
    texts = []
    for shift in (0, 5):
        mesh = cells_of("HEXAHEDRON")
        vtk_to_numpy(mesh.GetPoints().GetData())[:, 0] += shift
        add(mesh.GetCellData(), "p", field(centres(mesh)) * [1, 1, 1, 0])
        add(mesh.GetCellData(), "vtkGhostType", np.uint8([0, 0, 0, 1]))
        writer = vtkIOXML.vtkXMLUnstructuredGridWriter()
        texts.append(Path(save(mesh, "run.vtu", writer, "SetDataModeToAscii")).read_text())
    second = texts[1][texts[1].index("<Piece") : texts[1].index("</UnstructuredGrid")]
    Path("run.vtu").write_text(texts[0].replace("</Piece>", f"</Piece>{second}"))
    found = read("run.vtu")
    assert len(found.points) == 6
    np.testing.assert_allclose(found.values[:, 0], field(found.points))


TRIANGLES, PLANE = np.array([[0, 1, 2], [1, 3, 2]]), np.array([[0.0, 0], [1, 0], [0, 2], [1, 2]])


def test_su2_puts_no_newline_after_its_raw_data():
    points = np.pad(PLANE, [(0, 0), (0, 1)])
    parts = {
        'type="Float32" Name="" NumberOfComponents="3"': np.float32(points),
        'type="Int32" Name="connectivity"': np.int32(TRIANGLES),
        'type="Int32" Name="offsets"': np.int32([3, 6]),
        'type="UInt8" Name="types"': np.uint8([5, 5]),
        'type="Float32" Name="Pressure"': np.float32(field(points)),
    }
    raw, tags = b"", []
    for about, values in parts.items():
        tags.append(f'<DataArray {about} offset="{len(raw)}" format="appended"/>\n')
        raw += struct.pack("<Q", values.nbytes) + values.tobytes()
    head = (
        '<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian" header_type='
        '"UInt64">\n<UnstructuredGrid>\n<Piece NumberOfPoints="4" NumberOfCells="2">\n<Points>\n{}'
        "</Points>\n<Cells>\n{}{}{}</Cells>\n<PointData>\n{}</PointData>\n</Piece>\n"
        '</UnstructuredGrid>\n<AppendedData encoding="raw">\n_'
    )
    Path("flow.vtu").write_bytes(head.format(*tags).encode() + raw + b"</AppendedData>\n</VTKFile>")
    np.testing.assert_array_equal(read("flow.vtu").values[:, 0], field(points))


def dolfinx(functions, centre="Node", times=(0,)):
    """One mesh, and a temporal collection for each function, with the numbers in HDF5."""
    with h5py.File("run.h5", "w") as file:
        file["Mesh/mesh/topology"], file["Mesh/mesh/geometry"] = TRIANGLES, PLANE
        for name, values in functions.items():
            file[f"Function/{name}/0"] = values
    grids = "".join(
        f'<Grid Name="{name}" GridType="Collection" CollectionType="Temporal">'
        + "".join(
            f'<Grid Name="{name}" GridType="Uniform"><xi:include xpointer="xpointer(/Xdmf/Domain/'
            "Grid[@GridType='Uniform'][1]/*[self::Topology or self::Geometry])\" />"
            f'<Time Value="{time}" /><Attribute Name="{name}" Center="{centre}" AttributeType='
            f'"{"Vector" if values.shape[1] > 1 else "Scalar"}"><DataItem Format="HDF" Dimensions='
            f'"{len(values)} {values.shape[1]}">run.h5:/Function/{name}/0</DataItem>'
            "</Attribute></Grid>"
            for time in times
        )
        + "</Grid>"
        for name, values in functions.items()
    )
    Path("run.xdmf").write_text(
        '<?xml version="1.0"?>\n<!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" []>\n<Xdmf Version="3.0" xmlns:xi='
        '"https://www.w3.org/2001/XInclude"><Domain><Grid Name="mesh" GridType="Uniform"><Topology '
        'TopologyType="Triangle" NumberOfElements="2" NodesPerElement="3"><DataItem '
        'Dimensions="2 3" NumberType="Int" Format="HDF">run.h5:/Mesh/mesh/topology</DataItem>'
        "</Topology><Geometry "
        'GeometryType="XY"><DataItem Dimensions="4 2" Format="HDF">run.h5:/Mesh/mesh/geometry'
        f"</DataItem></Geometry></Grid>{grids}</Domain></Xdmf>"
    )
    return "run.xdmf"


@pytest.mark.parametrize("centre", ["Node", "Cell"])
def test_every_function_of_dolfinx_is_read(centre):
    points = PLANE if centre == "Node" else PLANE[TRIANGLES].mean(axis=1)
    functions = {"p": 1e5 + points[:, :1] / 1e3, "u": np.c_[points, 0 * points[:, 0]]}
    found = read(dolfinx(functions, centre))
    assert found.names == ["p", "u[0]", "u[1]", "u[2]"]
    np.testing.assert_allclose(found.values, np.hstack([*functions.values()]), rtol=1e-12)
    np.testing.assert_allclose(found.points[:, :2], points)
    with pytest.raises(InputError, match="2 time steps"):
        read(dolfinx(functions, centre, times=(0, 1)))
    for damage in (lambda path: path.write_bytes(b"\0" * 99), Path.unlink):
        dolfinx(functions, centre)
        damage(Path("run.h5"))
        with pytest.raises(InputError, match="run.h5"):
            read("run.xdmf")


@pytest.mark.parametrize(
    "name, writer, settings",
    [
        ("run.vtu", vtkIOXML.vtkXMLUnstructuredGridWriter, PARAVIEW),
        ("run.vtu", vtkIOXML.vtkXMLUnstructuredGridWriter, ["SetDataModeToAscii"]),
        ("run.vtk", vtkDataSetWriter, []),
        ("run.vtk", vtkDataSetWriter, ["SetFileTypeToBinary"]),
    ],
)
def test_a_file_that_was_cut_short_is_refused(name, writer, settings):
    whole = Path(save(dataset("vtu"), name, writer(), *settings)).read_bytes()
    for share in (0, 0.02, 0.2, 0.45, 0.7, 0.97):
        Path(name).write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=name):
            read(name)


COMSOL = "% Model,plate.mph\n% Dimension,2\n% Description,Temperature,and more\n% Length unit,m\n% "


@pytest.mark.parametrize("start", ["# ", "#", COMSOL, "# made by a solver\n"])
def test_a_tables_header_may_follow_a_comment_mark(start):
    Path("run.csv").write_text(f"{start}x,y,T (K)\n0,0,1\n1,0,2\n0,1,3\n")
    found = read("run.csv")
    assert (found.axes, found.names, found.values.sum()) == (["x", "y"], ["T (K)"], 6)


def test_paraviews_helper_columns_are_no_quantities_and_its_invalid_points_are_missing():
    header = "Z,U:0,U:1,U_Magnitude,vtkValidPointMask,arc_length,Points:0,Points:1,Points_Magnitude"
    Path("run.csv").write_text(f"{header}\n7,3,4,5,1,0,0,0,0\n0,0,0,0,0,1.5,1.5,0,1.5\n")
    found = read("run.csv")
    assert (found.axes, found.names) == (["Points:0", "Points:1"], ["Z", "U:0", "U:1"])
    np.testing.assert_array_equal(found.values, [[7, 3, 4], [np.nan] * 3])
    Path("run.csv").write_text("x,y,Z\n0,0,1\n")
    with pytest.raises(InputError, match="name its --coordinates"):
        read("run.csv")
