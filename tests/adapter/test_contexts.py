import keras
import numpy as np
import pytest

import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close, normal
from .helpers import IDS, stack, steered

X = normal(4, 5)


def test_training_one_id_moves_neither_the_others_nor_the_base():
    base = stack()
    adapter = steered(dk.Adapter(base, num_contexts=3, dynamic_bias=True))
    weights, table, outputs = base.get_weights(), adapter.context_kernel.numpy(), adapter([X, IDS])
    optimizer = keras.optimizers.AdamW(0.05)
    optimizer.exclude_from_weight_decay(var_names=["context_kernel"])
    adapter.compile(optimizer, "mse")
    # The unknown ids must not reach row 0, which the lookup reads in their place.
    ids = np.array([1, 1, -1, 3])
    losses = adapter.fit([X, ids], normal(4, 3), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    moved = (adapter.context_kernel.numpy() != table).any(axis=1)
    assert moved.tolist() == [False, True, False]
    assert_close(
        *(keras.ops.convert_to_numpy(y)[IDS != 1] for y in (adapter([X, IDS]), outputs)), 0
    )
    assert_close(base.get_weights(), weights, 0)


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
    assert_close(adapter.merged(3)(X), adapter.base(X), 0)


def test_half_precision_does_not_round_an_id():
    keras.config.set_dtype_policy("mixed_bfloat16")
    adapter = dk.Adapter(stack(), num_contexts=1000)
    adapter.set_context_weights(777, np.ones(8))
    inputs = [keras.Input((5,)), keras.Input((1,))]
    y = keras.Model(inputs, adapter(inputs))([X, np.array([[777.0], [776], [778], [777]])])
    changed = np.asarray(y != adapter.base(X)).any(axis=1)
    assert changed.tolist() == [True, False, False, True]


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
        (lambda: by_id().merged("acme"), "numeric"),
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
