"""A Keras model's forward pass and training step, compiled as `fit` would, on any back end."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from ...common.harness.loops import state_variables
from .timing import Contender

Batch: TypeAlias = tuple[Any, Any]


def compilers(quick: bool) -> list[tuple[str, bool]]:
    """How this back end can run a model: a label, and whether that means TensorFlow's XLA."""
    backend = keras.backend.backend()
    if backend != "tensorflow":
        return [({"jax": "JAX", "torch": "PyTorch"}.get(backend, backend), False)]
    return [("no XLA", False)] if quick else [("no XLA", False), ("XLA", True)]


def compiled(function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    if keras.backend.backend() != "tensorflow":
        return function
    import tensorflow as tf

    # A new function each time: TensorFlow takes many traces of one method for a mistake.
    return tf.function(functools.partial(function), jit_compile=xla, autograph=False)


def _finish(result: Any) -> np.ndarray:
    """Wait for a device, by fetching a value from it."""
    return ops.convert_to_numpy(keras.tree.flatten(result)[0])


def forward(model: keras.Model, inputs: Any, *, xla: bool = False) -> Contender:
    """The forward pass on one batch. `xla` concerns TensorFlow: JAX always compiles."""
    inputs = keras.tree.map_structure(ops.convert_to_tensor, inputs)
    if keras.backend.backend() == "jax":
        import jax

        groups = model.trainable_variables, model.non_trainable_variables
        state = [[v.value for v in group] for group in groups]
        stateless = jax.jit(lambda state, x: model.stateless_call(*state, x)[0])
        return Contender(lambda: _finish(stateless(state, inputs)), model.count_params())
    run = compiled(lambda x: model(x), xla)
    if keras.backend.backend() == "torch":
        import torch

        run = torch.no_grad()(run)
    return Contender(lambda: _finish(run(inputs)), model.count_params())


def training_step(
    model: keras.Model, batches: Sequence[Batch], optimizer: keras.Optimizer, *, xla: bool = False
) -> Contender:
    """The model's own `train_step`, each call on the next of the `(inputs, targets)` batches."""
    model.compile(optimizer=optimizer, loss="mse", jit_compile=False)
    tensors = keras.tree.map_structure(ops.convert_to_tensor, list(batches))
    stream = itertools.cycle(tensors)
    optimizer.build(model.trainable_variables)
    model.compute_loss(*tensors[0], model(tensors[0][0]))
    if keras.backend.backend() != "jax":
        run = compiled(model.train_step, xla)
        return Contender(lambda: _finish(run(next(stream))), model.count_params())
    import jax

    state = tuple([ops.copy(v.value) for v in group] for group in state_variables(model))
    stateless = jax.jit(model.train_step, donate_argnums=0)

    def step() -> None:
        nonlocal state
        logs, state = stateless(state, next(stream))
        jax.block_until_ready((logs, state))

    def write_back() -> dict[str, float]:
        for variable, value in zip(model.trainable_variables, state[0], strict=True):
            variable.assign(ops.copy(value))
        return {}

    return Contender(step, model.count_params(), write_back)
