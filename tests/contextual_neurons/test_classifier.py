import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, minmax_scale
from sklearn.utils.estimator_checks import check_estimator

import contextual_neurons as cn

from . import oracle
from .helpers import FUNCTIONS, STOPS, WeakestFirst, normal, values

X, Y = load_wine(return_X_y=True)
SCALED = minmax_scale(X, (-1, 1))


def classifier(**arguments):
    return cn.ContextualMLPClassifier(**{"random_state": 0, "max_iter": 60, **arguments})


@pytest.mark.parametrize("arguments", [{}, {"attention": "rdfa", "contextual_output": True}])
@pytest.mark.slow
def test_check_estimator(arguments):
    check_estimator(cn.ContextualMLPClassifier(**arguments), on_skip=None)


def test_in_a_pipeline_under_grid_search():
    pipeline = make_pipeline(MinMaxScaler((-1, 1)), classifier())
    grid = {"contextualmlpclassifier__attention": ["sigma_if", "cfa"]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, np.array(["a", "b", "c"])[Y])
    assert search.best_score_ > 0.9
    assert set(search.predict(X)) == {"a", "b", "c"}


def train_by_oracle(start, x, y, epochs, **scan):
    """Online GBP in float64 from the weights of `start`, regrouping at each epoch but the first."""
    kernels = [kernel.astype(np.float64) for kernel in start.coefs_]
    biases = [bias.astype(np.float64) for bias in start.intercepts_]
    orders = [layer.orders for layer in start._layers]

    def run(number, inputs, delta=None):
        contextual = epoch > 0 and (number == 0 or start.contextual_output)
        grouping = {"grouped_by": grouped_by[number], "order": lambda unit, _: orders[number][unit]}
        arguments = {**scan, **grouping} if contextual else {"num_groups": 1}
        return oracle.run(inputs, kernels[number], delta, **arguments)

    losses = np.zeros(epochs)
    for epoch in range(epochs):
        grouped_by = [kernel.copy() for kernel in kernels]
        for row, label in zip(x[:, None], y, strict=True):
            hidden = np.tanh((run(0, row).phi + biases[0]) / 2)
            outputs = np.tanh((run(1, hidden).phi + biases[1]) / 2)
            error = outputs - np.where(start.classes_ == label, 1, -1)
            losses[epoch] += (error**2).sum() / 2 / len(x)
            top = run(1, hidden, top_delta := error * (1 - outputs**2) / 2)
            bottom = run(0, row, bottom_delta := top.input_gradient * (1 - hidden**2) / 2)
            for number, result, delta in [(0, bottom, bottom_delta), (1, top, top_delta)]:
                kernels[number] -= 0.05 * result.kernel_gradient
                biases[number] -= 0.05 * delta[0] * start.use_bias
    return kernels + biases, losses


@pytest.mark.parametrize(
    ("attention", "stop", "classes", "network"),
    [(name, stop, 3, {"hidden_units": 4}) for name in FUNCTIONS[:-1] for stop in STOPS]
    + [
        ("prdfa", "absolute", 18, {"hidden_units": 17, "contextual_output": True, "use_bias": True})
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_training_is_online_gbp(attention, stop, classes, network):
    x, y = normal(18, 7), np.arange(18) % classes
    scan = {"attention": attention, "stop": stop, "num_groups": 5, "window": 2, "threshold": 0.4}
    arguments = {**scan, **network, "max_iter": 3, "regroup_every": 1, "shuffle": False}
    start = classifier(**arguments, learning_rate=1e-30).fit(x, y)
    trained = classifier(**arguments).fit(x, y)
    weights, losses = train_by_oracle(start, x, y, 3, **scan)
    for ours, expected in zip(trained.coefs_ + trained.intercepts_, weights, strict=True):
        assert_allclose(ours, expected, atol=1e-5)
    assert_allclose(trained.loss_curve_, losses, rtol=1e-5)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"attention": "cfa", "stop": "signed", "num_groups": 40},
        {"attention": "ocfa", "window": 3, "use_bias": True, "hidden_units": 20},
        {"attention": "prdfa", "contextual_output": True},
        {"attention": WeakestFirst(skip=2)},
    ],
)
@pytest.mark.slow
def test_to_keras_agrees(arguments):
    fitted = classifier(**arguments).fit(SCALED, Y)
    model = fitted.to_keras()
    x = np.vstack([SCALED, 30 * SCALED])  # the second half saturates the sigmoid
    assert_allclose(values(model(x)), fitted.decision_function(x), atol=1e-5)
    ours, theirs = cn.activity(fitted, SCALED), cn.activity(model, SCALED)
    assert list(ours.index) == list(theirs.index)
    assert_allclose(ours, theirs)
    assert ours.read.max() < 1


def test_the_keras_model_can_be_saved(tmp_path):
    fitted = classifier(attention="prdfa").fit(SCALED, Y)
    fitted.to_keras().save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(values(loaded(SCALED)), fitted.decision_function(SCALED), atol=1e-5)


def test_rdfa_draws_every_order_equally_often():
    # One neuron never stops, so it ends on one of the six pairs of its four inputs.
    fitted = classifier(
        hidden_units=1, attention="rdfa", window=2, threshold=np.inf, num_groups=4, use_bias=False
    )
    fitted.fit(SCALED[:, :4], Y == 0)
    fitted.coefs_[0][:, 0], fitted.coefs_[1][0] = [0.1, 0.2, 0.4, 0.8], [-1, 1]
    scores = fitted.decision_function(1 + 1e-4 * normal(3000, 4))
    sums = 2 * np.arctanh(2 * np.arctanh(scores))
    tenths, counts = np.unique(np.round(10 * sums), return_counts=True)
    assert tenths.tolist() == [3, 5, 6, 9, 10, 12]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_rdfa_agrees_with_keras_on_average():
    fitted = classifier(attention="rdfa", window=2).fit(SCALED, Y)
    x = np.tile(SCALED, (10, 1)) + 1e-4 * normal(1780, 13)
    assert fitted.score(SCALED, Y) > 0.9
    assert_allclose(
        fitted.activity(x), cn.activity(fitted.to_keras(), x, batch_size=1780), atol=0.01
    )


def test_training_stops_once_the_loss_settles_but_not_before_a_regroup():
    assert classifier(max_iter=300, tol=None).fit(SCALED, Y).n_iter_ == 300
    settled = classifier(max_iter=300, tol=1.0, regroup_every=100).fit(SCALED, Y)
    assert settled.n_iter_ == len(settled.loss_curve_) == 175
    assert settled.activity(SCALED).read.item() < 0.6


def test_the_seed_decides_the_network():
    first, again, other = (classifier(random_state=s).fit(SCALED, Y).coefs_[0] for s in (0, 0, 1))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("max_iter", [1, 2, 25, 26])
def test_a_short_fit_regroups_with_time_to_recover(max_iter):
    fitted = classifier(max_iter=max_iter).fit(SCALED, Y)
    halfway = classifier(max_iter=max_iter, regroup_every=max(max_iter // 2, 1)).fit(SCALED, Y)
    assert_array_equal(fitted.coefs_[0], halfway.coefs_[0])
    assert fitted.activity(SCALED).read.item() < 1
    ordinary = classifier(max_iter=max_iter, regroup_every=None).fit(SCALED, Y)
    assert ordinary.activity(SCALED).read.item() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hidden_units": 0}, "hidden_units=0"),
        ({"learning_rate": -1}, "learning_rate=-1"),
        ({"tol": "low"}, "tol='low'"),
        ({"regroup_every": 0}, "regroup_every=0"),
        ({"attention": "nope"}, "attention='nope'"),
        ({"num_groups": 33}, "at most 32 groups"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        classifier(**arguments).fit(normal(8, 40), [0, 1] * 4)


def test_bad_float32_rows_are_refused_like_any_others():
    x = SCALED.astype(np.float32)
    with pytest.raises(NotFittedError):
        classifier().to_keras()
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        classifier().fit(x, Y[1:])
    fitted = classifier().fit(np.asfortranarray(x), Y)
    with pytest.raises(ValueError, match="12 features"):
        fitted.predict(x[:, 1:])
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(x * np.float32("nan"))
