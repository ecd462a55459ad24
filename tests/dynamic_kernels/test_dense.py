import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import dynamic_kernels as dk

from . import oracle
from .helpers import MODES, QUICKLY, assert_close, model_of, normal, stirred, weights_of

sizes = st.integers(1, 9)


@pytest.mark.parametrize("residual", [False, True])
@given(
    sizes, sizes, sizes, sizes, st.sampled_from(MODES), st.booleans(), st.lists(sizes, max_size=2)
)
def test_each_sample_sees_its_own_kernel(residual, n, m, d, rank, mode, dynamic_bias, middle):
    x, c = normal(3, *middle, n), normal(3, d, seed=1)
    layer = dk.DynamicDense(
        m, "tanh", rank=rank, mode=mode, dynamic_bias=dynamic_bias, residual=residual
    )
    layer([x, c])
    w = weights_of(stirred(layer))
    assert dk.orthogonality_error(layer) < 1e-6
    assert_close(layer([x, c]), np.tanh(oracle.forward(w, x, c)))
    assert_close(layer.singular_values(c), oracle.singular_values(w, c))
    assert_close(layer.kernel_for(c), np.array([oracle.kernel(w, row) for row in c]))


@pytest.mark.parametrize("options", [{}, {"update": "paper", "step_size": 0.1}])
def test_a_context_can_have_a_step_axis(options):
    x, c = normal(2, 4, 5), normal(2, 4, 3)
    layer = dk.DynamicDense(6, dynamic_bias=True, **options)
    layer([x, c])
    w = weights_of(stirred(layer))
    expected = oracle.forward(w, x.reshape(8, 5), c.reshape(8, 3)).reshape(2, 4, 6)
    assert_close(layer([x, c]), expected)
    assert_close(layer([x, c[:, :1]]), oracle.forward(w, x, c[:, 0]))
    assert_close(layer([x[:, 0], c[:, :1]]), oracle.forward(w, x[:, 0], c[:, 0]))


def test_svd_dense_is_the_product_of_its_factors():
    layer, x = dk.SVDDense(4, rank=3), normal(2, 7, 5)
    layer(x)
    w = weights_of(stirred(layer))
    kernel = w["u"] @ np.diag(w["s"]) @ w["v"].T
    assert_close(layer(x), x @ kernel + w["bias"])
    assert_close(layer.kernel_for(), kernel)


@pytest.mark.backend("tensorflow")
def test_sparse_inputs_give_what_dense_ones_do():
    import tensorflow as tf

    x, c = np.eye(4, 6, dtype="float32"), np.eye(4, 2, dtype="float32")
    sparse_x, sparse_c = tf.sparse.from_dense(x), tf.sparse.from_dense(c)
    layer, static = dk.DynamicDense(3, residual=True), dk.SVDDense(3)
    layer([x, c])
    assert_close(stirred(layer)([sparse_x, sparse_c]), layer([x, c]))
    assert_close(static(sparse_x), static(x))
    for units in (3, 6, 9):
        base = keras.layers.Dense(units)
        base.build(x.shape)
        adapter = dk.Adapter(base)
        adapter([x, c])
        assert_close(stirred(adapter)([sparse_x, c]), adapter([x, c]))


def test_the_mask_of_x_passes_through():
    tokens, c = keras.Input((None,), dtype="int32"), keras.Input((3,))
    h = dk.DynamicDense(4)([keras.layers.Embedding(9, 5, mask_zero=True)(tokens), c])
    model = keras.Model([tokens, c], keras.layers.GlobalAveragePooling1D()(dk.SVDDense(2)(h)))
    context = normal(1, 3)
    assert_close(model([np.array([[3, 4, 0, 0]]), context]), model([np.array([[3, 4]]), context]))


def test_regularizers_apply_to_s_and_to_the_contexts_kernels():
    layer = dk.DynamicDense(
        4, kernel_regularizer=keras.regularizers.L2(2), context_regularizer=keras.regularizers.L1(3)
    )
    layer([normal(2, 5), normal(2, 3)])
    w = weights_of(stirred(layer))
    steering = np.abs(w["context_kernel"]).sum() + np.abs(w["bias_kernel"]).sum()
    assert_close(sum(layer.losses), 2 * np.sum(w["s"] ** 2) + 3 * steering)


@pytest.mark.parametrize(
    "options, shifts",
    [
        ({}, True),
        ({"use_bias": False}, False),
        ({"dynamic_bias": False}, False),
        ({"use_bias": False, "dynamic_bias": True}, True),
    ],
)
def test_a_layer_with_a_bias_lets_the_context_shift_its_output(options, shifts):
    model = stirred(model_of(dk.DynamicDense(4, **options), (5,), (3,)))
    first, second = keras.ops.convert_to_numpy(model([np.zeros((2, 5)), normal(2, 3)]))
    assert (first != second).any() == shifts


@pytest.mark.parametrize(
    "arguments, bound",
    [
        ((2048, 2048, 300, "additive"), 1253),
        ((2048, 2048, 300, "multiplicative"), 1093),
        ((1, 1, 1, "multiplicative"), 0),
    ],
)
def test_rank_bound(arguments, bound):
    assert dk.rank_bound(*arguments) == bound


@pytest.mark.parametrize(
    "n, m, d, options, rank",
    [
        (64, 1, 8, {}, 8),
        (14, 64, 8, {}, 14),
        (64, 64, 300, {}, 32),
        (256, 256, 8, {}, 63),
        (64, 64, 8, {"residual": True}, 16),
        (14, 64, 8, {"residual": True}, 8),
        (64, 64, 300, {"rank_factor": 0.5}, 154),
        (64, 1, 8, {"rank_factor": 1, "mode": "multiplicative"}, 8),
        (64, 64, 8, {"rank": 1}, 1),
    ],
)
def test_the_config_holds_the_resolved_rank(n, m, d, options, rank):
    layer = dk.DynamicDense(m, **options)
    layer.build([(None, n), (None, d)])
    assert layer.s.shape == (rank,)
    assert dk.DynamicDense.from_config(layer.get_config()).rank == rank


@pytest.mark.parametrize(
    "options, message",
    [
        ({"units": 0}, "whole number of at least 1. Received: units=0"),
        ({"rank": 0}, "whole number of at least 1. Received: rank=0"),
        ({"rank": 2.5}, "Received: rank=2.5"),
        ({"rank": True}, "Received: rank=True"),
        ({"rank": 2, "rank_factor": 1}, "not both"),
        ({"rank_factor": float("nan")}, "positive number. Received: rank_factor=nan"),
        ({"mode": "add"}, "'multiplicative'.*Received: mode='add'"),
        ({"update": "adam"}, "'chain'.*Received: update='adam'"),
        ({"kernel_initializer": "he_normal"}, "`kernel_initializer`"),
        ({"kernel_constraint": "non_neg"}, "`kernel_constraint`"),
        ({"kernel_constraint": "non_neg"}, "unless residual=True"),
        ({"residual": "yes"}, "Received: residual='yes'"),
        ({"lora_rank": 2}, "`lora_rank`"),
        ({"step_size": 0.1}, "needs update='paper'"),
        ({"nu": 0.1}, "needs a `step_size`"),
        ({"update": "paper", "step_size": 0.1, "dtype": "mixed_float16"}, "loss scaling"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        dk.DynamicDense(**{"units": 4, **options})


@pytest.mark.parametrize("built", [False, True])
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "shapes, message",
    [
        ((2, 5), r"pair `\[x, context\]`"),
        ([(2, 5)], r"pair `\[x, context\]`"),
        ([(2, 5), None], r"pair `\[x, context\]`"),
        ([(2, 5), (2,)], r"last axis.*context of shape \(2,\)"),
        ([(2, 5), (7, 3)], r"one row per sample.*\(7, 3\)"),
        ([(2, 5), (2, 4, 3)], r"one row per sample.*\(2, 4, 3\)"),
        ([(2, 6, 5), (2, 4, 3)], r"one row per sample.*\(2, 4, 3\)"),
    ],
)
def test_bad_inputs(shapes, message, built, symbolic):
    layer = dk.DynamicDense(4)
    if built:
        layer.build([(None, 5), (None, 3)])
    make = keras.KerasTensor if symbolic else lambda shape: normal(*shape)
    inputs = make(shapes) if isinstance(shapes, tuple) else [s and make(s) for s in shapes]
    with pytest.raises(ValueError, match=message):
        layer(inputs)


def test_wrong_widths_and_a_needless_context():
    layer = dk.DynamicDense(4)
    layer.build([(None, 5), (None, 3)])
    with pytest.raises(ValueError, match=r"built with, 3. Received: context of shape \(2, 4\)"):
        layer([normal(2, 5), normal(2, 4)])
    with pytest.raises(ValueError, match=r"built with, 5. Received: input of shape \(2, 6\)"):
        layer([normal(2, 6), normal(2, 3)])
    with pytest.raises(ValueError, match="built with, 3"):
        layer.kernel_for(normal(2, 4))
    with pytest.raises(ValueError, match="x alone"):
        dk.SVDDense(4)([normal(2, 5), normal(2, 3)])
    with pytest.raises(ValueError, match="`mode`"):
        dk.SVDDense(4, mode="additive")


@pytest.mark.slow
@pytest.mark.backend("jax", "torch")
def test_defaults_carry_a_signal_through_ten_layers():
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    data, labels = [pixels[order] / 16, normal(len(labels), 4)], labels[order]
    h, c = inputs = [keras.Input((64,)), keras.Input((4,))]
    for mode in MODES * 5:
        h = dk.DynamicDense(64, "relu", mode=mode)([h, c])
    model = keras.Model(inputs, dk.DynamicDense(10, "softmax")([h, c]))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit([part[:1408] for part in data], labels[:1408], epochs=10, verbose=0)
    predicted = model.predict_on_batch([part[1408:] for part in data]).argmax(axis=1)
    assert np.mean(predicted == labels[1408:]) > 0.8  # a lost signal gives 0.1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_one_unit_reaches_large_weights_as_fast_as_dense(mode):
    x, c = (np.tile(normal(3200, width), (5, 1)) for width in (32, 4))
    y = x @ normal(32, 1)
    errors = []
    for model, inputs in (
        (keras.Sequential([keras.layers.Dense(1)]), x),
        (model_of(dk.DynamicDense(1, mode=mode), (32,), (4,)), [x, c]),
    ):
        model.compile("adam", "mse", **QUICKLY)
        errors.append(model.fit(inputs, y, epochs=5, verbose=0).history["loss"][-1])
    assert errors[1] < errors[0] < np.var(y) / 2
