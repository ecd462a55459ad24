"""The manual's promises at the precision that users get. On a GPU that is TF32, with ten bits."""

import keras
import numpy as np
import pytest

import dynamic_kernels as dk

from .dynamic_kernels.helpers import assert_close, model_of, normal

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rank", [16, 136])
@pytest.mark.parametrize(
    "kind, during, after", [(keras.optimizers.Adam, 0.01, 0.01), (dk.SVDAdam, 0.1, 0.001)]
)
def test_factors_stay_orthonormal(rank, kind, during, after):
    model, errors = model_of(dk.DynamicDense(160, rank=rank, orthogonal=True), (160,), (8,)), []
    model.compile(kind(0.003), "mse")
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: errors.append(dk.orthogonality_error(model))
    )
    model.fit(
        [normal(64, 160), normal(64, 8)], normal(64, 160), epochs=10, callbacks=[watch], verbose=0
    )
    assert max(errors) <= during and dk.orthogonality_error(model) <= after


def test_an_adapter_keeps_ids_apart_and_equals_its_merged_model():
    base = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(64, "tanh"), keras.layers.Dense(32)]
    )
    adapter, x = dk.Adapter(base, num_contexts=3), normal(64, 64)
    adapter.set_context_weights(2, before := np.float32(normal(96) / 4))
    adapter.compile(keras.optimizers.AdamW(0.03), "mse")
    adapter.fit([x, np.ones(64, "int32")], normal(64, 32), epochs=5, verbose=0)
    np.testing.assert_array_equal(adapter.context_weights(2), before)
    assert_close(adapter([x, np.array([0])]), base(x), 0)
    for i in (1, 2):
        assert_close(adapter([x, np.array([i])]), adapter.merged(i)(x), 0.01)
        assert not keras.ops.allclose(adapter([x, np.array([i])]), base(x), atol=0.05)
