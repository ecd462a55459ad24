"""One contextual layer: skipping inference against BLAS, and the training step against Dense."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import keras
import numba
import numpy as np
from threadpoolctl import threadpool_limits

import contextual_neurons as cn

from ....common.harness.training import trainable_count
from ..steps import training_step
from ..timing import Contender, Effort, Row, race
from .networks import Predict

GROUPS, BATCH, READ = 8, 256, 0.4
BATCHES = (1, 256)
# A call on one sample takes microseconds, so it is timed this many times as often.
SINGLE_SAMPLE_CALLS = 20


def race_predictions(
    case: str,
    predictors: Mapping[str, Predict],
    x: np.ndarray,
    batch: int,
    threads: int,
    effort: Effort,
) -> list[Row]:
    """Time each function on batches of `x`, whose length must be a multiple of `batch`."""
    contenders = {name: _cycling(predict, x, batch) for name, predict in predictors.items()}
    calls = effort.calls * (SINGLE_SAMPLE_CALLS if batch == 1 else 1)
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        with threadpool_limits(threads, "blas"):
            return race(case, contenders, replace(effort, calls=calls))
    finally:
        numba.set_num_threads(before)


def _cycling(predict: Predict, x: np.ndarray, batch: int) -> Contender:
    """Each call takes the next batch: one repeated sample would teach the branch predictor."""
    batches = itertools.cycle(np.split(x, len(x) // batch))
    return Contender(lambda: predict(next(batches)))


def cases(effort: Effort) -> Iterator[Row]:
    """Yield every case. Quick sizes only show that the cases run."""
    inputs, units = (64, 32) if effort.quick else (1024, 512)
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((BATCH, size), np.float32) for size in (inputs, units))
    every = {"block=1": 1, "block=16": 16, "whole layer": units}
    blocks = {"block=16": 16} if effort.quick else every

    def models() -> dict[str, keras.Model]:
        layer = functools.partial(cn.ContextualDense, units, num_groups=GROUPS)
        return {name: _stack(inputs, layer(block=block)) for name, block in blocks.items()}

    size = f"{inputs}×{units}"
    yield from _inference(f"contextual inference {size}", models(), x, effort)
    trained = {"Dense": _stack(inputs, keras.layers.Dense(units)), **models()}
    steps = {}
    for name, model in trained.items():
        steps[name] = training_step(model, [(x, y)], keras.optimizers.Adam())
        steps[name].weights = trainable_count(model)  # without the grouping, which is state
    yield from race(f"contextual training step {size}, batch {BATCH}", steps, effort)


def _stack(inputs: int, *layers: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((inputs,)), *layers])


def _inference(
    case: str, models: Mapping[str, keras.Model], x: np.ndarray, effort: Effort
) -> Iterator[Row]:
    kernel, bias = next(iter(models.values())).get_weights()[:2]
    predictors: dict[str, Predict] = {"BLAS": lambda rows: rows @ kernel + bias}
    read = {"BLAS": 1.0}
    for name, model in models.items():
        read[name] = _set_threshold(model, x)
        predictors[name] = cn.compile_inference(model)
    most = 1 if effort.quick else numba.get_num_threads()
    for threads, batch in itertools.product(sorted({1, most}), BATCHES):
        label = f"{case}, batch {batch}, {threads} thread{'s' * (threads > 1)}"
        for row in race_predictions(label, predictors, x, batch, threads, effort):
            yield replace(row, extras={"read": read[row.contender]})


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
