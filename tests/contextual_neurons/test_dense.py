"""`ContextualDense` against the oracle."""

import itertools
import math
from importlib import metadata

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import contextual_neurons as cn

from . import oracle
from .helpers import (
    FUNCTIONS,
    STOPS,
    WeakestFirst,
    gradients,
    grouped_layer,
    in_turn,
    normal,
    saved_order,
    values,
)

SHAPES = {
    "even groups": (12, 5, {"num_groups": 4}),
    "ragged groups": (13, 5, {"num_groups": 5, "window": 2}),
    "more groups than inputs": (5, 6, {"num_groups": 9, "window": 2}),
    "window above the groups": (9, 3, {"num_groups": 3, "window": 8}),
    "ragged blocks": (11, 7, {"num_groups": 4, "window": 2, "block": 3}),
    "wide ragged blocks": (23, 19, {"num_groups": 7, "window": 2, "block": 8}),
    "block above the units": (16, 12, {"num_groups": 4, "block": 100}),
}


def replay_orders(layer, samples):
    """Returns the orders of the layer's next call, and a function that makes it draw them again."""
    if layer.attention != "rdfa":
        return saved_order(layer), lambda: None
    state = values(layer.seed_generator.state)
    orders = values(layer._places(samples)).argsort(axis=1)
    layer.seed_generator.state.assign(state)
    return (
        lambda block, sample: orders[block, :, sample],
        lambda: layer.seed_generator.state.assign(state),
    )


def check_against_oracle(layer, x, **arguments):
    delta = normal(len(x), layer.units, seed=3)
    order, rewind = replay_orders(layer, len(x))
    expected = oracle.run(x, values(layer.kernel), delta, order=order, **arguments)
    outputs, x_gradient, kernel_gradient, bias_gradient, *rest = gradients(layer, x, delta)
    assert_allclose(outputs, expected.phi + values(layer.bias), atol=1e-12)
    assert_allclose(x_gradient, expected.input_gradient, atol=1e-12)
    assert_allclose(kernel_gradient, expected.kernel_gradient, atol=1e-12)
    assert_allclose(bias_gradient, delta.sum(axis=0), atol=1e-12)
    for contribution_gradient in rest:
        assert_allclose(contribution_gradient, expected.contribution_gradient, atol=1e-12)
    rewind()
    assert_allclose(cn.activity(layer, x).iloc[0], [expected.read, expected.final], atol=1e-12)
    return expected


@pytest.mark.parametrize(
    ("attention", "shape", "stop"),
    [
        pytest.param(*case, marks=() if "ragged" in case[1] else pytest.mark.slow)
        for case in in_turn(FUNCTIONS, SHAPES, STOPS)
    ],
)
def test_outputs_gradients_and_activity(attention, stop, shape):
    inputs, units, arguments = SHAPES[shape]
    threshold = 0.1 if stop == "signed" and "block" in arguments else 0.5
    arguments = {**arguments, "attention": attention, "stop": stop, "threshold": threshold}
    layer = grouped_layer(inputs, units, **arguments)
    expected = check_against_oracle(layer, normal(9, inputs), **arguments)
    if shape != "window above the groups":
        assert expected.read < 0.999, "the case should stop early somewhere"


@given(
    inputs=st.integers(1, 20),
    units=st.integers(1, 18),
    arguments=st.fixed_dictionaries(
        {
            "attention": st.sampled_from(FUNCTIONS),
            "stop": st.sampled_from(STOPS),
            "num_groups": st.integers(1, 12),
            "window": st.integers(1, 5),
            "block": st.sampled_from([1, 2, 5, 8, 16]),
            "threshold": st.sampled_from([0.0, 0.25, 0.5, 1.0, math.inf]),
        }
    ),
)
@pytest.mark.slow
@pytest.mark.backend("tensorflow", "torch")
def test_tied_weights_and_sums_exactly_at_the_threshold(inputs, units, arguments):
    kernel = np.round(2 * normal(inputs, units, seed=1)) / 4
    layer = grouped_layer(inputs, units, kernel=kernel, **arguments)
    check_against_oracle(layer, np.round(normal(5, inputs)), **arguments)


def test_ties_go_by_index_and_the_first_groups_take_the_remainder():
    kernel = np.array([[1.0, -1, 3, 1, -1, 1, 0]]).T
    assert grouped_layer(7, 1, kernel=kernel, num_groups=3).grouping.T.tolist() == [
        [0, 0, 0, 1, 1, 2, 2]
    ]


@pytest.mark.parametrize(
    ("attention", "block", "trainable"), in_turn(FUNCTIONS, [1, 12], [False, True])
)
@pytest.mark.slow
def test_contributions(trainable, attention, block):
    z = [1.5, -0.7, 0.0, 0.3]
    arguments = {"attention": attention, "num_groups": 4, "window": 2, "block": block}
    layer = grouped_layer(10, 14, contribution="trainable" if trainable else z, **arguments)
    if trainable:
        layer.contribution_weights.assign(np.array(z))
    assert len(layer.trainable_weights) == 2 + trainable
    check_against_oracle(layer, normal(6, 10), contribution=z, **arguments)


def test_contributions_beyond_the_inputs_are_unused():
    layer = grouped_layer(2, 3, num_groups=3, contribution=np.array([2, 3, 4]))
    check_against_oracle(layer, normal(6, 2), num_groups=3, contribution=[2, 3])


def test_a_users_function():
    layer = grouped_layer(11, 4, attention=WeakestFirst(skip=2), num_groups=5, threshold=0.2)
    assert values(layer.orders).tolist() == [[4, 3, 2, 1, 0]] * 4
    steps = [[2], [0], [2, 3, 4]]
    check_against_oracle(layer, normal(9, 11), num_groups=5, threshold=0.2, steps=steps)


@pytest.mark.parametrize("block", [1, 8])
def test_an_unused_connection_gets_exactly_zero_and_passes_nothing_back(block):
    arguments = {"attention": "cfa", "threshold": 0.3, "block": block}
    layer = grouped_layer(30, 8, dtype="float32", **arguments)
    x = normal(1, 30)
    used = oracle.run(x, values(layer.kernel), **arguments).used[0]
    _, x_gradient, kernel_gradient, _ = gradients(layer, x, normal(1, 8, seed=3))
    assert not used.any(axis=1).all()
    assert_array_equal(kernel_gradient != 0, used)
    assert_array_equal(x_gradient[0] != 0, used.any(axis=1))


@pytest.mark.parametrize(
    "arguments",
    [{"attention": name, "num_groups": 1} for name in FUNCTIONS]
    + [{"threshold": math.inf}, {"attention": "ocfa", "window": 7}],
)
@pytest.mark.slow
def test_one_group_or_one_full_step_is_dense(arguments):
    assert_is_dense(grouped_layer(9, 4, activation="tanh", **arguments))


@pytest.mark.parametrize("block", [1, 8])
def test_it_is_dense_until_its_first_regroup(block):
    layer = cn.ContextualDense(
        9, "tanh", attention="rdfa", contribution=[2] * 7, block=block, dtype="float64"
    )
    layer.build((None, 9))
    assert layer.grouping is None
    assert_is_dense(layer)


def assert_is_dense(layer):
    dense = keras.layers.Dense(layer.units, "tanh", dtype="float64")
    dense.build((None, 9))
    dense.set_weights(layer.get_weights()[:2])
    x, delta = normal(6, 9), normal(6, layer.units, seed=3)
    for ours, theirs in zip(gradients(layer, x, delta), gradients(dense, x, delta), strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("block", [1, 8])
def test_middle_axes_are_samples(block):
    layer = grouped_layer(9, 8, block=block)
    x = normal(2, 3, 4, 9)
    assert_allclose(values(layer(x)), values(layer(x.reshape(-1, 9))).reshape(2, 3, 4, 8))


def test_prdfa_draws_an_order_per_neuron_from_its_seed():
    first, again, other = (
        values(grouped_layer(9, 20, attention="prdfa", seed=seed).orders) for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).any()
    assert len({tuple(order) for order in first}) > 15


def test_rdfa_draws_uniformly_for_each_neuron_sample_and_call():
    # No sum passes, so the output is the weight of whichever input came last.
    kernel = np.array([[3.0, 3], [2, 2], [1, 1]])
    layer = grouped_layer(3, 2, kernel=kernel, attention="rdfa", threshold=9, use_bias=False)
    draws = np.hstack([values(layer(np.ones((1500, 3)))) for _ in range(2)])
    counts = [(draws == row).all(axis=1).sum() for row in itertools.product([1, 2, 3], repeat=4)]
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize(
    ("block", "attention"), [(1, "rdfa"), (7, "sigma_if"), (8, "sigma_if"), (8, "rdfa")]
)
@pytest.mark.slow
def test_no_tensor_nears_batch_by_inputs_by_units(block, attention):
    import tensorflow as tf

    layer = grouped_layer(160, 96, dtype="float32", block=block, attention=attention)

    @tf.function(autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = layer(x, training=True)
        return tape.gradient(outputs, [x, *layer.trainable_weights])

    graph = step.get_concrete_function(tf.TensorSpec((128, 160))).graph
    shapes = [tensor.shape for op in graph.get_operations() for tensor in op.outputs]
    assert max(shape.num_elements() or 0 for shape in shapes) < 128 * 160 * 96 / 7


class Returns(cn.AttentionFunction):
    def __init__(self, steps, groups=(0, 1, 2)):
        self.steps, self.groups = steps, groups

    def bounds(self, num_groups):
        return self.steps

    def order(self, num_groups, rng):
        return self.groups


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"units": 0}, "units=0"),
        ({"attention": "sigma-if"}, "one of .*'sigma_if'.*attention='sigma-if'"),
        ({"attention": WeakestFirst}, "AttentionFunction instance"),
        ({"attention": WeakestFirst(1), "window": 2}, "window=2"),
        ({"attention": Returns([])}, "one or more integer pairs"),
        ({"attention": Returns([(0, 4)])}, r"upper <= 3. Received: \[\(0, 4\)\]"),
        ({"attention": Returns([(1, 1)])}, "lower < upper"),
        ({"attention": Returns([(0, 1.5)])}, "integer pairs"),
        ({"attention": Returns([0, 1])}, "integer pairs"),
        ({"attention": Returns([(0, 1)], [0, 0, 1])}, "each group from 0 to 2 once"),
        ({"num_groups": 2.5}, "num_groups=2.5"),
        ({"window": 0}, "window=0"),
        ({"block": True}, "block=True"),
        ({"regroup_every": 0}, "regroup_every=0"),
        ({"threshold": -0.1}, "cannot be negative"),
        ({"threshold": math.nan}, "threshold=nan"),
        ({"threshold": "0.6"}, "must be a number"),
        ({"stop": "abs"}, "stop='abs'"),
        ({"contribution": [1, 2]}, "each of the 7 groups"),
        ({"contribution": "learned"}, "contribution='learned'"),
        ({"contribution": 0.5}, "contribution=0.5"),
        ({"contribution": [math.nan] * 7}, "contribution="),
        ({"seed": -1}, "seed=-1"),
        ({"lora_rank": 2}, "does not support `lora_rank`"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        cn.ContextualDense(**{"units": 2, **arguments}).build((None, 3))


def test_bad_calls():
    with pytest.raises(ValueError, match="needs a built layer"):
        cn.ContextualDense(2).regroup()
    with pytest.raises(ValueError, match="known size"):
        cn.ContextualDense(2)(keras.Input((None,)))
    with pytest.raises(ValueError, match="one tensor|expects 1 input"):
        cn.ContextualDense(2)([keras.Input((3,)), keras.Input((2,))])
    with pytest.raises(ValueError, match="axis -1"):
        grouped_layer(3, 2)(normal(2, 6))


def test_the_package_has_the_distributions_version():
    assert cn.__version__ == metadata.version("dynamic-kernels")
