"""Contextual neurons: skipping inference against BLAS, and the training step against Dense."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numba
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import contextual_neurons as cn

from ..harness.training import accuracy
from .steps import training_step
from .timing import Contender, Effort, Row, race

GROUPS, BATCH, READ = 8, 256, 0.3
# A call on one sample takes microseconds, so it is timed this many times as often.
SINGLE_SAMPLE_CALLS = 20


def suite(effort: Effort) -> Iterator[Row]:
    """Yield every case. Quick sizes only show that the cases run."""
    inputs, units = (64, 32) if effort.quick else (1024, 512)
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((BATCH, size), np.float32) for size in (inputs, units))
    blocks = {"block=1": 1, "block=16": 16, "whole layer": units}
    if effort.quick:
        blocks = {"block=16": 16}

    def models() -> dict[str, keras.Model]:
        layers = {
            name: cn.ContextualDense(units, num_groups=GROUPS, block=block)
            for name, block in blocks.items()
        }
        return {name: _stack(inputs, layer) for name, layer in layers.items()}

    size = f"{inputs}×{units}"
    yield from _inference(f"contextual inference {size}", models(), x, effort)
    trained = {"Dense": _stack(inputs, keras.layers.Dense(units)), **models()}
    steps = {
        name: training_step(model, [(x, y)], keras.optimizers.Adam())
        for name, model in trained.items()
    }
    for name, step in steps.items():
        step.weights = _weights(trained[name])
    yield from race(f"contextual training step {size}, batch {BATCH}", steps, effort)
    yield from _digits(inputs, units, effort)


def _stack(inputs: int, *layers: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((inputs,)), *layers])


def _weights(model: keras.Model) -> int:
    """Count the trained weights alone, since the grouping is state."""
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def _inference(
    case: str, models: Mapping[str, keras.Model], x: np.ndarray, effort: Effort
) -> Iterator[Row]:
    kernel, bias = next(iter(models.values())).get_weights()[:2]
    entries = {"BLAS": (lambda rows: rows @ kernel + bias, {"read": 1.0})}
    for name, model in models.items():
        read = _set_threshold(model, x)
        entries[name] = (cn.compile_inference(model), {"read": read})
    yield from _race_on_threads(case, entries, x, effort)


def _set_threshold(model: keras.Model, x: np.ndarray) -> float:
    """Bisect for the threshold at which the layer reads `READ` of its connections."""
    layer, low, high = model.layers[0], 0.0, 2.0
    layer.regroup()
    for _ in range(14):
        layer.threshold = (low + high) / 2
        read = cn.activity(model, x).read.item()
        if abs(read - READ) < 0.003:
            break
        low, high = (layer.threshold, high) if read < READ else (low, layer.threshold)
    return read


def _digits(wide: int, units: int, effort: Effort) -> Iterator[Row]:
    """Train one network with each kind of middle layer, and time the whole of it."""
    x, y = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(
        (x / 16).astype(np.float32), y, stratify=y, random_state=0
    )
    middles = {
        "Dense": keras.layers.Dense(units, "relu"),
        "block=16": cn.ContextualDense(units, "relu", num_groups=GROUPS, block=16),
    }
    entries = {}
    for name, middle in middles.items():
        keras.utils.set_random_seed(0)
        model = _stack(64, keras.layers.Dense(wide, "relu"), middle, keras.layers.Dense(10))
        epochs = 1 if effort.quick else 15
        rate = keras.optimizers.schedules.CosineDecay(2e-3, epochs * -(-len(x_train) // 64))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(rate), loss)
        model.fit(x_train, y_train, batch_size=64, epochs=epochs, verbose=0)
        # With no contextual layer this is three BLAS products, so both run the same way.
        predict = cn.compile_inference(model)
        read = 1.0 if name == "Dense" else cn.activity(model, x_test).read.item()
        entries[name] = (predict, {"read": read, "accuracy": accuracy(predict(x_test), y_test)})
    case = f"contextual digits network 64-{wide}-{units}-10"
    yield from _race_on_threads(case, entries, x_test[:BATCH], effort)


def _race_on_threads(
    case: str,
    entries: Mapping[str, tuple[Callable[..., Any], Mapping[str, float]]],
    x: np.ndarray,
    effort: Effort,
) -> Iterator[Row]:
    most = 1 if effort.quick else numba.get_num_threads()
    for threads, batch in itertools.product(sorted({1, most}), (1, BATCH)):
        contenders = {name: _cycling(*entry, x, batch) for name, entry in entries.items()}
        calls = effort.calls * (SINGLE_SAMPLE_CALLS if batch == 1 else 1)
        label = f"{case}, batch {batch}, {threads} thread{'s' * (threads > 1)}"
        with _threads(threads):
            rows = race(label, contenders, Effort(calls, effort.repeats, effort.quick))
        yield from rows


def _cycling(
    predict: Callable[..., Any], extras: Mapping[str, float], x: np.ndarray, batch: int
) -> Contender:
    """Each call takes the next batch: one repeated sample would teach the branch predictor."""
    batches = itertools.cycle(np.split(x, len(x) // batch))
    return Contender(lambda: predict(next(batches)), extras=lambda: extras)


@contextlib.contextmanager
def _threads(count: int) -> Iterator[None]:
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        numba.set_num_threads(before)
