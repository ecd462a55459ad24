"""What the residual form adds. Its product and gradients are checked beside the paper form's."""

import keras
import numpy as np
import pytest

import dynamic_kernels as dk

from . import oracle
from .helpers import MODES, QUICKLY, assert_close, model_of, normal, stirred, weights_of

LAYERS = {"Dense": ((4,), (5,)), "Conv1D": ((4, 2), (6, 5)), "Conv2D": ((4, (2, 3)), (6, 4, 5))}
LAYERS |= {"Conv2DTranspose": ((4, (2, 3), 2), (3, 2, 5))}
every_layer = pytest.mark.parametrize("name", LAYERS)


def built(name, **options):
    arguments, shape = LAYERS[name]
    layer = getattr(dk, f"Dynamic{name}")(*arguments, residual=True, rank=1, **options)
    return layer, model_of(layer, shape, (3,)), normal(8, *shape)


@every_layer
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("initializer", [keras.initializers.HeNormal(seed=1), "ones"])
def test_with_no_context_it_starts_as_its_namesake(name, mode, initializer):
    _, model, x = built(name, mode=mode, kernel_initializer=initializer)
    stock = getattr(keras.layers, name)(*LAYERS[name][0], kernel_initializer=initializer)
    assert_close(model([x, np.zeros((8, 3))]), stock(x))


def test_it_holds_the_concatenation():
    layer, model, x = built("Dense", dynamic_bias=True)
    stock, c = keras.layers.Dense(4), normal(8, 3)
    expected = stock(np.hstack([x, c]))
    layer.kernel.assign(stock.kernel[:5])
    layer.bias_kernel.assign(stock.kernel[5:])
    layer.context_kernel.assign(np.zeros((3, 1), "float32"))
    assert_close(model([x, c]), expected)


@every_layer
def test_the_regularizer_and_constraint_are_the_kernels_and_survive_a_config(name):
    layer, _, x = built(
        name, kernel_regularizer=keras.regularizers.L1(2), kernel_constraint="non_neg"
    )
    layer = type(layer).from_config(layer.get_config())
    model = model_of(layer, x.shape[1:], (3,))
    stirred(layer)
    assert_close(sum(layer.losses), 2 * np.abs(layer.kernel.numpy()).sum())
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch([x, normal(8, 3)], normal(8, *model.output.shape[1:]))
    assert layer.kernel.numpy().min() == 0 < layer.kernel.numpy().max()


@every_layer
@pytest.mark.parametrize("mode", MODES)
def test_kernel_for_and_specialize_include_the_shared_kernel(name, mode):
    layer, model, x = built(name, mode=mode, dynamic_bias=True, kernel_constraint="non_neg")
    c, w = normal(3), weights_of(stirred(layer))
    if "Transpose" in name:
        w["kernel"] = w["kernel"].swapaxes(-1, -2)
    assert_close(layer.kernel_for(c[None])[0], oracle.kernel(w, c))
    plain = dk.specialize(model, c)
    assert_close(plain(x), model([x, np.tile(c, (8, 1))]))
    assert plain.layers[-1].kernel_constraint is None


def test_context_dependence_counts_the_shared_kernel():
    layer, model, _ = built("Dense")
    contexts, w = normal(9, 3), weights_of(stirred(layer))
    kernels = np.array([oracle.kernel(w, c) for c in contexts])
    (bar,) = dk.plot.context_dependence(model, contexts).patches
    expected = np.linalg.norm(kernels - kernels.mean(axis=0)) / np.linalg.norm(kernels)
    assert bar.get_width() == pytest.approx(expected, rel=1e-4)


def test_context_only_freezes_the_shared_kernel():
    layer, *_ = built("Dense", context_only=True, dynamic_bias=True)
    assert [weight.name for weight in layer.trainable_weights] == ["context_kernel", "bias_kernel"]


@pytest.mark.parametrize("kind", [dk.SVDDense, dk.DynamicDepthwiseConv1D])
def test_other_layers_refuse_it(kind):
    with pytest.raises(ValueError, match="does not support `residual`"):
        kind(4, residual=True)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_new_recurrent_layer_is_its_namesake_at_a_context_of_zero(name):
    options = {
        "kernel_initializer": keras.initializers.GlorotUniform(seed=1),
        "recurrent_initializer": keras.initializers.Orthogonal(seed=2),
    }
    ours, stock = getattr(dk, f"Dynamic{name}"), getattr(keras.layers, name)
    x, c = normal(3, 5, 2), np.zeros((3, 2), "float32")
    assert_close(ours(4, **options)([x, c]), stock(4, **options)(x))
    layer = ours(4, recurrent_constraint="non_neg")
    layer([x, c])
    kernel = layer.recurrent_kernel.numpy()
    assert_close(kernel @ kernel.T, np.eye(4))
    assert layer.kernel.constraint is None
    assert isinstance(layer.recurrent_kernel.constraint, keras.constraints.NonNeg)


@pytest.mark.slow
@pytest.mark.backend("jax", "torch")
def test_under_plain_adam_it_learns_a_rule_per_id_better_than_the_concatenation():
    x, ids = normal(2048, 6), np.arange(2048) % 8
    y = (x * normal(8, 6, seed=1)[ids]).sum(axis=1)
    errors = []
    for layer in (
        lambda pair: keras.layers.Dense(16, "relu")(keras.ops.concatenate(pair, -1)),
        dk.DynamicDense(16, "relu", residual=True),
    ):
        inputs = [keras.Input((6,)), keras.Input((), dtype="int32")]
        h = layer([inputs[0], keras.layers.Embedding(8, 8)(inputs[1])])
        model = keras.Model(inputs, keras.layers.Dense(1)(h))
        model.compile("adam", "mse", **QUICKLY)
        errors.append(model.fit([x, ids], y, epochs=30, verbose=0).history["loss"][-1])
    assert errors[1] < errors[0] / 2


def test_a_recurrent_layers_factors_cannot_grow_by_default():
    """Under Adam, free ones grew until the gradient through the steps overflowed."""
    errors = []
    for options in ({}, {"orthogonal": None}):
        layer, optimizer = dk.DynamicGRU(4, **options), keras.optimizers.Adam(0.05)
        layer([normal(3, 5, 2), normal(3, 2)])
        for _ in range(3):
            weights = layer.trainable_weights
            optimizer.apply([-keras.ops.sign(weight) for weight in weights], weights)
        errors.append(dk.orthogonality_error(layer))
    assert errors[0] < 0.01 and errors[1] > 0.3


@pytest.mark.parametrize("scale, orthogonal", [(1, True), (2, None)])
def test_older_recurrent_weights_keep_their_outputs_and_any_free_factors(
    scale, orthogonal, tmp_path
):
    x, c = keras.Input((5, 2)), keras.Input((2,))
    layers = dk.DynamicGRU(4, residual=False, orthogonal=None), dk.DynamicGRU(4)
    older, model = (stirred(keras.Model([x, c], layer([x, c]))) for layer in layers)
    layers[0].recurrent_u.assign(scale * layers[0].recurrent_u)
    older.save_weights(tmp_path / "older.weights.h5")
    model.load_weights(tmp_path / "older.weights.h5")
    weights, batch = model.trainable_weights, [normal(3, 5, 2), normal(3, 2)]
    keras.optimizers.SGD().apply([keras.ops.zeros(weight.shape) for weight in weights], weights)
    assert_close(model(batch), older(batch))
    assert layers[1].get_config()["orthogonal"] is orthogonal
