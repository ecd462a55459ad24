"""Training an ensemble, with early stopping on held-out rows."""

import contextlib
import math
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops

from .calibration import Target

PATIENCE = 8
_LARGEST_BATCH, _LARGEST_IN_FOLDS, _SMALLEST_BATCH = 256, 64, 32
# Steps run in groups of `_GROUP`. A small table is passed over several times in one epoch.
_GROUP, _FEWEST_STEPS = 16, 64
_WEIGHT_DECAY, _BETA_2, _EMA_MOMENTUM = 0.15, 0.95, 0.97
# A small table can be overfitted within an epoch at the full rate.
_WARMUP_SHARE = 0.2
_CHUNK, _PADDING = 4096, 64
_NO_ROWS = np.zeros(0, int)
_seeding = threading.Lock()


@dataclass(frozen=True)
class Rows:
    inputs: list[np.ndarray]
    targets: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows([x[index] for x in self.inputs], self.targets[index], self.weights[index])


class Trainer:
    """Compiles once, for any number of seeds.

    `build` returns a new network with an output for each member. `held_out` lists the places of
    the validation rows: one set, or folds that take turns before all rows train, or none.
    """

    def __init__(
        self,
        build: Callable[[], keras.Model],
        target: Target,
        rows: Rows,
        held_out: Sequence[np.ndarray],
        rate: float,
        epochs: int,
    ) -> None:
        self.build, self.target, self.rows, self.held_out = build, target, rows, held_out
        self.rate, self.epochs = rate, epochs
        count = len(rows) - (len(held_out[0]) if len(held_out) == 1 else 0)
        batch = 2 ** int(math.log2(1 + count / _GROUP))
        largest = _LARGEST_IN_FOLDS if len(held_out) > 1 else _LARGEST_BATCH
        self.batch = min(count, largest, max(_SMALLEST_BATCH, batch))
        steps = max(count / self.batch, min(count / 4, _FEWEST_STEPS) if held_out else 0)
        self.steps = _GROUP * math.ceil(steps / _GROUP)
        self.members: keras.Model | None = None

    def fit(self, seed: int) -> tuple[keras.Model, list[float]]:
        """Return the ensemble, valid until the next `fit`, and each epoch's validation loss."""
        with _seeded(seed):
            fresh = self.build()
        members = self.members = self.members or self._compiled(fresh)
        start = [*fresh.get_weights(), *self._initial_slots]

        def train(held_out: np.ndarray, epochs: int) -> list[np.ndarray]:
            for variable, value in zip(self._state, start, strict=True):
                variable.assign(value)
            return self._train(members, held_out, epochs, np.random.default_rng(seed))

        factor, losses, rows = 1.0, [], self.rows[np.concatenate([*self.held_out, _NO_ROWS])]
        if curves := [train(places, self.epochs) for places in self.held_out]:
            # A fold that stopped early stays as it was then.
            pooled = [
                np.concatenate([curve[min(epoch, len(curve) - 1)] for curve in curves])
                for epoch in range(max(map(len, curves)))
            ]
            losses = [self._loss(outputs, rows) for outputs in pooled]
            if len(curves) > 1 or self.target.shares is not None:
                factor = self.target.shrinkage(
                    pooled[np.argmin(losses)], rows.targets, rows.weights
                )
        if len(curves) != 1:
            train(_NO_ROWS, 1 + int(np.argmin(losses)) if losses else self.epochs)
        mean = self._mean_of(members)
        model = keras.Model(mean.input, self.target.tempered(mean.output, factor, len(self.rows)))
        return model, losses

    def _compiled(self, members: keras.Model) -> keras.Model:
        total = self.steps * self.epochs
        warmup = int(_WARMUP_SHARE * total) if len(self.held_out) > 1 else 0
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0, total - warmup, 0.02, warmup_target=self.rate, warmup_steps=max(warmup, 1)
        )
        optimizer = keras.optimizers.AdamW(
            schedule,
            _WEIGHT_DECAY,
            beta_2=_BETA_2,
            use_ema=True,
            ema_momentum=_EMA_MOMENTUM,
            ema_overwrite_frequency=self.steps,
        )
        by_class = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        loss = self.target.loss if self.target.shares is None else by_class
        members.compile(optimizer, loss, steps_per_execution=_GROUP)
        optimizer.build(members.trainable_weights)
        self._state = [*members.weights, *optimizer.variables]
        self._initial_slots = [np.array(variable.numpy()) for variable in optimizer.variables]
        return members

    def _mean_of(self, members: keras.Model) -> keras.Model:
        outputs = members.output if self.target.shares is None else ops.softmax(members.output)
        return keras.Model(members.input, ops.mean(outputs, axis=1))

    def _loss(self, outputs: np.ndarray, rows: Rows) -> float:
        loss = np.average(self.target.losses(outputs, rows.targets), weights=rows.weights)
        return float(np.nan_to_num(loss, nan=np.inf))

    def _train(
        self, members: keras.Model, held_out: np.ndarray, epochs: int, order: np.random.Generator
    ) -> list[np.ndarray]:
        """End on the best epoch's weights, and return each epoch's outputs for `held_out`."""
        validation, mean, curve = self.rows[held_out], self._mean_of(members), []

        def validate(epoch: int, logs: dict[str, float]) -> None:
            curve.append(outputs_of(mean, validation.inputs))
            logs["val_loss"] = self._loss(curve[-1], validation)

        callbacks = [
            keras.callbacks.LambdaCallback(on_epoch_end=validate),
            keras.callbacks.EarlyStopping(patience=PATIENCE, restore_best_weights=True),
        ]
        places = np.setdiff1d(np.arange(len(self.rows)), held_out)
        members.fit(
            self._batches(places, members.output.shape[1], order),
            epochs=epochs,
            steps_per_epoch=self.steps,
            callbacks=callbacks if len(held_out) else [],
            shuffle=False,
            verbose=0,
        )
        return curve

    def _batches(self, places: np.ndarray, members: int, order: np.random.Generator) -> Iterator:
        passes = math.ceil(self.steps * self.batch / len(places))
        while True:
            shuffled = np.concatenate([order.permutation(places) for _ in range(passes)])
            for chosen in shuffled[: self.steps * self.batch].reshape(self.steps, -1):
                # Each member has a loss of its own.
                rows = self.rows[chosen]
                each = (np.repeat(x[:, None], members, 1) for x in (rows.targets, rows.weights))
                targets, weights = (x.astype("float32") for x in each)
                yield tuple(rows.inputs), targets[..., None], weights


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """New layers draw their seeds from Python's generator, which is left as it was."""
    with _seeding:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def outputs_of(model: keras.Model, inputs: list[np.ndarray]) -> np.ndarray:
    """Predict in padded chunks, so that a row's rounding does not depend on the batch's size."""
    outputs = []
    for start in range(0, len(inputs[0]), _CHUNK):
        chunk = [side[start : start + _CHUNK] for side in inputs]
        padded = [np.pad(side, ((0, -len(side) % _PADDING), (0, 0))) for side in chunk]
        outputs.append(ops.convert_to_numpy(model(padded, training=False))[: len(chunk[0])])
    return np.concatenate(outputs)
