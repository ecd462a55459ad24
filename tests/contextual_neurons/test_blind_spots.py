"""Rules that are even, or that need two inputs at once, with the defaults."""

import keras
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import contextual_neurons as cn

pytestmark = pytest.mark.slow

RULES = {
    "xor": lambda x: x[:, 0] * x[:, 1] > 0,
    "disc": lambda x: np.hypot(x[:, 0], x[:, 1]) < 0.8,
    "band": lambda x: abs(x[:, 0]) < 0.5,
    "slanted band": lambda x: abs(x.sum(axis=1)) < 0.4 * x.shape[1] ** 0.5,
}


def sample(rule, inputs, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (1800, inputs)).astype("float32")
    return x[:800], RULES[rule](x[:800]), x[800:], RULES[rule](x[800:])


@pytest.mark.parametrize("inputs", [2, 6, 10])
@pytest.mark.parametrize("rule", RULES)
def test_the_classifier_learns_it(rule, inputs):
    for seed in range(3):
        *training, x, y = sample(rule, inputs, seed)
        assert cn.ContextualMLPClassifier(random_state=seed).fit(*training).score(x, y) > 0.9


def test_the_classifier_gives_up_only_the_groups_that_cost_accuracy():
    *training, x, _ = sample("band", 10)
    classifier = cn.ContextualMLPClassifier(random_state=0).fit(*training)
    assert classifier.num_groups_ == 7 and classifier.activity(x).read.item() < 0.8
    assert classifier.fit(*sample("xor", 2)[:2]).num_groups_ == 1
    assert classifier.set_params(num_groups=2).fit(*sample("xor", 2)[:2]).num_groups_ == 2


def test_the_classifier_finds_a_rare_class():
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    y = np.hypot(*x.T) < 0.22
    found = cn.ContextualMLPClassifier(random_state=0).fit(x[:1500], y[:1500]).predict(x[1500:])
    assert y.mean() < 0.05 and found[y[1500:]].mean() > 0.5 and found.mean() < 0.1


def test_a_narrow_layer_regroups_if_its_scan_is_set():
    model = keras.Sequential([keras.Input((2,)), layer := cn.ContextualDense(1, threshold=0.3)])
    model.compile("sgd", "mse")
    model.fit(*sample("xor", 2)[:2], batch_size=200, verbose=0)
    assert layer.grouping is not None


def test_a_failed_fit_leaves_the_classifier_unfitted():
    x, y, *_ = sample("band", 2)
    classifier = cn.ContextualMLPClassifier(max_iter=2).fit(x, y)
    with pytest.raises(ValueError, match="one class"):
        classifier.fit(x[:, :1], np.ones(len(x)))
    with pytest.raises(NotFittedError):
        check_is_fitted(classifier)


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize("inputs", [2, 8])
def test_a_layer_learns_xor(inputs):
    x, y, new, truth = sample("xor", inputs)
    layer = cn.ContextualDense.from_config(cn.ContextualDense(32, "tanh").get_config())
    model = keras.Sequential([layer, keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", steps_per_execution=25)
    model.fit(np.tile(x, (40, 1)), np.tile(y, 40), verbose=0)
    assert np.mean((model(new).numpy()[:, 0] > 0.5) == truth) > 0.9
    assert (layer.grouping is None) == (inputs == 2)
