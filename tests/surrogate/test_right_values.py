"""What `dk.Surrogate` does by default with runs that a plain fit would get silently wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import dynamic_kernels as dk
from dynamic_kernels.surrogate import arrays, blend, networks, runs

from .helpers import TEST, TRAIN, X, classical, error, waves, with_networks, within_two

pytestmark = pytest.mark.filterwarnings("error::dynamic_kernels.surrogate.runs.LeftOutWarning")
TABLE = pd.DataFrame(TRAIN, [f"run {i}" for i in range(30)], ["speed", "T"])


def decades(parameters):
    return 10 ** (10 * (parameters[:, :1] - 2)) * parameters[:, 1:] * (1 + X)


@pytest.mark.parametrize("wall", [1, X > 0])
def test_a_positive_quantity_over_ten_decades_is_learned_as_a_logarithm(wall):
    surrogate, true = classical(TRAIN, decades(TRAIN) * wall, X), decades(TEST) * wall
    found = surrogate.predict(TEST)
    assert found.min() >= 0 and np.median(abs(found[:, 1:] / true[:, 1:] - 1)) < 0.01
    assert "logarithms: quantity 0" in str(surrogate.report())
    folded = dk.specialize(surrogate, TEST[0])(np.float32(X[None, :, None]))
    np.testing.assert_allclose(
        np.array(folded.tolist() if hasattr(folded, "tolist") else folded)[0, 1:, 0],
        found[0, 1:],
        rtol=1e-3,
    )


def test_its_deviations_follow_the_values_and_its_errors_keep_their_units():
    def noisy(parameters, seed):
        return decades(parameters) * np.random.default_rng(seed).lognormal(0, 0.05, (1, 40)) ** (
            np.random.default_rng(seed).normal(size=(len(parameters), 40))
        )

    surrogate = classical(TRAIN, snapshots := noisy(TRAIN, 0), X)
    values, deviations = surrogate.predict(TEST, return_std=True)
    assert 0.01 < np.median(deviations / values) < 0.15
    assert within_two(surrogate, TEST, noisy(TEST, 0)) > 0.88
    errors = surrogate.report().errors.iloc[0]
    assert errors.deviation == pytest.approx(snapshots.std())
    assert 0.02 < errors["on the mesh"] / np.sqrt(np.mean(snapshots**2)) < 0.2


def test_a_sum_that_only_passes_close_to_zero_is_not():
    assert "logarithm" not in str(classical(TRAIN, 1e-6 + (TRAIN[:, :1] - X) ** 2, X).report())


@pytest.mark.parametrize("full", [1, 100])
def test_a_fraction_stays_within_its_bounds(full):
    positions, between = np.linspace(0.3, 1.7, 9)[:, None], np.linspace(0.35, 1.65, 50)
    found = classical(positions, full * (positions < X), X).predict(between)
    assert (found.min(), found.max()) == (0, full)
    signed = classical(positions, full * (positions < X) - full / 2, X).predict(between)
    assert signed.max() > 0.51 * full


def test_a_parameter_may_be_a_label_and_suggested_runs_can_be_run(tmp_path):
    def simulate(table):
        gain = table.material.map({"steel": 1, "wood": 2, "glass": 4}).to_numpy(float)
        return np.sin(table[["speed"]].to_numpy() * X) * gain[:, None]

    table = TABLE[["speed"]].assign(material=["steel", "wood", "glass"] * 10)
    classical(table, simulate(table), X).save(tmp_path / "model")
    surrogate = dk.Surrogate.load(tmp_path / "model")
    asked = surrogate.report(12).next_runs
    assert len(asked) == 12 and list(asked) == surrogate.parameter_names == ["speed", "material"]
    np.testing.assert_allclose(surrogate.predict(asked), simulate(asked), atol=0.01)
    np.testing.assert_array_equal(
        surrogate.predict([1.5, "wood"]), surrogate.predict({"material": "wood", "speed": 1.5})
    )
    with pytest.raises(ValueError, match="one of glass, steel, wood. Received: 'gold'"):
        surrogate.predict([1.5, "gold"])


def test_suggested_runs_keep_switches_whole_numbers_and_shares():
    random = np.random.default_rng(0)
    switches, blades = np.eye(3)[random.integers(3, size=30)], random.integers(3, 9, 30)
    parameters = np.c_[switches, blades, random.dirichlet([1, 1, 1], 30).round(4)]
    rows = classical(parameters, np.sin(parameters @ np.arange(7) / 9)).report(9).next_runs.values
    assert len(rows) == 9 and not (rows[:, :4] % 1).any()
    np.testing.assert_allclose([rows[:, :3].sum(axis=1), rows[:, 4:].sum(axis=1)], 1, atol=0.005)
    assert classical(np.arange(6), np.arange(6.0)).report().next_runs.empty


def test_columns_are_judged_by_their_own_scale():
    tiny = np.c_[TRAIN[:, 0], np.linspace(0, 5e-15, 6).repeat(5)]
    doping = np.where(X < 0.1, 1e20, 1e17 * (tiny[:, :1] * X + tiny[:, 1:] * 1e15 + 1))
    found = classical(tiny, doping, X).predict([[1.5, 0], [1.5, 5e-15]])
    np.testing.assert_allclose(found[:, [0, -1]], [[1e20, 4e17], [1e20, 9e17]], rtol=0.02)


@pytest.mark.parametrize("size", [1e12, np.inf])
def test_diverged_runs_are_left_out_and_named(size):
    snapshots = waves(TRAIN)
    snapshots[4, 30:, 0], snapshots[9, 3, 1] = size, -1e25 * size
    with pytest.warns(runs.LeftOutWarning) as caught:
        surrogate = classical(TABLE, snapshots, X)
    assert "diverged, and are left out: run 4" in str(caught[0].message)
    assert error(surrogate.predict(TEST), waves(TEST)) < 1e-3


def test_results_that_are_a_few_numbers_need_no_coordinates():
    def results(parameters):
        return pd.DataFrame({"lift": parameters[:, 0] ** 2, "drag": np.log(parameters[:, 1])})

    surrogate = classical(TRAIN, results(TRAIN))
    assert surrogate.quantity_names == ["lift", "drag"]
    np.testing.assert_allclose(surrogate.predict(TEST), results(TEST), rtol=1e-4)
    single = classical(TRAIN, results(TRAIN).lift).predict(TEST, return_std=True)
    assert np.shape(single) == (2, 20)
    with pytest.raises(ValueError, match="fitted without `coordinates`"):
        surrogate.predict(TEST, X)


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
def test_a_thousand_parameters_are_taken_and_more_refused():
    parameters = np.random.default_rng(0).uniform(-1, 0, (12, 1001))
    surrogate = classical(parameters[:, 1:], parameters.sum(axis=1))
    assert surrogate.report(2).next_runs.shape == (2, 1000)
    with pytest.raises(ValueError, match="at most 1,000 parameters"):
        classical(parameters, parameters.sum(axis=1))


def test_frames_are_read_by_their_names_or_refused():
    mesh = pd.DataFrame({"x": X, "y": X**2}, index=np.arange(40) + 100)
    snapshots = pd.DataFrame(waves(TRAIN)[..., 0], TABLE.index, mesh.index)
    expected = classical(TABLE, snapshots.values, mesh.values).predict(TEST)
    surrogate = classical(TABLE.sort_values("T"), snapshots.iloc[:, ::-1], mesh)
    np.testing.assert_allclose(surrogate.predict(TEST, mesh[["y", "x"]]), expected)
    frames = [pd.DataFrame(each, mesh.index, ["p", "u"]) for each in waves(TRAIN)]
    frames[3], meshes = frames[3].iloc[::-1, ::-1], [mesh, mesh[["y", "x"]]] * 15
    listed = classical(TABLE, frames, meshes)
    assert listed.quantity_names == ["p", "u"] and error(listed.predict(TEST), waves(TEST)) < 1e-4
    plain = pd.DataFrame(TRAIN).sort_values(1)
    for mistake, message in (
        (lambda: classical(plain, pd.DataFrame(snapshots.values), X), "different indexes"),
        (lambda: classical(TABLE, snapshots.rename(index=str.upper), X), "different indexes"),
        (lambda: surrogate.predict(TEST, mesh.rename(columns={"y": "z"})), "columns x, y"),
    ):
        with pytest.raises(ValueError, match=message):
            mistake()


@pytest.mark.parametrize("fault", ["rounded", "ranks", "interface", "interface in place"])
def test_one_mesh_is_one_mesh(fault):
    random, x, jump = np.random.default_rng(0), np.r_[X[:21], X[20:]], 0.0
    if fault.startswith("interface"):
        jump = (np.arange(41) > 20)[:, None] * [500, 0]
        jump = jump * np.sign(TRAIN[:, 1:, None] - 250 - 60 * (fault != "interface"))
    snapshots, points = [], []
    for run, whole in enumerate(waves(TRAIN, x) + jump * (fault == "interface")):
        order = random.permutation(41) if run else np.arange(41)
        if fault == "ranks":
            order = np.r_[order, order[: run % 4]] if run else order
        if fault == "interface in place":
            order = np.r_[order[order < 15], 15:41]
            whole = whole + (np.arange(41) > 20)[:, None] * [20 * (TRAIN[run, 1] - 310), 0]
        rounded = fault == "rounded" and run % 3
        snapshots.append(whole[order])
        points.append(np.array([float(f"{v:.6g}") for v in x[order]]) if rounded else x[order])
    step = {"interface": 500, "interface in place": 20 * (TEST[:, 1:] - 310)}.get(fault, 0)
    true = waves(TEST, x)
    true[:, 21:, 0] += step
    assert error(classical(TRAIN, snapshots, points).predict(TEST, x), true) < 1e-3


def test_two_geometries_with_one_numbering_are_a_mesh_that_moves():
    wide = np.arange(30) % 2
    points = (X + 0.013) * (1 + 0.37 * wide[:, None])
    surrogate = classical(np.c_[TRAIN, wide], waves(TRAIN), points[..., None])
    np.testing.assert_allclose(surrogate.coordinates([1.5, 300, 1])[0, :, 0], points[1], atol=1e-4)


def test_a_damaged_file_is_refused(tmp_path):
    classical(TRAIN, waves(TRAIN), X).save(path := tmp_path / "model")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (
        whole[:middle] + bytes(8) + whole[middle + 8 :],
        whole.replace(b"parameter 1", b"parameter 2"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            dk.Surrogate.load(path)


@pytest.mark.slow
def test_predictions_are_smooth_enough_for_scipys_default_step():
    for surrogate, point in (
        (with_networks(), [0.93]),
        (classical(TRAIN, waves(TRAIN)[..., 1], X), TEST[0]),
    ):

        def mean(setting, surrogate=surrogate):
            return surrogate.predict([setting], X[3::7] + 0.01).mean()

        np.testing.assert_allclose(*(approx_fprime(point, mean, *h) for h in ((), (1e-5,))), 0.01)


@pytest.mark.slow
def test_a_few_sensors_need_only_the_nodes_around_them(monkeypatch):
    surrogate, counts, call = with_networks(), [], networks.Networks.__call__
    whole = surrogate.predict([1.0], return_std=True)
    monkeypatch.setattr(
        blend.Networks, "__call__", lambda *a: (counts.append(len(a[2])), call(*a))[1]
    )
    found = surrogate.predict([1.0], np.linspace(0, 2, 120)[[7, 60]], return_std=True)
    np.testing.assert_allclose(found, np.array(whole)[..., [7, 60]], atol=1e-9)
    assert sum(counts) <= 2 * 8 + 2


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
def test_a_fit_in_blocks_equals_one_at_once_and_needs_under_50_bytes_a_value(monkeypatch):
    x = np.linspace(0, 2, 8000)
    snapshots = waves(TRAIN, x)
    snapshots[3, 10:900] = snapshots[:, 77] = np.nan
    whole = classical(TRAIN, snapshots, x)
    monkeypatch.setattr(arrays, "VALUES_AT_ONCE", 20_000)
    tracemalloc.start()
    try:
        in_blocks = classical(TRAIN, snapshots, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * snapshots.size
    assert error(in_blocks.predict(TEST), waves(TEST, x)) < 2 * error(
        whole.predict(TEST), waves(TEST, x)
    )
    maps = [each.report(0).error_map for each in (whole, in_blocks)]
    assert 0.5 < np.nanmedian(maps[1] / maps[0]) < 2
    assert within_two(in_blocks, TEST, waves(TEST, x)) > 0.9
