import copy
import gc
import random

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from dynamic_kernels.sklearn import DynamicClassifier, DynamicRegressor

SMALL = {"members": 2, "units": 16, "max_epochs": 4, "random_state": 0}
UNVALIDATED = {**SMALL, "validation_fraction": 0}
# Nothing in these depends on the back end, and they take many steps.
compiled = pytest.mark.backend("tensorflow")


def sales(rows=600):
    """The price pushes sales up in one store, down in another, and does nothing in the third."""
    rng = np.random.default_rng(0)
    store, price = rng.choice([11, 12, 13], rows), rng.uniform(1000, 9000, rows)
    frame = pd.DataFrame(
        {
            "store": store,
            "price": price,
            "brand": rng.choice(["a", "b", None], rows),
            "open": rng.random(rows) < 0.5,
            "rain": np.where(rng.random(rows) < 0.2, np.nan, rng.random(rows)),
            "day": pd.date_range("2024-01-01", periods=rows),
        },
        index=rng.permutation(rows) + 7,
    )
    return frame, 1e9 + (store - 12) * (price - 5000) / 100


@pytest.fixture(scope="module")
def fitted():
    frame, y = sales()
    return DynamicRegressor(["store", "brand"], **SMALL).fit(frame[:500], y[:500])


def test_a_raw_frame_gives_predictions_in_the_targets_units(fitted):
    frame, y = sales()
    assert fitted.score(frame[500:], y[500:]) > 0.9
    with pytest.warns(UserWarning, match="tell nothing.*: 'store'$"):
        strangers = fitted.predict(frame[500:].assign(store=999))
    assert np.std(strangers) < 0.5 * np.std(y) and abs(np.mean(strangers) - 1e9) < 10


def test_it_comes_back_from_joblib_and_its_model_from_keras(fitted, tmp_path):
    frame = sales()[0]
    joblib.dump(fitted, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib")
    np.testing.assert_array_equal(loaded.predict(frame), fitted.predict(frame))
    fitted.model_.save(tmp_path / "model.keras")
    outputs = keras.saving.load_model(tmp_path / "model.keras")(fitted.prepare(frame))
    in_units = keras.ops.convert_to_numpy(outputs)[:, 0] * fitted.target_scale_
    np.testing.assert_allclose(in_units, fitted.predict(frame) - fitted.target_mean_, atol=1e-3)


@pytest.mark.parametrize(
    "change, named",
    [
        (lambda frame: frame.drop(columns="rain"), "now missing:\n- rain"),
        (lambda frame: frame.rename(columns={"price": "cost"}), "unseen at fit time:\n- cost"),
    ],
)
def test_a_missing_or_renamed_column_is_refused_by_name(fitted, change, named):
    with pytest.raises(ValueError, match=named):
        fitted.predict(change(sales()[0]))


@pytest.mark.slow
@pytest.mark.backend("jax", "torch")
def test_random_state_alone_decides_and_rows_of_weight_zero_do_not_count(fitted):
    (frame, y), state = sales(), random.getstate()
    again = clone(fitted).fit(frame, np.where(np.arange(600) < 500, y, 0), np.arange(600) < 500)
    np.testing.assert_array_equal(again.predict(frame), fitted.predict(frame))
    assert random.getstate() == state


@pytest.mark.slow
@pytest.mark.backend("jax")
def test_weights_tip_a_classifier_which_stops_early_on_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 3)), rng.choice(["no", "yes"], 2000)
    model = DynamicClassifier(0, **SMALL | {"max_epochs": 30})
    model.fit(x, y, sample_weight=np.where(y == "yes", 4, 1))
    assert len(model.validation_losses_) < 30
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.04)
    assert set(model.predict(x)) == {"yes"}


@pytest.mark.slow
@pytest.mark.backend("jax")
def test_a_parallel_search_over_a_pipeline_keeps_the_classes_type():
    frame, y = sales()
    pipeline = make_pipeline(
        FunctionTransformer(), DynamicClassifier("store", **UNVALIDATED, depth=1)
    )
    grid = {"dynamicclassifier__max_epochs": [10]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2, error_score="raise")
    search.fit(frame, pd.Series(y > 1e9, dtype="boolean"))
    assert search.best_score_ > 0.85
    assert search.predict(frame).dtype == bool
    regressor = DynamicRegressor("store", **UNVALIDATED | {"max_epochs": 10})
    assert cross_val_score(regressor, frame, y, cv=2, n_jobs=2, error_score="raise").min() > 0.7


@pytest.mark.parametrize(
    "options, y, message",
    [
        ({"context": ["stor"]}, 1.0, "columns are store, price.*'stor'"),
        ({"context": [6]}, 1.0, "Received: 6"),
        ({"members": 0}, 1.0, "members=0"),
        ({"validation_fraction": 1}, 1.0, "validation_fraction=1"),
        ({}, np.nan, "600 missing"),
    ],
)
def test_refusals(fitted, options, y, message):
    model = copy.copy(fitted).set_params(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(sales()[0], np.full(600, y))
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


@pytest.mark.slow
@compiled
def test_repeated_rows_a_scalar_weight_and_a_column_that_was_empty():
    frame = pd.DataFrame({"label": list("abcdef") * 100, "constant": 1.0, "notes": np.nan})
    y = np.tile([3.0, 1, 4, 1, 5, 9], 100)
    model = DynamicRegressor(**SMALL).fit(frame, y, sample_weight=2.5)
    assert model.score(frame.assign(notes="call back"), y) > 0.99


@pytest.mark.slow
@pytest.mark.backend("jax")
def test_the_next_year_is_like_the_last():
    years = np.arange(2010, 2024).repeat(40)
    frame = pd.DataFrame({"year": years, "x": np.random.default_rng(0).random(len(years))})
    model = DynamicRegressor("year", **SMALL).fit(frame, 5 + 10.0 * (years - 2010))
    assert model.predict(frame.assign(year=2024)) == pytest.approx(135, abs=5)


@pytest.mark.slow
@pytest.mark.backend("jax")
@pytest.mark.parametrize("rows, strength", [(30, 0), (90, 2)])
def test_the_probabilities_of_a_small_table_are_calibrated(rows, strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows + 4000, 5))
    y = rng.random(len(x)) < 1 / (1 + np.exp(-strength * x[:, 1:3].sum(axis=1) / 2**0.5))
    found = DynamicClassifier(0, random_state=0).fit(x[:rows], y[:rows]).predict_proba(x[rows:])
    shares = log_loss(y[rows:], np.full(4000, y[:rows].mean()))
    assert log_loss(y[rows:], found) < shares + (-0.1 if strength else 0.01)
    if strength:
        logits = np.diff(np.log(found))
        assert 0.7 < LogisticRegression().fit(logits, y[rows:]).coef_.item() < 1.6


@pytest.mark.slow
@pytest.mark.backend("jax")
def test_a_regressor_finds_no_rule_in_a_little_noise():
    x, y = np.split(np.random.default_rng(0).normal(size=(1060, 6)), [5], axis=1)
    assert DynamicRegressor(**SMALL).fit(x[:60], y[:60, 0]).predict(x[60:]).std() < 0.25


@pytest.mark.slow
@compiled
def test_a_fit_leaves_no_graph_behind():
    import tensorflow as tf

    def graphs():
        gc.collect()
        return sum(issubclass(type(each), tf.Graph) for each in gc.get_objects())

    before = graphs()
    DynamicRegressor("store", **UNVALIDATED | {"max_epochs": 1}).fit(*sales())
    assert graphs() == before
    tf.function(lambda x: tf.nn.silu(x))(tf.ones(1))  # as this does
    assert graphs() > before
