import random

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from dynamic_kernels.sklearn import DynamicClassifier, DynamicRegressor

SMALL = {"members": 2, "units": 16, "max_epochs": 4, "random_state": 0}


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
def test_random_state_alone_decides_and_rows_of_weight_zero_do_not_count(fitted):
    (frame, y), state = sales(), random.getstate()
    again = clone(fitted).fit(frame, np.where(np.arange(600) < 500, y, 0), np.arange(600) < 500)
    np.testing.assert_array_equal(again.predict(frame), fitted.predict(frame))
    assert random.getstate() == state


@pytest.mark.slow
def test_weights_tip_a_classifier_which_stops_early_on_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 3)), rng.choice(["no", "yes"], 2000)
    model = DynamicClassifier(0, **SMALL | {"max_epochs": 30})
    model.fit(x, y, sample_weight=np.where(y == "yes", 4, 1))
    assert len(model.validation_losses_) < 30
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(0.8, abs=0.04)
    assert set(model.predict(x)) == {"yes"}


@pytest.mark.slow
def test_a_parallel_search_over_a_pipeline_keeps_the_classes_type():
    frame, y = sales()
    pipeline = make_pipeline(FunctionTransformer(), DynamicClassifier("store", **SMALL, depth=1))
    grid = {"dynamicclassifier__learning_rate": [0.02]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2, error_score="raise")
    search.fit(frame, pd.Series(y > 1e9, dtype="boolean"))
    assert search.best_score_ > 0.85
    assert search.predict(frame).dtype == bool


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
def test_refusals(options, y, message):
    with pytest.raises(ValueError, match=message):
        DynamicRegressor(**options).fit(sales()[0], np.full(600, y))
