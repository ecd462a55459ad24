import re
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers

import dynamic_kernels as dk
from dynamic_kernels.adapter import sites

from ..dynamic_kernels.helpers import assert_close, normal
from .helpers import IDS, Block, Tagger, adapted, assert_merges, stack, steered, tagger

X = normal(4, 5)
VALUE = keras.Variable.value
NAN = keras.initializers.Constant(np.nan)


@pytest.mark.backend("tensorflow", "torch")  # on JAX, Keras cannot rebuild this class
def test_a_subclassed_model_is_steered_saved_and_merged(tmp_path, monkeypatch):
    base, x = tagger()
    adapter = adapted(base, rank=2, dynamic_bias=True)
    assert_merges(adapter, x)
    adapter.save(tmp_path / "adapter.keras")
    monkeypatch.delattr(sites, "leading_svd")
    classes = {"Tagger": Tagger, "Block": Block}
    loaded = keras.saving.load_model(tmp_path / "adapter.keras", classes)
    assert_close(loaded([x, IDS]), adapter([x, IDS]), 0)
    assert [weight.name for weight in loaded.trainable_weights] == ["context_kernel"]
    # Twelve kernels of rank 2, and 63 numbers in the biases.
    assert "steers 12 layers, 100.0% of its weights, with 87 numbers per context>" in repr(loaded)


class Scaled(keras.Model):
    """Keras would rebuild this with its default arguments, whatever it was given."""

    def __init__(self, inner, scale=1.0):
        super().__init__()
        self.parts, self.scale = {"inner": inner, "last": layers.Dense(2, lambda h: h**3)}, scale
        self.shift = self.add_weight((2,), "ones")

    def call(self, x):
        return self.scale * self.parts["last"](self.parts["inner"](x)) + self.shift


def test_a_model_without_a_config_merges_wherever_it_is_nested():
    trained = Scaled(stack(), scale=3.0)
    trained.compile("adam", "mse", metrics=["mae"])
    trained.fit(X, normal(4, 2), verbose=0)
    trained.predict(X, verbose=0)
    x = keras.Input((5,))
    for base in (trained, keras.Model(x, trained(x) + trained(layers.Lambda(lambda h: -h)(x)))):
        assert_merges(adapted(base), X)
    merged = adapted(trained).merged(1)
    assert not {id(w) for w in merged.variables} & {id(w) for w in trained.variables}
    assert_close(merged.predict(X, verbose=0), merged(X))
    assert not np.allclose(merged(X), trained(X))

    trained.forward = lambda x: trained.parts["inner"](x)
    with pytest.raises(ValueError, match="`merged` must copy the base.*'forward'"):
        adapted(trained).merged(1)


def test_an_application():
    base = keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
    # With random weights the signal dies out, so use the first blocks.
    base = keras.Model(base.input, base.get_layer("conv_pw_2").output)
    assert_merges(adapted(base), 100 * normal(4, 32, 32, 3))


def test_the_base_is_shared_and_stays_frozen():
    base = stack()
    adapter = dk.Adapter(base, num_contexts=3)
    assert {id(w) for w in base.weights} <= {id(w) for w in adapter.weights}
    inputs = [keras.Input((5,)), keras.Input(())]
    model = keras.Model(inputs, adapter(inputs))
    model.trainable = False
    model.trainable = True
    assert [weight.name for weight in model.trainable_weights] == ["context_kernel"]


def test_a_base_that_two_adapters_share_is_still_shared_after_loading(tmp_path):
    base, inputs = stack(), [keras.Input((5,)), keras.Input(())]
    first, second = adapted(base, name="first"), adapted(base, rank=2, name="second")
    model = keras.Model(inputs, [first(inputs), second(inputs), base(inputs[0])])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_layer("first").base is loaded.get_layer("second").base
    assert_close(loaded([X, IDS]), model([X, IDS]), 0)

    plain = dk.specialize(loaded, 1)
    assert_close(plain(X), model([X, np.ones(4)]))
    assert "dynamic_kernels" not in plain.to_json()


def test_an_adapter_of_vectors_can_be_saved_before_its_first_call(tmp_path):
    adapter, inputs = dk.Adapter(stack()), [X, normal(4, 2)]
    with pytest.warns(UserWarning, match="not yet been built"):
        adapter.save(tmp_path / "adapter.keras")
    both = adapter, keras.saving.load_model(tmp_path / "adapter.keras")
    for each in both:
        each(inputs)
    assert_close(*(steered(each)(inputs) for each in both), 0)


@pytest.mark.backend("tensorflow")
def test_an_exported_adapter_has_named_inputs_and_integer_ids(tmp_path):
    import tensorflow as tf

    scan = keras.Input((5,), name="scan")
    tagging, tokens = tagger()
    for base, x, named in (
        (keras.Model(scan, stack()(scan)), X, {"scan": X}),
        (tagging, tokens, {"x_tokens": tokens["tokens"]}),
    ):
        adapter = adapted(base)
        expected = adapter([x, IDS])
        adapter.export(str(tmp_path / base.name), verbose=False)
        served = tf.saved_model.load(str(tmp_path / base.name))
        serve = served.signatures["serving_default"]
        assert serve.structured_input_signature[1]["context"].dtype == tf.int32
        assert_close(serve(**named, context=IDS), expected)


def test_a_clone_has_directions_of_its_own():
    clone = keras.models.clone_model(dk.Adapter(stack(), num_contexts=3))
    clone([X, IDS])
    assert_merges(steered(clone), X)


def test_an_adapter_of_an_adapter():
    inner = adapted(stack(), dynamic_bias=True)
    # Other directions for the outer adapter, so that the order of the two matters.
    inner.base.trainable = True
    inner.compile(keras.optimizers.SGD(1.0), "mse")
    inner.fit([X, IDS], normal(4, 3), verbose=0)
    outer = adapted(inner, rank=2, dynamic_bias=True)
    assert_merges(outer, [X, IDS[::-1].copy()])
    inputs = [keras.Input((5,)), keras.Input(())]
    model = keras.Model(inputs, outer([inputs, inputs[1]]))
    assert_close(dk.specialize(model, 1)(X), model([X, np.ones(4)]))


def test_training_masks_and_other_arguments_pass_on():
    embedding = layers.Embedding(9, 4, mask_zero=True)
    inner = keras.Sequential([keras.Input((None, 4)), layers.Dense(4), layers.Dropout(0.5)])
    tokens, ids = keras.Input((None,), dtype="int32"), keras.Input(())
    h = adapted(inner)([embedding(tokens), ids])
    model = keras.Model([tokens, ids], layers.GlobalAveragePooling1D()(h))
    short, padded = ([np.array([row]), np.ones(1)] for row in ([3, 4], [3, 4, 0, 0]))
    assert_close(model(padded), model(short))
    assert_close(dk.specialize(model, 1)(padded[0]), model(short))
    assert not keras.ops.allclose(model(short, training=True), model(short))

    attention, q, v = layers.MultiHeadAttention(2, 3), normal(4, 5, 6), normal(4, 5, 6, seed=1)
    attention(q, v)
    adapter, arguments = adapted(attention), {"value": v, "key": -v}
    assert_close(adapter([q, np.ones(4)], **arguments), adapter.merged(1)(q, **arguments))


def test_threads_inside_the_base_at_once_each_get_their_own_context():
    together = threading.Barrier(3, timeout=60)

    def meeting(h):
        if threading.current_thread() is not threading.main_thread():
            together.wait()
        return h

    parts = [layers.Dense(4, meeting), layers.Dense(4, "tanh"), layers.Dense(3, meeting)]
    base = keras.Sequential([keras.Input((5,)), *parts])
    first, second = adapted(base), adapted(base, rank=2)
    jobs = [lambda: first([X, IDS]), lambda: second([X, IDS]), lambda: base(X)]
    alone = [job() for job in jobs]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(lambda job: job(), jobs)), alone, 0)
    assert keras.Variable.value is VALUE


@pytest.mark.parametrize(
    "pick, count",
    [
        ("query", 2),
        ("query|value", 4),
        ("first", 5),
        (["second/mix", re.compile("^first/att")], 5),
        (lambda base: base.blocks[1].attention, 4),
    ],
)
def test_layers_picks_by_name_expression_or_object(pick, count):
    base = tagger()[0]
    adapter = dk.Adapter(base, rank=1, layers=pick(base) if callable(pick) else pick)
    assert f"steers {count} layers" in repr(adapter)


def test_a_whole_name_picks_that_layer_alone():
    adapter = adapted(stack(), layers="dense")
    kernels = [
        [layer.kernel.numpy() for layer in model.layers[::2]]
        for model in (adapter.base, adapter.merged(0))
    ]
    assert [(old != new).any() for old, new in zip(*kernels, strict=True)] == [True, False]


def test_a_base_with_lora_merges():
    base = stack()
    base.layers[0].enable_lora(2)
    base.layers[0].lora_kernel_b.assign(normal(2, 6))
    assert_merges(adapted(base), X)


def test_a_quantized_layer_is_refused_and_a_merged_model_can_be_quantized():
    adapter = adapted(stack())
    merged = adapter.merged(1)
    merged.quantize("int8")
    assert_close(merged(X), adapter([X, np.ones(4)]), 0.05)
    adapter.base.quantize("int8")
    for attempt in (
        lambda: dk.Adapter(merged),
        lambda: adapter([X, IDS]),
        lambda: adapter.merged(1),
    ):
        with pytest.raises(ValueError, match="quantize `adapter.merged.*int8 in dense, dense_1"):
            attempt()


def built(layer, *shape):
    layer.build((3, *shape))
    return layer


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: dk.Adapter(layers.Dense(2)), "built Keras layer"),
        (lambda: dk.Adapter(stack(), layers="qeury"), "names are dense, dense_1.*'qeury'"),
        (lambda: dk.Adapter(stack(), layers=["dense", "(("]), r"Received: '\(\('"),
        (lambda: dk.Adapter(stack(), layers=[]), r"Received: \[\]"),
        (lambda: dk.Adapter(stack(), layers=layers.Dense(2)), "must match"),
        (lambda: dk.Adapter(built(layers.LayerNormalization(), 4)), "none of those"),
        (lambda: dk.Adapter(built(layers.Dense(2, kernel_initializer=NAN), 3)), "must be finite"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
