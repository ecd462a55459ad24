"""Train one network many times, from different seeds and on different data, compiling it once."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from . import distribute, loops
from .options import Schedule

# One compiled call takes this many batches, or fewer if they would fill more than CHUNK_BYTES.
CHUNK_STEPS = 256
CHUNK_BYTES = 2**22
PREDICTION_ROWS = 4096

# Arrays of shape (steps, batch, ...), the targets last, and how many of the steps are filled.
Chunk = tuple[list[np.ndarray], int]


class _LossScaling(keras.optimizers.LossScaleOptimizer):
    """Skips a step that overflows on any replica. Keras looks at the first replica alone."""

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        import tensorflow as tf

        overflows = tf.where(self.check_finite(grads), 0.0, math.nan)
        anywhere = tf.distribute.get_replica_context().all_reduce("SUM", overflows)
        marked = [grad if grad is None else grad + anywhere for grad in grads]
        super().apply(marked, trainable_variables)


class Trainer:
    """A compiled network that each `fit` trains from scratch.

    Tracing and compiling take longer than most runs, so keep a trainer for as long as the network
    stays the same. A run's result depends on its seed, data and schedule alone.

    Args:
        build: Returns a new model that takes a list of inputs.
        loss: A Keras loss.
        optimizer: Returns a new optimizer. The schedule sets its learning rate.
        jit_compile: Use XLA on TensorFlow. A distribution strategy runs without it.
    """

    def __init__(
        self,
        build: Callable[[], keras.Model],
        loss: Any,
        optimizer: Callable[[], keras.Optimizer] = keras.optimizers.Adam,
        *,
        jit_compile: bool = True,
    ) -> None:
        self._build = build
        with distribute.scope():
            self.model = build()
            stepper = optimizer()
            if self.model.compute_dtype == "float16" and distribute.replicas() > 1:
                stepper = _LossScaling(stepper)
            self.model.compile(stepper, loss, jit_compile=False)
            self.model.optimizer.build(self.model.trainable_variables)
        self._fresh_optimizer = _values(self.model.optimizer.variables)
        self._train = loops.over_chunk(self.model, jit_compile)

    @property
    def parameters(self) -> int:
        """The number of trainable weights."""
        return trainable_count(self.model)

    def fit(
        self, inputs: Sequence[np.ndarray], targets: np.ndarray, schedule: Schedule, seed: int
    ) -> float:
        """Train from the weights that `seed` draws, and return the seconds without compiling.

        The seed also sets dropout and the order of the samples.
        """
        self._reset(seed)
        if schedule.weight_decay:
            self.model.optimizer.weight_decay.assign(schedule.weight_decay)
        arrays = [_single_precision(array) for array in (*inputs, targets)]
        rng = np.random.default_rng(seed)
        # A call with no steps compiles, which keeps compiling out of the time.
        self._train(next(_chunks(arrays, schedule.batch_size, np.arange(len(targets))))[0], 0)
        start = time.perf_counter()
        with ThreadPoolExecutor(1) as loader:
            for epoch in range(schedule.epochs):
                self.model.optimizer.learning_rate = schedule.rate(epoch)
                chunks = _chunks(arrays, schedule.batch_size, rng.permutation(len(targets)))
                # The host gathers the next chunk while the device trains on this one.
                upcoming = loader.submit(next, chunks, None)
                while (chunk := upcoming.result()) is not None:
                    upcoming = loader.submit(next, chunks, None)
                    self._train(*chunk)
        self._finalize()
        return time.perf_counter() - start

    def fit_on_draws(
        self,
        draw: Callable[[np.random.Generator], list[np.ndarray]],
        rates: Iterable[float],
        seed: int,
    ) -> float:
        """Train from scratch on one draw per rate, and return the seconds without compiling.

        A draw is an array of shape (steps, batch, ...) for each input, and one for the targets.
        """
        self._reset(seed)
        rng = np.random.default_rng(seed)
        self._train(draw(rng), 0)
        start = time.perf_counter()
        for rate in rates:
            self.model.optimizer.learning_rate = rate
            arrays = draw(rng)
            self._train(arrays, len(arrays[0]))
        self._finalize()
        return time.perf_counter() - start

    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the model's output. It runs eagerly, which is quicker than tracing it."""
        outputs = []
        for start in range(0, len(inputs[0]), PREDICTION_ROWS):
            rows = [_single_precision(array[start : start + PREDICTION_ROWS]) for array in inputs]
            outputs.append(keras.ops.convert_to_numpy(self.model(rows, training=False)))
        return np.concatenate(outputs)

    def wait(self) -> None:
        """Return once the steps are done. JAX and GPUs only queue them."""
        _values(self.model.trainable_weights[:1])

    def _reset(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        # `variables` includes the state of dropout's generators, which `weights` leaves out.
        values = _values(self._build().variables) + self._fresh_optimizer
        variables = self.model.variables + self.model.optimizer.variables
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _finalize(self) -> None:
        """End training as `keras.Model.fit` does: the SVD optimizers retract here."""
        self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self.wait()


def trainable_count(model: keras.Model) -> int:
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the percentage of rows whose best score is at their label, or NaN if diverged."""
    if not np.isfinite(scores).all():
        return math.nan
    return round(100 * float(np.mean(scores.argmax(axis=1) == labels)), 6)


def _chunks(arrays: list[np.ndarray], batch_size: int, order: np.ndarray) -> Iterator[Chunk]:
    """Cut an epoch into chunks of one shape, since each new shape would be compiled anew.

    The last batch is filled up with the first samples of `order`.
    """
    replicas = distribute.replicas()
    batch_size = replicas * math.ceil(min(batch_size, len(order)) / replicas)
    steps = math.ceil(len(order) / batch_size)
    batch_bytes = batch_size * sum(array[:1].nbytes for array in arrays)
    size = min(CHUNK_STEPS, max(CHUNK_BYTES // batch_bytes, 1), 2 ** math.ceil(math.log2(steps)))
    for index, rows in enumerate(np.resize(order, (math.ceil(steps / size), size, batch_size))):
        yield [array.take(rows, axis=0) for array in arrays], min(size, steps - index * size)


def _single_precision(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


def _values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [np.array(variable.numpy()) for variable in variables]
