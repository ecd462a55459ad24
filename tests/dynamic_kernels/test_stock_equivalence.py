"""Each layer against its stock namesake, loaded sample by sample with the assembled kernels."""

import keras
import numpy as np
import pytest
from keras import ops

import dynamic_kernels as dk

from . import oracle
from .helpers import MODES, assert_close, normal, stirred, transposes_plainly_only, weights_of

CONTEXT = normal(3, 2, seed=5)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [0, 1, 0, 1, 0]], bool)
RECURRENT = [
    (dk.DynamicLSTM, keras.layers.LSTM, {}),
    (dk.DynamicGRU, keras.layers.GRU, {}),
    (dk.DynamicGRU, keras.layers.GRU, {"reset_after": False}),
]
both_modes = pytest.mark.parametrize("mode", MODES)
every_recurrent = pytest.mark.parametrize("ours, theirs, variant", RECURRENT)


def assembled(layer, c):
    """The stock layer's weights for one context, in its own order."""
    if isinstance(layer, dk.Bidirectional):
        return assembled(layer.forward_layer, c) + assembled(layer.backward_layer, c)
    parts = [weights_of(layer, name.removesuffix("kernel")) for name in layer.kernel_names]
    kernels = [oracle.kernel(w, c) for w in parts]
    if "Transpose" in type(layer).__name__:
        # Keras keeps this kernel with its filters before its channels.
        (w,) = parts
        shared = w.pop("kernel", 0)
        factored = oracle.kernel(w, c).reshape(*layer.kernel_size, -1, layer.filters)
        kernels = [shared + factored.swapaxes(-1, -2)]
    biases = [oracle.bias(w, c) for w in parts if "bias" in w]
    if "Separable" in type(layer).__name__:
        return [*kernels, *biases]
    if len(parts) == 2:
        return [*kernels, np.array(biases)]
    return [array for pair in zip(kernels, biases, strict=True) for array in pair]


def load(stock, arrays):
    for weight, array in zip(stock.weights, arrays, strict=True):
        weight.assign(array.reshape(weight.shape))


def assert_like_stock(layer, stock, run, *args, **kwargs):
    run()
    stirred(layer)
    expected = []
    for index, c in enumerate(CONTEXT):
        one_args, one_kwargs = keras.tree.map_structure(
            lambda a, i=index: (
                ops.convert_to_tensor(a[i : i + 1]) if isinstance(a, np.ndarray) else a
            ),
            (args, kwargs),
        )
        stock(*one_args, **one_kwargs)
        load(stock, assembled(layer, c))
        expected.append(keras.tree.flatten(stock(*one_args, **one_kwargs)))
    assert_close(run(), [ops.concatenate(parts) for parts in zip(*expected, strict=True)], 1e-4)


@pytest.mark.parametrize(
    "data_format, mode, residual",
    [
        ("channels_last", "additive", False),
        ("channels_last", "multiplicative", True),
        ("channels_first", "additive", True),
    ],
)
@pytest.mark.parametrize(
    "name, options",
    [
        ("Conv1D", {"kernel_size": 3}),
        ("Conv1D", {"kernel_size": 4, "padding": "same", "strides": 2}),
        ("Conv1D", {"kernel_size": 3, "padding": "causal", "dilation_rate": 2}),
        ("Conv1D", {"kernel_size": 2, "padding": "causal", "strides": 2}),
        ("Conv2D", {"kernel_size": (2, 3), "strides": (2, 1)}),
        ("Conv2D", {"kernel_size": 3, "padding": "same", "dilation_rate": (1, 2)}),
        ("Conv3D", {"kernel_size": (2, 1, 3), "padding": "same", "strides": (1, 2, 2)}),
        ("Conv1D", {"kernel_size": 3, "padding": "causal", "groups": 2, "filters": 6}),
        ("Conv2D", {"kernel_size": 2, "strides": 2, "groups": 4, "filters": 4}),
        ("Conv3D", {"kernel_size": 2, "groups": 2, "filters": 6}),
        ("Conv1DTranspose", {"kernel_size": 2, "strides": 3}),
        ("Conv1DTranspose", {"kernel_size": 3, "strides": 2, "output_padding": 1}),
        ("Conv2DTranspose", {"kernel_size": (2, 3), "strides": 2, "padding": "same"}),
        (
            "Conv2DTranspose",
            {"kernel_size": (3, 4), "strides": 2, "padding": "same", "output_padding": (0, 1)},
        ),
        ("Conv2DTranspose", {"kernel_size": 2, "dilation_rate": 2}),
    ],
)
def test_convolution(name, options, data_format, mode, residual):
    options = {"filters": 5, "activation": "tanh", **options}
    x = normal(3, *(7, 6, 4)[: int(name[4])], 4)
    layer = getattr(dk, f"Dynamic{name}")(
        **options, data_format=data_format, mode=mode, rank=3, dynamic_bias=True, residual=residual
    )
    first = data_format == "channels_first"
    given = np.moveaxis(x, -1, 1) if first else x
    if "Transpose" in name and (first or "dilation_rate" in options) and transposes_plainly_only():
        pytest.skip("needs oneDNN or a GPU, as Keras' own layer does")

    def run():
        y = layer([given, CONTEXT])
        assert tuple(y.shape) == layer.compute_output_shape([given.shape, CONTEXT.shape])
        return ops.moveaxis(y, 1, -1) if first else y

    assert_like_stock(layer, getattr(keras.layers, name)(**options), run, x)


@pytest.mark.parametrize("first, mode", [(False, "additive"), (True, "multiplicative")])
@pytest.mark.parametrize("kind", ["Depthwise", "Separable"])
@pytest.mark.parametrize(
    "axes, options",
    [
        (1, {"kernel_size": 3, "padding": "same", "strides": 2}),
        (2, {"kernel_size": (4, 2), "padding": "same", "strides": 3}),
        (2, {"kernel_size": (2, 3), "depth_multiplier": 2, "dilation_rate": (2, 1)}),
    ],
)
def test_a_convolution_per_channel(axes, options, kind, first, mode):
    name, x = f"{kind}Conv{axes}D", normal(3, *(7, 6)[:axes], 4)
    options = {"activation": "tanh", **options} | ({"filters": 5} if kind == "Separable" else {})
    order = "channels_first" if first else "channels_last"
    layer = getattr(dk, f"Dynamic{name}")(**options, data_format=order, mode=mode, rank=3)

    def run():
        y = layer([np.moveaxis(x, -1, 1) if first else x, CONTEXT])
        return ops.moveaxis(y, 1, -1) if first else y

    assert_like_stock(layer, getattr(keras.layers, name)(**options), run, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dk.DynamicDense(2),
        lambda: dk.DynamicConv1D(2, 2),
        lambda: dk.DynamicGRU(2),
        lambda: dk.Bidirectional(dk.DynamicGRU(2)),
        dk.FiLM,
        lambda: dk.DynamicMLP([2]),
        lambda: dk.Adapter(keras.Sequential([keras.Input((5, 2)), keras.layers.Dense(2)])),
    ],
)
def test_a_context_that_is_passed_apart_is_shown_its_place(make):
    x = normal(3, 5, 2)
    for call in (lambda layer: layer(x, CONTEXT), lambda layer: layer(x, context=CONTEXT)):
        with pytest.raises(ValueError, match=r"as in `layer\(\[x, context\]\)`"):
            call(make())


@pytest.mark.parametrize("arguments", [lambda x: [[x, CONTEXT]], lambda x: [x, x, CONTEXT]])
def test_so_is_attentions(arguments):
    with pytest.raises(ValueError, match=r"as in `layer\(query, value, context=c\)`"):
        dk.DynamicMultiHeadAttention(1, 2)(*arguments(normal(3, 5, 2)))


@pytest.mark.parametrize(
    "make, length",
    [
        (lambda: dk.DynamicConv1D(4, 3, padding="causal"), 5),
        (lambda: dk.DynamicDepthwiseConv1D(4, 1, "same", 2, dilation_rate=2), 5),
        (lambda: dk.DynamicDepthwiseConv1D(4, 2, "same"), 10),
        (lambda: dk.DynamicDepthwiseConv1D(2, 4, "same"), 19),
        (lambda: dk.DynamicSeparableConv1D(4, 3, 2), 12),
    ],
)
def test_a_convolution_takes_a_context_per_output_position(make, length):
    layer, x, c = make(), normal(2, length, 3), normal(2, 5, 2)
    layer([x, c])
    stirred(layer)
    assert_close(layer([x, c]), ops.stack([layer([x, c[:, t]])[:, t] for t in range(5)], axis=1))
    assert_close(layer([x, c[:1, 0]]), layer([x, c[[0, 0], 0]]))


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("axes", [1, 2])
def test_a_depthwise_convolution_of_unknown_batch_size_and_length(axes, training):
    import tensorflow as tf

    layer = getattr(dk, f"DynamicDepthwiseConv{axes}D")(3, 2, "same", 2)
    layer([normal(3, *[5] * axes, 4), CONTEXT])

    def run(x, c):
        with tf.GradientTape() as tape:
            y = layer([x, c], training=training)
            loss = tf.reduce_sum(y * y)
        return y, tape.gradient(loss, layer.trainable_weights)

    specs = tf.TensorSpec((*[None] * (axes + 1), 4)), tf.TensorSpec((None, 2))
    traced = tf.function(run, input_signature=specs)
    for x in (normal(3, *[5] * axes, 4), normal(2, *[6] * axes, 4)):
        assert_close(traced(x, CONTEXT[: len(x)]), run(x, CONTEXT[: len(x)]), 1e-4)


@every_recurrent
@pytest.mark.parametrize(
    "options, mode, masked, with_state",
    [
        ({}, "additive", False, False),
        ({"residual": False}, "additive", False, False),
        ({"units": 40}, "additive", False, False),  # too large for a kernel per sequence
        ({"return_sequences": True, "return_state": True}, "multiplicative", True, True),
        ({"go_backwards": True, "return_sequences": True}, "additive", True, False),
        ({"unroll": True, "activation": "relu"}, "multiplicative", True, True),
    ],
)
def test_recurrent(ours, theirs, variant, options, mode, masked, with_state):
    options = {"units": 4, **variant, **options}
    layer = ours(**options, mode=mode, dynamic_bias=True, rank=3)
    options.pop("residual", None)
    x, call = normal(3, 5, 2), {"mask": MASK} if masked else {}
    if with_state:
        call["initial_state"] = [normal(3, 4, seed=i) for i in range(layer.state_count)]
    stock = theirs(**options)
    assert_like_stock(layer, stock, lambda: layer([x, CONTEXT], **call), x, **call)


@every_recurrent
@pytest.mark.parametrize("backwards", [False, True])
def test_recurrent_with_a_context_per_step(ours, theirs, variant, backwards):
    layer = ours(4, **variant, go_backwards=backwards, dynamic_bias=True)
    stock = theirs(4, **variant, return_state=True)
    x, c = normal(1, 5, 3), normal(1, 5, 2)
    layer([x, c]), stock(x)
    stirred(layer)
    state = None
    for t in range(5)[:: -1 if backwards else 1]:
        load(stock, assembled(layer, c[0, t]))
        output, *state = stock(x[:, t : t + 1], initial_state=state)
    assert_close(layer([x, c]), output)
    assert_close(layer([x, c[:, :1]]), layer([x, c[:, 0]]))


@pytest.mark.parametrize("merge_mode", ["concat", "sum", "mul", "ave", None])
@pytest.mark.parametrize("full", [False, True])
def test_bidirectional(merge_mode, full):
    options = {"return_sequences": full, "return_state": full}
    layer = dk.Bidirectional(dk.DynamicLSTM(4, **options), merge_mode)
    stock = keras.layers.Bidirectional(keras.layers.LSTM(4, **options), merge_mode)
    x, call = normal(3, 5, 2), {"mask": MASK}
    if full:
        call["initial_state"] = [normal(3, 4, seed=i) for i in range(4)]
    assert_like_stock(layer, stock, lambda: layer([x, CONTEXT], **call), x, **call)
    shapes = layer.compute_output_shape([x.shape, CONTEXT.shape])
    assert shapes == keras.tree.map_structure(lambda y: tuple(y.shape), layer([x, CONTEXT], **call))


@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("wrap", [lambda layer: layer, dk.Bidirectional])
def test_an_embeddings_mask_reaches_stacked_recurrent_layers(wrap, with_state):
    tokens, c = keras.Input((None,), dtype="int32"), keras.Input((2,))
    h = keras.layers.Embedding(9, 5, mask_zero=True)(tokens)
    state = [c] * (2 if wrap is dk.Bidirectional else 1) if with_state else None
    h = wrap(dk.DynamicGRU(2, return_sequences=True))([h, c], initial_state=state)
    model = keras.Model([tokens, c], wrap(dk.DynamicLSTM(3))([h, c]))
    padded, short = np.array([[3, 4, 0, 0]]), np.array([[3, 4]])
    assert_close(model([padded, CONTEXT[:1]]), model([short, CONTEXT[:1]]))


@pytest.mark.parametrize("kind", ["dropout", "recurrent_dropout"])
@pytest.mark.parametrize("ours", [dk.DynamicLSTM, dk.DynamicGRU])
def test_recurrent_dropout_keeps_one_scaled_mask_per_sequence(ours, kind):
    layer = ours(1, **{kind: 0.5}, seed=1)
    inputs = [np.ones((200, 4, 1), "float32"), np.ones((200, 2), "float32")]
    layer(inputs)
    stirred(layer)
    outcomes = np.unique(np.round(ops.convert_to_numpy(layer(inputs, training=True)), 5))
    prefix = "" if kind == "dropout" else "recurrent_"
    readers = [getattr(layer, prefix + name) for name in ("kernel", "u")]
    originals, expected = [weight.numpy() for weight in readers], []
    for scale in (0, 2):
        for weight, original in zip(readers, originals, strict=True):
            weight.assign(scale * original)
        expected.append(ops.convert_to_numpy(layer(inputs))[0, 0])
    assert_close(outcomes, np.sort(expected))


@both_modes
@pytest.mark.parametrize(
    "options, cross, call",
    [
        ({}, False, {}),
        ({}, False, {"use_causal_mask": True}),
        ({"output_shape": (2, 3)}, True, {"value_mask": MASK}),
        ({"value_dim": 5}, True, {"attention_mask": normal(3, 4, 5) > -1, "key_mask": MASK}),
        ({"dropout": 0.5}, False, {"query_mask": MASK, "value_mask": MASK}),
        ({}, True, {"return_attention_scores": True, "use_causal_mask": True}),
    ],
)
def test_attention(options, cross, call, mode):
    layer = dk.DynamicMultiHeadAttention(2, 3, **options, mode=mode, rank=4, dynamic_bias=True)
    # On JAX, Keras takes a `value_dim` of its own only on the path that dropout needs.
    stock = keras.layers.MultiHeadAttention(
        2, 3, **options, **({"dropout": 0.5} if "value_dim" in options else {})
    )
    args = [normal(3, 4, 6), normal(3, 5, 7), normal(3, 5, 2)] if cross else [normal(3, 5, 6)] * 2
    if "query_mask" in call:
        call = {"attention_mask": MASK[:, :, None] & MASK[:, None, :]}
        ours = {"query_mask": MASK, "value_mask": MASK}
    else:
        ours = call
    assert_like_stock(layer, stock, lambda: layer(*args, context=CONTEXT, **ours), *args, **call)


@pytest.mark.parametrize(
    "options, value_shape, call",
    [
        ({}, (2, 3, 7), {}),
        ({"output_shape": (2, 3)}, (2, 3, 7), {"return_attention_scores": True}),
        ({}, (2, 3, 7), {"attention_mask": normal(3, 4, 5, 2, 3) > -1}),
        ({"attention_axes": 1}, (2, 5, 7), {"return_attention_scores": True}),
        ({"attention_axes": -2}, (4, 3, 7), {"attention_mask": normal(3, 4, 5, 3) > -1.5}),
        ({"attention_axes": (2, 1)}, (2, 3, 7), {"return_attention_scores": True}),
    ],
)
def test_attention_over_images(options, value_shape, call):
    layer = dk.DynamicMultiHeadAttention(2, 3, **options, rank=4)
    stock = keras.layers.MultiHeadAttention(2, 3, **options)
    args = [normal(3, 4, 5, 6), normal(3, *value_shape)]
    assert_like_stock(layer, stock, lambda: layer(*args, context=CONTEXT, **call), *args, **call)
    *symbols, c = (keras.KerasTensor(each.shape) for each in (*args, CONTEXT))
    specs, found = layer(*symbols, context=c, **call), layer(*args, context=CONTEXT, **call)
    for spec, y in zip(*map(keras.tree.flatten, (specs, found)), strict=True):
        assert spec.shape == tuple(y.shape)


def test_attention_over_an_image_equals_that_over_its_pixels_with_masks_and_a_context_for_each():
    layer, image, c = dk.DynamicMultiHeadAttention(2, 3), normal(3, 2, 4, 6), normal(3, 2, 4, 2)
    pixels, real = image.reshape(3, 8, 6), normal(3, 2, 4) > -0.5
    flat = dk.DynamicMultiHeadAttention(2, 3)
    flat(pixels, pixels, context=CONTEXT), layer(image, image, context=CONTEXT)
    flat.set_weights(stirred(layer).get_weights())
    expected = flat(pixels, pixels, value_mask=real.reshape(3, 8), context=c.reshape(3, 8, 2))
    assert_close(
        layer(image, image, value_mask=real, context=c), ops.reshape(expected, image.shape)
    )


def test_attention_follows_an_embeddings_mask_and_drops_out_only_in_training():
    tokens, c = keras.Input((None,), dtype="int32"), keras.Input((2,))
    h = keras.layers.Embedding(9, 6, mask_zero=True)(tokens)
    layer = dk.DynamicMultiHeadAttention(2, 3, dropout=0.5)
    h, scores = layer(h, h, context=c, return_attention_scores=True)
    assert scores.shape == (None, 2, None, None)
    model = keras.Model([tokens, c], keras.layers.GlobalAveragePooling1D()(h))
    padded, short = [np.array([[3, 4, 0, 0]]), CONTEXT[:1]], [np.array([[3, 4]]), CONTEXT[:1]]
    assert_close(model(padded), model(short))
    assert max(ops.max(ops.abs(model(short, training=True) - model(short))) for _ in "abc") > 1e-3


@pytest.mark.parametrize(
    "disabled, asked, used", [(False, None, None), (True, None, False), (True, True, True)]
)
def test_attention_obeys_the_flash_setting_and_does_not_save_it(disabled, asked, used, monkeypatch):
    seen = []

    def attend(q, k, v, mask, flash_attention):
        seen.append(flash_attention)
        return q

    monkeypatch.setattr(keras.ops, "dot_product_attention", attend)
    if disabled:
        keras.config.disable_flash_attention()
    try:
        layer = dk.DynamicMultiHeadAttention(2, 3, flash_attention=asked, dtype="mixed_bfloat16")
    finally:
        keras.config.enable_flash_attention()
    layer(normal(3, 5, 6), normal(3, 5, 6), context=CONTEXT)
    assert seen == [used]
    assert layer.get_config()["flash_attention"] is asked


@every_recurrent
def test_the_initial_state_and_its_reset(ours, theirs, variant):
    layer, stock = ours(4, **variant), theirs(4, **variant)
    assert_close(layer.get_initial_state(3), stock.get_initial_state(3), 0)
    assert (layer.state_size, layer.states) == (stock.state_size, stock.states)
    assert layer.reset_states() is stock.reset_states()


def test_each_kernel_has_its_own_rank():
    layer = dk.DynamicLSTM(4, rank={"kernel": 2, "recurrent_kernel": 3})
    layer([normal(3, 5, 6), CONTEXT])
    shapes = {name: tuple(k.shape) for name, k in layer.kernel_for(CONTEXT).items()}
    assert shapes == {"kernel": (3, 6, 16), "recurrent_kernel": (3, 4, 16)}
    assert layer.singular_values(CONTEXT)["recurrent_kernel"].shape == (3, 3)
    assert_close(layer.bias, np.repeat([0, 1, 0, 0], 4))


def attend(query, value, axes=None, **call):
    layer = dk.DynamicMultiHeadAttention(2, 3, attention_axes=axes)
    return layer(query, value, context=CONTEXT, **call)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: dk.DynamicConv2D(4, 3, groups=3), "divide the number of filters, 4"),
        (lambda: dk.DynamicConv1D(4, 3, groups=2)([normal(3, 5, 3), CONTEXT]), "channels, 3"),
        (lambda: dk.DynamicConv1DTranspose(4, 3, groups=2), "`groups`"),
        (lambda: dk.DynamicConv1DTranspose(4, 3, 2, output_padding=2), "below `strides`"),
        (lambda: attend(normal(3, 4, 4, 2), normal(3, 4, 2)), "as many axes"),
        (lambda: attend(normal(3, 4, 4, 2), normal(3, 4, 5, 2), 1), "agree outside"),
        (lambda: attend(*[normal(3, 4, 4, 2)] * 2, use_causal_mask=True), "one attention axis"),
        (lambda: dk.DynamicConv2D(4, 3, padding="causal"), "padding='causal'"),
        (lambda: dk.DynamicConv2D(4, (3, 3, 3)), "kernel_size"),
        (lambda: dk.DynamicConv2D(4, np.array([3, 2.5])), "kernel_size=2.5"),
        (lambda: dk.DynamicConv1D(4, 3, strides=2, dilation_rate=2), "cannot both"),
        (lambda: dk.DynamicConv1D(4, 9)([normal(3, 5, 2), CONTEXT]), "span the kernel"),
        (lambda: dk.DynamicConv1D(4, 3)(normal(3, 5, 2)), "pair"),
        (
            lambda: dk.DynamicLSTM(4, stateful=True)([keras.Input((5, 2)), keras.Input((2,))]),
            "batch_size=32",
        ),
        (lambda: dk.DynamicLSTM(4, use_cudnn=True), "`use_cudnn`"),
        (
            lambda: dk.DynamicGRU(4, recurrent_initializer="ones", residual=False),
            "`recurrent_initializer`",
        ),
        (lambda: dk.DynamicGRU(4, dropout=1), "dropout=1"),
        (lambda: dk.DynamicGRU(4, rank={"kernel": 2}), "recurrent_kernel"),
        (lambda: dk.DynamicGRU(4, step_size=0.1), "step_size"),
        (lambda: dk.DynamicGRU(4)([normal(3, 5), CONTEXT]), "batch, steps, features"),
        (lambda: dk.DynamicLSTM(2)([normal(3, 5, 2), CONTEXT], CONTEXT), "initial_state"),
        (lambda: dk.Bidirectional(keras.layers.LSTM(4)), "DynamicLSTM"),
        (lambda: dk.Bidirectional(dk.DynamicGRU(4), backward_layer=dk.DynamicGRU(4)), "differ"),
        (lambda: attend(*[normal(3, 4, 2)] * 2, (1, 2)), "`attention_axes` must"),
        (lambda: dk.DynamicMultiHeadAttention(2, 3, use_gate=True), "`use_gate`"),
        (lambda: dk.DynamicMultiHeadAttention(2, 3)(*[normal(3, 5, 2)] * 2), "context=c"),
        (
            lambda: dk.DynamicMultiHeadAttention(2, 3).compute_output_shape(
                (3, 4, 2), (3, 5, 2), (3, 6, 2)
            ),
            "same number of steps",
        ),
        (
            lambda: dk.Bidirectional(
                dk.DynamicGRU(4), "sum", backward_layer=dk.DynamicGRU(3, go_backwards=True)
            ),
            "agree in `units`",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
