import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.common import migration
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.comparison import data
from dynamic_kernels_experiments.comparison.preprocessing import Preprocessing
from dynamic_kernels_experiments.comparison.settings import Options

from .conftest import inputs_of, make_sales, problem_for


def columns(features):
    return list(dict.fromkeys(feature.column for feature in features))


def test_columns_get_their_roles_and_gaps_become_finite_inputs(load, sales):
    problem = load(sales, ignore=["Manager"])
    assert columns(problem.preprocessing.x) == ["day", "store", "price", "rain"]
    assert columns(problem.preprocessing.context) == ["region"]
    x, ids = inputs_of(problem)
    assert np.isfinite(x).all()
    np.testing.assert_array_equal(x[:, -1], sales.rain.isna())
    np.testing.assert_array_equal(ids[:, -1], 1 + (sales.region == "South"))


@pytest.mark.parametrize("split", [("random", ""), ("time", "day"), ("group", "store")])
def test_held_out_rows_shape_no_preprocessing(load, sales, split):
    before = load(sales, split=split)
    held_out = np.concatenate([before.split.validation, before.split.test])
    assert sorted([*before.split.train, *held_out]) == list(range(len(sales)))
    sales.loc[held_out, ["price", "units", "region", "rain"]] = [1e6, -1e6, "West", np.nan]
    after = load(sales, split=split)
    assert after.preprocessing == before.preprocessing
    assert not inputs_of(after)[1][held_out, -1].any()


def test_a_time_split_tests_on_the_future(load, sales):
    sales = sales.sample(frac=1, random_state=0)
    days = sales.day.to_numpy()
    sales["day"] = pd.to_datetime(sales.day).dt.strftime("%d/%m/%Y")
    split = load(sales, split=("time", "DAY")).split
    assert (len(split.train), len(split.validation), len(split.test)) == (260, 60, 80)
    assert days[split.train].max() < days[split.validation].min()
    assert days[split.validation].max() < days[split.test].min()
    in_order = split.clusters[np.argsort(days[split.test])]
    np.testing.assert_array_equal(in_order, np.arange(10).repeat(8))


def test_a_group_split_tests_on_unseen_groups(load, sales):
    problem = load(sales, split=("group", "store"))
    split = problem.split
    parts = [set(sales.store[rows]) for rows in (split.train, split.validation, split.test)]
    assert sum(map(len, parts)) == 12
    assert len(set(split.clusters)) == len(parts[2]) >= 3
    assert "store" not in columns(problem.preprocessing.x)


def test_a_european_spreadsheet_gives_the_same_problem(load, sales, tmp_path):
    clean = load(sales)
    sales["day"] = pd.to_datetime(sales.day).dt.strftime("%d.%m.%Y")
    sales.loc[::7, "region"] = sales.region.str.upper() + "."
    content = sales.rename(columns=str.title).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "messy.csv").write_text(f"\ufeffSales;;\n\n{content};;;;;;\n", encoding="utf-8")
    messy = problem_for(Options(table=tmp_path / "messy.csv", target="units", context=["region"]))
    for ours, theirs in zip(
        [*inputs_of(messy), messy.y], [*inputs_of(clean), clean.y], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    assert "messy.csv: left out 2 empty row(s)." in messy.notes


def test_rows_and_columns_left_out_are_reported(load, sales):
    sales.loc[:4, "units"] = np.nan
    sales = sales.assign(id=range(400), receipt=[f"r{n}" for n in range(400)], shop="ours")
    problem = load(sales)
    assert len(problem.y) == 395
    assert "Left out 5 row(s) with no value for 'units'." in problem.notes
    assert [note.split("'")[1] for note in problem.notes if "Did not use" in note] == [
        "id",
        "receipt",
        "shop",
    ]


def test_a_context_table_is_joined_and_its_key_is_no_input(load, sales):
    lookup = pd.DataFrame({"Store": [f"{n:03}" for n in range(2, 14)], "area": range(20, 140, 10)})
    lookup.loc[12] = [None, 7]
    problem = load(sales, lookup, context=[])
    assert problem.notes.pop(0) == "Left out 1 row(s) of the context table with no key."
    np.testing.assert_array_equal(problem.table.area, (10 * sales.store).where(sales.store > 1))
    assert columns(problem.preprocessing.context) == ["area"]
    assert "store" not in columns(problem.preprocessing.x)
    assert problem.notes[0].startswith(f"{(sales.store == 1).sum()} row(s), such as '1', are not")


@pytest.mark.parametrize(
    ("lookup", "message"),
    [
        ({"store": [1, 1], "area": [5, 6]}, "more than one row for '1'"),
        ({"store": [98, 99], "area": [5, 6]}, "all 400 row"),
        ({"store": [1, 2], "price": [5, 6]}, "both tables have a column 'price'"),
        ({"stores": [1, 2], "area": [5, 6]}, "stores.csv: .* did you mean 'stores'"),
    ],
)
def test_a_bad_context_table(load, sales, lookup, message):
    with pytest.raises(InputError, match=message):
        load(sales, pd.DataFrame(lookup))


def test_a_column_that_both_tables_have_can_be_ignored(load, sales):
    lookup = pd.DataFrame({"store": range(1, 13), "area": range(12), "manager": "Ada"})
    problem = load(sales, lookup, context=[], ignore=["manager"])
    np.testing.assert_array_equal(problem.table.area, sales.store - 1)


def test_a_column_may_have_any_name(load, sales):
    assert "self" in columns(load(sales.rename(columns={"price": "self"})).preprocessing.x)


def test_a_context_of_many_ids_is_one_input_and_new_ids_are_counted(load):
    sales = make_sales(6000).assign(region=[f"c{row // 2}" for row in range(6000)])
    problem = load(sales)
    split, context = problem.split, inputs_of(problem)[1][:, -1:]
    seen = sales.region.isin(sales.region[split.train])
    assert context.shape == (6000, 1)
    np.testing.assert_array_equal(context[:, 0] > 0, seen)
    assert len(np.unique(context[seen])) == sales.region[seen].nunique()
    count = (~seen).sum()
    assert f"{count} validation and test row(s) ({count / 2100:.1%}) have" in " ".join(
        problem.notes
    )


@pytest.mark.parametrize("zone, start", [("Europe/Paris", "03-01"), ("Europe/London", "05-01")])
def test_times_with_a_zone_give_their_local_hours(load, sales, zone, start):
    clock = pd.date_range(f"2024-{start} 06:00", periods=400, freq="12h")
    zoned = load(sales.assign(day=clock.tz_localize(zone)), split=("time", "day"))
    plain = load(sales.assign(day=clock), split=("time", "day"))
    for ours, theirs in zip(inputs_of(zoned), inputs_of(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_later_year_counts_as_the_last_and_rounding_as_constant(load, sales):
    rounded = 14.62 + 1e-12 * np.arange(400)
    sales = sales.assign(year=2000 + np.arange(400) // 20, tax=rounded)
    problem = load(sales, context=["year"], split=("time", "year"))
    ids = inputs_of(problem)[1][:, -1]
    assert set(ids[problem.split.test]) == {ids[problem.split.train].max()}
    assert "tax" not in columns(problem.preprocessing.x)


def test_numbers_as_categories(load, sales):
    widths = [feature.width for feature in load(sales, context=["store"]).preprocessing.context]
    assert widths == [1, 1]
    (store,) = load(sales, context=["store"], categorical=["store"]).preprocessing.context
    assert set(store.categories) == {str(number) for number in range(1, 13)}


@pytest.mark.parametrize(
    ("values", "metric", "classes"),
    [
        (["Yes", "No", "Yes", "yes"], None, ["No", "Yes"]),
        ([0, 1, 2, 2], None, ["0", "1", "2"]),
        ([0, 1, 2, np.nan], None, ["0", "1", "2"]),
        ([0, 1, 2, 2], "mae", []),
        ([0.5, 1.5, 2.5, 2.5], None, []),
        (list(range(11)), None, []),
        ([0.5, 1.5, 2.5, 2.5], "accuracy", ["0.5", "1.5", "2.5"]),
    ],
)
def test_the_target_suggests_the_metric(load, sales, values, metric, classes):
    problem = load(sales.assign(units=np.resize(values, 400)), metric=metric)
    assert problem.preprocessing.classes == classes
    assert problem.metric == ("accuracy" if classes else "mae")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "unit"}, "did you mean 'units'"),
        ({"ignore": ["prize"]}, "did you mean 'price'"),
        ({"context": []}, "name the context"),
        ({"context": ["units"]}, "cannot also be context"),
        ({"ignore": ["region"]}, "'region' is in --ignore"),
        ({"on": ["store"]}, "go together"),
        ({"ignore": ["day", "store", "manager", "price", "rain"]}, "no input column is left"),
        ({"context": ["store"], "split": ("group", "store")}, "no test row shares its value"),
        ({"split": ("group", "manager")}, "has 3 different value"),
        ({"split": ("time", "manager")}, "should hold dates"),
        ({"target": "manager", "metric": "mae"}, "should hold numbers"),
        ({"metric": "accuracy"}, "the limit for accuracy is 200"),
    ],
)
def test_a_bad_request(load, sales, options, message):
    with pytest.raises(InputError, match=message):
        load(sales, **options)


def test_a_stray_word_among_numbers_is_refused_unless_its_column_is_ignored(load, sales):
    sales = sales.astype({"price": object})
    sales.loc[0, "units"] = np.nan
    sales.loc[9, "price"] = "about 5"
    with pytest.raises(InputError, match="data row 10 has 'about 5'.*--categorical or --ignore"):
        load(sales)
    assert "price" not in columns(load(sales, ignore=["price"]).preprocessing.x)


def test_size_limits(load, sales, monkeypatch):
    with pytest.raises(InputError, match="at least 50"):
        load(sales[:49])
    monkeypatch.setattr(data, "MAX_ENCODED_CELLS", 2_000)
    with pytest.raises(InputError, match="limit of 2,000 cells"):
        load(sales)


def test_preprocessing_saved_in_format_1_keeps_its_meaning(tmp_path):
    (tmp_path / "saved.json").write_text(
        """{"format": 1, "target": "units", "classes": [], "center": 10, "scale": 2, "keys": [],
        "x": [{"column": "price", "part": null, "categories": [], "center": 1, "scale": 2,
               "ceiling": null, "has_gaps": true},
              {"column": "day", "part": "time", "categories": [], "center": 0, "scale": 1,
               "ceiling": 3, "has_gaps": false}],
        "context": [{"column": "day", "part": "day_of_week", "categories": ["3", "4"], "center": 0,
                     "scale": 1, "ceiling": null, "has_gaps": false}]}"""
    )
    rows = pd.DataFrame({"price": [7, None], "day": ["1970-01-01", "1970-01-09"]})
    fitted = Preprocessing.load(tmp_path / "saved.json", rows)
    network = migration.network(lambda inputs: inputs, tmp_path / "saved.json", fitted)
    x, context = network(fitted.inputs(fitted.read(rows)))
    one = 3 * np.log(1 + np.sqrt(2))
    np.testing.assert_allclose(x, [[one, 0, 0], [0, 1, one]], rtol=1e-6)
    np.testing.assert_array_equal(context, np.eye(2))
    assert fitted.decode(np.array([[1.5]])) == 13
