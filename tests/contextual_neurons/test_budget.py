"""`target_read`: the layer finds the threshold at which it reads that share."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import contextual_neurons as cn

from . import oracle
from .helpers import (
    COMPILES,
    FUNCTIONS,
    STOPS,
    WeakestFirst,
    grouped_layer,
    in_turn,
    normal,
    saved_order,
    values,
)


def read(layer, x):
    return cn.activity(layer, x).read.item()


def steered(x, units=12, **arguments):
    layer = grouped_layer(
        x.shape[-1], units, **{"dtype": "float32", "target_read": 0.5, **arguments}
    )
    layer(x, training=True)
    return layer


@pytest.mark.parametrize(("attention", "stop", "block"), in_turn(FUNCTIONS, STOPS, [1, 8]))
@pytest.mark.slow
def test_one_step_meets_the_budget_on_its_batch(attention, stop, block):
    scale = 1e-3 if block == 1 else 1e3
    arguments = {"attention": attention, "stop": stop, "block": block, "window": 2}
    x = scale * normal(1000 if attention == "rdfa" else 100, 10)  # groups of unequal size
    layer = steered(x, target_read=0.6, **arguments)
    if attention == "rdfa":
        assert read(layer, x) == pytest.approx(0.6, abs=0.02)
        return
    expected = oracle.run(
        x, values(layer.kernel), threshold=layer.threshold, order=saved_order(layer), **arguments
    )
    assert expected.read == pytest.approx(0.6, abs=0.01)
    assert_allclose(values(layer(x)), expected.phi + values(layer.bias), atol=1e-5 * max(scale, 1))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
@pytest.mark.slow
def test_other_precisions(policy):
    x = 20 * normal(200, 21)
    assert read(steered(x, dtype=policy), x) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("target", [1 / 7, 1.0])
@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.slow
def test_the_least_and_the_whole(stop, target):
    x = normal(100, 21)
    layer = steered(x, target_read=target, stop=stop)
    assert read(layer, x) == pytest.approx(target, abs=1e-3)
    assert stop == "signed" or layer.threshold >= 0


@pytest.mark.slow
def test_batches_of_one_sample_give_no_bias():
    # Their scales differ so much that the mean of their own thresholds would be far too high.
    x = normal(48, 21) * np.resize([0.1, 1, 10], (48, 1))
    layer = steered(x[:1], target_read=0.3)
    for row in x[1:]:
        layer(row[None], training=True)
    assert read(layer, x) == pytest.approx(0.3, abs=0.02)


@pytest.mark.slow
def test_it_follows_a_change_of_scale():
    x = normal(100, 21)
    layer = steered(x)
    for _ in range(12):
        layer(20 * x, training=True)
    assert read(layer, 20 * x) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("jit_compile", "block", "scale"), [(False, 16, 1), (COMPILES, 1, 20)])
@pytest.mark.slow
def test_a_short_fit_meets_the_budget_on_new_data(jit_compile, block, scale):
    layer = cn.ContextualDense(32, "tanh", target_read=0.4, block=block)
    model = keras.Sequential([keras.Input((28,)), layer, keras.layers.Dense(1)])
    model.compile("adam", "mse", jit_compile=jit_compile)
    x = scale * normal(160, 28)
    model.fit(x, x[:, 0], batch_size=8, verbose=0)
    assert read(model, scale * normal(500, 28, seed=5)) == pytest.approx(0.4, abs=0.03)


@pytest.mark.slow
def test_padding_counts_neither_for_the_budget_nor_in_activity():
    x = normal(30, 8, 21)
    x[:, 3:] = 0
    layer = grouped_layer(21, 12, dtype="float32", target_read=0.5)
    model = keras.Sequential([keras.Input((8, 21)), keras.layers.Masking(), layer])
    model(x, training=True)
    assert layer.threshold == pytest.approx(steered(x[:, :3]).threshold, rel=1e-3)
    assert read(model, x) == pytest.approx(read(layer, x[:, :3]))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_a_convolution_counts_the_patches_that_hold_more_than_padding():
    x = normal(30, 9, 7)
    x[:, 3:] = 0
    layer = cn.ContextualConv1D(6, 3, padding="causal", target_read=0.5)
    model = keras.Sequential([keras.Input((9, 7)), keras.layers.Masking(), layer])
    layer.regroup()
    model(x, training=True)
    assert read(model, x) == pytest.approx(read(layer, x[:, :5]))
    assert read(model, x) == pytest.approx(0.5, abs=0.01)


def test_only_sound_training_samples_move_the_threshold():
    layer = steered(x := normal(50, 21), regroup_every=None)
    before = layer.get_weights()
    layer(9 * x)
    layer(9 * x, training=False)
    layer(x[:0], training=True)
    layer(x * np.nan, training=True)
    layer(9 * x, training=True, mask=np.zeros(50, bool))
    layer.trainable = False
    layer(9 * x, training=True)
    for old, new in zip(before, layer.get_weights(), strict=True):
        assert_array_equal(old, new)


@pytest.mark.slow
def test_the_threshold_is_saved_and_the_other_weights_keep_their_places(tmp_path):
    layer = steered(x := normal(50, 21))
    keras.Sequential([keras.Input((21,)), layer]).save(tmp_path / "model.keras")
    (loaded,) = keras.saving.load_model(tmp_path / "model.keras").layers
    assert (loaded.target_read, loaded.threshold) == (0.5, layer.threshold)
    assert_array_equal(values(loaded(2 * x, training=True)), values(layer(2 * x, training=True)))

    fixed = grouped_layer(21, 12, dtype="float32", threshold=layer.threshold)
    fixed.set_weights(layer.get_weights()[:-2])
    assert_array_equal(values(fixed(x)), values(layer(x)))


def test_a_threshold_that_is_assigned_is_in_force():
    layer = steered(x := normal(50, 21))
    layer.threshold = 0
    assert (layer.threshold, read(layer, x)) == (0, pytest.approx(1 / 7))


def test_activity_warns_of_a_budget_that_was_never_trained_for():
    with pytest.warns(UserWarning, match="does not follow target_read=0.5 yet"):
        cn.activity(grouped_layer(21, 3, target_read=0.5), normal(4, 21))


class FirstTwo(cn.AttentionFunction):
    def bounds(self, num_groups):
        return [(0, 1), (0, 2)]


def test_groups_that_are_read_twice_or_never():
    x = normal(100, 21)
    for attention, target in ((WeakestFirst(skip=2), 0.5), (FirstTwo(), 0.2)):
        layer = steered(x, attention=attention, target_read=target)
        assert read(layer, x) == pytest.approx(target, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target_read": 0.15}, r"at least 0\.157, .* target_read=0.15"),  # 10 of 64
        ({"target_read": 0.3, "attention": "cfa", "window": 3}, r"at least 0\.438"),
        ({"target_read": 0.1, "attention": "rdfa"}, r"at least 0\.143"),
        ({"target_read": 0.5, "attention": FirstTwo()}, r"at most 0\.296"),
        ({"target_read": 0.3, "threshold": 0.6}, "not both"),
        *(({"target_read": bad}, "must be a share") for bad in (0, 30, True, "0.3", np.nan)),
    ],
)
def test_bad_budgets(arguments, message):
    with pytest.raises(ValueError, match=message):
        cn.ContextualDense(2, **arguments).build((None, 64))


@pytest.mark.slow
@pytest.mark.backend("torch")
def test_the_digits_example(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "digits.py"))
    settings = example["train"].__globals__
    ours = {"ours": settings["MODELS"]["target_read=0.3"]}
    settings.update(EPOCHS=2, SEEDS=[0], MODELS=ours, BUDGETS=[0.6], SCALES=[20], BLOCKS=[16])
    example["compare_models"](tmp_path)
    example["meet_budgets"]()
    assert (tmp_path / "digits.png").exists()
    assert float(capsys.readouterr().out.split()[-2]) < 3
