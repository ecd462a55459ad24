import keras
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments import cli
from dynamic_kernels_experiments.benchmarks.bench import public_tables, tables
from dynamic_kernels_experiments.benchmarks.bench.public_tables import TEST, TRAIN
from scipy import stats

pytestmark = pytest.mark.backend("torch")


@pytest.mark.slow
def test_the_public_tables_follow_the_protocol(shared_data):
    raw = public_tables.load(shared_data / "tables", tables.TABLES)
    found = {name: tables.scaled(table) for name, table in raw.items()}
    sizes = {
        name: (*t.x.shape, list(t.ids.max(axis=0) + 1), t.numbers.shape[1])
        for name, t in found.items()
    }
    assert sizes == {
        "bikes": (17_379, 28, [24], 1),
        "orange juice": (106_139, 14, [11, 83], 11),
        "gas": (6_697, 128, [6, 8], 0),
        "schools": (15_362, 27, [139], 0),
    }
    for table in found.values():
        assert (table.part == TEST).mean() == pytest.approx(0.2, abs=0.01)
        assert table.y[table.part == TRAIN].mean() == pytest.approx(0, abs=1e-4)
    days = pd.read_csv(shared_data / "tables" / "hour.csv").dteday
    assert pd.Series(found["bikes"].part).groupby(days).nunique().max() == 1


def test_another_file_is_refused(tmp_path, capsys):
    for name in public_tables.FILES:
        (tmp_path / name).write_text("mine")
    assert cli.main(f"bench --suites tables --data {tmp_path} --out {tmp_path}/out".split()) == 2
    assert "hour.csv is not the published file" in capsys.readouterr().err


def test_ratios_are_geometric_means_paired_by_table_and_seed():
    ratios = np.array([[0.5, 0.6, 0.4], [1.0, 1.1, 1.2]])
    peer = np.array([[1.0, 2.0, 3.0], [40.0, 50.0, 60.0]])
    runs = pd.DataFrame(
        {"model": model, "table": table, "seed": seed, "rmse": errors[table, seed]}
        for model, errors in {"concat": peer, "ours": peer * ratios}.items()
        for table, seed in np.ndindex(2, 3)
    )
    _, ours = tables.compared("case", runs.assign(seconds=1.0, parameters=1))
    ends = stats.ttest_1samp(np.log(ratios).mean(axis=0), 0).confidence_interval()
    found = [ours.extras[f"error_{part}"] for part in ("ratio", "low", "high")]
    assert found == pytest.approx([stats.gmean(ratios, axis=None), *np.exp(ends)])


def slopes():
    random = np.random.default_rng(0)
    rows, ids = (
        pd.DataFrame(random.normal(size=(600, 3))).add_prefix("x"),
        random.integers(4, size=600),
    )
    rows["id"] = pd.Categorical(ids)
    return public_tables.Table(rows, ["id"], rows.x0 * ids, public_tables.at_random(600))


@pytest.mark.slow
def test_the_suite_matches_sizes_and_chooses_on_validation(tmp_path, monkeypatch, without_xla):
    monkeypatch.setattr(public_tables, "load", lambda *_: {"slopes": slopes()})
    search = {"network": ([0.003, 0.03], [0.3]), "boosting": ([0.3], [0.0, 30.0])}
    monkeypatch.setitem(tables.REGIMES, "equal search", search)
    assert cli.main(["bench", "--quick", "--suites", "tables", "--out", str(tmp_path)]) == 0

    runs = pd.read_csv(tmp_path / f"tables-{keras.backend.backend()}" / "results.csv")
    weights = runs.groupby("model").parameters.first()
    assert weights["residual"] == pytest.approx(weights["concat"], rel=0.03)
    for _, search in runs[runs.regime == "equal search"].groupby("model"):
        trials, (final,) = search[search.seed == 0], search[search.seed == 1].to_dict("records")
        assert trials.validation_rmse.nunique() == len(trials) == 2
        best = trials.loc[trials.validation_rmse.idxmin()]
        assert (final["rate"], final["penalty"]) == (best.rate, best.penalty)
    report = (tmp_path / "report.md").read_text()
    assert report.count("| model | slopes | geometric mean |") == 2
    assert "| concat | 1.00 | 1.00 |" in report


@pytest.mark.slow
def test_the_estimators_suite_scores_probabilities_on_the_test_rows_alone(tmp_path, monkeypatch):
    rows, context, y, part, _ = slopes()
    # The test rows follow the opposite rule, so a model that has learned the rest is wrong there.
    classes = ((y > 0) ^ (part == TEST)).astype(str).astype("category")
    table = public_tables.Table(rows, context, classes, part)
    monkeypatch.setattr(public_tables, "load", lambda *_: {"slopes": table})
    assert cli.main(["bench", "--quick", "--suites", "estimators", "--out", str(tmp_path)]) == 0
    runs = pd.read_csv(tmp_path / f"estimators-log-loss-{keras.backend.backend()}" / "results.csv")
    assert set(runs.model) == {"boosting", "dynamic"} and (runs.rows == 480).all()
    assert (runs.error > np.log(2)).all()
    assert "held apart: test error over boosting's" in (tmp_path / "report.md").read_text()
