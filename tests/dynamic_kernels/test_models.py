"""`FiLM`, `ContextEncoder`, `Sequential` and `DynamicMLP`."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import dynamic_kernels as dk
from dynamic_kernels.core import kernel

from .helpers import MODES, QUICKLY, assert_close, model_of, normal, stirred, weights_of

RAW = np.array([2000, 0.001, 7]) + normal(64, 3) * [10, 0.0002, 0]


def numbers(layer):
    return [weight.numpy().astype("float64") for weight in layer.weights]


def encoded(encoder, c, seen, pace=1):
    """The equation, for a range taken from `seen`."""
    low, high = seen.min(axis=0), seen.max(axis=0)
    h = (c - (low + high) / 2) / np.where(high > low, (high - low) / 2, np.inf)
    *hidden, (last, bias) = map(numbers, encoder.stack)
    for index, (matrix, phase) in enumerate(hidden):
        h = np.sin((1 if index else pace) * (h @ matrix + phase))
    return h @ last + bias


def dynamic_dense(w, x, c, mode="additive"):
    """A kernel per sample, built in full."""
    z = c @ w["context_kernel"]
    s = w["s"] + z if mode == "additive" else w["s"] / (1 + np.exp(-z - w["gate_bias"]))
    kernels = np.einsum("nr,br,mr->bnm", w["u"], s, w["v"]) + w.get("kernel", 0)
    biases = w["bias"] + c @ w["bias_kernel"]
    return np.array([a @ k + b for a, k, b in zip(x, kernels, biases, strict=True)])


@pytest.mark.parametrize("context_shape", [(2, 3), (2, 5, 3), (2, 1, 3)])
def test_film_starts_as_the_identity_and_acts_before_the_activation(context_shape):
    x, c, film = normal(2, 5, 4), normal(*context_shape), dk.FiLM("relu")
    assert_close(film([x, c]), np.maximum(x, 0), 0)
    gamma, beta = numbers(stirred(film))
    each = c.reshape(2, -1, 3)
    assert_close(film([x, c]), np.maximum(x * (1 + each @ gamma) + each @ beta, 0))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("shape, context_shape", [((3, 40), (3,)), ((3, 5, 8), (3, 1, 1))])
def test_points_that_share_a_context_use_one_kernel(
    mode, residual, shape, context_shape, monkeypatch
):
    x, c = normal(*shape, 4), normal(*context_shape, 2)
    layer = dk.DynamicDense(4, rank=8, mode=mode, residual=residual)
    layer.build([x.shape, c.shape])
    stirred(layer)
    monkeypatch.delattr(kernel.FactoredKernel, "expand")
    assert_close(layer([x, c]), dynamic_dense(weights_of(layer), x, c.reshape(3, 2), mode))
    assert_close(layer([x, c[:1]]), layer([x, c[[0, 0, 0]]]))


def test_a_wide_layer_of_low_rank_builds_no_kernel(monkeypatch):
    monkeypatch.delattr(kernel.FactoredKernel, "assemble")
    assert dk.DynamicDense(64, rank=8)([normal(2, 500, 64), normal(2, 3)]).shape[-1] == 64


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, lambda c: iter([c[:9], c[9:]])])
def test_the_encoder_follows_its_equation_in_raw_units(form):
    encoder = dk.ContextEncoder(4, hidden=(5, 6), frequency=3)
    encoder.adapt(form(RAW))
    other = RAW[:8] + [50, 0, 0]
    for training in (False, True):
        assert_close(encoder(other, training=training), encoded(encoder, other, RAW), 1e-3)


def test_half_precision_does_not_round_a_year():
    keras.config.set_dtype_policy("mixed_bfloat16")
    model, years = dk.DynamicMLP([8, 1]), np.array([[2000], [2001], [2002]], "float32")
    model.encoder.adapt(years)
    outputs = ops.cast(model([np.ones((3, 2), "float32"), years]), "float32")
    assert len(np.unique(ops.convert_to_numpy(outputs))) == 3


def test_sequential_encodes_once_and_hands_the_context_to_each_layer_that_takes_one():
    class Own(layers.Layer):
        takes_context = True

        def call(self, inputs):
            return inputs[0] * inputs[1][:, :1]

    x, ids = normal(3, 5, 4), np.array([0, 2, 1], "int32")
    stack = [
        dk.DynamicConv1D(4, 2),
        dk.DynamicMultiHeadAttention(2, 2),
        layers.LayerNormalization(),
        dk.FiLM(),
        dk.Bidirectional(dk.DynamicGRU(2)),
        model_of(dk.DynamicDense(4), (4,), (3,)),
        dk.Adapter(keras.Sequential([keras.Input((4,)), layers.Dense(4)]), rank=2),
        Own(),
        dk.Sequential([dk.DynamicDense(2)]),
    ]
    model = dk.Sequential(stack, layers.Embedding(3, 3))
    model([x, ids])
    c = stirred(model).encoder(ids)
    h = stack[0]([x, c])
    h = stack[2](stack[1](h, h, context=c))
    for layer in stack[3:]:
        h = layer([h, c])
    assert_close(model([x, ids]), h)


def test_sequential_passes_masks_and_training_on():
    stack = [layers.Masking(), dk.FiLM(), layers.Dropout(0.5), dk.DynamicGRU(3)]
    x, c, model = normal(2, 5, 4), normal(2, 3), dk.Sequential(stack)
    x[:, 3:] = 0
    model([x, c])
    expected = stirred(model)([x[:, :3], c])
    assert_close(model([x, c]), expected)
    assert_close(model_of(model, (5, 4), (3,))([x, c]), expected)
    assert_close(dk.specialize(model, c[0])(x[:1]), expected[:1])
    assert not np.allclose(*map(ops.convert_to_numpy, (model([x, c], training=True), expected)))


def test_the_mlp_follows_its_equation():
    x, model = normal(64, 20, 2), dk.DynamicMLP([5, 4, 3], "tanh")
    model.encoder.adapt(RAW)
    found, code = model([x, RAW]), encoded(model.encoder, RAW, RAW, pace=64 / 600)
    for layer in model.stack:
        y = dynamic_dense(weights_of(layer), x, code)
        x = np.tanh(y)
    assert_close(found, y, 1e-3)


def test_a_frozen_layer_of_the_mlp_stays_frozen_in_a_copy():
    model = dk.DynamicMLP([4, 1])
    model.stack[0].trainable = False
    copy = dk.DynamicMLP.from_config(model.get_config())
    assert [layer.trainable for layer in copy.stack] == [False, True]


def with_film():
    stack = [keras.Input((None, 2)), layers.Dense(8), dk.FiLM("tanh"), dk.DynamicDense(1)]
    return dk.Sequential(stack, dk.ContextEncoder())


@pytest.mark.parametrize("make", [with_film, lambda: dk.DynamicMLP([8, 8, 1])])
@pytest.mark.parametrize("nested", [False, True])
def test_a_model_saves_and_folds_into_stock_layers_for_any_number_of_points(make, nested, tmp_path):
    model = make()
    model.encoder.adapt(RAW)
    model([normal(2, 5, 2), RAW[:2]])
    stirred(model.stack[1])
    model = model_of(model, (None, 2), (3,)) if nested else model
    model.save(tmp_path / "model.keras")
    dk.specialize(keras.saving.load_model(tmp_path / "model.keras"), RAW[0]).save(
        tmp_path / "plain.keras"
    )
    plain, x = keras.saving.load_model(tmp_path / "plain.keras"), normal(1, 9, 2)
    assert_close(plain(x), model([x, RAW[:1]]), 1e-4)
    assert "dynamic_kernels" not in plain.to_json()


@pytest.mark.backend("tensorflow")
def test_a_context_of_text_survives_saving_and_folding(tmp_path):
    encoder = keras.Sequential([layers.StringLookup(vocabulary=["a", "b"]), layers.Embedding(3, 2)])
    model, x = dk.DynamicMLP([4, 1], encoder=encoder), normal(2, 3)
    expected = model([x, ops.convert_to_tensor(["b", "b"])])
    model.save(tmp_path / "model.keras")
    plain = dk.specialize(keras.saving.load_model(tmp_path / "model.keras"), "b")
    assert_close(plain(x), expected)


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
def test_with_plain_adam_and_raw_units_the_mlp_beats_a_scaled_concatenation():
    random = np.random.default_rng(0)
    x, phase = random.uniform(-1, 1, (12800, 16, 1)), random.uniform(-1, 1, (12800, 1))
    y, errors = np.sin(5 * x + 6 * phase[:, None]), []
    joined = np.concatenate([x, phase[:, None] + 0 * x], axis=-1)
    for model, inputs in (
        (dk.DynamicMLP([16, 16, 1]), [x, 2000 + 20 * phase]),
        (keras.Sequential([*(layers.Dense(64, "silu") for _ in "abc"), layers.Dense(1)]), joined),
    ):
        model.compile("adam", "mse", **QUICKLY)
        errors.append(model.fit(inputs, y, epochs=3, verbose=0).history["loss"][-1])
    assert errors[0] < min(errors[1] / 4, 0.005)


def built():
    model = dk.DynamicMLP([2])
    model.build([(None, 2), (None, 3)])
    return model


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: dk.DynamicMLP([]), "at least one width"),
        (lambda: dk.DynamicMLP([4, 0]), "`units`"),
        (lambda: dk.DynamicMLP([4], rank=0), "`rank`"),
        (lambda: dk.DynamicMLP([4])(normal(2, 3)), "on a pair"),
        (lambda: dk.DynamicMLP([4])([normal(2, 3), normal(2)]), "context must have a batch axis"),
        (lambda: built()([normal(2, 2), normal(2, 4)]), "built with, 3"),
        (lambda: built().add(dk.FiLM()), "no more layers"),
        (lambda: dk.Sequential([dk.FiLM]), "must be Keras layers"),
        (lambda: dk.Sequential([dk.FiLM()], encoder=8), "`encoder`"),
        (lambda: dk.Sequential([layers.Dense(1)])([normal(2, 3)] * 2), "must take the context"),
        (lambda: dk.FiLM()([normal(2, 3), normal(4, 3)]), "one row per sample"),
        (lambda: dk.ContextEncoder(frequency=0), "`frequency`"),
        (lambda: dk.ContextEncoder().adapt([[1.0], [np.inf]]), "finite"),
        (lambda: dk.ContextEncoder().adapt(np.zeros((0, 2))), "at least one"),
        (lambda: built().encoder.adapt(np.zeros((5, 2))), "built with, 3"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.fixture
def channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")


@pytest.mark.parametrize("context_shape", [(2,), (4, 4, 2)])
def test_film_scales_the_channels_where_they_come_first(context_shape, channels_first):
    layer, x, c = dk.FiLM(), normal(3, 4, 4, 4), normal(3, *context_shape)
    inputs = [keras.Input(each.shape[1:]) for each in (x, c)]
    model = stirred(keras.Model(inputs, layer(inputs)))
    scale, shift = (
        np.moveaxis((c @ w).reshape(3, *(context_shape[:-1] or (1, 1)), 4), -1, 1)
        for w in layer.get_weights()
    )
    expected = x * (1 + scale) + shift
    assert_close(model([x, c]), expected)
    if len(context_shape) == 1:
        assert_close(dk.specialize(model, c[0])(x[:1]), expected[:1])


def test_film_then_asks_about_a_sequence_and_keeps_an_older_configs_axis(channels_first):
    inputs = [keras.Input((4, 5)), keras.Input((2,))]
    with pytest.raises(ValueError, match='data_format="channels_first" after a convolution'):
        dk.FiLM()(inputs)
    older = {name: value for name, value in dk.FiLM().get_config().items() if name != "data_format"}
    for layer, width in (
        (dk.FiLM(data_format="channels_first"), 4),
        (dk.FiLM.from_config(older), 5),
    ):
        layer(inputs)
        assert layer.scale_kernel.shape == (2, width)


@pytest.mark.slow
def test_a_stack_takes_a_dict_with_the_names_of_its_export():
    x, c, y = normal(8, 4), 100 + normal(8, 2), normal(8, 3)

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return {"x": x, "context": c}, y

    found = []
    for data in (([x, c], y), ({"x": x, "context": c}, y), (Batches(),)):
        keras.utils.set_random_seed(0)
        model = dk.Sequential([dk.DynamicDense(3)], dk.ContextEncoder(2, hidden=3))
        model.compile("sgd", "mse")
        model.fit(*data, shuffle=False, verbose=0)
        found.append(model.predict({"x": x, "context": c}, verbose=0))
        assert_close(model({"x": x, "context": c}), found[0], 1e-4)
    with pytest.raises(ValueError, match='keys "x" and "context".*\'c\''):
        model({"x": x, "c": c})
