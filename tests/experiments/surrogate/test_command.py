"""`dynamic-kernels surrogate`, on files as solvers and spreadsheets write them."""

import shutil
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main

import dynamic_kernels as dk

GRID = np.stack(np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 2, 3), indexing="ij"), axis=-1)
POINTS = np.pad(GRID.reshape(-1, 2), [(0, 0), (0, 1)])
QUADS = np.array(
    [[3 * i + j, 3 * i + j + 3, 3 * i + j + 4, 3 * i + j + 1] for i in range(3) for j in range(2)]
)
SETTINGS = np.random.default_rng(0).uniform([1, 280], [2, 340], (14, 2)).round(4)


def pressure(speed, kelvin, points=POINTS):
    return 1e5 + speed**2 * points[:, 0] + kelvin / 100 * points[:, 1]


def velocity(speed, points=POINTS):
    return speed * points


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_runs(suffix=".vtu", on_cells=False, name="p"):
    Path("runs").mkdir()
    for number, (speed, kelvin) in enumerate(SETTINGS, 1):
        path = f"runs/run_{number:03}{suffix}"
        at = POINTS[QUADS].mean(axis=1) if on_cells else POINTS
        data = {
            name: pressure(speed, kelvin, at),
            "U": velocity(speed, at),
            "tag": np.arange(len(at)),
        }
        if suffix == ".csv":
            columns = {
                "Node": data["tag"],
                name: data[name],
                "Points:1": at[:, 1],
                "Points:0": at[:, 0],
            }
            pd.DataFrame(columns).assign(zone="wall").sample(frac=1, random_state=number).to_csv(
                path, index=False
            )
        elif on_cells:
            meshio.Mesh(
                POINTS, [("quad", QUADS)], cell_data={k: [v] for k, v in data.items()}
            ).write(path)
        else:
            meshio.Mesh(POINTS, [("quad", QUADS)], data).write(path)
    table = pd.DataFrame(SETTINGS, columns=["speed", "T"])
    table.insert(0, "Run", range(1, 15))
    table.to_csv("table.csv", index=False)
    return table


def run(line):
    return main(["surrogate", *line.split()])


def fit(flags="table.csv runs"):
    return run(f"fit {flags} --steps 0 --out model")


@pytest.mark.parametrize(
    "suffix, on_cells", [(".vtu", False), (".vtk", False), (".xdmf", False), (".vtu", True)]
)
def test_meshes_in_and_a_mesh_with_deviations_out(suffix, on_cells, capsys):
    save_runs(suffix, on_cells)
    assert fit() == 0
    assert {"model.surrogate", "report.md", "errors.png", "errors.vtu", "next-runs.csv"} <= {
        path.name for path in Path("model").iterdir()
    }
    assert "run_0" in capsys.readouterr().out
    assert run("predict model --at t=300,Speed=1.5 --out new") == 0
    mesh = meshio.read("new/predicted-1.vtu")
    data = {k: v[0] for k, v in mesh.cell_data.items()} if on_cells else mesh.point_data
    at = POINTS[QUADS].mean(axis=1) if on_cells else POINTS
    assert set(data) == {"p", "U", "deviation of p", "deviation of U"}
    np.testing.assert_array_equal(mesh.cells_dict["quad"], QUADS)
    np.testing.assert_allclose(data["p"], pressure(1.5, 300, at), atol=0.005, rtol=0)
    np.testing.assert_allclose(data["U"], velocity(1.5, at), atol=0.002)


def test_tables_of_points_in_any_order_under_a_spreadsheets_table(capsys):
    table = save_runs(".csv", name='=p<"&é')
    table["Run"] = [f"Runs\\RUN_{number:03}" for number in table.Run]
    text = (
        table.rename(columns={"Run": "result"})
        .assign(fluid="air")
        .to_csv(sep=";", decimal=",", index=False)
    )
    Path("table.csv").write_text(f"My study\n\n{text}")
    assert fit() == 0
    surrogate = dk.Surrogate.load("model/model.surrogate")
    assert (surrogate.parameter_names, surrogate.quantity_names) == (["speed", "T"], ['=p<"&é'])
    assert "=p&lt;" in Path("model/report.md").read_text("utf-8")
    Path("new.csv").write_text("case,t,SPEED,note\na/b,300,1.5,x\nfar,900,1.5,y\n")
    assert run("predict model new.csv --format csv --out new") == 0
    assert "row far: T is 900" in capsys.readouterr().err
    found = pd.read_csv("new/predicted-a_b.csv")
    np.testing.assert_allclose(
        found["'=p<\"&é"], pressure(1.5, 300, found.to_numpy()), atol=0.005, rtol=0
    )
    meshio.Mesh(POINTS, [("quad", QUADS)]).write("own.vtk")
    assert run("predict model/model.surrogate --at 1.5,300 --mesh own.vtk --out new") == 0
    found = meshio.read("new/predicted-1.vtu").point_data['=p<"&é']
    np.testing.assert_allclose(found, pressure(1.5, 300), atol=0.005, rtol=0)


def test_the_npz_of_fields_keeps_its_grid_and_its_test_runs_apart():
    snapshots = np.array([pressure(*row).reshape(4, 3) for row in SETTINGS])
    test, notes = np.arange(14) < 2, np.array([{}])
    np.savez(
        "own.npz",
        parameters=SETTINGS,
        snapshots=snapshots,
        coordinates=GRID,
        test=test,
        notes=notes,
    )
    assert fit("own.npz") == 0
    text = Path("model/report.md").read_text("utf-8")
    assert "its 12 runs" in text and "The 2 runs marked as test" in text
    assert run("report model --next 2") == 0
    assert run("predict model model/next-runs.csv --out new") == 0
    mesh, row = meshio.read("new/predicted-2.vtu"), pd.read_csv("model/next-runs.csv").iloc[1]
    np.testing.assert_array_equal(mesh.cells_dict["quad"], QUADS)
    np.testing.assert_allclose(mesh.point_data["quantity 0"], pressure(*row), atol=0.05, rtol=0)


def test_a_steady_result_saved_as_a_series_in_time():
    save_runs(".xdmf")
    with meshio.xdmf.TimeSeriesWriter("runs/run_003.xdmf", "XML") as series:
        series.write_points_cells(POINTS, [("quad", QUADS)])
        series.write_data(0, {"p": pressure(*SETTINGS[2])})
    assert fit("table.csv runs --quantities P") == 0
    assert dk.Surrogate.load("model/model.surrogate").report().errors["on the mesh"].p < 0.01


def test_columns_that_only_look_like_counters_or_axes_are_learnt(capsys):
    radius, height = POINTS[:, :2].T
    for number, (diameter, _) in enumerate(SETTINGS, 1):
        columns = {
            "z (mm)": height,
            "r": radius,
            "NO": diameter * radius,
            "Y(CH4)": height / diameter,
        }
        pd.DataFrame(columns).to_csv(f"run_{number}.csv", index=False)
    pd.DataFrame({"run": range(1, 15), "ID": SETTINGS[:, 0]}).to_csv("table.csv", index=False)
    for _ in range(2):  # the second time beside its own files
        assert fit("table.csv") == 0
        assert "Coordinates: r, z (mm). Quantities: NO, Y(CH4)." in capsys.readouterr().err
        assert run("predict model --at id=1.5 --mesh run_1.csv --format csv --out new") == 0
    found = pd.read_csv("new/predicted-1.csv")
    np.testing.assert_allclose(
        found[["r", "z (mm)", "NO"]].T, [radius, height, 1.5 * radius], atol=1e-4
    )
    assert run("predict model --at 1.5 --mesh run_1.csv --coordinates r --out new") == 2


def test_files_named_by_a_parameter_keep_it_and_a_group_is_none():
    table = save_runs().drop(columns="Run").assign(rig=[*"abcdefg"] * 2)
    for number, speed in enumerate(table.speed, 1):
        Path(f"runs/run_{number:03}.vtu").rename(f"runs/{speed}.vtu")
    table.to_csv("runs/table.csv", index=False)
    assert fit("runs/table.csv --group rig") == 0
    assert dk.Surrogate.load("model/model.surrogate").parameter_names == ["speed", "T"]


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    "damage, flags, message",
    [
        (lambda t: t.assign(Run=t.Run - 1).to_csv("table.csv", index=False), "", "has no row"),
        (lambda t: shutil.copy("runs/run_003.vtu", "runs/old_3.vtu"), "", "old_3.vtu or"),
        (lambda t: write("runs/run_003.vtu", "<VTK"), "", "run_003.vtu: cannot read it as a mesh"),
        (lambda t: t.assign(Run=1).to_csv("table.csv", index=False), "", "two rows name the file"),
        (
            lambda t: t[["speed", "T"]].to_csv("table.csv", index=False),
            "",
            "no column names the files",
        ),
        (
            lambda t: t.assign(gas=["a", "2"] * 7).to_csv("table.csv", index=False),
            "",
            "--ignore it",
        ),
        (
            lambda t: t.assign(T=[None, *t["T"][1:]]).to_csv("table.csv", index=False),
            "",
            "'T' has no value",
        ),
        (lambda t: t[:2].to_csv("table.csv", index=False), "", "needs 3 different settings"),
        (lambda t: None, "--quantities rho", "there is no column 'rho'"),
        (
            lambda t: write("model/report.md", "mine"),
            "",
            "report.md is not as this command wrote it",
        ),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(damage, flags, message, capsys):
    damage(save_runs())
    assert fit(f"table.csv runs {flags}") == 2
    assert message in capsys.readouterr().err
    assert not Path("model/model.surrogate").exists()


def test_a_mistake_in_a_query_is_named(capsys):
    save_runs()
    assert fit() == 0
    write("short.csv", "speed\n1.5\n")
    for line, message in (
        ("model", "either a table of parameters or --at"),
        ("model --at speed=1.5", "a value for each of speed, T"),
        ("model --at 1.5,warm", "should hold numbers"),
        ("model short.csv", "no column 'T'"),
        ("runs --at 1.5,300", "model.surrogate is missing"),
        ("table.csv --at 1.5,300", "Surrogate.save"),
    ):
        assert run(f"predict {line} --out new") == 2
        assert message in capsys.readouterr().err
    assert not Path("new").exists()
