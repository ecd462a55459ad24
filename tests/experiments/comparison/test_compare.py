import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.cli import main
from dynamic_kernels_experiments.comparison import networks
from dynamic_kernels_experiments.comparison.boosting import Boosting
from dynamic_kernels_experiments.comparison.prediction import predict
from dynamic_kernels_experiments.comparison.settings import NETWORKS
from dynamic_kernels_experiments.comparison.splits import random_split

from .conftest import make_sales


def compare(folder, *flags):
    return main(["compare", str(folder / "sales.csv"), "--out", str(folder / "out"), *flags])


FLAGS = ["--target=units", "--context=region", "--ignore=day,store", "--runs=2", "--epochs=8"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    make_sales().to_csv(folder / "sales.csv", index=False)
    assert compare(folder, *FLAGS, "--models", "additive,boosting_x") == 0
    return folder


@pytest.mark.slow
def test_context_that_flips_a_slope_is_found_to_help(folder):
    assert "Verdict. Context helps: additive" in (folder / "out/report.md").read_text()
    results = pd.read_csv(folder / "out/results.csv").groupby("model").mae.mean()
    assert results.additive < 2
    assert results.boosting_x > 8


@pytest.mark.slow
def test_the_saved_network_is_the_best_on_validation_and_predicts_from_raw_rows(folder):
    results = pd.read_csv(folder / "out/results.csv").query("model == 'additive'")
    winner = results.loc[results.validation_mae.idxmin()]
    rows = make_sales().iloc[random_split(400, 0).test]
    raw = rows.drop(columns="units").rename(columns=str.upper).iloc[:, ::-1]
    errors = predict(folder / "out", raw).units - rows.units
    assert errors.abs().mean(skipna=False) == pytest.approx(winner.mae, rel=1e-4)


@pytest.mark.slow
def test_prediction_takes_gaps_and_new_labels_but_not_a_missing_column(folder, tmp_path):
    (tmp_path / "new.csv").write_text("region;manager;price;rain\nWest;;2,5;\nnorth;Di;9;0,5\n")
    with pytest.warns(UserWarning, match="tell nothing.*'manager'"):
        units = predict(folder / "out", tmp_path / "new.csv").units
    assert np.isfinite(units[0])
    assert units[1] == pytest.approx(70, abs=5)
    with pytest.warns(UserWarning, match="tell nothing.*: 'rain', 'region'"):
        predict(folder / "out", make_sales().assign(region="West", rain=None))
    with pytest.raises(ValueError, match="no column 'rain'"):
        predict(folder / "out", make_sales().drop(columns="rain"))


@pytest.mark.slow
def test_a_folder_resumes_but_refuses_another_question(folder, capsys):
    before = {name: (folder / "out" / name).read_text() for name in ("results.csv", "report.md")}
    assert compare(folder, *FLAGS, "--models", "additive") == 0
    assert "Resuming: 2 of 2" in capsys.readouterr().err
    assert compare(folder, *FLAGS, "--ignore", "rain") == 2
    assert (
        "--ignore day,store, but this command has --ignore day,store,rain"
        in capsys.readouterr().err
    )
    assert compare(folder, *FLAGS, "--missing", "Cy") == 2
    assert "--missing Cy" in capsys.readouterr().err
    assert before == {name: (folder / "out" / name).read_text() for name in before}


@pytest.mark.slow
def test_classes_with_a_useless_context_table(tmp_path, sales):
    sales["<b>dear</b>"] = np.where(sales.price > 5, "Yes", "No")
    sales.to_csv(tmp_path / "sales.csv", index=False)
    stores = pd.DataFrame({"store": range(1, 13), "area": np.arange(12) % 5 + 0.5})
    stores.to_csv(tmp_path / "stores.csv", index=False)
    flags = ["--target", "<b>dear</b>", "--context-table", str(tmp_path / "stores.csv")]
    flags += ["--on=store", "--split=group:store", "--models=concat,boosting_x,boosting", "--quick"]
    assert compare(tmp_path, *flags) == 0
    report = (tmp_path / "out/report.md").read_text()
    assert "Verdict. Context makes no clear difference" in report
    assert "<b>" not in report
    with pytest.warns(UserWarning, match="such as '12', are not in the context table"):
        found = predict(tmp_path / "out", tmp_path / "sales.csv", context_table=stores[:11])
    assert list(found) == ["<b>dear</b>", "p(No)", "p(Yes)"]
    assert (found["<b>dear</b>"] == sales["<b>dear</b>"]).mean() > 0.9
    assert ((found["p(Yes)"] > 0.5) == (found["<b>dear</b>"] == "Yes")).all()


@pytest.mark.slow
def test_the_saved_network_tells_many_customers_apart(tmp_path, capsys):
    rng = np.random.default_rng(0)
    customer, taste = np.arange(9000) % 2250, rng.choice([-5.0, 5.0], 2250)
    sales = make_sales(9000)[["region", "price"]].assign(customer=[f"c{n}" for n in customer])
    sales["units"] = sales.price + taste[customer]
    sales.to_csv(tmp_path / "sales.csv", index=False)
    flags = ["--target=units", "--context=region,customer", "--models=concat", "--epochs=5"]
    assert compare(tmp_path, *flags, "--runs=1") == 0
    assert "categories)" in capsys.readouterr().out
    assert (predict(tmp_path / "out", sales).units - sales.units).abs().median() < 1
    with pytest.warns(UserWarning, match="tell nothing.*'customer'"):
        stranger = predict(tmp_path / "out", sales.assign(customer="new")).units
    assert abs((stranger - sales.price).mean()) < 5


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_but_x_sees_the_context(name, load, sales):
    problem = load(sales)
    members = networks.Network(name, problem, 1).trainer.build()
    fitted = problem.preprocessing.for_network(name)
    north, south = (
        members(fitted.inputs(problem.table.assign(region=r))) for r in ("North", "South")
    )
    assert np.array_equal(north, south) == (name == "x")


@pytest.mark.slow
def test_boosting_uses_a_context_of_many_categories(load):
    sales = make_sales(2400)
    sales["store"] = [f"s{row % 300}" for row in range(2400)]
    sales["units"] = np.arange(2400) % 300 % 2 * 10 + sales.price / 10
    problem = load(sales, context=["store"], ignore=["day"])
    assert problem.preprocessing.context[0].categories[255:]
    model, test = Boosting(problem, with_context=True), problem.split.test
    model.fit(0)
    assert problem.scores(model.predict(test, test), test).mean() < 1
    assert problem.scores(model.predict(test, np.roll(test, 1)), test).mean() > 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target unit", "did you mean 'units'?"),
        ("--split time", "expected random, time:COLUMN"),
        ("--date-format dd/mm/yyyy", "expected a format like %d/%m/%Y"),
        ("--encoding windows", "expected a name like cp1252"),
        ("--numeric price --categorical price", "in both --categorical and --numeric"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, sales, capsys, flags, message):
    sales.to_csv(tmp_path / "sales.csv", index=False)
    assert compare(tmp_path, *FLAGS, *flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
