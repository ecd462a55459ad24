"""Many training steps in one call, with nothing read back from the device between them."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from . import distribute

# Takes arrays of shape (steps, batch, ...), the targets last, and how many steps to take.
Loop = Callable[[list[np.ndarray], int], None]


def over_chunk(model: keras.Model, jit_compile: bool) -> Loop:
    """Return the loop for a compiled model on this back end."""
    if keras.backend.backend() == "tensorflow":
        return _tensorflow_loop(model, jit_compile)
    return _jax_loop(model) if keras.backend.backend() == "jax" else _eager_loop(model)


def state_variables(model: keras.Model) -> list[list[keras.Variable]]:
    """Return the groups of variables that `train_step` takes as its state on JAX."""
    own = [model.trainable_variables, model.non_trainable_variables]
    return [*own, model.optimizer.variables, model.metrics_variables]


def _eager_loop(model: keras.Model) -> Loop:
    def loop(arrays: list[np.ndarray], steps: int) -> None:
        tensors = [ops.convert_to_tensor(array[:steps]) for array in arrays]
        for *inputs, targets in zip(*tensors, strict=True):
            model.train_step((inputs, targets))

    return loop


def _jax_loop(model: keras.Model) -> Loop:
    import jax

    @jax.jit
    def run(state: Any, arrays: list[Any], steps: int) -> Any:
        def body(step: Any, state: Any) -> Any:
            *inputs, targets = (array[step] for array in arrays)
            return model.train_step(state, (inputs, targets))[1]

        return jax.lax.fori_loop(0, steps, body, state)

    def loop(arrays: list[np.ndarray], steps: int) -> None:
        groups = state_variables(model)
        state = tuple([variable.value for variable in group] for group in groups)
        for group, values in zip(groups, run(state, arrays, steps), strict=True):
            for variable, value in zip(group, values, strict=True):
                variable.assign(value)

    return loop


def _tensorflow_loop(model: keras.Model, jit_compile: bool) -> Loop:
    """Compile the loop over a chunk's steps. Keras' `fit` cannot drive a multi-worker strategy."""
    import tensorflow as tf

    strategy = distribute.strategy()

    def train_step(batch: list[Any]) -> None:
        if strategy is not None:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            batch = [tf.stack(tf.split(array, distribute.replicas()))[replica] for array in batch]
        model.train_step((batch[:-1], batch[-1]))

    @tf.function(jit_compile=jit_compile and strategy is None, autograph=False)
    def loop(arrays: list[Any], steps: Any) -> None:
        def body(step: Any) -> list[Any]:
            batch = [array[step] for array in arrays]
            train_step(batch) if strategy is None else strategy.run(train_step, (batch,))
            return [step + 1]

        tf.while_loop(lambda step: step < steps, body, [0], parallel_iterations=1)

    return lambda arrays, steps: loop(arrays, tf.constant(steps))
