"""Each column's meaning is decided once, and new rows are read by it."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.comparison.description import describe
from dynamic_kernels_experiments.comparison.preprocessing import Preprocessing
from dynamic_kernels_experiments.comparison.settings import Options

from .conftest import inputs_of, problem_for

ROWS = 120
COUNTS = [3 + 7 * row for row in range(ROWS)]
THOUSANDS = [1000 + 37 * row for row in range(ROWS)]


def written(pattern, values=COUNTS):
    return [pattern.format(value) for value in values]


@pytest.fixture
def load(tmp_path):
    """Load a table that has the given columns, each repeated to length, beside a plain few."""

    def load(columns, sep=",", saved_as="utf-8", **flags):
        columns = {"region": ["n", "s", "e"], "x": [5, 1, 8, 2, 4], "y": COUNTS, **columns}
        table = pd.DataFrame({n: (list(cells) * ROWS)[:ROWS] for n, cells in columns.items()})
        table.to_csv(tmp_path / "t.csv", sep=sep, index=False, encoding=saved_as)
        return problem_for(
            Options(table=tmp_path / "t.csv", target="y", context=["region"], **flags)
        )

    return load


def reread(problem, tmp_path, **cells):
    problem.preprocessing.save(tmp_path / "saved.json")
    fitted = Preprocessing.load(tmp_path / "saved.json")
    assert fitted == problem.preprocessing
    return fitted.read(pd.DataFrame(cells))


@pytest.mark.parametrize(
    ("classes", "flags"),
    [
        (["EU", "NA", "None"], {}),
        (["3.1", "3.10", "3.2"], {}),
        (["3.1", "3.10", "NA"], {"categorical": ["y"]}),
        (["007", "010"], {}),
        (["1,000", "2,000"], {"categorical": ["y"]}),
    ],
)
def test_a_class_is_never_rewritten(load, classes, flags):
    problem = load({"y": classes}, **flags)
    found = [problem.preprocessing.classes[position] for position in problem.y]
    assert found == (classes * ROWS)[:ROWS]


def test_a_class_that_may_be_a_gap_is_pointed_out(load):
    assert "'NA' is a class. If it means no value" in load({"y": ["a", "b", "NA"]}).notes[0]
    assert len(load({"y": ["a", "b", "NA"]}, missing=["na"]).y) == 80
    assert len(load({"y": ["0", "1", "NA"]}).y) == 80


def test_the_spelling_of_a_gap_among_labels_changes_no_input(load):
    empty, marked = (inputs_of(load({"v": ["a", "z", gap]}))[1] for gap in ("", "NA"))
    np.testing.assert_array_equal(empty, marked)


@pytest.mark.parametrize("pattern", ["{:02}", "R$ {}", "{}kg", "{} °C", "CHF {}", "{} sq ft"])
def test_numbers_with_one_unit_are_numbers(load, pattern):
    assert list(load({"v": written(pattern)}).table.v) == COUNTS


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (written("{:05}"), "'00003' looks like a code"),
        (written("{}000000000000001"), "'3000000000000001' looks like a code"),
        (written("PLN {}"), "'PLN 3' looks like a code"),
        (["1", "2", "3", "4+"], "'4+' is no plain number"),
        (["1.5", "2,5"], "its cells share no decimal mark"),
    ],
)
def test_numbers_become_labels_only_with_a_note(load, cells, note):
    problem = load({"v": cells})
    assert problem.table.v[0] == cells[0]
    assert problem.notes[0].startswith(f"Read 'v' as labels: {note}")


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1", "1,2", "2,3"], "Read commas in 'v' as decimal marks (for lists"),
        (["North", "NORTH", "South"], "spellings like 'North' and 'NORTH' are one label"),
        (["a", "b", "Subtotal"], "'Subtotal' is a label in 'v'. If its rows are sums"),
        (["2020-03-01", "2021-04-02", "9999-12-31"], "40 date(s) of the year 9999"),
    ],
)
def test_a_reading_that_may_surprise_has_a_note(load, cells, note):
    problem = load({"v": cells})
    assert note in problem.notes[0]
    assert np.isfinite(inputs_of(problem)[0]).all()


@pytest.mark.parametrize("pattern", ["{:05}", "PLN {}"])
def test_codes_are_numbers_on_request(load, pattern):
    assert list(load({"v": written(pattern)}, numeric=["V"]).table.v) == COUNTS


MONTHS = pd.date_range("2010-01-01", periods=ROWS, freq="MS")
CHOICES = {"options": ["1", "1,2", "2,3"], "v": written("{:,}", THOUSANDS)}


@pytest.mark.parametrize(
    ("columns", "saving", "flags", "expected"),
    [
        (CHOICES, {}, {"decimal": "."}, THOUSANDS),
        (CHOICES, {"sep": "\t"}, {"decimal": "."}, THOUSANDS),
        ({"y": ["5,000", "6,500", "7,000"]}, {}, {"decimal": "."}, [5000, 6500, 7000] * 40),
        ({"v": ["1.500", "2.250"]}, {"sep": ";"}, {"decimal": ","}, [1500, 2250] * 60),
        ({"v": ["2.581", "950"]}, {}, {"decimal": ","}, [2581, 950] * 60),
        ({"v": ["-2.581 €", "1.950 €"]}, {}, {"decimal": ","}, [-2581, 1950] * 60),
        ({"w": ["48.0921"], "v": ["2.581", "950"]}, {}, {"decimal_comma": ["V"]}, [2581, 950] * 60),
        (
            {"w": [48.5], "v": ["1,250", "2,125"]},
            {"sep": "\t"},
            {"decimal": ","},
            [1.25, 2.125] * 60,
        ),
        ({"w": ["0,5"], "v": ["48.092", "47.115"]}, {}, {"decimal": "."}, [48.092, 47.115] * 60),
        (
            {"v": ["Unknown", "**", "-999.0", *COUNTS[3:]]},
            {},
            {"missing": ["unknown", "**", "-999"]},
            [np.nan] * 3 + COUNTS[3:],
        ),
        ({"v": [*written("{} kg")[:-1], COUNTS[-1]]}, {}, {"numeric": ["v"]}, COUNTS),
        ({"v": MONTHS.strftime("%m/%d/%Y")}, {}, {"date_format": "%m/%d/%Y"}, MONTHS),
        (
            {"v": ["Zürich", "Bâle"]},
            {"saved_as": "cp1252"},
            {"encoding": "cp1252"},
            ["Zürich", "Bâle"] * 60,
        ),
    ],
)
def test_a_refusal_names_the_flag_that_helps(load, columns, saving, flags, expected):
    (flag,) = flags
    with pytest.raises(InputError, match=f"--{flag.replace('_', '-')}"):
        load(columns, **saving)
    found = load(columns, **saving, **flags).table[list(columns)[-1]]
    assert found.astype(object).equals(pd.Series(list(expected)).astype(object))


@pytest.mark.parametrize(("first", "advice"), [(45_292, "spreadsheet"), (20240101, "%Y%m%d")])
def test_dates_saved_as_numbers_are_pointed_out(load, first, advice):
    (note,) = load({"order date": [first, first + 5], "pay": [first, first + 9]}).notes
    assert note.startswith("Read 'order date' as numbers") and advice in note


def test_a_named_format_finds_dates_that_look_like_numbers(load):
    problem = load({"v": MONTHS.strftime("%Y%m"), "w": MONTHS}, date_format="%Y%m")
    assert list(problem.table.v) == list(problem.table.w) == list(MONTHS)


@pytest.mark.parametrize("pattern", ["%d/%m/%y", "%d-%b-%y"])
@pytest.mark.parametrize(
    ("first", "last"), [(1960, 1999), (1935, 2005), (1995, 2024), (2024, 2055)]
)
def test_two_digit_years_keep_their_order(load, tmp_path, pattern, first, last):
    days = pd.date_range(f"{first}-01-13", f"{last}-06-01", periods=ROWS).normalize()
    problem = load({"v": days.strftime(pattern)}, split=("time", "v"))
    assert list(problem.table.v) == list(days)
    assert list(problem.split.test) == list(range(96, ROWS))
    assert reread(problem, tmp_path, v=[days[0].strftime(pattern)]).v[0] == days[0]


def test_two_digit_years_that_fill_a_century_are_refused(load):
    with pytest.raises(InputError, match="four digits"):
        load({"v": written("13/01/{:02}", range(100))})


EUROPEAN = {
    "area": [cell.replace(",", ".") for cell in written("{:,} m²", THOUSANDS)],
    "rooms": ["0,5", "1,5", "2"],
    "day": ["31/01/2024", "01/03/2024", "02/04/2024"],
}


def test_the_schema_is_printed(load, tmp_path):
    lines = describe(Options(table=tmp_path, target="y"), load(EUROPEAN, sep="\t", decimal=","))
    assert "area (number in m2 with a decimal comma)" in lines[2]
    assert "day (date as %d/%m/%Y)" in lines[2]


def test_each_column_keeps_its_own_decimal_mark(load):
    assert list(load({"v": ["1.125", "2.250"]}).table.v[:2]) == [1.125, 2.25]
    assert list(load({"v": ["1,125", "950"], "w": [0.5]}).table.v[:2]) == [1125, 950]
    columns = {"rent": ["2.581", "950"], "north": ["48.092", "47.115"], "rooms": ["1,5", "2"]}
    table = load(columns, sep=";", decimal=".", decimal_comma=["rent", "rooms"]).table
    assert list(table[list(columns)].iloc[0]) == [2581, 48.092, 1.5]


@pytest.mark.parametrize(
    ("trained", "given"),
    [([True, False], ["1", "0"]), (["TRUE", "FALSE"], [1.0, 0.0]), ([1, 0], [True, False])],
)
def test_true_and_false_are_one_and_zero(load, trained, given):
    problem = load({"v": trained}, categorical=["v"])
    fitted = problem.preprocessing
    rows = fitted.read(pd.DataFrame({"region": ["n", "s"], "x": [5, 1], "v": given}))
    np.testing.assert_array_equal(fitted.inputs(rows)[0], fitted.inputs(problem.table)[0][:2])


@pytest.mark.parametrize(
    "classes", [[-1, 2, 10], [False, True], [0.5, 1.5], ["007", "010"], ["3.1", "3.10", "nan"]]
)
def test_classes_come_back_in_their_own_type(load, classes):
    found = load({"y": classes}, categorical=["y"]).preprocessing.typed_classes().tolist()
    assert {(type(each), each) for each in found} == {(type(each), each) for each in classes}


def test_a_row_alone_is_read_as_training_read_it(load, tmp_path):
    problem = load(EUROPEAN, sep="\t", decimal=",")
    row = reread(problem, tmp_path, area=["7.500"], day=["01/02/2024"]).iloc[0]
    assert list(row) == [7500, pd.Timestamp(2024, 2, 1)]
    row = reread(problem, tmp_path, area=[7.125], day=[pd.Timestamp(2024, 1, 2)]).iloc[0]
    assert list(row) == [7.125, pd.Timestamp(2024, 1, 2)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"area": ["7.500", "2.5"]}, "decimal mark ',', but data row 2 has '2.5'"),
        ({"area": ["80 sq ft"]}, "numbers in 'm2', but data row 1"),
        ({"day": ["01/02/2024", "01/31/2024"]}, "dates like %d/%m/%Y, but data row 2"),
    ],
)
def test_rows_that_contradict_the_schema_are_refused(load, tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        reread(load(EUROPEAN, sep="\t", decimal=","), tmp_path, **cells)


def test_labels_that_pandas_has_parsed_are_still_known(load, tmp_path):
    problem = load({"v": ["1.50", "2.25", "NA"]}, categorical=["v"])
    parsed = pd.read_csv(tmp_path / "t.csv")
    assert parsed.v.dtype == float
    fitted = problem.preprocessing
    np.testing.assert_array_equal(
        fitted.inputs(fitted.read(parsed))[0], fitted.inputs(problem.table)[0]
    )


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_typed_files_give_the_problem_of_their_text(tmp_path, sales, suffix):
    sales = sales.assign(day=pd.to_datetime(sales.day), open=sales.price > 3, price=sales.price / 8)
    sales.round({"price": 3}).to_csv(tmp_path / "t.csv", index=False)
    save = getattr(sales.round({"price": 3}), "to_excel" if suffix == "xlsx" else "to_parquet")
    save(tmp_path / f"t.{suffix}", index=False)
    text, typed = (
        problem_for(Options(table=path, target="units", context=["store"], decimal=decimal))
        for path, decimal in [(tmp_path / "t.csv", ""), (tmp_path / f"t.{suffix}", ",")]
    )
    for ours, theirs in zip([*inputs_of(typed), typed.y], [*inputs_of(text), text.y], strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("area", "label", "expected"), [("7.50 m", "3.10", (7.5, 3.1)), ("7.500,0 m", "4", (7500, 4))]
)
def test_format_1_takes_its_schema_from_the_new_rows(load, tmp_path, area, label, expected):
    saved = asdict(load({"area": COUNTS, "v": ["3.1", "4"]}, categorical=["v"]).preprocessing)
    for added in ("schema", "missing", "encoding"):
        del saved[added]
    (tmp_path / "old.json").write_text(json.dumps({"format": 1, **saved}))
    rows = pd.DataFrame({"area": [area], "v": label, "x": "1", "region": "n"})
    rows.to_csv(tmp_path / "new.tsv", sep="\t", index=False)
    found = Preprocessing.load(tmp_path / "old.json", tmp_path / "new.tsv").read(rows).iloc[0]
    assert (found.area, found.v) == expected
