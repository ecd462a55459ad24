"""One contextual layer: skipping inference against BLAS, and the training step against Dense."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import keras
import numba
import numpy as np

import contextual_neurons as cn

from ..steps import training_step
from ..timing import Effort, Row, race
from .networks import Predict
from .racing import BATCHES, race_predictions

GROUPS, BATCH, READ = 8, 256, 0.4


def cases(effort: Effort) -> Iterator[Row]:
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


def _stack(inputs: int, *layers: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((inputs,)), *layers])


def _weights(model: keras.Model) -> int:
    """Count the trained weights alone, since the grouping is state."""
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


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
