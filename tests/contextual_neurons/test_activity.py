"""How `activity` walks a model. Its counts are checked against the oracle with each layer."""

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import contextual_neurons as cn

from . import oracle
from .helpers import grouped_layer, normal, values


def counts(layer, x, **arguments):
    result = oracle.run(x, values(layer.kernel), **arguments)
    return [result.read, result.final]


@pytest.mark.slow
def test_a_row_per_layer_through_nested_models_and_ragged_batches():
    first = grouped_layer(8, 6, dtype="float32", name="first", attention="cfa")
    second = grouped_layer(6, 3, dtype="float32", name="second")
    inner = keras.Sequential([keras.Input((6,)), second])
    model = keras.Sequential([keras.Input((8,)), first, keras.layers.Dropout(0.5), inner])
    x = normal(11, 8)
    table = cn.activity(model, x, batch_size=4)
    assert list(table.index) == ["first", "second"]
    assert list(table.columns) == ["read", "final"]
    assert_allclose(table, [counts(first, x, attention="cfa"), counts(second, values(first(x)))])
    for other_form in (pd.DataFrame(x), x.tolist(), keras.ops.convert_to_tensor(x)):
        assert_allclose(cn.activity(model, other_form), table)


@pytest.mark.parametrize("pack", [list, lambda pair: dict(zip("ab", pair, strict=True))])
def test_a_layer_called_twice_on_several_inputs(pack):
    layer = grouped_layer(8, 3, dtype="float32")
    a, b = keras.Input((8,), name="a"), keras.Input((8,), name="b")
    model = keras.Model(pack([a, b]), layer(a) + layer(b))
    x = [normal(5, 8), 3 * normal(5, 8, seed=5)]
    assert_allclose(cn.activity(model, pack(x)), [counts(layer, np.vstack(x))])


def test_a_layer_inside_time_distributed():
    layer = grouped_layer(8, 3, dtype="float32")
    model = keras.Sequential([keras.Input((4, 8)), keras.layers.TimeDistributed(layer)])
    x = normal(5, 4, 8)
    assert_allclose(cn.activity(model, x), [counts(layer, x.reshape(-1, 8))])


def test_a_layer_that_was_never_regrouped_reads_everything_and_says_so():
    with pytest.warns(UserWarning, match="'fresh' has never been regrouped"):
        table = cn.activity(cn.ContextualDense(3, name="fresh", threshold=0), normal(4, 8))
    assert table.to_numpy().tolist() == [[1, 1]]


def test_bad_input():
    layer = grouped_layer(8, 3)
    with pytest.raises(ValueError, match="must contain a contextual layer"):
        cn.activity(keras.layers.Dense(2), normal(4, 8))
    with pytest.raises(ValueError, match="at least one sample"):
        cn.activity(layer, normal(0, 8))
    with pytest.raises(ValueError, match=r"lengths \[3, 4\]"):
        cn.activity(layer, [normal(4, 8), normal(3, 8)])
    with pytest.raises(ValueError, match="an array with a batch axis"):
        cn.activity(layer, iter([normal(4, 8)]))
