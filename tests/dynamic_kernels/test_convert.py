import functools
import json
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest
from keras import layers

import dynamic_kernels as dk

from . import oracle
from .helpers import MODES, assert_close, model_of, normal, stirred, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:`contextualize` left")
C = normal(4, 3, seed=9)
TOKENS = np.array([[1, 2, 3, 4], [5, 6, 0, 0], [7, 0, 0, 0], [8, 1, 2, 0]])


def images():
    stack = [
        keras.Input((6, 6, 2)),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.BatchNormalization(name="norm"),
        layers.Conv2D(4, 3, groups=2, name="grouped"),
        layers.Flatten(),
        layers.Dense(3, use_bias=False, name="head"),
    ]
    return keras.Sequential(stack), normal(4, 6, 6, 2)


def decoder():
    volume = keras.Input((3, 3, 2, 2))
    h = layers.Reshape((2, 2, 4))(layers.Conv3D(4, 2, activation="tanh")(volume))
    h = layers.Conv2DTranspose(3, (2, 3), strides=2, output_padding=1)(h)
    h = layers.MultiHeadAttention(2, 3)(h, h)
    h = layers.MultiHeadAttention(1, 2, attention_axes=2)(h, h)
    h = layers.Conv1DTranspose(2, 3, padding="same")(layers.Reshape((-1, 3))(h))
    return keras.Model(volume, h), normal(4, 3, 3, 2, 2)


def mobile():
    stack = [
        keras.Input((6, 6, 3)),
        layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, use_bias=False),
        layers.SeparableConv2D(4, 2, depth_multiplier=2, activation="tanh"),
        layers.Reshape((4, 4)),
        layers.SeparableConv1D(12, 2, use_bias=False),
        layers.DepthwiseConv1D(2),
    ]
    return keras.Sequential(stack), normal(4, 6, 6, 3)


def text():
    tokens = keras.Input((None,), dtype="int32")
    h = layers.Embedding(9, 6, mask_zero=True)(tokens)
    h = layers.MultiHeadAttention(2, 3)(h, h, use_causal_mask=True)
    h = layers.Bidirectional(layers.GRU(3, return_sequences=True))(h)
    h, *state = layers.LSTM(4, return_sequences=True, return_state=True)(h)
    last = layers.GRU(4, reset_after=False)(h, initial_state=state[0])
    return keras.Model(tokens, [last, layers.GlobalAveragePooling1D()(h)]), TOKENS


def branches():
    inputs = {"left": keras.Input((5,), name="left"), "right": keras.Input((7, 5), name="right")}
    shared = layers.Dense(5, "tanh", name="shared")
    scale = layers.Normalization()
    scale.adapt(3 * normal(20, 5) + 1)
    plain = keras.Sequential([keras.Input((5,)), scale], name="plain")
    tower = keras.Sequential([keras.Input((5,)), layers.Dense(5, "relu"), plain], name="tower")
    right = layers.GlobalMaxPooling1D()(layers.Conv1D(5, 2, padding="causal")(inputs["right"]))
    h = tower(shared(inputs["left"])) * 2 + tower(shared(right))
    model = keras.Model(inputs, {"y": layers.Lambda(lambda v: v)(h)[:, :2]})
    return model, {"left": normal(4, 5), "right": normal(4, 7, 5)}


def with_context(x, c):
    return {**x, "context": c} if isinstance(x, dict) else [x, c]


def class_modules(model, folder):
    model.save(folder / "model.keras")
    with zipfile.ZipFile(folder / "model.keras") as archive:
        return json.dumps(json.loads(archive.read("config.json")))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [images, decoder, mobile, text, branches])
def test_there_and_back(make, mode, tmp_path):
    model, x = make()
    stirred(model)
    before, expected = model.get_weights(), model(x)
    dynamic = dk.contextualize(model, 3, mode=mode)
    assert_close(dynamic(with_context(x, C)), expected, 1e-4)
    assert dk.orthogonality_error(dynamic) < 1e-5
    assert not [w.path for w in dynamic.weights if w.name in ("kernel", "pointwise_kernel")]

    stirred(dynamic)
    adapted = dynamic(with_context(x, np.tile(C[0], (4, 1))))
    assert not keras.ops.allclose(keras.tree.flatten(adapted)[0], keras.tree.flatten(expected)[0])
    assert_close(model.get_weights(), before, 0)

    plain = dk.specialize(dynamic, C[0])
    assert_close(plain(x), adapted, 1e-4)
    assert "dynamic_kernels" not in class_modules(plain, tmp_path)


def test_shared_layers_stay_shared():
    dynamic = dk.contextualize(branches()[0], 3)
    assert sum(w.name == "u" for w in dynamic.weights) == 3
    assert isinstance(dynamic.get_layer("tower"), keras.Model)


def test_a_warning_gives_the_converted_share_and_names_the_largest_layers_left():
    mixing = layers.EinsumDense("abcd,de->abce", (4, 4, 2), bias_axes="bce", name="mixing")
    stack = [keras.Input((4, 4, 2)), layers.BatchNormalization(name="norm"), mixing]
    # 12 of the 56 weights.
    with pytest.warns(UserWarning, match=r"21.4% .* mixing \(.*counterpart.* norm \(Batch"):
        dk.contextualize(keras.Sequential([*stack, layers.Dense(4)]), 3)
    norms = [layers.LayerNormalization() for _ in range(40)]
    with pytest.warns(UserWarning, match=r"3.6% .* and 37 more. `dk.Adapter`") as caught:
        dk.contextualize(keras.Sequential([keras.Input((2,)), *norms, layers.Dense(2)]), 3)
    assert len(str(caught[0].message)) < 500


@pytest.mark.parametrize(
    "penalty, options, warns",
    [
        ("l1", {}, True),
        ("l2", {"mode": "multiplicative"}, True),
        ("l2", {}, False),
        ("l1", {"freeze": True}, False),
    ],
)
def test_a_warning_says_when_a_penalty_changes(penalty, options, warns, recwarn):
    model = keras.Sequential([keras.Input((5,)), layers.Dense(4, kernel_regularizer=penalty)])
    dynamic = dk.contextualize(model, 3, **options)
    assert (
        any("penalties" in str(w.message) and "Adapter" in str(w.message) for w in recwarn) == warns
    )
    model.trainable = not options.get("freeze")
    assert bool(keras.ops.isclose(sum(dynamic.losses), sum(model.losses))) != warns


@pytest.mark.parametrize("make", [images, text, branches])
def test_the_context_may_be_an_embedding_of_ids_with_an_axis_of_one(make):
    model, x = make()
    embedding, ids = layers.Embedding(5, 3), np.array([[1], [1], [1], [1]])
    dynamic = dk.contextualize(model, embedding(keras.Input((1,), name="context")))
    flat = dk.contextualize(model, 3)
    assert [w.name for w in dynamic.weights].count("u") == [w.name for w in flat.weights].count("u")
    assert_close(dynamic(with_context(x, ids)), model(x), 1e-4)
    assert_close(dk.specialize(stirred(dynamic), 1)(x), dynamic(with_context(x, ids)), 1e-4)


def denoiser():
    """A small conditional U-Net, and its inputs."""
    image, level = keras.Input((4, 4, 1), name="image"), keras.Input((1,), name="level")
    label = keras.Input((), dtype="int32", name="label")
    timing = layers.Dense(3, "tanh", name="timing")(2 * level)
    code = layers.Dropout(0.5, name="code")(layers.Embedding(5, 3)(label) + timing)
    skip = layers.Conv2D(3, 3, padding="same", name="down")(image)
    h = layers.Conv2D(3, 2, 2)(skip + layers.Reshape((1, 1, 3))(code))
    h = layers.Concatenate()([layers.Conv2DTranspose(2, 2, 2)(h), skip])
    model = keras.Model([image, level, label], layers.SeparableConv2D(1, 1)(h))
    return stirred(model), [normal(4, 4, 4, 1), normal(4, 1), np.array([2, 0, 2, 4])]


def test_the_context_may_be_a_tensor_that_the_model_computes():
    model, x = denoiser()
    before = model.get_weights()
    dynamic = dk.contextualize(model, model.get_layer("code").output)
    assert [each.name for each in dynamic.inputs] == ["image", "level", "label"]
    assert_close(dynamic(x), model(x), 1e-4)
    assert type(dynamic.get_layer("timing")) is layers.Dense
    # One tensor serves every use, so that all see the same dropout.
    reshape = next(each for each in dynamic.layers if isinstance(each, layers.Reshape))
    assert dynamic.get_layer("down").input[1] is reshape.input
    stirred(dynamic)
    assert_close(model.get_weights(), before, 0)


def test_or_an_input_or_partly_new():
    model, x = denoiser()
    assert_close(dk.contextualize(model, model.inputs[1])(x), model(x), 1e-4)
    new = keras.Input((3,), name="new")
    joined = layers.Concatenate()([model.get_layer("code").output, new])
    assert_close(dk.contextualize(model, joined)([*x, C]), model(x), 1e-4)


def test_or_behind_many_residual_blocks_and_one_of_two_calls_of_a_layer():
    h = x = keras.Input((3,))
    for _ in range(60):
        h = h - h / 100
    drop = layers.Dropout(0.99)
    context = drop(h, training=True)
    model = keras.Model(x, [layers.Dense(2)(drop(h, training=False)), context])
    assert_close(dk.contextualize(model, context)(C)[0], model(C)[0], 1e-4)


def test_one_value_is_refused_if_the_last_input_is_not_the_context():
    x, c = keras.Input((3,), name="x"), keras.Input((3,), name="c")
    with pytest.raises(ValueError, match=r"Name the inputs.*\['c', 'x'\]"):
        dk.specialize(keras.Model([c, x], dk.DynamicDense(4)([x, c])), C[0])


def test_but_not_one_inside_a_nested_model():
    model = branches()[0]
    with pytest.raises(ValueError, match="outside any nested model"):
        dk.contextualize(model, model.get_layer("tower").layers[0].output)


def test_specialize_can_fix_a_part_of_the_context(tmp_path):
    model, (image, level, _) = denoiser()
    dynamic = stirred(dk.contextualize(model, model.get_layer("code").output))
    expected = dynamic([image, level, np.full(4, 2)])
    dk.specialize(dynamic, {"label": 2}).save(tmp_path / "twos.keras")
    twos = keras.saving.load_model(tmp_path / "twos.keras")
    assert not any(isinstance(layer, layers.Embedding) for layer in twos.layers)
    assert_close(twos([image, level]), expected, 1e-4)
    assert_close(dk.specialize(twos, {"level": level[0]})(image)[0], expected[0], 1e-4)


def test_also_for_an_adapter_and_a_layer_that_has_a_fixed_context_too():
    x, fixed, free = (keras.Input((3,), name=name) for name in ("x", "fixed", "free"))
    shared = dk.DynamicDense(3)
    adapter = dk.Adapter(keras.Sequential([keras.Input((3,)), layers.Dense(2)]))
    y = adapter([shared([shared([x, fixed]), free]), free + fixed])
    model = keras.Model([x, fixed, free], y)
    stirred(shared)
    adapter.context_kernel.assign(normal(3, 2))
    found = dk.specialize(model, {"fixed": C[0]})([normal(4, 3), C])
    assert_close(found, model([normal(4, 3), np.tile(C[0], (4, 1)), C]), 1e-4)


def scaled_sine(scale):
    def activation(x):
        return scale * keras.ops.sin(x)

    return activation


def test_plain_functions_serve_as_activations():
    first, second = scaled_sine(1.0), scaled_sine(2.0)
    stack = [
        keras.Input((4, 5)),
        layers.Conv1D(3, 2, activation=first),
        layers.GRU(3, activation=second, recurrent_activation=functools.partial(first)),
        keras.Sequential([keras.Input((3,)), layers.Activation(lambda h: h * h)]),
        layers.Dense(2, second),
    ]
    model, x = keras.Sequential(stack), normal(4, 4, 5)
    dynamic = dk.contextualize(model, 3)
    assert_close(dynamic([x, C]), model(x), 1e-4)
    plain = dk.specialize(dynamic, C[0])
    assert_close(plain(x), model(x), 1e-4)
    assert all(each.layers[-1].activation is second for each in (model, dynamic, plain))


class Doubled(dk.DynamicDense):
    def call(self, inputs, mask=None):
        return 2 * super().call(inputs, mask)


class Renamed(dk.DynamicDense):
    pass


def test_specialize_keeps_a_subclass_that_has_its_own_call():
    x, c = keras.Input((5,)), keras.Input((3,))
    model = stirred(keras.Model([x, c], Renamed(2)([Doubled(4, name="doubled")([x, c]), c])))
    with pytest.warns(UserWarning, match="own `call`.*: doubled$"):
        plain = dk.specialize(model, C[0])
    assert_close(plain(normal(4, 5)), model([normal(4, 5), np.tile(C[0], (4, 1))]))
    assert type(plain.layers[-1]) is layers.Dense


def test_only_the_chosen_layers_change_and_a_low_rank_is_the_best_one():
    model = images()[0]
    with pytest.warns(UserWarning) as caught:
        dynamic = dk.contextualize(model, 3, layers=["head"], rank=2)
    assert [layer.name for layer in dynamic.layers if hasattr(layer, "u")] == ["head"]
    u, s, vt = np.linalg.svd(model.get_layer("head").kernel.numpy(), full_matrices=False)
    assert_close(dynamic.get_layer("head").kernel_for(C)[0], u[:, :2] * s[:2] @ vt[:2])
    (warning,) = (str(w.message) for w in caught if w.category is UserWarning)
    assert f"'head' keeps {sum(s[:2] ** 2) / sum(s**2):.0%}" in warning and "Adapter" in warning


def test_freeze_trains_the_context_weights_alone_even_after_a_reload(tmp_path):
    model, x = images()
    user = keras.Input((), dtype="int32", name="user")
    frozen = dk.contextualize(model, layers.Embedding(5, 3)(user), freeze=True, mode=MODES[1])
    frozen.save(tmp_path / "frozen.keras")
    for each in (frozen, keras.saving.load_model(tmp_path / "frozen.keras")):
        before = each.get_weights()
        each.compile("adam", "mse")
        each.fit([x, np.arange(4)], normal(4, 3), epochs=2, verbose=0)
        moved = {
            w.name for w, old in zip(each.weights, before, strict=True) if (w.numpy() != old).any()
        }
        assert moved == {"embeddings", "context_kernel", "gate_bias", "bias_kernel"}
    assert model.trainable and len(model.trainable_weights) == 7
    frozen.trainable = False
    frozen.trainable = True
    assert frozen.get_layer("head").u.trainable


@pytest.mark.slow
def test_specialize_folds_encoders_and_loads_without_the_package(tmp_path):
    x = keras.Input((8, 20), name="x")
    user, age = keras.Input((), dtype="int32", name="user"), keras.Input((1,), name="age")
    scale = layers.Normalization(mean=40.0, variance=100.0)
    c = layers.Concatenate()([layers.Embedding(5, 3)(user), scale(age)])
    c = layers.Dropout(0.5)(layers.Dense(4, "tanh")(c))
    shared = dk.DynamicDense(20, "tanh", rank=2, use_bias=False, dynamic_bias=True, name="thin")
    h = dk.DynamicConv1D(20, 3, strides=2, rank=2, name="conv")([x, c])
    h = dk.SVDDense(3, name="whole")(shared([shared([h, c]), -c]))
    h = layers.Concatenate()([layers.Flatten()(h), c])
    model = stirred(keras.Model([x, user, age], layers.Dense(2)(h)))
    data = normal(4, 8, 20)
    expected = model([data, np.full(4, 2), np.full((4, 1), 55.0)])

    plain = dk.specialize(model, {"user": 2, "age": [55.0]})
    names = {layer.name for layer in plain.layers}
    assert {"thin_reduce", "conv_reduce"} <= names and "whole_reduce" not in names
    plain.save(tmp_path / "plain.keras")
    np.save(tmp_path / "x.npy", data)
    script = (
        "import sys; sys.modules['dynamic_kernels'] = None; import keras, numpy as np;"
        "np.save('y.npy', keras.saving.load_model('plain.keras').predict(np.load('x.npy')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), expected, 1e-4)


def test_specialize_keeps_masks_flowing_through_recurrent_layers(tmp_path):
    tokens, c = keras.Input((None,), dtype="int32"), keras.Input((3,))
    h = layers.Embedding(9, 4, mask_zero=True)(tokens)
    h = dk.Bidirectional(dk.DynamicGRU(2, return_sequences=True))([h, c])
    h = dk.DynamicGRU(3, return_sequences=True, use_bias=False, dynamic_bias=True)(
        [h, c], initial_state=c
    )
    model = stirred(keras.Model([tokens, c], [h, layers.GlobalAveragePooling1D()(h)]))
    dk.specialize(model, C[0]).save(tmp_path / "plain.keras")
    plain = keras.saving.load_model(tmp_path / "plain.keras")
    assert_close(plain(TOKENS), model([TOKENS, np.tile(C[0], (4, 1))]))


@pytest.mark.parametrize("options", [{}, {"strides": 2, "padding": "same", "output_padding": 1}])
def test_specialize_keeps_a_transposed_convolution_as_two_thin_ones(options):
    layer = dk.DynamicConv2DTranspose(9, 3, rank=2, **options)
    model, x = stirred(model_of(layer, (3, 4, 5), (3,))), normal(4, 3, 4, 5)
    plain = dk.specialize(model, C[0])
    assert [each.filters for each in plain.layers[1:]] == [2, 9]
    assert_close(plain(x), model([x, np.tile(C[0], (4, 1))]))


@pytest.mark.backend("tensorflow")
def test_specialize_folds_a_vocabulary():
    x, city = keras.Input((5,)), keras.Input((), dtype="string")
    c = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["Ghent", "Pune"])(city))
    model = stirred(keras.Model([x, city], dk.DynamicDense(2)([x, c])))
    cities = keras.ops.convert_to_tensor(["Pune"] * 4)
    data = keras.ops.convert_to_tensor(normal(4, 5))
    assert_close(dk.specialize(model, "Pune")(data), model([data, cities]))


class Subclassed(keras.Model):
    def call(self, x):
        return x


class Wrapper(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = dk.DynamicDense(2)

    def call(self, inputs):
        return self.inner(inputs)


def small(context_shape=(3,)):
    return model_of(dk.DynamicDense(2), (4, 5), context_shape)


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: dk.contextualize(Subclassed(), 3), r"keras.Model\(inputs, outputs\)"),
        (lambda: dk.contextualize(keras.Sequential([layers.Dense(2)]), 3), "that is built"),
        (lambda: dk.contextualize(images()[0], 0), "context=0"),
        (lambda: dk.contextualize(images()[0], 3, mode="gate"), "mode='gate'"),
        (lambda: dk.contextualize(images()[0], 3, layers=["hed"]), "head.*Received: 'hed'"),
        (lambda: dk.contextualize(images()[0], 3, layers=["norm"]), "no dynamic counterpart"),
        (lambda: dk.specialize(small(), [1, 2]), r"shape \(3,\). Received: shape \(2,\)"),
        (lambda: dk.specialize(small(), C), "one value"),
        (lambda: dk.specialize(small(), [1, 2, np.nan]), "finite"),
        (lambda: dk.specialize(small(), {"nope": C[0]}), "nope"),
        (lambda: dk.specialize(small((4, 3)), C), "must not vary"),
        (lambda: dk.specialize(model_of(Wrapper(), (5,), (3,)), C[0]), "inside the layer"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_the_plots_show_the_layers_own_figures():
    x, user = keras.Input((6, 5)), keras.Input((), dtype="int32")
    embedding, dense = layers.Embedding(4, 3), dk.DynamicDense(2, rank=4, name="dense")
    c = embedding(user)
    h = dk.Bidirectional(dk.DynamicGRU(3))([x, c])
    model = stirred(keras.Model([x, user], dense([h, c])))
    contexts, w = embedding.embeddings.numpy(), weights_of(dense)

    lines = np.array([line.get_ydata() for line in dk.plot.singular_values(dense, contexts).lines])
    assert_close(np.sort(lines), np.sort(oracle.singular_values(w, contexts)))

    ax = dk.plot.context_dependence(model, np.arange(4))
    kernels = np.array([oracle.kernel(w, row) for row in contexts])
    expected = np.linalg.norm(kernels - kernels.mean(axis=0)) / np.linalg.norm(kernels)
    assert len(ax.patches) == 5
    assert ax.patches[-1].get_width() == pytest.approx(expected, rel=1e-4)
    assert dk.plot.singular_values(dense, contexts, ax=ax) is ax
