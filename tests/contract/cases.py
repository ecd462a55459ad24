"""One small model per layer of both packages, for the checks that all of them must pass."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest

import contextual_neurons as cn
import dynamic_kernels as dk
from dynamic_kernels.convert.walking import paths

from ..dynamic_kernels.helpers import normal, stirred

ROOT = Path(__file__).parents[2]
GATED = {"mode": "multiplicative", "dynamic_bias": True}
STOPPING = {"num_groups": 3, "threshold": 0.3, "regroup_every": 2, "seed": 0}


class Case(NamedTuple):
    layer: Callable
    takes_context: bool = True
    shape: tuple = (5, 6)
    takes_ids: bool = False


def adapter(**options):
    x = keras.Input((None, 6))
    h = keras.layers.Conv1D(4, 2, padding="causal", activation="tanh")(x)
    h = keras.layers.EinsumDense("abc,dc->abd", (None, 4), bias_axes="d")(h)
    h = keras.layers.Dense(4)(keras.layers.BatchNormalization()(h))
    return dk.Adapter(keras.Model(x, h), rank=3, **options)


def sequential():
    stack = [keras.layers.Dense(4), dk.FiLM("tanh"), dk.DynamicDense(4, rank=2, residual=True)]
    return dk.Sequential(stack, dk.ContextEncoder(2, hidden=3))


CASES = {
    "DynamicDense": Case(partial(dk.DynamicDense, 4, "tanh", rank=3), shape=(6,)),
    "DynamicDense-gated": Case(partial(dk.DynamicDense, 4, **GATED)),
    "SVDDense": Case(partial(dk.SVDDense, 4), False),
    "DynamicConv1D": Case(partial(dk.DynamicConv1D, 4, 2, padding="causal", **GATED)),
    "DynamicConv2D": Case(partial(dk.DynamicConv2D, 4, 2), shape=(5, 3, 2)),
    "DynamicLSTM": Case(partial(dk.DynamicLSTM, 4, **GATED)),
    "DynamicGRU": Case(partial(dk.DynamicGRU, 4, return_sequences=True)),
    "Bidirectional": Case(lambda **o: dk.Bidirectional(dk.DynamicGRU(2, rank=2, **o))),
    "DynamicMultiHeadAttention": Case(partial(dk.DynamicMultiHeadAttention, 2, 2, rank=3)),
    "DynamicDense-residual": Case(partial(dk.DynamicDense, 4, residual=True, dynamic_bias=True)),
    "DynamicConv1D-residual": Case(partial(dk.DynamicConv1D, 4, 2, residual=True, rank=3, **GATED)),
    "DynamicConv2D-residual": Case(partial(dk.DynamicConv2D, 4, 2, residual=True), shape=(5, 3, 2)),
    "ContextualDense": Case(partial(cn.ContextualDense, 4, attention="prdfa", **STOPPING), False),
    "ContextualDense-blocks": Case(
        partial(cn.ContextualDense, 20, block=16, contribution="trainable", **STOPPING), False
    ),
    "ContextualConv1D": Case(
        partial(cn.ContextualConv1D, 4, 2, attention="cfa", **STOPPING), False
    ),
    "ContextualConv2D": Case(partial(cn.ContextualConv2D, 4, 2, **STOPPING), False, (5, 3, 2)),
    "Adapter": Case(adapter),
    "Adapter-ids": Case(lambda: adapter(num_contexts=2, dynamic_bias=True), takes_ids=True),
    "ContextualDense-budget": Case(
        partial(cn.ContextualDense, 4, num_groups=3, target_read=0.6, regroup_every=2), False
    ),
    "ContextualDense-relu": Case(
        partial(cn.ContextualDense, 5, "relu", stop="relu", block=2, **STOPPING), False
    ),
    # Above rank 128 a factor is probed, and retracted only when it needs to be.
    "DynamicDense-probed": Case(partial(dk.DynamicDense, 132, rank=130), shape=(6,)),
    "DynamicConv3D": Case(partial(dk.DynamicConv3D, 4, 2), shape=(5, 3, 2, 2)),
    "DynamicConv1DTranspose": Case(partial(dk.DynamicConv1DTranspose, 4, 3, 2, residual=True)),
    "DynamicConv2DTranspose": Case(partial(dk.DynamicConv2DTranspose, 4, 2, 2), shape=(5, 3, 2)),
    "DynamicConv2D-groups": Case(partial(dk.DynamicConv2D, 4, 2, groups=2), shape=(5, 3, 4)),
    "DynamicMultiHeadAttention-images": Case(
        partial(dk.DynamicMultiHeadAttention, 2, 2, rank=3), shape=(5, 2, 3)
    ),
    "FiLM": Case(partial(dk.FiLM, "tanh")),
    "ContextEncoder": Case(partial(dk.ContextEncoder, 4, hidden=(3, 3)), False),
    "Sequential": Case(sequential),
    "DynamicMLP": Case(lambda: dk.DynamicMLP([3, 2], encoder=dk.ContextEncoder(2, hidden=3))),
    "DynamicDepthwiseConv1D": Case(partial(dk.DynamicDepthwiseConv1D, 3, 2, "same", 2, rank=2)),
    "DynamicDepthwiseConv2D": Case(partial(dk.DynamicDepthwiseConv2D, 2, rank=3), shape=(5, 3, 2)),
    "DynamicSeparableConv1D": Case(partial(dk.DynamicSeparableConv1D, 4, 2, rank=2, **GATED)),
    "DynamicSeparableConv2D": Case(
        partial(dk.DynamicSeparableConv2D, 4, 2, rank=3), shape=(5, 3, 2)
    ),
}
# Those that have a `mode`.
STEERED = [name for name in CASES if re.match("Dynamic(?!MLP)|Bidirectional", name)]
# The costly checks leave out the cases whose operations all occur in other cases.
_COVERED = {"DynamicDense", "DynamicDense-residual", "SVDDense", "DynamicGRU", "Adapter"}
_COVERED |= {"DynamicConv1D-residual", "DynamicConv2D", "DynamicConv2D-residual"}
_COVERED |= {
    "ContextualConv1D",
    "DynamicMultiHeadAttention",
    "FiLM",
    "ContextEncoder",
    "DynamicMLP",
    "DynamicDepthwiseConv2D",
    "DynamicSeparableConv1D",
}
KINDS = [name for name in CASES if name not in _COVERED]
# These differ from other cases only in how their weights are updated.
_SAME_FUNCTION = ("DynamicDense-probed", "ContextualDense-budget")
# And these only in the convolution that Keras runs for them.
_SAME_TRAINING = ("DynamicConv3D", "DynamicConv2DTranspose", "ContextualConv2D")
every_layer = pytest.mark.parametrize("name", CASES)
every_kind = pytest.mark.parametrize("name", KINDS)
every_function = pytest.mark.parametrize("name", [n for n in KINDS if n not in _SAME_FUNCTION])
every_training = pytest.mark.parametrize("name", [n for n in KINDS if n not in _SAME_TRAINING])


# For a few steps, eager ones are quicker than tracing a graph. JAX is slow without compiling.
EAGER = {"run_eagerly": keras.backend.backend() != "jax"}


def call(layer, x, c=None):
    if isinstance(layer, dk.DynamicMultiHeadAttention):
        return layer(x, x, context=c)
    return layer(x if c is None else [x, c])


def build(name, *, any_length=False, **options):
    case = CASES[name]
    shape = (None, *case.shape[1:]) if any_length and len(case.shape) > 1 else case.shape
    shapes = [shape, (1,) if case.takes_ids else (3,)][: 1 + case.takes_context]
    inputs = [keras.Input(shape) for shape in shapes]
    return with_ranges(keras.Model(inputs, call(case.layer(**options), *inputs)))


def with_ranges(model):
    for layer in paths(model):
        if isinstance(layer, dk.ContextEncoder):
            layer.adapt(normal(8, layer.low.shape[0]))
    return model


def ready(model):
    """With weights that matter, and any inputs grouped."""
    stirred(model)
    if hasattr(model.layers[-1], "regroup"):
        model.layers[-1].regroup()
    return model


def inputs_for(name, samples=8, length=None):
    case = CASES[name]
    shape = (length, *case.shape[1:]) if length and len(case.shape) > 1 else case.shape
    ids = np.arange(samples, dtype="float32")[:, None] % 3 - 1
    context = ids if case.takes_ids else normal(samples, 3)
    return [normal(samples, *shape), context][: 1 + case.takes_context]


def data_for(name, model, samples=8):
    x = inputs_for(name, samples)
    return x, 0.5 * normal(samples, *model.output.shape[1:], seed=1)


def compile_and_attach(model, optimizer, **options):
    model.compile(optimizer, "mse", **options)
    dk.attach(model)


def train(model, data, epochs=1, **options):
    history = model.fit(*data, batch_size=4, epochs=epochs, shuffle=False, verbose=0, **options)
    assert np.isfinite(history.history["loss"]).all()
    return history.history["loss"]


def trained(name, optimizer=None, **options):
    """After four steps, by which time a contextual layer has regrouped."""
    keras.utils.set_random_seed(0)
    model = build(name)
    compile_and_attach(model, optimizer or keras.optimizers.Adam(0.01), **options)
    data = data_for(name, model)
    train(model, data, 2)
    return model, data


def state_of(model):
    return [variable.numpy() for variable in model.weights + model.optimizer.variables]
