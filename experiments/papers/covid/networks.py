"""The forecasting networks."""

import functools

import keras
import numpy as np
import pandas as pd
from keras import layers

import dynamic_kernels as dk

from ...common.harness import models
from ...common.harness.training import Trainer
from .data import SMOOTHING_DAYS
from .settings import OUTPUT_BIASED, Recipe
from .windows import WINDOW_DAYS, Windows

UNITS = 64


def contexts(statistics: pd.DataFrame) -> np.ndarray:
    """Return a row per state: each statistic divided by its maximum, and a blank as 0."""
    return (statistics / statistics.max()).fillna(0).to_numpy()


def build(name: str, network: str, hidden: int, context_dim: int, recipe: Recipe) -> keras.Model:
    """Return a model from a window and a context to the next day."""
    x, context = keras.Input((WINDOW_DAYS,)), keras.Input((context_dim,))
    biased = not (recipe.few_biases or name == "x_no_bias")
    dynamic = {"rank": recipe.rank, "update": recipe.update, "dynamic_bias": False}
    dynamic["orthogonal"] = True
    architecture = models.Architecture(
        [UNITS] * hidden,
        outputs=1,
        hidden_bias=biased,
        output_bias=biased or name in OUTPUT_BIASED,
        dynamic=dynamic,
        dynamic_output=dynamic | {"rank": recipe.output_rank} if recipe.output_rank else None,
    )
    h = x
    if network == "lstm":
        h = layers.Reshape((WINDOW_DAYS, 1))(x)
        if name == "concat":  # the context joins once, at the input, and so not again below
            h, name = layers.Concatenate()([h, layers.RepeatVector(WINDOW_DAYS)(context)]), "x"
        lstm = layers.LSTM(UNITS, "elu" if recipe.elu_lstm else "tanh", use_bias=biased)
        h = layers.Bidirectional(lstm)(h)
    return keras.Model([x, context], models.apply(name, h, context, architecture))


def trainer(name: str, network: str, hidden: int, context_dim: int, recipe: Recipe) -> Trainer:
    """Return a compiled network. For weights that are not factors, `SVDAdam` is Adam."""
    return Trainer(
        functools.partial(build, name, network, hidden, context_dim, recipe),
        recipe.loss,
        functools.partial(dk.SVDAdam, retraction=recipe.retraction, nu=recipe.nu),
    )


def forecast(
    trainer: Trainer, recipe: Recipe, context: np.ndarray, train: Windows, test: Windows, seed: int
) -> tuple[np.ndarray, float]:
    """Train from scratch, and return a forecast per test window and the seconds of training."""

    def inputs(windows: Windows) -> list[np.ndarray]:
        return [_changes(windows) if recipe.scaled else windows.history, context[windows.state]]

    train = train.every(recipe.stride)
    target = train.target
    if recipe.scaled:
        target = SMOOTHING_DAYS * (target - train.history[:, -1]) / train.scale
    seconds = trainer.fit(inputs(train), target[:, None], recipe.schedule, seed)
    output = trainer.predict(inputs(test))[:, 0]
    if recipe.scaled:
        output = test.history[:, -1] + output * test.scale / SMOOTHING_DAYS
    return output, seconds


def _changes(windows: Windows) -> np.ndarray:
    """Return the first scaled day and each change after it, which are far less collinear.

    A five-day mean moves by a fifth of the day that enters, so the changes are scaled back up.
    """
    history = windows.scaled_history
    return np.column_stack([history[:, 0], SMOOTHING_DAYS * np.diff(history)])
