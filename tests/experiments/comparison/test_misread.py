"""Small files, each of which stands for a kind of table that is easy to read wrongly."""

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.comparison.reading import read
from dynamic_kernels_experiments.comparison.settings import Options


@pytest.fixture
def table(shared_data):
    def table(name, **flags):
        path = shared_data / "misread" / name
        return read(Options(table=path, target="y", context=["region"], **flags)).table

    return table


@pytest.mark.parametrize("name", ["thousands-dots.csv", "marks-by-column.csv"])
def test_rents(table, name):
    with pytest.raises(InputError, match="'rent'.*--decimal"):
        table(name)
    for flags in ({"decimal": ","}, {"decimal_comma": ["rent"]}):
        found = table(name, **flags)
        assert found.rent.between(300, 9000).all()
        assert "latitude" not in found or found.latitude.between(47, 50).all()


def test_zeros_times_sheets_and_indexes(table):
    assert (table("accounting-zero.csv").discount == 0).sum() == 20
    assert (np.diff(table("utc-offset.csv")["at"]) == pd.Timedelta(hours=1)).all()
    assert len(table("hidden-sheet.xlsx")) == 80
    with pytest.raises(InputError, match="no stored values"):
        table("formulas.xlsx")
    assert list(table("date-index.parquet")["index"]) == list(table("index-and-column.parquet").day)
