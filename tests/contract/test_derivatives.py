"""A layer with default arguments is an ordinary differentiable function."""

import keras
import numpy as np
import pytest
from keras import ops
from scipy import optimize

import dynamic_kernels as dk

from ..dynamic_kernels.autodiff import (
    compiled,
    differences,
    gradient,
    tensor,
    with_weights,
)
from ..dynamic_kernels.helpers import MODES, assert_close, model_of, normal
from .cases import CASES, STEERED, build, every_function, inputs_for, ready

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_float64(wide_numbers):
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")


def loss_along_directions(name, **options):
    """A function of a number per weight and input, which moves that along a random direction."""
    model = ready(build(name, **options))
    x = [part.astype("float64") for part in inputs_for(name, 3)]
    ids = [tensor(x.pop())] if CASES[name].takes_ids else []
    start = [*(weight.numpy() for weight in model.trainable_weights), *x]
    directions = [normal(*each.shape, seed=7, dtype="float64") for each in start]

    def loss(steps):
        moved = [
            tensor(each) + steps[index] * tensor(direction)
            for index, (each, direction) in enumerate(zip(start, directions, strict=True))
        ]
        return ops.sum(ops.sin(with_weights(model, moved[: -len(x)], moved[-len(x) :] + ids)))

    return loss, np.zeros(len(start))


def modes(name):
    """Both for each class, and one for each of its variants."""
    return [MODES[STEERED.index(name) % 2]] if "-" in name else MODES


@pytest.mark.parametrize(
    "name, options",
    [pytest.param(name, {}, id=name) for name in CASES if name not in STEERED]
    + [pytest.param(name, {"mode": m}, id=f"{name}-{m}") for name in STEERED for m in modes(name)],
)
def test_the_gradient_of_every_weight_and_input_is_the_true_one(name, options):
    loss, origin = loss_along_directions(name, **options)
    value = compiled(loss)
    expected = differences(lambda: value(tensor(origin)), origin)
    assert np.abs(expected).max() > 0.01
    assert_close(compiled(lambda at: gradient(loss, at))(tensor(origin)), expected, 1e-6)


def in_reverse_mode(loss, origin):
    """A direction, the gradient, and the Hessian's product with that direction."""
    along = tensor(normal(len(origin), dtype="float64"))

    def both(at):
        return gradient(loss, at), gradient(lambda x: ops.sum(gradient(loss, x) * along), at)

    return along, *compiled(both)(tensor(origin))


@pytest.mark.backend("jax")
@every_function
def test_jaxs_transforms_agree_with_reverse_mode(name):
    import jax

    loss, origin = loss_along_directions(name)
    along, slopes, bend = in_reverse_mode(loss, origin)

    @jax.jit
    def transformed(at):
        batched = jax.vmap(loss)(ops.stack([at, along]))[1] - loss(along)
        forward = jax.jvp(loss, [at], [along])[1], jax.jacfwd(loss)(at)
        return *forward, jax.hessian(loss)(at) @ along, batched

    assert_close(transformed(tensor(origin)), (slopes @ along, slopes, bend, np.zeros(())), 1e-9)


@pytest.mark.backend("torch")
@every_function
def test_torchs_transforms_agree_with_reverse_mode(name):
    from torch import func

    loss, origin = loss_along_directions(name)
    along, slopes, bend = in_reverse_mode(loss, origin)
    at = tensor(origin)
    for transform in (func.grad, func.jacrev, func.jacfwd):
        assert_close(transform(loss)(at), slopes, 1e-9)
    assert_close(func.jvp(loss, (at,), (along,))[1], slopes @ along, 1e-9)
    assert_close(func.hessian(loss)(at) @ along, bend, 1e-9)
    assert_close(func.vmap(loss)(ops.stack([at, along]))[1], loss(along), 1e-9)


@pytest.mark.backend("tensorflow")
@every_function
def test_tensorflows_forward_mode_agrees_with_reverse_mode(name):
    import tensorflow as tf

    loss, origin = loss_along_directions(name)
    at, along = tensor(origin), tensor(normal(len(origin), dtype="float64"))
    with tf.autodiff.ForwardAccumulator(at, along) as accumulator:
        value = loss(at)
    assert_close(accumulator.jvp(value), ops.sum(gradient(loss, at) * along), 1e-9)


@pytest.mark.parametrize("mode", MODES)
def test_lbfgs_on_the_flattened_weights_finds_a_rule_that_needs_larger_factors(mode):
    x, c = normal(64, 3, dtype="float64"), normal(64, 2, dtype="float64")
    teacher, model = (
        model_of(dk.DynamicDense(2, mode=mode, rank=4), (3,), (2,), "float64") for _ in "ab"
    )
    teacher.layers[-1].u.assign(3 * normal(3, 4, dtype="float64"))
    y = ops.stop_gradient(ready(teacher)([x, c]))
    shapes = [tuple(weight.shape) for weight in model.trainable_weights]
    ends = np.cumsum([np.prod(shape) for shape in shapes]).tolist()

    def loss(flat):
        parts = zip([0, *ends], ends, shapes, strict=False)
        weights = [ops.reshape(flat[start:end], shape) for start, end, shape in parts]
        return ops.mean(ops.square(with_weights(model, weights, [tensor(x), tensor(c)]) - y))

    both = compiled(lambda flat: (loss(flat), gradient(loss, flat)))
    found = optimize.minimize(
        lambda flat: [ops.convert_to_numpy(each) for each in both(tensor(flat))],
        np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights]),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": 150},
    )
    assert found.fun < 1e-3 * np.var(ops.convert_to_numpy(y))
