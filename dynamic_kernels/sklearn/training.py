"""Training in rounds, each of which ends on the moving average of the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np

T = dict(batch=256, wd=0.05, ema=0.97, steps=64, patience=5)


@dataclass(frozen=True)
class Rows:
    inputs: list[np.ndarray]
    targets: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows([x[index] for x in self.inputs], self.targets[index], self.weights[index])


def train(
    model: keras.Model,
    loss: str | keras.Loss,
    rows: Rows,
    validate: Callable[[], float] | None,
    rate: float,
    rounds: int,
    random: np.random.RandomState,
) -> list[float]:
    """Leave the model with its best round's weights, and return each round's validation loss."""
    batch = min(len(rows), T["batch"], max(32, 2 ** int(math.log2(1 + len(rows) / 16))))
    steps = max(T["steps"], -(-len(rows) // (batch * 16)) * 16) if validate else 16
    schedule = keras.optimizers.schedules.CosineDecay(rate, steps * rounds, 0.02)
    optimizer = keras.optimizers.AdamW(schedule, T["wd"], use_ema=True, ema_momentum=T["ema"])
    model.compile(optimizer, loss, steps_per_execution=16, jit_compile=T.get("xla", True))
    losses: list[float] = []
    best = None
    for _ in range(rounds):
        passes = [random.permutation(len(rows)) for _ in range(-(-steps * batch // len(rows)))]
        part = rows[np.concatenate(passes)[: steps * batch]]
        members = model.output.shape[1]
        targets = np.repeat(part.targets[:, None, None], members, axis=1)
        weights = np.repeat(part.weights[:, None], members, axis=1)
        model.fit(part.inputs, targets, batch, sample_weight=weights, shuffle=False, verbose=0)
        if validate:
            losses.append(validate())
            if losses[-1] == np.nanmin(losses):
                best = model.get_weights()
            elif len(losses) - 1 - np.nanargmin(losses) >= T["patience"]:
                break
    if best:
        model.set_weights(best)
    return losses
