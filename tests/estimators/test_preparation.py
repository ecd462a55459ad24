import datetime

import numpy as np
import pandas as pd
import pytest

from dynamic_kernels.sklearn import frames
from dynamic_kernels.sklearn.features import fit_features, network_inputs

DAYS = pd.date_range("2024-01-29 06:00", periods=40, freq="36h")
# Daylight saving starts in the middle of these.
CLOCK = pd.date_range("2024-03-01 06:00", periods=40, freq="36h")
PARIS = CLOCK.tz_localize("Europe/Paris")
FLAGS = [True, False] * 20
PRICES = np.linspace(1, 9, 40).round(2)


def prepared(trained, given=None, context=(), target=None):
    table = pd.DataFrame({"v": trained})
    kinds, noise = {"v": frames.kind_of(table.v)}, np.random.default_rng(0).random(len(table))
    target = noise if target is None else np.asarray(target, float)
    features = fit_features(frames.read(table, kinds), kinds, target, context)
    new = pd.DataFrame({"v": trained if given is None else given})
    return np.hstack(network_inputs(features, frames.read(new, kinds)))


@pytest.mark.parametrize(
    "trained, given",
    [
        (FLAGS, np.array(FLAGS, int)),
        (np.array(FLAGS, int), pd.array(FLAGS, "boolean")),
        ([7, 8, 9, 7] * 10, [7.0, 8.0, 9.0, 7.0] * 10),
        (pd.Categorical([7, 8, None, 7] * 10), [7.0, 8.0, np.nan, 7.0] * 10),
        (["7", "8", "9", "7"] * 10, [7, 8, 9, 7] * 10),
        (["a", "b", None, "a"] * 10, pd.Categorical(["a", "b", None, "a"] * 10, ["b", "z", "a"])),
        (PRICES, PRICES.astype(str)),
        (PRICES.astype(str), pd.array(PRICES, "Float64")),
        (DAYS, DAYS.astype(str)),
        (PARIS, CLOCK),
        (PARIS, PARIS.tz_convert("Asia/Tokyo")),
        (PARIS, PARIS.astype(str)),
        (PARIS.astype(str), PARIS),
        (PARIS.astype(str), CLOCK.astype(str)),
        (PARIS.tz_convert("UTC"), PARIS),
        (DAYS.date, DAYS.normalize().as_unit("s")),
        (DAYS.to_period("D"), DAYS.normalize()),
        (pd.to_timedelta(PRICES, "s"), PRICES),
    ],
)
@pytest.mark.parametrize("context", [(), ("v",)])
def test_the_same_values_in_another_type_give_the_same_inputs(trained, given, context):
    expected = prepared(trained, context=context)
    assert expected.any()
    np.testing.assert_allclose(prepared(trained, given, context), expected, atol=1e-6)


def test_whole_numbers_in_the_context_are_ids_and_an_unknown_one_is_zero():
    stores = [2**60 + 1, 2**60 + 2, 5, 5] * 10
    found = prepared(stores, [5, 2**60 + 1, 2**60 + 2, 6], context=["v"])
    assert sorted(found[:3, -1]) == [1, 2, 3]
    assert found.shape == (4, 3) and not found[3].any()


@pytest.mark.parametrize(
    "trained, given, message",
    [
        ([*PRICES[1:], "about 5"], None, "finite numbers.*'about 5' in row 39"),
        (PRICES, [1.0, np.inf], "finite numbers.*inf"),
        (PRICES, DAYS, "finite numbers"),
        (DAYS, ["01/02/2024"], "dates, as text like 2024-01-31.*'01/02/2024'"),
        (DAYS, [45_000], "dates"),
        (["31/01/2024", "01/02/2024", "02/02/2024"] * 5, None, "pandas.to_datetime"),
        (CLOCK, PARIS, "local times.*had no zone"),
        (PARIS.astype(str), PARIS.tz_convert("UTC"), r"local times.*were \+1,\+2 hours"),
        (CLOCK[:9].tz_localize("Europe/London").astype(str), ["2024-07-10 09:00+01:00"], "local"),
        (FLAGS, ["yes"], "finite numbers.*'yes'"),
    ],
)
def test_a_cell_of_another_kind_is_refused(trained, given, message):
    with pytest.raises(ValueError, match=f"Column 'v' .*{message}"):
        prepared(trained, given)


@pytest.mark.parametrize("doses", [[10, 20, 40], [1, 2, 3, 4], [1, 2, 4, 8, 16, 32]])
def test_a_few_whole_numbers_along_which_the_target_rises_are_numbers(doses):
    trained, target = doses * 10, np.square(doses * 10)
    last, beyond = prepared(trained, [doses[-1], 99], ["v"], target)
    np.testing.assert_array_equal(last, beyond)
    assert not prepared(trained, [99], ["v"], np.roll(target, 1)).any()


def test_a_later_date_keeps_its_season_and_takes_the_trend_no_further():
    last, later = DAYS[-1], DAYS[-1] + datetime.timedelta(weeks=52)
    found = prepared(DAYS, [last, later])
    np.testing.assert_array_equal(*found)


def test_a_number_beyond_those_of_training_counts_as_the_nearest_of_them():
    found = prepared(PRICES, [-50, 900, 5])
    np.testing.assert_array_equal(found, prepared(PRICES, [1, 9, 5]))
    assert found[0, 1] < found[2, 1] < found[1, 1]


@pytest.mark.parametrize(
    "times", [PARIS, PARIS.astype(str), [*map(pd.Timestamp, PARIS.astype(str))]]
)
def test_the_hour_and_the_weekday_are_the_local_ones(times):
    np.testing.assert_allclose(prepared(times), prepared(CLOCK), atol=1e-6)


@pytest.mark.parametrize("first, dtype", [(2020, int), (2020, float), (1, int), (1, "Int64")])
def test_an_integer_that_orders_the_rows_is_a_number_too(first, dtype):
    count = 3 if first > 1 else 12
    steps = np.arange(120) % count
    trained, last = pd.array(first + steps, dtype), first + count - 1
    found = prepared(trained, [last + 1, last, first], ["v"], target=10 * steps)
    np.testing.assert_array_equal(found[0], found[1])
    assert found[1, 1] > 0 > found[2, 1] and found[:, -1].all()


def test_so_is_one_that_orders_a_slope_but_not_an_id():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"step": np.arange(3000) % 30, "store": random.integers(0, 30, 3000)})
    table["x"] = random.normal(size=3000)
    y = (table.step - 14.5) * table.x + random.normal(size=30)[table.store]
    found = fit_features(table, dict.fromkeys(table, "number"), y.to_numpy(), ["step", "store"])
    assert [(f.column, f.ordered) for f in found if f.embedded] == [
        ("step", True),
        ("store", False),
    ]


@pytest.mark.parametrize("noise", [1e-15, 1e-9, 3e-6])
def test_a_column_that_varies_only_by_rounding_is_constant(noise):
    column = 14.62 + noise * np.random.default_rng(0).uniform(-1, 1, 400)
    assert not prepared(column).any()
    # Nor does one other value turn the rounding into a signal.
    assert np.abs(prepared([*column, 20.0])[:-1]).max() < 1e-3


@pytest.mark.parametrize(
    "column",
    [1.7e9 + np.arange(60), 1e-9 * np.arange(60), pd.date_range("2024", periods=60, freq="s")],
)
def test_seconds_since_1970_and_tiny_units_are_no_rounding(column):
    assert prepared(column)[:, 1].std() > 0.5
