"""Training in which no call says `training=True`, and the uses that must not pass for it."""

import functools
import importlib

import keras
import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal

import contextual_neurons as cn

from .helpers import COMPILES, gradients, normal, values

BACKEND = keras.backend.backend()
X, Y = (9 * normal(32, 12)).astype("float32"), normal(32, 6, seed=1).astype("float32")
STEPS = 4


class Model(keras.Model):
    def __init__(self, optimizer=None, passes=None, **arguments):
        super().__init__()
        self.passes = passes or {}
        self.layer = cn.ContextualDense(6, **{"num_groups": 3, "target_read": 0.6, **arguments})
        self(X)
        self.compile(optimizer or keras.optimizers.Adam(0.01), "mse", run_eagerly=True)
        self.optimizer.build(self.trainable_variables)

    def call(self, x):
        return self.layer(x, **self.passes)


def loss_of(outputs):
    return ops.mean(ops.square(ops.subtract(outputs, Y)))


def weight_gradients(model, x):
    if BACKEND == "torch":
        model.zero_grad()
        loss_of(model(x)).backward()
        return [weight.value.grad for weight in model.trainable_weights]
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = loss_of(model(x))
    return tape.gradient(loss, model.trainable_weights)


def stateless_step(model, weights, others, slots, x):
    import jax

    def loss(weights):
        outputs, new = model.stateless_call(weights, others, x)
        return loss_of(outputs), new

    found, others = jax.grad(loss, has_aux=True)(weights)
    weights, slots = model.optimizer.stateless_apply(slots, found, weights)
    return weights, others, slots


class OwnStep(Model):
    def train_step(self, *arguments):
        if BACKEND == "jax":
            state, (x, *_) = arguments
            return {}, (*stateless_step(self, *state[:3], x), state[3])
        self.optimizer.apply(weight_gradients(self, arguments[0][0]))
        return {}


def loop(model, steps=STEPS):
    if BACKEND != "jax":
        for _ in range(steps):
            model.optimizer.apply(weight_gradients(model, X))
        return model
    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
    step = importlib.import_module("jax").jit(functools.partial(stateless_step, model))
    for _ in range(steps):
        new = step(*([v.value for v in group] for group in groups), X)
        for variable, value in zip(sum(groups, []), sum(new, []), strict=True):
            variable.assign(value)
    return model


def fit(model, steps=STEPS):
    model.fit(X, Y, epochs=steps, shuffle=False, verbose=0)
    return model


def assert_trained(model):
    assert model.layer.grouping is not None
    assert values(model.layer.steps) == STEPS
    if model.layer.target_read:
        assert cn.activity(model, X).read.item() == pytest.approx(0.6, abs=0.03)


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (OwnStep, {"jit_compile": BACKEND == "jax"}),
        (Model, {"jit_compile": COMPILES}),
    ],
)
@pytest.mark.slow
def test_a_fit_regroups_and_meets_the_budget(kind, options):
    model = kind()
    model.compile(model.optimizer, "mse", **options)
    assert_trained(fit(model))
    state = model.get_weights()
    model.predict(3 * X, verbose=0)
    model.evaluate(3 * X, Y, verbose=0)
    assert_same(model.get_weights(), state)


def test_so_does_a_loop_and_the_users_constraint_still_holds():
    model = loop(Model(kernel_constraint="non_neg"))
    assert_trained(model)
    assert values(model.layer.kernel).min() == 0


@pytest.mark.slow
def test_so_does_loss_scaling():
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(0.01), 4.0)
    model = Model(optimizer, dtype="mixed_float16")
    model.compile(optimizer, "mse")
    assert_trained(fit(model))


@pytest.mark.backend("torch")
def test_so_does_a_torch_optimizer():
    import torch

    model, bystander = Model(), Model()
    optimizer, state = torch.optim.Adam(model.parameters(), 0.01), bystander.get_weights()
    # A step counts at the backward pass after it.
    for _ in range(STEPS + 1):
        weight_gradients(model, X)
        weight_gradients(bystander, X)
        with torch.no_grad():
            model(50 * X)
        optimizer.step()
    assert_trained(model)
    assert_same(bystander.get_weights(), state)


@pytest.mark.backend("tensorflow")
@pytest.mark.slow
def test_a_pass_that_is_traced_apart_from_the_optimizers_step():
    import tensorflow as tf

    def train(model):
        traced = tf.function(lambda x: weight_gradients(model, x), autograph=False)
        for _ in range(STEPS):
            model.optimizer.apply(traced(X))
        return model

    assert_trained(train(Model(target_read=None)))
    announcing = Model()
    announcing.passes = {"training": True}
    assert_trained(train(announcing))
    with pytest.raises(ValueError, match="training=True"):
        train(Model())


@pytest.mark.backend("tensorflow", "torch")
def test_a_step_that_was_announced_counts_once():
    model = Model()
    found = weight_gradients(model, X)
    model(X, training=True)
    model(3 * X)
    model.optimizer.apply(found)
    assert values(model.layer.steps) == 1


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.slow
def test_training_false_or_freezing_keeps_the_state(frozen):
    model = Model(passes={} if frozen else {"training": False})
    model.layer.trainable = not frozen
    state = model.layer.get_weights()[2:]
    outer = keras.Sequential([keras.Input((12,)), keras.layers.Dense(12), model])
    outer.compile("sgd", "mse", run_eagerly=True)
    outer.optimizer.build(outer.trainable_variables)
    loop(outer, 2)
    assert_same(model.layer.get_weights()[2:], state)


@pytest.mark.slow
def test_resumed_training_equals_uninterrupted(tmp_path):
    model, resumed = loop(Model(attention="rdfa"), 2), Model(attention="rdfa")
    model.save_weights(tmp_path / "model.weights.h5")
    resumed.load_weights(tmp_path / "model.weights.h5")
    assert_same(loop(resumed, 2).get_weights(), loop(model, 2).get_weights())


def jacobians(model, x):
    """Yields the Jacobian of the outputs in one row `x`, by each of the back end's transforms."""

    def row(x):
        return model(x[None])[0]

    if BACKEND == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = row(x)
        yield tape.jacobian(outputs, x)
        with tf.autodiff.ForwardAccumulator(x, tf.one_hot(0, len(x))) as accumulator:
            outputs = row(x)
        yield accumulator.jvp(outputs)[:, None]  # the first column
        return
    transforms = importlib.import_module("jax" if BACKEND == "jax" else "torch.func")
    quick = getattr(transforms, "jit", lambda function: function)
    yield quick(transforms.jacrev(row))(x)
    yield quick(transforms.vmap(transforms.jacfwd(row)))(x[None])[0]
    assert not values(quick(transforms.hessian(row))(x)).any()
    if BACKEND == "jax":

        def stateless(x, weights, others):
            outputs, others = model.stateless_call(weights, others, x[None])
            return outputs[0], others

        groups = model.trainable_variables, model.non_trainable_variables
        weights, others = ([v.value for v in group] for group in groups)
        for transform in (transforms.jacrev, transforms.jacfwd):
            found, new = transforms.jit(transform(stateless, has_aux=True))(x, weights, others)
            assert_same(new, others)
            yield found


@pytest.mark.slow
def test_gradients_of_the_inputs_change_nothing():
    model = loop(Model(regroup_every=1), 2)
    state, outputs = model.get_weights(), values(model(X))
    expected = gradients(model.layer, np.tile(X[0], (6, 1)), np.eye(6))[1]
    for found in map(values, jacobians(model, ops.convert_to_tensor(X[0]))):
        assert_allclose(found, expected[:, : found.shape[1]], atol=1e-6)
    assert_same([*model.get_weights(), values(model(X))], [*state, outputs])
