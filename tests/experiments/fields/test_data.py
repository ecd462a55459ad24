import numpy as np
import pytest
from dynamic_kernels_experiments.benchmarks.fields import classical, data, snapshots, solvers
from dynamic_kernels_experiments.benchmarks.settings import TEST, TRAIN, VALIDATION
from dynamic_kernels_experiments.cli import main
from scipy import integrate


def gap(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2)) / expected.std()


def test_convection_moves_its_start():
    x, t = solvers.axis(256), np.array([0, 0.3, 1])
    assert gap(solvers.convection(17, t), np.exp(2 * np.sin(x - 17 * t[:, None]))) < 1e-12


def test_burgers_at_the_least_viscosity_equals_the_cole_hopf_solution():
    nu, t, x = 0.015, 2, solvers.axis(512)[:, None]
    y = np.linspace(-9, 9, 4001)
    exponent = (np.cos(y) + np.cos(2 * y + 1) / 2 - (x - y) ** 2 / (2 * t)) / (2 * nu)
    weights = np.exp(exponent - exponent.max(axis=1, keepdims=True))
    exact = (weights * (x - y) / t).sum(axis=1) / weights.sum(axis=1)
    assert gap(solvers.burgers(nu, 1, np.array([0, t]))[-1], exact) < 1e-4


def test_vlasov_carries_its_start_along_the_pendulums_paths():
    x, v = (a.ravel() for a in np.meshgrid(*[solvers.axis(128)[::8]] * 2, indexing="ij"))

    def pendulums(_, state):
        return np.concatenate([state[len(x) :], -1.2 * np.sin(state[: len(x)])])

    back = integrate.solve_ivp(pendulums, (12, 0), np.concatenate([x, v]), rtol=1e-8, atol=1e-8)
    x, v = back.y[:, -1].reshape(2, -1)
    exact = np.exp(-(((x + np.pi) % (2 * np.pi) - np.pi - 1.2) ** 2 + v**2) / 0.32)
    assert gap(solvers.vlasov(1.2, np.array([0, 12]), 128)[-1, ::8, ::8].ravel(), exact) < 0.01


def test_the_vortices_turn_anticlockwise_keep_their_circulation_and_match_a_finer_grid():
    times = np.array([0, 2, 10])
    w = solvers.vortices(2, times)
    assert gap(w[:, ::2, ::2], solvers.vortices(2, times, 96)[:, ::3, ::3]) < 1e-4
    assert np.ptp(w.sum(axis=(1, 2))) < 1e-9
    # Two point vortices turn at Γ/(πd²), less half of the mean vorticity in a periodic box.
    x, y = np.meshgrid(*[solvers.axis(64)] * 2, indexing="ij")
    angle = np.angle(np.sum((w[1] ** 2 * (x + 1j * y))[x > 0]))
    circulation = 2 * np.pi * 0.36
    assert angle == pytest.approx(2 * (circulation / (4 * np.pi) - w[0].mean() / 2), rel=0.1)


@pytest.mark.parametrize("name", ["convection", "kuramoto", "schroedinger"])
def test_no_held_out_setting_is_in_training(name, request):
    folder = request.getfixturevalue("shared_data") / "fields" if name in data.WAVES else None
    problem = data.load(name, folder)
    parts = [set(problem.parameters[problem.rows(p), -1]) for p in (TRAIN, VALIDATION, TEST)]
    assert all(parts) and sum(map(len, parts)) == len(set.union(*parts))
    np.testing.assert_allclose(problem.values[problem.rows(TRAIN)].std(axis=(0, 1)), 1, rtol=1e-3)


def own_arrays():
    grid = np.stack(np.meshgrid(np.arange(4.0), np.arange(5.0), indexing="ij"), axis=-1)
    years = np.arange(1990, 2020).repeat(2)
    values = np.sin(grid.sum(axis=-1) + 0.1 * years[:, None, None])
    return {"snapshots": values, "coordinates": grid, "parameters": years}


def read(tmp_path, **changes):
    np.savez(tmp_path / "own.npz", **{**own_arrays(), **changes})
    return snapshots.read(tmp_path / "own.npz")


def test_a_grid_and_a_list_of_points_are_one_problem_split_by_setting_inside_the_range(tmp_path):
    arrays, problem = own_arrays(), read(tmp_path)
    flat = read(
        tmp_path,
        snapshots=arrays["snapshots"].reshape(60, 20, 1),
        coordinates=arrays["coordinates"].reshape(20, 2),
    )
    for name in ("features", "values", "parameters", "part"):
        np.testing.assert_array_equal(getattr(flat, name), getattr(problem, name))
    assert np.bincount(problem.part).tolist() == [48, 6, 6]
    assert (problem.part[::2] == problem.part[1::2]).all()
    assert np.abs(problem.parameters[problem.part != TRAIN]).max() < 1


def interpolated(problem):
    return problem.error(classical.interpolation(problem)[0](problem.rows(TEST)), TEST)


def test_repeats_count_alike_in_any_order(tmp_path):
    exact = own_arrays()["snapshots"]
    off = np.resize([0.5, -0.5], 60)[:, None, None] * np.resize([1, 1, -1, -1, -1, -1], (60, 1, 1))
    problem = read(tmp_path, snapshots=exact + off)
    found = classical.interpolation(problem)[0](rows := problem.rows(TEST))
    means = problem.values[rows].reshape(-1, 2, 20, 1).mean(axis=1).repeat(2, axis=0)
    np.testing.assert_allclose(found, means, atol=1e-3)


def test_rounding_fill_values_and_unused_arrays_change_little(tmp_path):
    arrays = own_arrays()
    rounded = 14.62 * (1 + 1e-15 * np.random.default_rng(0).integers(-3, 3, 60))
    filled = arrays["snapshots"].copy()
    filled[10:12, 1, 1], filled[20, 2, 2], filled[31, 0, 3] = 9.969209968386869e36, np.nan, -9999
    problem = read(
        tmp_path,
        parameters=np.c_[arrays["parameters"], rounded],
        snapshots=filled,
        notes=np.array([{"solver": "mine"}]),
    )
    assert np.isnan(problem.values).sum() == 4 and not problem.parameters[:, 1].any()
    assert np.nanstd(problem.values) == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(problem.part, read(tmp_path).part)
    assert 0 < interpolated(problem) < 0.02


def test_the_file_may_name_its_test_snapshots(tmp_path):
    problem = read(tmp_path, test=np.arange(60) >= 50)
    assert problem.rows(TEST).tolist() == list(range(50, 60))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"parameters": None}, "lacks parameters, and has snapshots, coordinates"),
        ({"parameters": np.arange(59)}, "a row for each of the 60 snapshots"),
        ({"parameters": np.arange(60) % 3}, "8 different rows, but has 3"),
        ({"parameters": np.array(["a"] * 60)}, "`parameters` must be an array of numbers"),
        ({"parameters": np.array([{}] * 60)}, "plain array of numbers"),
        ({"coordinates": np.zeros((5, 4, 2))}, "need snapshots of shape (60, 5, 4)"),
        ({"snapshots": np.ones((60, 4, 5))}, "all the same"),
        ({"snapshots": np.ones((60, 4, 5), complex)}, "real and imaginary"),
        ({"coordinates": np.pad([[[np.nan]]], [(1, 2), (2, 2), (0, 1)])}, "first in row 7"),
        ({"coordinates": np.zeros((60, 4, 5, 2))}, "use the command surrogate"),
        ({"snapshots": np.full((60, 4, 5), np.nan)}, "snapshot 0 has only missing values"),
        ({"test": np.arange(60) == 1}, "same parameters"),
        ({"test": np.arange(60)}, "60 booleans"),
    ],
)
def test_a_bad_file_is_refused_by_name(changes, message, tmp_path, capsys):
    arrays = {name: a for name, a in {**own_arrays(), **changes}.items() if a is not None}
    np.savez(tmp_path / "own.npz", **arrays)
    assert main(["fields", str(tmp_path / "own.npz"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_huge_or_foreign_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots.snapshots, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="holds more than"):
        read(tmp_path)
    (tmp_path / "own.npz").write_text("x,y\n")
    with pytest.raises(ValueError, match="not an .npz file"):
        snapshots.read(tmp_path / "own.npz")
