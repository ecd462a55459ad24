import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import dynamic_kernels as dk
from dynamic_kernels.orthogonal.constraint import Orthonormal
from dynamic_kernels.orthogonal.retraction import retract

from . import oracle
from .autodiff import BACKEND, tensor
from .helpers import MODES, assert_close, model_of, normal, weights_of
from .test_gradient import SHAPES, problem, step


def error_of(x):
    x = ops.convert_to_numpy(x).astype("float64")
    gram = x.T @ x if len(x) >= x.shape[1] else x @ x.T
    return np.abs(gram - np.eye(len(gram))).max()


def orthonormal(rows, columns):
    left, _, right = np.linalg.svd(normal(rows, columns), full_matrices=False)
    return left @ right


class Watch(keras.layers.Layer):
    """Keeps the largest error that any step has begun with, so that `fit` can run many at once."""

    def __init__(self, factors):
        super().__init__()
        self.factors = lambda: factors
        self.worst = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, y):
        for factor in map(ops.stop_gradient, self.factors()):
            tall = factor if factor.shape[0] >= factor.shape[1] else ops.transpose(factor)
            error = ops.abs(ops.transpose(tall) @ tall - ops.eye(tall.shape[1]))
            self.worst.assign(ops.maximum(self.worst, ops.max(error)))
        return y


def worst_error(optimizer, steps, widths=(12, 16, 1), rank=None, xla=False):
    """The largest error after any step, on a target that keeps the factors moving."""
    h, c = inputs = [keras.Input((widths[0],)), keras.Input((3,))]
    held = {} if isinstance(optimizer, dk.SVDAdam | dk.SVDSGD) else {"orthogonal": True}
    layers = [dk.DynamicDense(widths[1], "relu", rank=rank, **held)]
    layers.append(dk.DynamicDense(widths[2], mode="multiplicative", **held))
    y = layers[1]([layers[0]([h, c]), c])
    watch = Watch([factor for layer in layers for factor in (layer.u, layer.v)])
    model = keras.Model(inputs, watch(y))
    x, c = normal(16 * steps, widths[0]), normal(16 * steps, 3)
    y = x[:, 0] * c[:, 0] + x[:, 1] * np.sin(np.arange(len(x)) / 1600)
    many = {"steps_per_execution": 100, "jit_compile": xla} if BACKEND == "tensorflow" else {}
    model.compile(optimizer, "mae", **many)
    model.fit([x, c], y, batch_size=16, shuffle=False, verbose=0)
    assert all(np.isfinite(w).all() for w in model.get_weights())
    return float(watch.worst.numpy())


@pytest.mark.parametrize(
    "optimizer, limit",
    [(keras.optimizers.Adam, 0.01), (dk.SVDAdam, 0.1), (dk.SVDSGD, 0.1)],
)
@pytest.mark.slow
@pytest.mark.backend("tensorflow", "jax")
def test_the_promise_holds_through_thousands_of_steps(optimizer, limit):
    assert 0 < worst_error(optimizer(0.01), 2000) <= limit


@pytest.mark.parametrize("optimizer, limit", [(keras.optimizers.Adam, 0.01), (dk.SVDAdam, 0.1)])
@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.backend("jax")
def test_it_holds_as_long_for_a_probed_factor_under_xla(optimizer, limit):
    worst = worst_error(optimizer(0.002), 2000, widths=(12, 150, 1), rank=130, xla=True)
    assert limit / 10 < worst <= limit


@pytest.mark.slow
@pytest.mark.backend("tensorflow", "jax")
def test_a_higher_rate_does_not_use_up_the_margin_between_two_probes():
    # With a probe at every tenth step, this comes close to the limit of 0.1.
    assert worst_error(dk.SVDAdam(0.004), 2000, widths=(12, 150, 1), rank=140, xla=True) < 0.08


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: keras.optimizers.Adam(1.0), marks=pytest.mark.cpu),
        lambda: keras.optimizers.SGD(0.1, momentum=0.9),
        lambda: keras.optimizers.AdamW(0.01, weight_decay=1.0),
        lambda: keras.optimizers.RMSprop(0.01),
        lambda: keras.optimizers.Lion(0.01),
    ],
)
@pytest.mark.slow
def test_the_promise_holds_under_any_stock_optimizer(make):
    assert worst_error(make(), 300) <= 0.01


@pytest.mark.parametrize(
    "make, limit",
    [
        (lambda: keras.optimizers.Adam(1e-3), 0.01),
        (lambda: keras.optimizers.SGD(0.1), 0.01),
        (lambda: dk.SVDAdam(1e-3), 0.1),
        (lambda: dk.SVDAdam(0.03), 0.1),
    ],
)
@pytest.mark.slow
def test_the_promise_holds_where_the_error_is_only_probed(make, limit):
    assert worst_error(make(), 200, widths=(300, 140, 1), rank=160) <= limit


@pytest.mark.parametrize("first, distance", [(0, 1), (7, 16), (63, 100), (199, 58)])
@pytest.mark.parametrize("wide", [False, True])
def test_the_probe_finds_one_overlapping_pair(first, distance, wide):
    x = orthonormal(400, 200)
    x[:, first] += 0.0101 * x[:, (first + distance) % 200]
    assert error_of(Orthonormal()(tensor(x.T if wide else x))) < 0.007


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1e-3, 0.1, 1, 100, 1e4]))
def test_retraction_finds_the_nearest_point_after_a_step_of_any_size(rows, columns, size):
    moved = orthonormal(rows, columns) + size * normal(rows, columns, seed=1, dtype="float64")
    left, _, right = np.linalg.svd(moved, full_matrices=False)
    assert_close(retract(tensor(moved), 1e-9), left @ right, 1e-6)


@pytest.mark.parametrize("shape", [(40, 30), (128, 128), (150, 130), (130, 150)])
@pytest.mark.parametrize("size", [1e-3, 0.1, 1e4])
@pytest.mark.cpu
def test_the_constraint_keeps_the_promise_after_a_step_of_any_size(shape, size):
    moved = Orthonormal()(tensor(orthonormal(*shape) + size * normal(*shape, seed=1)))
    assert moved.shape == shape
    assert error_of(moved) <= 0.01


@pytest.mark.parametrize("wide", [False, True])
def test_small_overlaps_that_add_up_along_one_direction_do_not_turn_it_over(wide):
    x, direction = orthonormal(500, 400), np.full((400, 1), 0.05, "float32")
    stretched = x + 1.3 * (x @ direction) @ direction.T
    assert 0.01 < error_of(stretched) < 0.015
    found = ops.convert_to_numpy(Orthonormal()(tensor(stretched.T if wide else stretched)))
    assert error_of(found) <= 0.01
    assert (x @ direction).T @ (found.T if wide else found) @ direction > 0.5


def test_rounded_products_do_not_wipe_out_a_small_step(tf32):
    x = orthonormal(400, 8)
    step = 1e-5 * oracle.tangent(x, normal(400, 8, seed=1))
    taken = Orthonormal()(tensor(x + step)) - Orthonormal()(tensor(x))
    assert np.linalg.norm(ops.convert_to_numpy(taken) - step) < 0.2 * np.linalg.norm(step)


@pytest.mark.parametrize("shape", [(40, 30), (130, 150)])
@pytest.mark.parametrize("optimizer, limit", [(keras.optimizers.SGD, 0.01), (dk.SVDSGD, 0.1)])
@pytest.mark.filterwarnings("ignore:.*is not orthonormal")
def test_on_a_gpu_a_threefold_stretch_is_undone_in_rounded_products(
    shape, optimizer, limit, tf32, monkeypatch
):
    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0"])
    left, _, right = np.linalg.svd(normal(*shape), full_matrices=False)
    stretched = (left * np.linspace(1, 3, min(shape), dtype="float32")) @ right
    factor = keras.Variable(stretched)
    factor.constraint = factor.manifold = Orthonormal()
    optimizer().apply([ops.zeros(shape)], [factor])
    assert error_of(factor) < limit
    assert_close(factor, left @ right, limit)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("nu", [None, 0.3])
def test_svd_sgd_can_take_the_papers_cayley_step(shape, nu, wide_numbers):
    layer, *data = problem(shape, update="chain")
    w = weights_of(layer)
    gradients = oracle.true_gradients(w, *data)
    step(layer, dk.SVDSGD(0.125, retraction="cayley", nu=nu), *data)
    expected = {name: w[name] - 0.125 * gradients[name] for name in w}
    expected |= {name: oracle.cayley(w[name], gradients[name], nu or 0.125) for name in "uv"}
    assert_close(weights_of(layer), expected, 1e-10)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_svd_adam_rotates_along_adams_direction(shape):
    layer, *data = problem(shape)
    w = weights_of(layer)
    gradients = oracle.true_gradients(w, *data)
    step(layer, dk.SVDAdam(0.125, epsilon=1e-3, retraction="cayley"), *data)
    for name in "uv":
        g = oracle.tangent(w[name], gradients[name])
        direction = g / (np.abs(g) + 1e-3 / np.sqrt(1 - 0.999))
        assert_close(getattr(layer, name), oracle.cayley(w[name], direction, 0.125), 1e-5)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_svd_adam_sizes_its_steps_by_the_tangent_gradient(shape):
    layer, *data = problem(shape)
    w, adam = weights_of(layer), dk.SVDAdam(beta_1=0.5)
    expected = oracle.true_gradients(w, *data)
    expected |= {name: oracle.tangent(w[name], expected[name]) for name in "uv"}
    step(layer, adam, *data)
    momenta = [2 * slot.numpy() for slot in adam.variables if slot.name.endswith("momentum")]
    assert_close(momenta, [expected[weight.name] for weight in layer.weights], 1e-10)


@pytest.mark.parametrize(
    "ours, parent, options",
    [
        (dk.SVDAdam, keras.optimizers.Adam, {"amsgrad": True, "weight_decay": 0.1}),
        (dk.SVDSGD, keras.optimizers.SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
@pytest.mark.parametrize("retraction", ["lazy", "cayley"])
def test_other_weights_move_as_under_the_parent(ours, parent, options, retraction):
    results = []
    for optimizer in (ours(0.1, retraction=retraction, **options), parent(0.1, **options)):
        variable = keras.Variable(normal(4, 3))
        variable.constraint = keras.constraints.NonNeg()
        for seed in range(3):
            optimizer.apply([tensor(normal(4, 3, seed=seed))], [variable])
        results.append(variable.numpy())
    assert_close(*results, 1e-6)


@pytest.mark.parametrize("optimizer", [dk.SVDAdam, dk.SVDSGD])
@pytest.mark.parametrize("use_ema", [False, True])
@pytest.mark.slow
def test_fit_returns_with_the_factors_restored(optimizer, use_ema):
    model = model_of(dk.DynamicDense(6), (10,), (3,))
    model.compile(optimizer(0.02, use_ema=use_ema), "mse")
    model.fit([normal(640, 10), normal(640, 3)], normal(640, 6), verbose=0)
    assert dk.orthogonality_error(model) < 1e-6


@pytest.mark.parametrize("orthogonal", [None, True, False])
@pytest.mark.parametrize("kind", [keras.optimizers.Adam, dk.SVDAdam, dk.SVDSGD])
def test_who_keeps_the_factors_orthonormal(orthogonal, kind):
    layer = dk.DynamicDense(6, orthogonal=orthogonal)
    layer.build([(None, 10), (None, 3)])
    layer = dk.DynamicDense.from_config(layer.get_config())
    layer.build([(None, 10), (None, 3)])
    assert error_of(layer.u) < 1e-5
    kind(0.2).apply([tensor(normal(*w.shape)) for w in layer.weights], layer.weights)
    held = kind is not keras.optimizers.Adam if orthogonal is None else orthogonal
    assert error_of(layer.u) < 0.01 if held else error_of(layer.u) > 0.2


@pytest.mark.filterwarnings("error:.*is not orthonormal")
def test_an_svd_optimizer_warns_before_it_undoes_the_training_of_free_factors():
    layer = dk.DynamicDense(6)
    model, x, y = model_of(layer, (10,), (3,)), [normal(4, 10), normal(4, 3)], normal(4, 6)
    for optimizer in (dk.SVDSGD(), keras.optimizers.Adam(0.2)):
        model.compile(optimizer, "mse")
        model.train_on_batch(x, y)
    model.compile(dk.SVDSGD(), "mse")
    with pytest.warns(UserWarning, match="u is not orthonormal"):
        model.train_on_batch(x, y)


@pytest.mark.parametrize(
    "orthogonal, make",
    [
        (None, lambda options: dk.SVDAdam(**options)),
        (True, lambda options: keras.optimizers.Adam(**options)),
        (True, lambda o: keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(**o))),
    ],
)
@pytest.mark.slow
def test_a_moving_average_of_the_factors_does_not_shrink(orthogonal, make):
    model = model_of(dk.DynamicDense(6, orthogonal=orthogonal), (10,), (3,))
    model.compile(make({"learning_rate": 0.05, "use_ema": True}), "mse")
    if orthogonal:
        dk.attach(model)
    data, errors = ([normal(3200, 10), normal(3200, 3)], normal(3200, 6)), []
    look = keras.callbacks.LambdaCallback(
        on_test_begin=lambda _: errors.append(dk.orthogonality_error(model))
    )
    callbacks = [keras.callbacks.SwapEMAWeights(), look]
    run = model.fit(*data, validation_data=data, callbacks=callbacks, verbose=0)
    assert max(*errors, dk.orthogonality_error(model)) < 0.01
    assert model.evaluate(*data, verbose=0) == pytest.approx(run.history["val_loss"][0], 1e-3)


@pytest.mark.slow
@pytest.mark.cpu
def test_early_stopping_brings_back_the_weights_that_it_validated_with_their_error():
    model = model_of(dk.DynamicDense(140, rank=136), (10,), (3,))
    model.compile(dk.SVDAdam(), "mse")
    data = [normal(256, 10), normal(256, 3)], normal(256, 140)
    stopping = keras.callbacks.EarlyStopping(restore_best_weights=True)
    run = model.fit(*data, validation_data=data, epochs=2, callbacks=[stopping], verbose=0)
    assert model.evaluate(*data, verbose=0) == pytest.approx(min(run.history["val_loss"]))
    assert 1e-3 < dk.orthogonality_error(model) <= 0.1
    dk.orthonormalize(model)
    assert dk.orthogonality_error(model) < 1e-6


@pytest.mark.parametrize("mode", MODES)
def test_orthonormalize_restores_any_factor_but_a_free_one(mode):
    bound, free = (dk.DynamicDense(3, mode=mode, rank=4, orthogonal=o) for o in (True, False))
    x, c = keras.Input((6,)), keras.Input((2,))
    model = keras.Model([x, c], [bound([x, c]), free([x, c])])
    for layer in (bound, free):
        layer.u.assign(normal(6, 4))
        layer.v.assign(np.zeros((3, 4)))
    assert dk.orthogonality_error(model) == pytest.approx(error_of(normal(6, 4)))
    dk.orthonormalize(model)
    assert dk.orthogonality_error(model) < 1e-6
    assert_close(bound.u, orthonormal(6, 4))
    assert_close(free.u, normal(6, 4))


def test_bad_optimizer_arguments():
    with pytest.raises(ValueError, match="Received: retraction='qr'"):
        dk.SVDAdam(retraction="qr")
    with pytest.raises(ValueError, match="`nu` needs retraction='cayley'"):
        dk.SVDSGD(nu=0.1)
