"""How far to trust a network's outputs, judged by rows that it did not train on."""

from dataclasses import dataclass

import numpy as np
from keras import KerasTensor, ops
from scipy.special import log_softmax, softmax

from .._utils.tensors import Tensor

_TRUSTS = np.linspace(0, 1.5, 61)
_TINY = 1e-12


@dataclass(frozen=True)
class Target:
    """Numbers around 0 with this `loss`, or the positions of classes that have these `shares`."""

    loss: str = "mse"
    shares: np.ndarray | None = None

    @classmethod
    def of_classes(cls, positions: np.ndarray, weights: np.ndarray, count: int) -> "Target":
        totals = np.bincount(positions, weights, count) + _TINY
        return cls("log loss", totals / totals.sum())

    @property
    def resting(self) -> np.ndarray:
        """The outputs, or logits, of a model that knows nothing of the inputs."""
        return np.zeros(1) if self.shares is None else np.log(self.shares)

    def losses(self, outputs: np.ndarray, truth: np.ndarray, trust: float = 1.0) -> np.ndarray:
        """Each row's, once the outputs keep `trust` times their distance from `resting`."""
        if self.shares is None:
            errors = trust * outputs[:, 0] - truth
            return errors**2 if self.loss == "mse" else np.abs(errors)
        logits = trust * np.log(outputs + _TINY) + (1 - trust) * self.resting
        return -log_softmax(logits, axis=1)[np.arange(len(truth)), truth]

    def trust(self, outputs: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
        """The posterior mean, with even prior odds that the outputs tell nothing.

        The best value alone would follow the noise of a few rows.
        """
        means = [np.average(self.losses(outputs, truth, t), weights=weights) for t in _TRUSTS]
        per_row = np.array(means) if self.shares is not None else np.log(np.add(means, _TINY)) / 2
        prior = np.where(_TRUSTS == 0, len(_TRUSTS), 1)
        rows = weights.sum() ** 2 / (weights**2).sum()
        return float(softmax(np.log(prior) - rows * per_row) @ _TRUSTS)

    def tempered(self, outputs: KerasTensor, trust: float, rows: int) -> Tensor:
        """As in `losses`. And so many rows cannot make a class rarer than one more row would."""
        if self.shares is None:
            return outputs * trust
        resting = np.float32((1 - trust) * self.resting)
        sure = ops.softmax(ops.add(ops.log(outputs + _TINY) * trust, resting))
        return ops.add(sure * (rows / (rows + 1)), np.float32(self.shares / (rows + 1)))
