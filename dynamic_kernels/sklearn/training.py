"""Training epoch by epoch, each of which ends on the moving average of the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np

PATIENCE = 8
_LARGEST_BATCH, _SMALLEST_BATCH = 256, 32
# Steps run in groups, and a small table takes several passes for one epoch.
_GROUP, _FEWEST_STEPS = 16, 64
_WEIGHT_DECAY, _BETA_2, _AVERAGING = 0.15, 0.95, 0.97


@dataclass(frozen=True)
class Rows:
    inputs: list[np.ndarray]
    targets: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows([x[index] for x in self.inputs], self.targets[index], self.weights[index])


def train(
    model: keras.Model,
    loss: str | keras.Loss,
    rows: Rows,
    validate: Callable[[], float] | None,
    rate: float,
    epochs: int,
    random: np.random.RandomState,
) -> list[float]:
    """Leave the model with its best epoch's weights, and return each epoch's validation loss."""
    batch = 2 ** int(math.log2(1 + len(rows) / _GROUP))
    batch = min(len(rows), _LARGEST_BATCH, max(_SMALLEST_BATCH, batch))
    steps = _GROUP * math.ceil(len(rows) / batch / _GROUP)
    steps = max(steps, _FEWEST_STEPS) if validate else steps
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps * epochs, 0.02)
    optimizer = keras.optimizers.AdamW(
        schedule, _WEIGHT_DECAY, beta_2=_BETA_2, use_ema=True, ema_momentum=_AVERAGING
    )
    model.compile(optimizer, loss, steps_per_execution=_GROUP)
    losses: list[float] = []
    best, members = None, model.output.shape[1]
    for _ in range(epochs):
        passes = [
            random.permutation(len(rows)) for _ in range(math.ceil(steps * batch / len(rows)))
        ]
        part = rows[np.concatenate(passes)[: steps * batch]]
        # Each member has a loss of its own.
        targets = np.repeat(part.targets[:, None, None], members, axis=1)
        weights = np.repeat(part.weights[:, None], members, axis=1)
        model.fit(part.inputs, targets, batch, sample_weight=weights, shuffle=False, verbose=0)
        if validate:
            losses.append(float(np.nan_to_num(validate(), nan=np.inf)))
            if (since := len(losses) - 1 - np.argmin(losses)) >= PATIENCE:
                break
            best = best if since else model.get_weights()
    if best:
        model.set_weights(best)
    return losses
