import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.comparison import data, reading
from dynamic_kernels_experiments.comparison.settings import Options


def problem_for(options):
    return data.problem_of(reading.read(options))


def inputs_of(problem):
    """The numbers and the ids, without the zeros that each starts with."""
    return [side[:, 1:] for side in problem.preprocessing.inputs(problem.table)]


def make_sales(rows=400):
    """The price pushes sales up in the north and down in the south; the manager does nothing."""
    rng = np.random.default_rng(0)
    region = rng.choice(["North", "South"], rows)
    price = rng.uniform(1, 9, rows).round(2)
    return pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=rows // 4).repeat(4).astype(str),
            "store": rng.integers(1, 13, rows),
            "region": region,
            "manager": rng.choice(["Ada", "Bo", "Cy"], rows),
            "price": price,
            "rain": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows).round(2)),
            "units": (50 + np.where(region == "North", 5, -5) * (price - 5)).round(2),
        }
    )


@pytest.fixture
def sales():
    return make_sales()


@pytest.fixture
def load(tmp_path):
    def load(table, lookup=None, **options):
        table.to_csv(tmp_path / "sales.csv", index=False)
        if lookup is not None:
            lookup.to_csv(tmp_path / "stores.csv", index=False)
            options = {"context_table": tmp_path / "stores.csv", "on": ["store"], **options}
        options = {"target": "units", "context": ["region"], **options}
        return problem_for(Options(table=tmp_path / "sales.csv", **options))

    return load
