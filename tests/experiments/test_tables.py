import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.common.tables import reader
from dynamic_kernels_experiments.common.tables.cells import parse_dates, parse_numbers
from dynamic_kernels_experiments.common.tables.reader import read_table
from hypothesis import given
from hypothesis import strategies as st

CLEAN = "region,unit price,units\nNorth,1234.5,10\nSão Paulo,-0.25,2000\nNorth,,3\n"
EXPECTED = {
    "region": ["North", "São Paulo", "North"],
    "unit price": [1234.5, -0.25, None],
    "units": [10, 2000, 3],
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


def values(table):
    """The first column as written, and the others as numbers."""
    table = pd.concat([table.iloc[:, :1], parse_numbers(table.iloc[:, 1:])], axis=1)
    return table.astype(object).where(table.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("2000", '"2,000.0"'),
        CLEAN.replace("1234.5", "1\u202f234.5").replace("-", "−"),
        CLEAN.replace("1234.5", "$1234.5").replace("-0.25", "($0.25)"),
        CLEAN.replace("1234.5", "1234.5 kg").replace("-0.25", "-0.25 kg"),
        CLEAN.replace("-0.25", "0.25-").replace("1234.5", "1.2345E+03"),
        CLEAN.replace("ã", "a\u0303"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n \n,,\n"),
        CLEAN.replace("region,unit price,units", " REGION ,Unit_Price,Units"),
        "Sales in 2024\n\n" + CLEAN,
        "Sales, by region,\nExported,2024-05-01,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Where,What,What\n" + CLEAN,
        CLEAN + "Total,1234.25,2013\n",
        CLEAN + "Total,1234.25,2013\n\nSource: our survey,,\nAll rights reserved\n",
        CLEAN.replace("São", "\ufeffregion,unit price,units\nSão"),
        *(
            CLEAN.replace(",,", f",{gap},")
            for gap in ["?", "NA", "n/a", "-", "#DIV/0!", "inf", "None", r"\N"]
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, content):
    assert values(read(content, columns=list(EXPECTED))) == EXPECTED


def test_the_header_is_found_without_wanted_names(read):
    assert values(read("Sales,,\n\n" + CLEAN)) == EXPECTED
    assert values(read(",a\n0,5\n1,6\n")) == {"column 1": ["0", "1"], "a": [5, 6]}


def test_every_row_left_out_is_counted(read, capsys):
    notes = read("Sales\n\n" + CLEAN + ",,\n" + CLEAN + "Total,1,2\nSource: us\n").attrs["notes"]
    assert notes == [
        "table.csv: left out 2 empty row(s).",
        "table.csv: left out 1 row(s) above line 3, where the table starts.",
        "table.csv: left out 1 repeat(s) of the header.",
        "table.csv: left out 1 row of notes (line 13).",
        "table.csv: left out 1 row of totals (line 12).",
    ]
    assert capsys.readouterr().err.splitlines() == notes


def test_total_as_a_recurring_label_is_data(read):
    assert len(read("kind,n\nTotal,1\nRural,2\nTotal,3\n")) == 3


def test_a_last_row_with_gaps_is_data(read):
    assert list(read("city,n\nNew York,1\nNew York,\n").city) == ["New York", "New York"]
    assert list(read("city,n\nOslo,1\nRome,\n").city) == ["Oslo", "Rome"]


def test_a_table_without_a_header_keeps_its_first_row(read):
    rows = [["a", "?", ".5"], ["b", "y", "2"]]
    assert read("a,?,.5\nb,y,2\n", header=False).to_numpy().tolist() == rows
    assert read("Votes,,\n\na,?,.5\nb,y,2\n", header=False).to_numpy().tolist() == rows
    assert list(read("1,,,\n2,3,4,5\n", header=False)[0]) == ["1", "2"]


def test_cells_stay_as_written(read):
    table = read("zip,version,land\n01234,3.10,NA\n99999,3.1,None\n")
    assert table.to_numpy().tolist() == [["01234", "3.10", "NA"], ["99999", "3.1", "None"]]


def test_repeated_names_are_numbered(read):
    table = read("n,m,n,n\n1,2,3,4\n", columns=["N"])
    assert table.iloc[0].to_dict() == {"N": "1", "m": "2", "n (column 3)": "3", "n (column 4)": "4"}
    assert table.attrs["notes"] == ["table.csv: added the position to 2 repeated column name(s)."]


def test_a_longer_name_is_suggested_before_a_similar_one(read):
    with pytest.raises(InputError, match="did you mean 'State/UnionTerritory'"):
        read("Date,State/UnionTerritory\n1,2\n", columns=["State"])


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(*sheets, **options):
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        for number, sheet in enumerate(sheets):
            sheet.to_excel(writer, sheet_name=str(number), index=False, **options)
    return content.getvalue()


FORMATS = {
    "table.csv.gz": lambda table: gzip.compress(table.to_csv(index=False).encode()),
    "table.zip": lambda table: zipped(**{"t.csv": table.to_csv(index=False), "a/._t.csv": ""}),
    "table.XLSX": lambda table: workbook(table, startrow=2, startcol=1),
    "table.parquet": lambda table: table.set_index("region").to_parquet(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_other_formats(read, name, monkeypatch):
    table = pd.DataFrame(EXPECTED)
    content = FORMATS[name](table)
    assert values(read(content, name, columns=list(EXPECTED))) == EXPECTED
    with pytest.raises(InputError, match=f"{name}: cannot read it"):
        read(content[: len(content) // 2], name)
    monkeypatch.setattr(reader, "MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="columns; the limit is 2"):
        read(content, name)


@pytest.mark.parametrize("name", FORMATS)
def test_the_size_limit_holds_once_unpacked(read, name, monkeypatch):
    content = FORMATS[name](pd.DataFrame({"region": [f"{n:>30000}" for n in range(40)]}))
    assert len(content) < 10**6
    monkeypatch.setattr(reader, "MAX_MEGABYTES", 1)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read(content, name)


def test_other_sheets_and_files_are_never_passed_over_in_silence(read):
    table = read(workbook(pd.DataFrame({"n": [0]}), pd.DataFrame({"m": [1]})), "two.xlsx")
    assert (table.to_dict("list"), table.attrs["notes"]) == (
        {"n": ["0"]},
        ["two.xlsx: left out 1 sheet(s) but the first visible one."],
    )
    with pytest.raises(InputError, match="the archive has 2 files"):
        read(zipped(a=CLEAN, b=CLEAN), "two.zip")


def edited(content, edit):
    book = openpyxl.load_workbook(io.BytesIO(content))
    edit(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_passed_over(read, state):
    content = workbook(pd.DataFrame({"old": [0]}), pd.DataFrame({"new": [1]}))
    hidden = edited(content, lambda book: setattr(book["0"], "sheet_state", state))
    assert list(read(hidden, "t.xlsx")) == ["new"]


@pytest.mark.parametrize(
    ("kind", "stored", "expected"),
    [("", "", None), ("", "0", None), ("", "14", "14"), (' t="str"', "", "")],
)
def test_a_formula_needs_a_stored_value(read, kind, stored, expected):
    content = zipfile.ZipFile(io.BytesIO(workbook(pd.DataFrame({"n": [7], "twice": ["=A2*2"]}))))
    parts = {name: content.read(name).decode() for name in content.namelist()}
    cell = f'<c r="B2"{kind}><f>A2*2</f><v>{stored}</v></c>'
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet], count = re.subn('<c r="B2".*?</c>', cell, parts[sheet])
    assert count == 1
    if expected is None:
        with pytest.raises(InputError, match="formulas have no stored values"):
            read(zipped(**parts), "t.xlsx")
    else:
        assert read(zipped(**parts), "t.xlsx").twice[0] == expected


def test_an_index_is_a_column_unless_it_numbers_the_rows(read):
    days = pd.date_range("2024-01-01", periods=3)
    table = pd.DataFrame({"day": days, "n": [4, 5, 6]})
    for indexed, columns in [
        (table[["n"]].set_axis(days), ["index", "n"]),
        (table.set_index("day", drop=False), ["day", "n"]),
        (table.set_index(["day", "n"]).assign(m=1), ["day", "n", "m"]),
        (table.set_axis([7, 3, 9]), ["day", "n"]),
    ]:
        for found in (read(indexed.to_parquet(), "t.parquet"), reader.read_rows(indexed, [], "")):
            assert list(found) == columns
            assert list(found.iloc[:, 0]) == list(days)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(read, encoding):
    assert values(read(CLEAN.encode(encoding), encoding=encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("region,units\n", "no rows"),
        ("region,unit\na,1\n", "no column 'units'; did you mean 'unit'"),
        ("a,b\n1,2\n", "the columns are 'a', 'b'"),
        ("Units,UNITS\n1,2\n", "could be column 'Units' or 'UNITS'"),
        ("a,units\n1,2\n1,2,3\n4,5\n", "line 3 has 3 cell"),
        ("a,units\n1,2\n3,4\n5\n", "line 4 has 1 cell"),
        ('a,units\n1,2\n3,"4\n5,6\n', "line 3 has a stray quote"),
        ("a,units\né,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(content, columns=["units"])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere.csv: .*No such file"):
        read_table(tmp_path / "nowhere.csv")


def test_size_limits(read, tmp_path):
    with pytest.raises(InputError, match="5,001 columns; the limit is 5,000"):
        read("1," * 5000 + "1\n", header=False)
    with pytest.raises(InputError, match="limit of 2,000,000 lines"):
        read("1\n" * 2_000_001)
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate((reader.MAX_MEGABYTES + 1) * 10**6)
    with pytest.raises(InputError, match="limit of 200 MB"):
        read_table(tmp_path / "big.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;n\nx;1.234\ny;12\n", "'1.234', which could be 1.234 or 1234"),
        ('a,n\nx,"1,234"\ny,12\n', "'1,234', which could be 1234 or 1.234"),
        ("a,n\nx,1\ny,about 2\n", "data row 2 has 'about 2'"),
        ("a,n\nx,950\ny,1.2k\n", "data row 2 has '1.2k'"),
        ("a,n\nx,1 kg\ny,2 g\n", "numbers in 'kg', but data row 2 has '2 g'"),
        ("a;n\nx;1.5\ny;2,5\n", "the decimal mark '.', but data row 2 has '2,5'"),
        *((f"a,n\nx,{cell}\n", "should hold numbers") for cell in ["4+", "<5", "1/2", "18-24"]),
    ],
)
def test_doubtful_numbers_are_never_guessed(read, content, message):
    with pytest.raises(InputError, match=message):
        values(read(content))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *((cell, 5) for cell in ["5kg", "5  °C", "R$ 5", "USD5", "5 m²", "5 km/h", "$5/h", "005"]),
        *((cell, -5) for cell in ["-$5", "$-5", "$ (5.00)", "(5%)", "-5 €", "5-"]),
        *((cell, 0) for cell in [" $ -   ", "- €", "£-", "CHF –"]),
        ("Rs.500", 500),
        ("$.5", 0.5),
        ("12,34,567", 1234567),
        ("1'234.5", 1234.5),
    ],
)
def test_number_spellings(read, cell, value):
    assert values(read(f"a|n\nx|{cell}\n"))["n"] == [value]


@given(
    numbers=st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", ","), (";", ".")]),
)
def test_numbers_written_by_pandas_come_back_exactly(tmp_path_factory, numbers, style):
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    pd.DataFrame({"n": numbers, "half": 0.5}).to_csv(
        path, sep=style[0], decimal=style[1], index=False
    )
    assert parse_numbers(read_table(path))["n"].tolist() == numbers


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/01/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["1/31/24", "2/1/24 0:00"],
        ["31.01.2024", "01.02.2024"],
        ["31 Jan 2024", "February 1, 2024"],
        ["31-Jan-24", "01-Feb-24"],
        ["2024-01-31T01:00:00+01:00", "2024-02-01T00:00:00Z"],
        ["2024-01-31 02:00 UTC+2", "2024-01-31 18:30 GMT−05:30"],
        ["31/01/2024 10:00 gmt+10", "Thu Feb 01 2024 01:00:00 GMT+0100 (Central European Time)"],
        [45322, 45323],
        list(pd.to_datetime(["2024-01-31 01:00+01:00", "2024-02-01 01:00+01:00"])),
        [20240131, 20240201],
    ],
)
def test_date_spellings(cells):
    dates = parse_dates(pd.Series([*cells, np.nan, "N/A", "9999-12-31"]))
    dates = pd.to_datetime(dates, utc=True).dt.tz_localize(None)
    assert dates.tolist() == [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 1), *[pd.NaT] * 3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day or its month first"),
        (["31/01/2024", "01/31/2024"], "mixes dates"),
        (["2024-01-31", "March"], "data row 2 has 'March'"),
        (["30/02/2024"], "data row 1 has '30/02/2024'"),
        ([1, 2], "data row 1 has '1'"),
    ],
)
def test_doubtful_dates_are_never_guessed(cells, message):
    with pytest.raises(InputError, match=message):
        parse_dates(pd.Series(cells, name="day"))


def test_real_files(shared_data):
    votes = read_table(shared_data / "uci/house-votes-84.data", header=False)
    assert votes.shape == (435, 17)
    assert (votes == "?").sum().sum() == 392
    path = shared_data / "covid-india/states.csv"
    expected = pd.read_csv(path, dtype=object, na_filter=False)
    pd.testing.assert_frame_equal(read_table(path), expected)
