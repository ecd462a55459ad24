"""`dk.Surrogate`, as an engineer uses it. Most tests leave out the networks, which take seconds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import dynamic_kernels as dk
from dynamic_kernels.surrogate import files, runs

from .helpers import TEST, TRAIN, X, classical, error, settings, waves, within_two

pytestmark = pytest.mark.filterwarnings("error:.*far (from|outside) the training runs")
RANDOM = np.random.default_rng(0)
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "surrogates").glob("*/*.surrogate"))


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.fixture(scope="module")
def named():
    table = pd.DataFrame(TRAIN, [f"run {i}" for i in range(30)], ["speed", "T"]).assign(p=101325)
    return classical(table, waves(TRAIN), X, quantity_names=["pressure", "drift"])


def test_predictions_are_in_the_users_units_and_shapes(named):
    asked = pd.DataFrame({"note": "new", "p": 101325, "T": TEST[:, 1], "speed": TEST[:, 0]})
    assert error(found := named.predict(asked), waves(TEST)) < 1e-4
    one = {"T": TEST[0, 1], "speed": TEST[0, 0], "p": 101325}
    for form in (one, pd.Series(one), [*TEST[0], 101325]):
        np.testing.assert_allclose(named.predict(form), found[:1])
    np.testing.assert_allclose(named.predict(asked, np.float32(X[::-3])), found[:, ::-3], rtol=1e-6)
    listed, deviations = named.predict(asked[:2], [X[:5], X[5:7]], return_std=True)
    assert [each.shape for each in listed + deviations] == [(5, 2), (2, 2)] * 2
    assert classical(TRAIN, waves(TRAIN)[..., 0], X).predict(TEST, X[:7]).shape == (20, 7)


@pytest.mark.slow
@pytest.mark.backend("jax", "torch")
def test_each_run_may_have_its_own_points_and_a_seed_repeats(tmp_path, capsys):
    points = [RANDOM.uniform(0, 2, 30 + run) for run in range(30)]
    snapshots = [waves(row[None], x)[0] for row, x in zip(TRAIN, points, strict=True)]
    snapshots[3][:5, 0] = np.nan
    surrogate = dk.Surrogate(1, steps=300).fit(TRAIN, snapshots, points)
    assert "301/301" in capsys.readouterr().out
    assert error(found := surrogate.predict(TEST, X), waves(TEST)) < 0.03
    assert within_two(surrogate, TEST, waves(TEST), X) > 0.85
    with pytest.raises(ValueError, match="shared no mesh"):
        surrogate.predict(TEST)
    assert (
        error(
            np.array(dk.specialize(surrogate, TEST[0]).predict_on_batch(X[None, :, None])),
            found[:1],
        )
        < 1e-3
    )
    surrogate.save(tmp_path / "own")
    np.testing.assert_array_equal(dk.Surrogate.load(tmp_path / "own").predict(TEST, X), found)
    again = dk.Surrogate(1, steps=300, verbose=False).fit(
        TRAIN[::-1], snapshots[::-1], points[::-1]
    )
    assert error(again.predict(TEST, X), found) < 1e-5


def test_a_mesh_that_moves_keeps_its_numbering():
    def mesh(parameters):
        return (X * parameters[:, :1])[..., None]

    surrogate = classical(TRAIN, waves(TRAIN), mesh(TRAIN))
    np.testing.assert_allclose(surrogate.coordinates(TEST), mesh(TEST), atol=1e-4)
    assert error(surrogate.predict(TEST), waves(TEST)) < 1e-4
    assert error(surrogate.predict(TEST, mesh(TEST)), waves(TEST)) < 1e-4
    assert error(surrogate.predict(TEST, mesh(TEST)[:, ::-1]), waves(TEST)[:, ::-1]) < 1e-4


def test_runs_may_list_one_mesh_in_any_order_or_in_part():
    orders = [RANDOM.permutation(40)[: 40 - run % 3] for run in range(30)]
    snapshots = [each[order] for each, order in zip(waves(TRAIN), orders, strict=True)]
    surrogate = classical(TRAIN, snapshots, [X[order] for order in orders])
    assert error(surrogate.predict(TEST, X), waves(TEST)) < 0.003


def test_repeats_all_count_in_any_order():
    parameters, offsets = np.r_[TRAIN, np.float32(TRAIN)], RANDOM.normal(0, [90, 3e-4], (30, 40, 2))
    snapshots = np.r_[waves(TRAIN) + offsets, waves(TRAIN) - offsets]
    surrogate, order = classical(parameters, snapshots, X), RANDOM.permutation(60)
    assert error(found := surrogate.predict(TEST), waves(TEST)) < 1e-3
    shuffled = classical(parameters[order], snapshots[order], X)
    np.testing.assert_allclose(shuffled.predict(TEST), found)
    np.testing.assert_allclose(surrogate.report().errors["on the mesh"], [90, 3e-4], rtol=0.1)
    np.testing.assert_allclose(shuffled.report().runs, surrogate.report().runs.iloc[order])


def test_a_parameter_that_varies_by_rounding_is_constant_and_a_clock_is_not():
    rounded = 14.62 * (1 + 6e-8 * RANDOM.integers(-2, 3, 30))
    clock = np.c_[TRAIN[:, 0], 2460000 + TRAIN[:, 1] / 100, rounded]
    asked = np.c_[TEST[:, 0], 2460000 + TEST[:, 1] / 100, np.full(20, 14.62)]
    assert error(classical(clock, waves(TRAIN), X).predict(asked), waves(TEST)) < 1e-4


@pytest.mark.parametrize(
    "mark", [np.nan, np.ma.masked, np.float32(9.96921e36), 1e20, -9999, -3.4028235e38]
)
def test_missing_points_are_not_data(mark):
    snapshots = np.ma.array(waves(TRAIN))
    snapshots[RANDOM.random((30, 40, 2)) < 0.1] = snapshots[4] = mark
    with pytest.warns(runs.LeftOutWarning) as caught:
        surrogate = classical(TRAIN, snapshots, X)
    assert "have no values, and are left out: 4." in str(caught[0].message)
    assert error(surrogate.predict(TEST), waves(TEST)) < 0.003
    report = surrogate.report()
    assert f"{np.sum(snapshots.filled(np.nan) != waves(TRAIN))} of the 2,400" in str(report)
    assert "4" not in report.runs.index and (report.errors["on the mesh"] < [10, 1e-4]).all()


def test_a_point_that_no_run_has_takes_its_neighbours_values():
    snapshots = waves(TRAIN)
    snapshots[:, 20] = np.nan
    assert error(classical(TRAIN, snapshots, X).predict(TEST), waves(TEST)) < 0.002


def test_a_constant_quantity_and_a_single_point_are_fine():
    snapshots = np.stack([TRAIN[:, :1] ** 2, np.full((30, 1), 7.0)], axis=-1)
    surrogate = classical(TRAIN, snapshots, [0.0])
    values, deviations = surrogate.predict(TEST, return_std=True)
    np.testing.assert_allclose(values[:, 0], np.c_[TEST[:, 0] ** 2, np.full(20, 7)], atol=1e-4)
    assert not deviations[..., 1].any() and "new points" not in str(surrogate.report())


def test_deviations_and_the_validated_error_hold_on_noisy_runs():
    def noisy(parameters, x=X):
        return (
            waves(parameters, x)
            + RANDOM.normal(0, [10, 1e-5], (len(parameters), len(x), 2)) * x[:, None]
        )

    surrogate, true = classical(TRAIN, noisy(TRAIN), X), noisy(TEST)
    assert 0.9 < within_two(surrogate, TEST, true) < 0.99
    assert 0.9 < within_two(surrogate, TEST, noisy(TEST, X[1:] - 0.02), X[1:] - 0.02) < 0.995
    report, tested = surrogate.report(), np.std(surrogate.predict(TEST) - true, axis=(0, 1))
    # Validation also holds out the runs at the edge, which the test runs keep away from.
    assert (report.errors["on the mesh"] / tested).between(0.9, 2).all()
    assert report.coordinates[report.error_map[:, 0].argmax()] > 1.5


def test_a_group_is_never_split():
    group = np.arange(8).repeat(6)
    parameters = np.c_[group + np.tile(np.arange(6), 8) / 20]
    snapshots = RANDOM.standard_normal((8, 40))[group]
    errors = [
        classical(parameters, snapshots, X, g).report().errors["on the mesh"].item()
        for g in (None, group)
    ]
    assert errors[0] < 0.2 and errors[1] > 0.8


def test_the_report_names_the_worst_run_and_the_hole_in_the_runs():
    positions = np.r_[np.linspace(0, 3, 13), np.linspace(6, 9, 13)]
    snapshots = np.sin(positions[:, None] + X)
    snapshots[5] += 0.3
    report = classical(pd.DataFrame({"a": positions}, range(100, 126)), snapshots, X).report(3)
    assert report.errors["worst run"].item() == "105" and "worst run: 105" in str(report)
    assert 3.5 < report.next_runs.a[0] < 5.5 and report.next_runs.a.nunique() == 3
    assert report.models.weight.sum() == pytest.approx(1)
    assert report.plot().axes[0].get_title() == "Error of quantity 0"


def test_a_query_far_from_the_runs_gets_a_warning_and_a_wide_error_bar(named):
    along = np.linspace(0, 1, 30) + RANDOM.normal(0, 0.02, (2, 30))
    diagonal = [1, 280] + along.T * [1, 60]
    surrogate = classical(diagonal, waves(diagonal), X)
    near = surrogate.predict([1.5, 310], return_std=True)[1]
    with pytest.warns(UserWarning, match="row 0: it lies 0.[45].* from the nearest run"):
        assert (surrogate.predict([1.9, 290], return_std=True)[1] > 10 * near).all()
    with pytest.warns(UserWarning, match="1 of 2 settings.*row 1: T is 350, outside 280"):
        named.predict([[1.5, 300, 101325], [1.5, 350, 101325]])
    with pytest.warns(UserWarning, match="p was 101325 in every run"):
        dk.specialize(named, [1.5, 300, 2e5])
    with pytest.warns(UserWarning, match="same units"):
        named.predict([1.5, 300, 101325], 1000 * X)


@pytest.mark.parametrize("law, far", [(lambda u: u * abs(u), -60), (lambda u: 24 / u + 0.4, 1e5)])
def test_a_learnt_power_does_not_hide_how_far_a_query_is(law, far):
    u = np.linspace(1, 30, 15)
    with pytest.warns(UserWarning, match="outside 1 to 30"):
        deviations = classical(u, np.outer(law(u), 1 + X), X).predict([far], return_std=True)[1]
    assert deviations.min() > np.std(law(u))


def test_a_small_step_outside_the_range_is_far_where_the_field_is_steep():
    u = np.linspace(1, 30, 15)
    with pytest.warns(UserWarning, match="outside 1 to 30"):
        classical(u, np.outer(1 / u, 1 + X), X).predict([0.2])


def test_near_repeats_are_held_out_together_and_a_sweep_is_not():
    twice = np.r_[TRAIN[:8], TRAIN[:8] + RANDOM.normal(0, 1e-3, (8, 2)) * [1, 60]]
    once, both = (
        classical(p, waves(p), X).report().errors["on the mesh"] for p in (twice[:8], twice)
    )
    assert (both > once / 30).all()
    sweep = np.linspace(1, 2, 300)[:, None] * np.ones(12)
    assert (
        classical(sweep, np.sin(sweep[:, :1] * X), X).report().errors["on the mesh"].item() < 1e-4
    )


def test_rounding_around_zero_does_no_harm_as_an_axis_or_a_parameter():
    flat, noise = np.c_[X, 1e-17 * RANDOM.standard_normal(40)], 1e-17 * RANDOM.standard_normal(30)
    surrogate = classical(np.c_[TRAIN, noise], waves(TRAIN), flat)
    assert (
        error(surrogate.predict(np.c_[TEST, [0] * 20], np.c_[X, 0 * X][::2]), waves(TEST, X[::2]))
        < 1e-4
    )


def test_a_file_keeps_the_predictions_the_names_and_the_report(named, tmp_path):
    named.save(tmp_path / "wave.surrogate")
    loaded, asked = dk.Surrogate.load(tmp_path / "wave.surrogate"), np.c_[TEST, [101325] * 20]
    np.testing.assert_array_equal(*(each.predict(asked, X / 2, True) for each in (named, loaded)))
    assert (loaded.parameter_names, loaded.quantity_names) == (
        ["speed", "T", "p"],
        ["pressure", "drift"],
    )
    assert str(loaded.report()) == str(named.report())
    assert [path.name for path in tmp_path.iterdir()] == ["wave.surrogate"]


def test_a_foreign_cut_or_later_file_is_refused(named, tmp_path, monkeypatch):
    save_file({"a": np.ones(1)}, tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT", 99)
        named.save(tmp_path / "later")
    (tmp_path / "cut").write_bytes((tmp_path / "later").read_bytes()[:-9])
    for name, message in (
        ("foreign", "Surrogate.save"),
        ("cut", "Surrogate.save"),
        ("later", "upgrade"),
    ):
        with pytest.raises(ValueError, match=message):
            dk.Surrogate.load(tmp_path / name)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_surrogate_saved_by_a_release_still_opens_whole(path):
    surrogate, saved = dk.Surrogate.load(path), np.load(path.with_suffix(".npz"))
    found = surrogate.predict(saved["parameters"], saved["coordinates"], return_std=True)
    np.testing.assert_allclose(found[0], saved["values"], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(found[1], saved["deviations"], rtol=0.01)
    np.testing.assert_allclose(surrogate.report().errors["on the mesh"], saved["errors"])


def test_a_folded_surrogate_follows_an_uneven_mesh_in_three_dimensions():
    nodes = np.c_[RANDOM.uniform(0, 1, (200, 2)) ** 3 * [2, 500], np.full(200, 4.0)]
    surrogate = classical(TRAIN, waves(TRAIN, nodes[:, 0] + nodes[:, 1] / 500), nodes)
    points = np.r_[nodes, (nodes[1:] + nodes[:-1]) / 2][None]
    found = dk.specialize(surrogate, TEST[0]).predict_on_batch(np.float32(points))
    assert error(found, surrogate.predict(TEST[0], points)) < 1e-3


GOOD = {"parameters": TRAIN, "snapshots": waves(TRAIN), "coordinates": X}


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"parameters": TRAIN[:29]}, "`snapshots` .* each of the 29 rows"),
        ({"parameters": TRAIN[..., None]}, "`parameters` must have a row per run"),
        ({"parameters": pd.DataFrame({"fluid": ["2", "air"] * 15})}, "'fluid' must hold numbers"),
        (
            {"parameters": np.r_[TRAIN[:29], [[1, np.nan]]]},
            "'parameter 1' has no value for the run 29",
        ),
        ({"parameters": {"a": TRAIN[:, 0], "b": [f"r{i}" for i in range(30)]}}, "label in every"),
        ({"parameters": np.ones(30)}, "must differ between runs"),
        ({"parameters": np.arange(30) % 2}, "needs 3 different settings"),
        (
            {"snapshots": waves(TRAIN).swapaxes(1, 2)},
            "`coordinates` must have a row for each point",
        ),
        ({"snapshots": waves(TRAIN).reshape(30, 4, 10, 2)}, "flatten a grid"),
        ({"snapshots": TRAIN[:, 0]}, r"`snapshots` must be \(runs, points\)"),
        ({"snapshots": waves(TRAIN) * [1, np.inf]}, "infinite values in most runs"),
        ({"snapshots": waves(TRAIN) * [1, np.nan]}, "only missing values for quantity 1"),
        ({"snapshots": waves(TRAIN) * 1j}, "real and imaginary"),
        ({"coordinates": np.array([X, X])}, r"coordinates of shape \(2, 40\)"),
        ({"coordinates": np.ones((29, 40, 1))}, "each of the 30 runs"),
        ({"coordinates": X * np.nan}, "no missing value"),
        ({"coordinates": RANDOM.random((30, 40, 2))}, "share no mesh need the networks"),
        ({"groups": [0, 1]}, "`groups` must have a label for each of the 30"),
        ({"groups": np.arange(30) % 2}, "in different `groups`"),
        ({"quantity_names": ["a", "a"]}, "2 different names"),
    ],
)
def test_a_mistake_in_the_runs_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        classical(**GOOD | changes)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda s: s.predict(TEST), "a column for each of speed, T, p"),
        (lambda s: s.predict({"speed": 1.5, "t": 300, "p": 1}), "lacks T"),
        (lambda s: s.predict([1.5, 300, 101325], np.ones((5, 2))), r"must be \(points, 1\)"),
        (lambda s: dk.specialize(s, [[1.5, 300, 101325]] * 2), "needs one setting"),
        (lambda s: dk.specialize(classical(TRAIN, waves(TRAIN), 5e6 + X), TEST[0]), "Axis 0"),
        (lambda s: dk.Surrogate().predict(TEST), "not fitted"),
        (lambda s: dk.Surrogate(random_state=-1), "`random_state`"),
    ],
)
def test_a_mistake_in_a_query_is_named(named, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(named)


def test_runs_past_the_limits_are_refused_unread():
    huge = np.broadcast_to(0.0, (1000, runs.MOST_VALUES // 1000 + 1))
    with pytest.raises(ValueError, match="at most 100,000,000 values"):
        classical(settings(1000), huge, huge[0])
    with pytest.raises(ValueError, match="at most 10,000 runs"):
        classical(settings(10_001), np.zeros((10_001, 1)), [0.0])
