"""The encoder's scale: found once, from the training data, and never moved."""

import warnings

import keras
import numpy as np
import pytest
from keras import ops

import dynamic_kernels as dk

from .autodiff import gradient, with_weights
from .helpers import assert_close, model_of, normal, stirred

EAGER = {"run_eagerly": keras.backend.backend() != "jax"}
RANDOM = np.random.default_rng(0)
X, Y = normal(384, 2), normal(384, 1)
C = np.c_[RANDOM.uniform(1990, 2020, 384), np.full(384, 101325.0)]


class Untold(keras.Model):
    """Keras passes no `training` through this."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, inputs):
        return self.inner(inputs)


WRAPPERS = {
    "itself": lambda mlp: mlp,
    "nested": lambda mlp: dk.Sequential([mlp]),
    "functional": lambda mlp: model_of(mlp, (2,), (2,)),
    "subclassed": Untold,
}


def small():
    return dk.DynamicMLP([4, 1], encoder=dk.ContextEncoder(2, hidden=4))


def fit(model, c, rate=0.01, **options):
    model.compile(keras.optimizers.SGD(rate), "mse", **EAGER)
    model.fit([X[: len(c)], c], Y[: len(c)], **{"batch_size": 64, **options}, verbose=0)


def ends(encoder):
    return np.array([encoder.low.numpy(), encoder.high.numpy()])


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_fit_or_adapt_finds_the_range_and_nothing_moves_it(wrapper):
    model = WRAPPERS[wrapper](mlp := small())
    model([X[:2], np.zeros((2, 2), "float32")])  # as people build a model
    if not isinstance(model, dk.Sequential):
        mlp.encoder.adapt(C)
    fit(model, C)
    found, before = ends(mlp.encoder), model.predict_on_batch([X, C])
    np.testing.assert_allclose(found, [C.min(axis=0), C.max(axis=0)], atol=1)
    beyond = C + [500, 0]
    fit(model, beyond[:64], rate=0.0)
    mlp([X, beyond], training=True)
    model.predict_on_batch([X, beyond + [0, 1]])
    assert_close(ends(mlp.encoder), found, 0)
    assert_close(model.predict_on_batch([X, C]), before, 1e-6)
    assert_close(model.predict_on_batch([X, C + [0, 1]]), before, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapper, frozen", [("functional", False), ("functional", True), ("subclassed", False)]
)
def test_training_without_a_range_is_refused(wrapper, frozen):
    model = WRAPPERS[wrapper](mlp := small())
    mlp.encoder.trainable = not frozen
    model.compile("adam", "mse")
    before = model.predict_on_batch([X, C])
    with pytest.raises(ValueError, match=r"encoder.adapt\(contexts\)"):
        model.train_on_batch([X, C], Y)
    assert_close(model.predict_on_batch([X, C]), before, 0)
    # A range that comes with other weights counts too.
    (other := dk.ContextEncoder(2, hidden=4)).adapt(C)
    mlp.encoder.set_weights(other.get_weights())
    model.compile("adam", "mse")
    assert np.isfinite(model.train_on_batch([X, C], Y))


def test_so_is_a_loop_that_never_says_that_it_trains():
    encoder, c = dk.ContextEncoder(hidden=()), ops.convert_to_tensor(C, "float32")
    encoder.build(C.shape)
    start, *others = (weight.numpy() for weight in encoder.trainable_weights)

    def loss(first):
        return ops.sum(with_weights(encoder, [first, *map(ops.convert_to_tensor, others)], c))

    with pytest.raises(ValueError, match="adapt"):
        gradient(loss, start)
    encoder.adapt(C)
    assert ops.all(ops.isfinite(gradient(loss, start)))


def test_batches_that_can_be_read_only_once_need_adapt():
    model = small()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="adapt"):
        model.fit(((X, C), Y) for _ in range(2))


def test_a_call_assigns_nothing():
    encoder = dk.ContextEncoder()
    encoder.adapt(C)
    before = encoder.get_weights()
    encoder(C + normal(384, 2) * 99, training=True)
    assert_close(encoder.get_weights(), before, 0)


def test_padding_is_not_part_of_the_range():
    steps = np.pad(RANDOM.uniform(1000, 1020, (300, 3, 1)), [(0, 0), (0, 2), (0, 0)])
    x, expected = np.sign(steps), [[steps[steps > 0].min()], [steps.max()]]
    stack = [keras.layers.Masking(), dk.FiLM(), keras.layers.GlobalAveragePooling1D()]
    model = dk.Sequential(stack, dk.ContextEncoder())
    model.compile("sgd", "mse", **EAGER)
    model.fit([x, steps], Y[:300], batch_size=300, verbose=0)
    np.testing.assert_allclose(ends(model.encoder), expected, 1e-6)
    for arguments in ([keras.layers.Masking()(steps)], [steps, x[..., 0] > 0]):
        (encoder := dk.ContextEncoder()).adapt(*arguments)
        np.testing.assert_allclose(ends(encoder), expected, 1e-6)
    with pytest.raises(ValueError, match=r"`mask` must.*\(300, 5\)"):
        encoder.adapt(steps, x)


def test_a_missing_value_starts_as_the_middle_of_the_range():
    c = np.c_[np.geomspace(0.1, 100, 60), np.full(60, np.nan), np.arange(60.0)]
    c[::7, 2] = np.nan
    (encoder := dk.ContextEncoder()).adapt(iter([c[:1], c[1:]]))
    assert_close(ends(encoder), np.array([[0.1, 1, 1], [100, -1, 59]]))  # 1 to -1 is empty
    assert_close(encoder(np.full((1, 3), np.nan)), encoder(np.array([[50.05, 0, 30]])))


@pytest.mark.slow
def test_a_model_learns_what_a_missing_value_means_and_folds_for_it(tmp_path):
    c = RANDOM.uniform(-1, 1, (384, 1))
    y = np.where(missing := np.arange(384)[:, None] % 4 == 0, 3, c) * X[:, :1]
    model = dk.Sequential([dk.DynamicDense(1, residual=True)], dk.ContextEncoder(4, hidden=8))
    model.encoder.adapt([[-1], [1]])
    model.compile(keras.optimizers.Adam(0.03), "mse", steps_per_execution=12)
    model.fit([X, np.where(missing, np.nan, c)], y, epochs=25, verbose=0)
    model.save(tmp_path / "model.keras")
    model, one = keras.saving.load_model(tmp_path / "model.keras"), np.float32([[1, 0]])
    for context, slope in ((np.nan, 3), (0, 0)):
        found = model([one, np.float32([[context]])])
        assert ops.convert_to_numpy(found)[0, 0] == pytest.approx(slope, abs=0.2)
        assert_close(dk.specialize(model, [context])(one), found)


@pytest.mark.slow
def test_a_column_that_varies_only_in_a_second_fit_is_scaled_around_its_old_value():
    mlp = model = small()
    fit(model, C)
    before = model.predict_on_batch([X, C])
    fit(model, np.c_[C[:, 0], RANDOM.uniform(101325, 121325, 384)], rate=0.0)
    np.testing.assert_allclose(ends(mlp.encoder)[:, 1], [81325, 121325], atol=500)
    assert_close(model.predict_on_batch([X, C]), before, 1e-5)


def test_fit_takes_the_range_from_all_batches_of_a_data_set():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return (X, (C + [100 * index, 0]).astype("float32")), Y

    model = small()
    model.compile("sgd", "mse", **EAGER)
    model.fit(Batches(), shuffle=False, verbose=0)
    np.testing.assert_allclose(ends(model.encoder)[:, 0], [1990, 2120], atol=1)


@pytest.mark.parametrize("noise", [1e-16, 6e-8])
def test_a_column_that_varies_by_rounding_is_ignored(noise):
    c = np.c_[C[:, 0], 14.62 * (1 + noise * RANDOM.integers(-2, 3, 384))]
    (encoder := dk.ContextEncoder()).adapt(c)
    assert_close(encoder(c + [0, 1]), encoder(c), 0)


@pytest.mark.parametrize("start, unit", [(1.7e9, 1.0), (1_700_000_000_000, 1000)])
def test_a_minute_of_a_clock_is_refused_by_column(start, unit):
    c = np.c_[np.arange(60), start + unit * np.arange(60)]
    with pytest.raises(ValueError, match="Column 1 of the context is too far from zero"):
        fit(small(), c)


@pytest.mark.slow
def test_years_of_integer_milliseconds_are_the_numbers_that_they_say():
    c = np.c_[RANDOM.integers(10**12, 2 * 10**12, 64), np.arange(64)]
    fit(model := small(), c)
    np.testing.assert_allclose(ends(model.encoder), [c.min(axis=0), c.max(axis=0)], rtol=1e-6)
    expected = model([X[:64], c.astype("float32")])
    assert_close(model.predict([X[:64], c], verbose=0), expected)
    assert_close(model([X[:64], c]), expected)


@pytest.mark.parametrize("encoder", [dk.ContextEncoder, lambda: None])
def test_a_model_first_called_on_integers_folds_into_one_for_floats(encoder):
    model = dk.Sequential([keras.layers.Dense(4), dk.DynamicDense(2)], encoder())
    model([np.ones((2, 2), "int32"), np.ones((2, 1), "int32")])
    c = np.array([[0.5]], "float32")
    assert_close(dk.specialize(model, c)(X[:1]), model([X[:1], c]))


def test_ids_stay_integers():
    model = dk.Sequential([keras.layers.Embedding(3, 2), dk.FiLM()], keras.layers.Embedding(3, 2))
    model([np.ones((2, 5), "int32"), np.ones((2,), "int32")])
    assert [each.dtype for each in model.symbolic_inputs()] == ["int32"] * 2


@pytest.mark.parametrize(
    "rows, columns, pace", [(20, 1, 0.2), (300, 2, 0.5), (300, 11, 0.08), (4000, 3, 1), (2, 2, 1)]
)
def test_few_contexts_in_many_columns_get_slow_sines(rows, columns, pace):
    encoder = dk.ContextEncoder()
    encoder.adapt(normal(rows, columns).repeat(3, axis=0))
    assert encoder.frequency_scale.numpy() == pytest.approx(pace)


def test_a_quarter_of_the_slow_sines_see_a_wide_positive_column_as_a_logarithm():
    c = np.c_[np.geomspace(0.1, 100, 60), np.linspace(-1, 3, 60)]
    encoder = dk.ContextEncoder(2, hidden=8)
    encoder.adapt(c)
    (matrix, phase), (last, bias) = (layer.get_weights() for layer in stirred(encoder).stack)
    linear = (c - [50.05, 1]) / [49.95, 2]
    log = 2 * (np.arcsinh(c[:, 0]) - np.arcsinh(50.05)) / (np.arcsinh(100) - np.arcsinh(0.1))
    h = np.c_[np.c_[log, linear[:, 1]] @ matrix[:, :2], linear @ matrix[:, 2:]] + phase
    assert_close(encoder(c), np.sin(0.1 * h) @ last + bias)


def test_weights_of_format_3_keep_their_outputs_in_constant_and_unseen_columns():
    encoder, c = dk.ContextEncoder(2, hidden=4), normal(5, 3) + [2000, 7, 0]
    encoder.build(c.shape)
    saved = np.float32([1990, 7, 1]), np.float32([2010, 7, -1]), np.float32(1000)
    stirred(encoder).load_own_variables(dict(zip("012", saved, strict=True)))
    (matrix, phase), (last, bias) = (layer.get_weights() for layer in encoder.stack)
    h = (c - [2000, 7, 0]) / [10, 1, 1]
    assert_close(encoder(c), np.sin(h @ matrix + phase) @ last + bias, 1e-4)


@pytest.mark.parametrize("told", [0, 1, 2])
def test_weights_of_format_4_keep_theirs_too(told):
    encoder, c = dk.ContextEncoder(2, hidden=4), normal(5, 3) + [2000, 7, 0]
    encoder.build(c.shape)
    saved = map(np.float32, ([1990, 7, 0], [2010, 7, 0], [9, 1, 1], 1, told))
    stirred(encoder).load_own_variables(dict(zip("01234", saved, strict=True)))
    (matrix, phase), (last, bias) = (layer.get_weights() for layer in encoder.stack)
    h = (c - [2000, 7, 0]) / [10, 7, 1]
    h[:, 1:] = 0 if told else np.tanh(h[:, 1:])
    assert_close(encoder(c), np.sin(h @ matrix + phase) @ last + bias, 1e-4)


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
def test_an_untrained_model_exports(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, inputs = small(), [X[:3], normal(3, 2)]
    expected = ops.convert_to_numpy(model(inputs))
    with warnings.catch_warnings(action="ignore"):
        model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [each.name for each in session.get_inputs()]
    assert_close(session.run(None, dict(zip(names, inputs, strict=True))), expected, 1e-4)


def test_a_column_that_was_always_missing_is_ignored_until_a_fit_has_values_for_it():
    model = small()
    fit(model, unseen := C * [1, np.nan])
    assert_close(model.encoder(C), model.encoder(C * [1, -1]), 0)
    before = model.encoder(unseen)
    fit(model, C[:, [0, 0]], rate=0.0)
    np.testing.assert_allclose(ends(model.encoder)[:, 1], [1990, 2020], atol=1)
    assert_close(model.encoder(unseen), before)


@pytest.mark.parametrize("first, second", [((0, 0), (-2, 2)), ((-1, 2), (-3, 1)), ((0, 0), (1, 2))])
def test_rounding_around_zero_sets_no_range_in_a_second_fit(first, second):
    model = small()
    for noise in (first, second):
        fit(model, c := np.c_[C[:64, 0], 1e-16 * np.linspace(*noise, 64)])
    assert_close(model.encoder(c + [0, 1]), model.encoder(c), 0)


def test_a_second_fit_leaves_a_frozen_encoder_as_it_is():
    fit(model := small(), C)
    model.encoder.trainable = False
    before = model.encoder.get_weights()
    fit(model, C[:, [0, 0]])
    assert_close(model.encoder.get_weights(), before, 0)


def test_fit_notices_that_set_weights_took_the_range_away():
    model = small()
    model([X, C])
    without_range = model.get_weights()
    model.encoder.adapt(C)
    model.set_weights(without_range)
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="adapt"):
        model.fit((((X, C), Y) for _ in range(2)), shuffle=False)
