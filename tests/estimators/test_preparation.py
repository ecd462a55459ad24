import datetime

import numpy as np
import pandas as pd
import pytest

from dynamic_kernels.sklearn.preparation import Preparation

DAYS = pd.date_range("2024-01-29 06:00", periods=40, freq="36h")
FLAGS = [True, False] * 20
PRICES = np.linspace(1, 9, 40).round(2)


def prepared(trained, given=None, context=()):
    preparation = Preparation(pd.DataFrame({"v": trained}), context)
    return np.hstack(
        preparation.transform(pd.DataFrame({"v": trained if given is None else given}))
    )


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
        (DAYS.astype(str), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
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
        (FLAGS, ["yes"], "finite numbers.*'yes'"),
    ],
)
def test_a_cell_of_another_kind_is_refused(trained, given, message):
    with pytest.raises(ValueError, match=f"Column 'v' .*{message}"):
        prepared(trained, given)


def test_a_later_date_keeps_its_season_and_takes_the_trend_no_further():
    last, later = DAYS[-1], DAYS[-1] + datetime.timedelta(weeks=52)
    found = prepared(DAYS, [last, later])
    np.testing.assert_array_equal(*found)


def test_a_number_beyond_those_of_training_counts_as_the_nearest_of_them():
    found = prepared(PRICES, [-50, 900, 5])
    np.testing.assert_array_equal(found, prepared(PRICES, [1, 9, 5]))
    assert found[0, 1] < found[2, 1] < found[1, 1]
