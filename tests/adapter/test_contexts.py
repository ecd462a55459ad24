import keras
import numpy as np
import pytest
from keras import ops

import dynamic_kernels as dk

from ..dynamic_kernels.autodiff import tensor
from ..dynamic_kernels.helpers import assert_close, normal
from .helpers import IDS, adapted, stack, steered

X = normal(4, 5)


@pytest.mark.parametrize(
    "ids",
    [
        np.array([-1, 3, 2**32, 2**32 + 1]),
        np.array([[0.5], [np.nan], [np.inf], [-0.5]], "float32"),
        np.array([3, 4, 200, 255], "uint8"),
    ],
)
def test_an_unknown_id_gets_the_base(ids, wide_numbers):
    adapter = steered(dk.Adapter(stack(), num_contexts=3, dynamic_bias=True))
    assert_close(adapter([X, ids]), adapter.base(X), 0)
    assert_close(adapter([X, tensor(ids)]), adapter.base(X), 0)


@pytest.mark.parametrize("policy", ["bfloat16", "float16", "mixed_bfloat16"])
def test_half_precision_does_not_round_an_id(policy):
    keras.config.set_dtype_policy(policy)
    adapter = dk.Adapter(stack(), num_contexts=5000)
    adapter.set_context_weights(4321, np.ones(8))
    inputs = [keras.Input((5,)), keras.Input((1,))]
    model = keras.Model(inputs, adapter(inputs))

    def changed(y):
        return ops.convert_to_numpy(ops.any(y != adapter.base(X), axis=1)).tolist()

    ids = np.array([[4321.0], [4320], [4322], [4321]])
    assert changed(model([X, ids])) == changed(adapter([X, ids])) == [True, False, False, True]
    for i in (4320, 4321):
        for plain in (adapter.merged(i), dk.specialize(model, i)):
            assert changed(plain(X)) == [i == 4321] * 4


class Wrapper(keras.Model):
    """It hands on no `training`, and Keras casts its floating inputs."""

    def __init__(self, adapter):
        super().__init__()
        self.adapter = adapter

    def call(self, inputs):
        return self.adapter(inputs)


def test_ids_that_a_model_around_the_adapter_has_rounded_are_refused():
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = Wrapper(by_id())
    with pytest.raises(ValueError, match="bfloat16, which may have rounded"):
        model([X, IDS.astype("float32")])
    assert_close(model([X, IDS]), model.adapter([X, IDS]), 0)


def test_ids_past_the_reach_of_float32():
    layer, x, last = keras.layers.Dense(1), np.ones((2, 1), "float32"), 2**24 + 1
    layer(x)
    adapter = dk.Adapter(layer, num_contexts=last + 1)
    adapter.set_context_weights(last, [1])
    assert_close(adapter([x, np.array([last - 1, last])]), layer(x) * ops.array([[1.0], [2.0]]))
    with pytest.raises(ValueError, match="float32, which may have rounded"):
        adapter([x, np.array([0, last], "float32")])


WIDE = np.array([2**32 + 1, 1, -(2**32) + 1, 2**40])


def test_an_id_of_64_bits_never_turns_into_another_in_the_adapters_own_methods():
    adapter, y = adapted(stack()), normal(4, 3)
    expected = adapter([X, np.array([-1, 1, -1, -1])])
    assert_close(adapter.predict([X, WIDE], verbose=0), expected)
    assert_close(adapter.predict_on_batch([X, WIDE]), expected)
    adapter.compile("sgd", "mse")
    with pytest.raises(ValueError, match="no 32-bit integer"):
        adapter.fit([X, np.full(4, WIDE[0])], y, verbose=0)
    assert_close(adapter([X, WIDE]), expected, 0)


@pytest.mark.backend("tensorflow", "torch")  # JAX has no integers of 64 bits by default
@pytest.mark.parametrize("source", ["arrays", "tf.data", "PyDataset"])
def test_nor_in_a_model_with_an_input_of_64_bits(source):
    adapter, y = adapted(stack()), normal(4, 3)
    inputs = [keras.Input((5,)), keras.Input((), dtype="int64")]
    model, expected = keras.Model(inputs, adapter(inputs)), adapter([X, np.array([-1, 1, -1, -1])])

    def data(ids):
        class Batches(keras.utils.PyDataset):
            def __len__(self):
                return 1

            def __getitem__(self, index):
                return (X, ids), y

        if source == "tf.data":
            return [pytest.importorskip("tensorflow").data.Dataset.from_tensors(((X, ids), y))]
        return [[X, ids], y] if source == "arrays" else [Batches()]

    for each in (adapter, model):
        assert_close(each.predict(data(WIDE)[0], verbose=0), expected)
        each.compile("sgd", "mse")
        dk.attach(each)
        with pytest.raises(ValueError, match="no 32-bit integer"):
            each.fit(*data(np.full(4, WIDE[0])), shuffle=False, verbose=0)
        assert_close(each([X, WIDE]), expected, 0)
    with pytest.raises(ValueError, match="4294967297"):
        dk.specialize(model, 2**32 + 1)


@pytest.mark.parametrize("stray, named", [(3, "id 3"), (-2, "id -2"), (0.5, "no 32-bit integer")])
def test_training_on_an_unknown_id_is_refused_by_the_end_of_the_epoch(stray, named):
    model, y, epochs = by_id(), normal(4, 3), []
    model.compile("adam", "mse")
    counter = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: epochs.append(1))
    bad = [X, np.array([0, stray, 1, -1], "float32")]
    with pytest.raises(ValueError, match=f"ids from 0 to 2.*{named}"):
        model.fit(bad, y, epochs=3, callbacks=[counter], verbose=0)
    with pytest.raises(ValueError, match=named):
        model.train_on_batch(bad, y)
    assert not epochs
    model.fit([X, IDS - 1], y, validation_data=(bad, y), callbacks=[counter], verbose=0)
    assert epochs == [1]


def test_in_another_model_by_the_end_of_fit_or_with_the_callback():
    inputs, bad = [keras.Input((5,)), keras.Input(())], ([X, IDS + 1], normal(4, 3))
    model = keras.Model(inputs, by_id()(inputs))
    model.compile("adam", "mse")
    dk.attach(model)
    for callbacks, steps in (([dk.AdapterCheck()], 1), ([], 4)):
        with pytest.raises(ValueError, match="id 3"):
            model.fit(*bad, epochs=3, callbacks=callbacks, verbose=0)
        assert int(model.optimizer.iterations.numpy()) == steps
    model = Wrapper(by_id())
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match="training=None"):
        dk.attach(model)


@pytest.mark.backend("tensorflow")
def test_names_go_through_a_string_lookup():
    adapter, x, name = adapted(stack()), keras.Input((5,)), keras.Input((), dtype="string")
    lookup = keras.layers.StringLookup(vocabulary=["acme", "bolt", "core"])
    model = keras.Model([x, name], adapter([x, lookup(name) - 1]))
    names = ops.convert_to_tensor(["core", "acme", "new", "bolt"])
    assert_close(model([ops.array(X), names]), adapter([X, np.array([2, 0, -1, 1])]))
    assert_close(dk.specialize(model, "bolt")(X), adapter.merged(1)(X))
    with pytest.raises(ValueError, match="StringLookup"):
        adapter([x, name])


def test_a_regularizer_is_for_the_rows_in_the_batch():
    adapter = adapted(stack(), context_regularizer=keras.regularizers.L2(0.5))
    adapter([X, np.array([0, 0, 2, -1])])
    squares = np.sum(adapter.context_kernel.numpy() ** 2, axis=1)
    assert_close(sum(adapter.losses), np.float32(0.5 * (2 * squares[0] + squares[2]) / 4))

    adapter = dk.Adapter.from_config({**adapter.get_config(), "num_contexts": None})
    adapter([X, normal(4, 2)])
    kernel = steered(adapter).context_kernel.numpy()
    assert_close(sum(adapter.losses), 0.5 * np.sum(kernel**2))


def test_one_context_serves_a_whole_batch():
    adapter = steered(dk.Adapter(stack(), num_contexts=3, dynamic_bias=True))
    assert_close(adapter([X, np.array([1])]), adapter([X, np.ones(4)]))


def test_a_contexts_numbers_move_to_a_larger_adapter_of_a_reloaded_base(tmp_path):
    adapter = steered(dk.Adapter(stack(), num_contexts=3, dynamic_bias=True))
    np.save(tmp_path / "customer.npy", adapter.context_weights(2))
    adapter.base.save(tmp_path / "base.keras")

    base = keras.saving.load_model(tmp_path / "base.keras")
    larger = dk.Adapter(base, num_contexts=50, dynamic_bias=True)
    ids = np.array([41, 40, 41, 2])
    larger.predict([X, ids], verbose=0)
    larger.set_context_weights(41, np.load(tmp_path / "customer.npy"))
    assert larger.context_weights(41).shape == (5 + 6 + 3 + 3,)
    assert_close(larger.predict([X, ids], verbose=0), adapter([X, np.array([2, -1, 2, -1])]))


def by_id():
    return dk.Adapter(stack(), num_contexts=3)


def by_vector():
    adapter = dk.Adapter(stack())
    adapter([X, normal(4, 2)])
    return adapter


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: by_id()(X), r"pair `\[x, context\]`"),
        (lambda: by_id()([X, normal(4, 2)]), "one id per sample"),
        (lambda: by_id()([X, IDS[:3]]), "one row per sample, here 4"),
        (lambda: dk.Adapter(stack())([X, IDS]), "For ids, give the adapter `num_contexts`"),
        (lambda: by_vector()([X, normal(4, 3)]), "built with, 2"),
        (lambda: by_vector()([X, normal(4, 3, 2)]), "one vector per sample"),
        (lambda: by_vector().merged([1, np.nan]), "finite"),
        (lambda: by_vector().context_weights(0), "with `num_contexts`"),
        (lambda: by_id().merged([0, 1]), "one number"),
        (lambda: by_vector().merged("acme"), "numeric"),
        (lambda: by_id().merged("acme"), "StringLookup"),
        (lambda: by_id()([X, ["acme"] * 4]), "StringLookup"),
        (lambda: by_id().predict([X, np.array(["acme"] * 4)]), "StringLookup"),
        (lambda: by_id().merged(3), "from 0 to 2.*c=3"),
        (lambda: by_id().merged(2**32 + 1), "c=4294967297"),
        (lambda: by_id().merged(0.5), "c=0.5"),
        (lambda: by_id().generate("a", 0), "KerasHub language model"),
        (lambda: by_id().grown(2), "at least 3"),
        (lambda: by_vector().grown(2), "with `num_contexts`"),
        (lambda: by_id().subset([1, 3]).__enter__(), "ids=3"),
        (lambda: by_id().subset([]).__enter__(), "`ids` must"),
        (lambda: by_id().context_weights(-1), "i=-1"),
        (lambda: by_id().set_context_weights(3, np.zeros(8)), "larger adapter"),
        (lambda: by_id().set_context_weights(0, np.zeros(7)), "of 8 numbers"),
        (lambda: dk.Adapter(stack(), num_contexts=0), "num_contexts=0"),
        (lambda: dk.Adapter(stack(), rank=0), "rank=0"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
