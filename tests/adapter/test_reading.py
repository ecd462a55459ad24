"""Blocks that use a layer's weights in their own way."""

import importlib
import sys

import keras
import numpy as np
import pytest
from keras import layers, ops

import dynamic_kernels as dk

from ..dynamic_kernels.autodiff import BACKEND, gradient, with_weights
from ..dynamic_kernels.helpers import assert_close, normal, stirred
from .helpers import IDS, adapted, assert_merges

X = normal(4, 4, 4)


class Custom(layers.Layer):
    """Two dense layers, the second used as `function` says."""

    def __init__(self, function, units=4, **kwargs):
        super().__init__(**kwargs)
        self.function = function
        self.plain, self.odd = (
            layers.Dense(4, "tanh", name="plain"),
            layers.Dense(units, name="odd"),
        )

    def build(self, shape):
        self.plain.build(shape)
        self.odd.build(shape)

    def call(self, x):
        return self.function(self.odd, self.plain(x))


def custom(function, units=4):
    layer = Custom(function, units)
    layer.build((None, 4, 4))
    return stirred(layer)


FOLLOWED = {
    "read": lambda dense, h: ops.matmul(h, dense.kernel),
    "tied": lambda dense, h: ops.matmul(ops.tanh(dense(h)), ops.transpose(dense.kernel)),
    "tied by einsum": lambda dense, h: ops.einsum("btu,iu->bti", dense(h), dense.kernel),
    "cast and cut": lambda dense, h: ops.matmul(h, ops.cast(dense.kernel, "float32")[:, 1:]),
    "split": lambda dense, h: ops.matmul(h, ops.split(dense.kernel, [1], -1)[1]),
    "with a sum": lambda dense, h: ops.matmul(h, ops.add(dense.kernel, 0.5)),
}


@pytest.mark.filterwarnings("error:The adapter leaves")
@pytest.mark.parametrize("use", FOLLOWED)
def test_a_kernel_that_is_read_or_tied_is_steered_everywhere(use):
    adapter = adapted(custom(FOLLOWED[use], 3), layers="odd")
    assert_merges(adapter, X)


def by_method(tensor):
    """Variables have none of these."""
    getattr(tensor, {"tensorflow": "get_shape", "torch": "t", "jax": "conj"}[BACKEND])()
    return 0


NOT_FOLLOWED = {
    "another operation": (lambda dense, h: dense(h) + ops.sum(ops.square(dense.kernel)), "cannot"),
    "a tensor's method": (lambda dense, h: dense(h) @ ops.abs(dense.kernel.value), "cannot"),
    "a view's method": (
        lambda dense, h: dense(h) + by_method(ops.transpose(dense.kernel)),
        "cannot",
    ),
    "returned": (lambda dense, h: [ops.tile(dense.kernel, (1, 1)), dense(h)], "cannot"),
    "unused": (lambda dense, h: h, "never used"),
    "windows": (
        lambda dense, h: ops.reshape(dense(ops.reshape(h, (-1, 4))), (-1, 4, 4)),
        "not the batch",
    ),
    # There are as many steps as samples, so the shapes of the real call look right.
    "time first": (
        lambda dense, h: ops.swapaxes(dense(ops.swapaxes(h, 0, 1)), 0, 1),
        "not the batch",
    ),
}


@pytest.mark.parametrize("use", NOT_FOLLOWED)
def test_any_other_use_leaves_the_kernel_out_of_the_adapter_and_the_merged_model(use):
    function, reason = NOT_FOLLOWED[use]
    adapter = adapted(custom(function))
    with pytest.warns(UserWarning, match=f"leaves these weights out: odd/kernel .*{reason}"):
        adapter([keras.Input((4, 4)), keras.Input(())])
    assert_merges(adapter, X)
    assert "steers 1 layer," in repr(adapter)
    with pytest.raises(ValueError, match=f"odd/kernel .*{reason}"):
        adapted(adapter.base, layers="odd")([X, IDS])


def test_such_a_use_in_a_later_call_is_refused():
    late = []
    adapter = adapted(custom(lambda dense, h: dense(h) + (ops.max(dense.kernel) if late else 0)))
    adapter([X, IDS])
    late.append(True)
    with pytest.raises(ValueError, match="every use of a weight.*odd/kernel"):
        adapter([X, IDS])


def test_a_function_that_would_read_the_original_from_the_merged_copy_is_refused():
    x, dense = keras.Input((4,)), layers.Dense(3)
    decoder = layers.Lambda(lambda h: ops.matmul(h, ops.transpose(dense.kernel)), (4,))
    adapter = adapted(keras.Model(x, decoder(dense(x))))
    with pytest.raises(ValueError, match="`merged` must copy.*a function holds it"):
        adapter.merged(1)


class Decoder(layers.Layer):
    def __init__(self, encoder, **kwargs):
        super().__init__(**kwargs)
        self.encoder = encoder

    def call(self, h):
        return ops.matmul(h, ops.transpose(self.encoder.kernel))

    def get_config(self):
        return {"encoder": self.encoder}


def test_a_tied_autoencoder_merges_and_its_base_stays_as_it_was():
    x, dense = keras.Input((4,)), layers.Dense(3, "tanh")
    assert_merges(adapted(keras.Model(x, Decoder(dense)(dense(x)))), X[0])


@pytest.mark.parametrize("tied", [True, False])
def test_embedding_lstm_and_output_are_steered_whole(tied):
    tokens, embedding = keras.Input((None,), dtype="int32"), layers.ReversibleEmbedding(9, 4, tied)
    base = keras.Model(tokens, embedding(layers.LSTM(4)(embedding(tokens)), reverse=True))
    adapter = adapted(stirred(base))
    assert_merges(adapter, np.arange(20).reshape(4, 5) % 9)
    assert "100.0% of its weights" in repr(adapter)


class Doubled(layers.Dense):
    def call(self, x):
        return super().call(2 * x)


def test_a_subclass_with_its_own_call():
    layer = Doubled(3)
    layer(X)
    assert_merges(adapted(layer), X)


@pytest.fixture(params=[False, True][: 1 + (BACKEND == "jax")])
def either_remat(request):
    """JAX has a second implementation, which is to become its default."""
    if request.param:
        sys.modules["jax"].config.update("jax_remat3", True)
    yield
    if request.param:
        sys.modules["jax"].config.update("jax_remat3", False)


def natively_recomputed(dense, h):
    library = sys.modules[BACKEND]
    if BACKEND == "torch":
        return importlib.import_module("torch.utils.checkpoint").checkpoint(
            dense, h, use_reentrant=False
        )
    return (library.checkpoint if BACKEND == "jax" else library.recompute_grad)(dense)(h)


def scoped(function):
    with keras.RematScope("full"):
        return custom(function)


@pytest.mark.parametrize(
    "make",
    [
        lambda: custom(lambda dense, h: keras.remat(dense)(h)),
        lambda: custom(lambda dense, h: keras.remat(lambda z: keras.remat(dense)(z))(h)),
        lambda: scoped(lambda dense, h: dense(h)),
        pytest.param(lambda: custom(natively_recomputed), marks=pytest.mark.backend("jax")),
    ],
    ids=["remat", "nested", "scope", "native"],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_are_the_same_where_a_block_is_computed_again(make, compiled, either_remat):
    found = []
    for base in (custom(lambda dense, h: dense(h)), make()):
        plain, adapter = base(X), adapted(base, dynamic_bias=True)
        table = adapter.context_kernel.numpy()
        if compiled:
            adapter.compile(keras.optimizers.SGD(1.0), "mse")
            adapter.train_on_batch([X, IDS], X)
            found.append(adapter.context_kernel.numpy() - table)
        else:
            slope = gradient(
                lambda w, a=adapter: ops.sum(with_weights(a, [w], [X, IDS]) ** 2), table
            )
            found.append(ops.reshape(slope, table.shape))
            assert_close(base(X), plain, 0)
    assert ops.all(found[0] != 0)
    assert_close(*found, 1e-4)


@pytest.mark.backend("tensorflow", "torch")
@pytest.mark.parametrize("way", ["native", "made beforehand"])
def test_any_other_recomputed_block_serves_but_refuses_to_train(way):
    block = keras.remat(lambda h: base.odd(h))
    base = custom(natively_recomputed if way == "native" else lambda _, h: block(h))
    adapter, plain = adapted(base), adapted(custom(lambda dense, h: dense(h)))
    assert_close(adapter.predict_on_batch([X, IDS]), plain([X, IDS]))
    adapter.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"keras.remat\(function\)\(x\)"):
        adapter.train_on_batch([X, IDS], X)


@pytest.mark.backend("jax")
def test_a_block_that_jax_has_compiled_keeps_no_contexts_trace():
    block = sys.modules["jax"].jit(lambda h: base.odd(h))
    base = custom(lambda dense, h: block(h) + dense(h))
    adapter, plain = adapted(base), adapted(custom(lambda dense, h: 2 * dense(h)))
    expected = base(X)
    for ids in (IDS, IDS[::-1]):
        assert_close(adapter([X, ids]), plain([X, ids]))
    assert_close(base(X), expected, 0)


@pytest.mark.backend("tensorflow")
def test_a_tf_function_of_the_bases_own_is_refused_unless_it_runs_eagerly():
    import tensorflow as tf

    class Compiled(Custom):
        @tf.function
        def call(self, x):
            return self.odd(self.plain(x))

    base = Compiled(None)
    expected = base(X)
    with pytest.raises(ValueError, match="run_functions_eagerly"):
        adapted(base)([X, IDS])
    assert_close(base(X), expected, 0)
    tf.config.run_functions_eagerly(True)
    try:
        assert_merges(adapted(base), X)
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.mark.backend("tensorflow")
@pytest.mark.parametrize("context", [IDS, normal(4, 2)])
def test_an_adapter_in_a_users_tf_function_is_converted_without_a_warning(context, caplog):
    import tensorflow as tf

    adapter = dk.Adapter(custom(lambda d, h: d(h)), num_contexts=3 if context is IDS else None)
    expected = adapter([X, context])
    tf.get_logger().addHandler(caplog.handler)
    try:
        found = tf.function(lambda x, c: adapter([x, c], training=True))(X, context)
    finally:
        tf.get_logger().removeHandler(caplog.handler)
    assert_close(found, expected)
    assert "AutoGraph" not in caplog.text


def test_a_recomputed_block_passes_the_gradient_to_a_keyword_argument():
    def by_keyword(dense, h):
        return keras.remat(lambda zeros, z: dense(zeros + z))(ops.zeros_like(h), z=h)

    adapters = [adapted(custom(function)) for function in (by_keyword, lambda dense, h: dense(h))]
    for adapter in adapters:
        adapter.compile(keras.optimizers.SGD(1.0), "mse")
        adapter.train_on_batch([X, IDS], X)
    assert_close(*(adapter.context_kernel for adapter in adapters), 1e-4)


@pytest.mark.backend("jax")
def test_a_block_that_jax_recomputes_only_in_training_keeps_no_contexts_trace():
    class Saving(Custom):
        def call(self, x, training=False):
            block = sys.modules["jax"].checkpoint(self.odd) if training else self.odd
            return block(self.plain(x))

    (base := Saving(None))(X)
    adapter = adapted(base)
    for ids in (IDS, IDS[::-1]):
        expected = adapter([X, ids])
        assert_close(adapter([X, ids], training=True), expected)
