"""Conversions of generated graphs: nested, shared, called by list or by name, and masked."""

import random

import keras
import numpy as np
import pytest
from keras import layers

import dynamic_kernels as dk

from .helpers import assert_close, normal, stirred

pytestmark = pytest.mark.filterwarnings(
    "ignore:`contextualize` left",
    "ignore:.*was passed an input with a mask",
    "ignore:The structure",
)
# Every tensor is a sequence of this shape, so that any layer can follow any other.
SHAPE = (3, 2)
STEPS = [
    lambda: layers.Dense(2, "tanh"),
    lambda: layers.Dense(2, "tanh"),
    lambda: layers.Conv1D(2, 2, padding="causal"),
    lambda: layers.GRU(2, return_sequences=True),
    lambda: layers.Bidirectional(layers.LSTM(1, return_sequences=True)),
    lambda: layers.LayerNormalization(epsilon=1.0),
    lambda: keras.Sequential([keras.Input(SHAPE), layers.Dense(2)]),
]


def generated(draw, depth=0, outer=()):
    """A model on one to three sequences, as a list or a dict whose names are out of order."""
    names = [f"{letter}{depth}" for letter in draw.sample("abcd", draw.randint(1, 3))]
    inputs = [keras.Input(SHAPE, name=name) for name in names]
    tensors = [layers.Masking()(x) if draw.masks and draw.random() < 0.5 else x for x in inputs]
    # Unequal shares, so that swapped inputs show.
    mixed = sum((index + 1) * x for index, x in enumerate(tensors))
    tensors, used = [*tensors, layers.Dense(2, "tanh")(mixed)], []
    results = tensors[-1:]
    for _ in range(3 - depth):
        kind = draw.random()
        if used and kind < 0.35:
            step = draw.choice(used)
        elif outer and kind < 0.15:
            step, draw.shares_across_models = draw.choice(outer), True
        elif depth < 2 and kind > 0.6 + 0.2 * depth:
            step = generated(draw, depth + 1, used)
        else:
            step = draw.choice(STEPS)()
        used.append(step)
        outputs = keras.tree.flatten(step(arguments(draw, step, tensors)))
        tensors, results = tensors + outputs, results + outputs
    total = sum((index + 1) * y for index, y in enumerate(results))
    outputs = draw.choice([total, [total, results[-1]], {"z": total, "y": results[-1]}])
    by_key = dict(zip(names, inputs, strict=True))
    return keras.Model(by_key if draw.random() < 0.3 else inputs, outputs)


def arguments(draw, step, tensors):
    if not isinstance(step, keras.Function):
        return draw.choice(tensors)
    if isinstance(step.input, dict):
        return {key: draw.choice(tensors) for key in step.input}
    given = {x.name: draw.choice(tensors) for x in step.inputs}
    # Keras would give a mask to the wrong one of inputs whose names are out of order.
    safe = list(given) == sorted(given) or not draw.masks
    return given if safe and draw.random() < 0.7 else list(given.values())


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def with_context(x, c):
    return {**x, "context": c} if isinstance(x, dict) else [*x, c]


def padded(seed):
    x = normal(2, *SHAPE, seed=seed)
    x[seed % 2, seed % 3] = 0
    return x


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    # PyTorch traces nothing, so it has the time for more.
    [0, 1, *(pytest.param(n, marks=pytest.mark.backend("torch")) for n in range(2, 24))],
)
def test_a_generated_graph_is_converted_folded_saved_and_loaded(seed, tmp_path):
    draw = random.Random(seed)
    draw.masks, draw.shares_across_models = seed % 2, False
    model = stirred(generated(draw))
    x = keras.tree.pack_sequence_as(model.input, [padded(i) for i in range(len(model.inputs))])
    dynamic, c = dk.contextualize(model, 2), np.tile(normal(2), (2, 1))
    assert_close(dynamic(with_context(x, c)), model(x), 2e-3)

    expected = stirred(dynamic)(with_context(x, c))
    plain = dk.specialize(dynamic, c[0])
    x = x[0] if isinstance(x, list) and len(x) == 1 else x
    assert_close(plain(x), expected, 2e-3)
    if draw.shares_across_models:
        return  # Keras cannot load the source either
    assert_close(reloaded(plain, tmp_path)(x), expected, 2e-3)
    x = x if isinstance(x, dict | list) else [x]
    assert_close(reloaded(dynamic, tmp_path)(with_context(x, c)), expected, 2e-3)


def test_an_inner_model_on_a_list_may_be_called_by_its_inputs_names():
    title, body, c, u, v, k = (keras.Input((3,), name=n) for n in ("title", "body", *"cuvk"))
    x = [normal(4, 3, seed=seed) for seed in range(2)]
    context = np.tile(normal(3), (4, 1))
    inner = keras.Model([title, body], layers.Dense(4)(title + 2 * body))
    outer = keras.Model([u, v], inner({"title": u, "body": v}))
    assert_close(dk.contextualize(outer, 3)([*x, context]), inner(x), 1e-4)

    inner = stirred(keras.Model([title, body, c], dk.DynamicDense(4)([title + 2 * body, c])))
    outer = keras.Model([u, v, k], inner({"title": u, "body": v, "c": k}))
    assert_close(dk.specialize(outer, context[0])(x), inner([*x, context]), 1e-4)
    assert len(dk.plot.context_dependence(outer, normal(5, 3)).patches) == 1


@pytest.mark.parametrize("sign, towers", [(1, 1), (-1, 2)])
def test_twin_towers_stay_one_model_for_each_context_and_load(sign, towers, tmp_path):
    x, c, left, right, k = (keras.Input((3,)) for _ in range(5))
    tower = keras.Model([x, c], layers.Dense(2)(dk.DynamicDense(4, "tanh")([x, c])))
    twins = keras.Model([left, right, k], tower([left, k]) * tower([right, sign * k]))
    pair, context = [normal(4, 3, seed=seed) for seed in range(2)], np.tile(normal(3), (4, 1))
    plain = reloaded(dk.specialize(stirred(twins), context[0]), tmp_path)
    assert_close(plain(pair), twins([*pair, context]), 1e-4)
    assert sum(isinstance(layer, keras.Model) for layer in plain.layers) == towers


def test_a_dict_whose_masks_keras_would_misplace_is_refused():
    title, body, u, v = (keras.Input(SHAPE, name=name) for name in ("title", "body", "u", "v"))
    inner = keras.Model([title, body], layers.GRU(2)(title) + layers.GRU(2)(body))
    outer = keras.Model([u, v], inner({"title": layers.Masking()(u), "body": v}))
    with pytest.raises(ValueError, match=r"on a list in the order \['title', 'body'\]"):
        dk.contextualize(outer, 2)


def test_an_adapter_in_a_fixed_and_a_free_context_gets_a_name_for_each():
    adapter = dk.Adapter(keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)]))
    inputs = [keras.Input((width,), name=name) for name, width in (("x", 4), ("a", 2), ("b", 2))]
    model = keras.Model(inputs, adapter([adapter(inputs[:2]), inputs[2]]))
    adapter.context_kernel.assign(normal(*adapter.context_kernel.shape))
    x, a, b = normal(1, 4), normal(1, 2), normal(1, 2, seed=1)
    assert_close(dk.specialize(model, {"a": a})([x, b]), model([x, a, b]))
