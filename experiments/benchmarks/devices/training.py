"""Train one network on one device's clips, and score it."""

import functools
import math
import time
from collections.abc import Iterator

import keras
import numpy as np

import dynamic_kernels as dk
from dynamic_kernels.surrogate.networks import present_squared_error

from ...common.harness.training import Trainer
from ..settings import TEST, TRAIN, VALIDATION
from . import networks
from .data import Clips
from .settings import ADAM, BLOCK, BLOCKS_IN_A_ROW, CHECKPOINTS, RISING_SHARE, STREAMS, WARM_UP

# The rate changes after this many steps, which are also drawn and run in one go.
STAGE = 25


def stages(clips: Clips, random: np.random.Generator) -> Iterator[list[np.ndarray]]:
    """Inputs, knobs and targets, with the steps first. A target that is not scored is NaN."""
    rows, blocks = clips.rows(TRAIN), clips.x.shape[1] // BLOCK
    x, y = (each[:, : blocks * BLOCK].reshape(-1, blocks, BLOCK, 1) for each in clips[:2])
    row, place = np.zeros((2, STAGE, STREAMS), int)
    # The streams move on at different steps, so that every step has some to score.
    left, moves = random.integers(1, BLOCKS_IN_A_ROW + 1, STREAMS), np.ones(STREAMS, bool)
    while True:
        fresh = np.empty((STAGE, STREAMS), bool)
        new_rows = random.choice(rows, row.shape)
        new_places = random.integers(blocks - BLOCKS_IN_A_ROW + 1, size=row.shape)
        for step in range(STAGE):
            row[step] = np.where(moves, new_rows[step], row[step - 1])
            place[step] = np.where(moves, new_places[step], place[step - 1] + 1)
            fresh[step], moves = moves, left == 1
            left = np.where(moves, BLOCKS_IN_A_ROW, left - 1)
        targets = y[row, place]
        targets[fresh] = np.nan
        yield [x[row, place], clips.knobs[row], targets]


def error(model: keras.Model, clips: Clips, rows: np.ndarray) -> float:
    """The error-to-signal ratio in percent: the squared error over the targets' energy."""
    predicted = []
    # Filled up to whole batches, since the model has a state for each stream.
    for batch in np.resize(rows, (math.ceil(len(rows) / STREAMS), STREAMS)):
        model.reset_state()
        predicted.append(model.predict_on_batch([clips.x[batch, :, None], clips.knobs[batch]]))
    y = clips.y[rows, WARM_UP:].astype("float64")
    gaps = np.concatenate(predicted)[: len(rows), WARM_UP:, 0] - y
    return float(100 * np.sum(gaps**2) / np.sum(y**2))


@functools.cache
def _trainer(plan: networks.Plan) -> Trainer:
    kind = keras.optimizers.Adam if plan.model.endswith(ADAM) else dk.SOAP
    optimizer = functools.partial(kind, global_clipnorm=1.0)
    return Trainer(functools.partial(networks.build, plan), present_squared_error, optimizer)


def learn(
    clips: Clips, plan: networks.Plan, rate: float, steps: int, seed: int, tested: bool
) -> dict[str, float]:
    """Train as the rate rises and then falls to zero, and return the errors.

    Only a run that is `tested` sees the test clips, and is validated along the way too.
    """
    trainer, count = _trainer(plan), math.ceil(steps / STAGE)
    model, found, paused = trainer.model, {}, 0.0
    checkpoints = {round(count * n / CHECKPOINTS): n for n in range(1, CHECKPOINTS + 1) if tested}
    # The checkpoints score just one batch of validation clips, to save time.
    watched = np.random.default_rng(0).permutation(clips.rows(VALIDATION))[:STREAMS]

    def rates() -> Iterator[float]:
        nonlocal paused
        for stage in range(1, count + 1):
            done = (stage - 0.5) / count
            yield rate * min(done / RISING_SHARE, 1) * (1 - done)
            if stage in checkpoints:
                trainer.wait()
                start, states = time.perf_counter(), model.non_trainable_variables
                values = [state.numpy().copy() for state in states]
                found[f"checkpoint_{checkpoints[stage]}"] = error(model, clips, watched)
                for state, value in zip(states, values, strict=True):
                    state.assign(value)
                paused += time.perf_counter() - start

    draws = stages(clips, np.random.default_rng(seed))
    seconds = trainer.fit_on_draws(lambda _: next(draws), rates(), seed) - paused
    parts = {"validation": VALIDATION} | ({"test": TEST} if tested else {})
    errors = {
        f"{name}_{settings}": error(model, clips, clips.rows(part, settings == "unseen"))
        for name, part in parts.items()
        for settings in ("seen", "unseen")
    }
    return {**errors, **found, "parameters": trainer.parameters, "seconds": round(seconds, 2)}
