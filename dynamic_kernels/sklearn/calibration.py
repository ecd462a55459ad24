"""Calibration: shrinking a network's outputs by a factor that is fitted on held-out rows."""

from dataclasses import dataclass

import numpy as np
from keras import KerasTensor, ops
from scipy.special import log_softmax, softmax

from .._utils.tensors import Tensor

_FACTORS = np.linspace(0, 1.5, 61)
_TINY = 1e-12


@dataclass(frozen=True)
class Target:
    """A centred number with this `loss`, or a class with these prior `shares`."""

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

    def losses(self, outputs: np.ndarray, truth: np.ndarray, factor: float = 1.0) -> np.ndarray:
        """Each row's loss, after the outputs' distance from `resting` is multiplied by `factor`."""
        if self.shares is None:
            errors = factor * outputs[:, 0] - truth
            return errors**2 if self.loss == "mse" else np.abs(errors)
        logits = factor * np.log(outputs + _TINY) + (1 - factor) * self.resting
        return -log_softmax(logits, axis=1)[np.arange(len(truth)), truth]

    def shrinkage(self, outputs: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
        """The posterior mean of the factor, under a prior that puts half its mass on 0.

        The factor with the lowest loss would follow the noise of a few rows.
        """
        means = [np.average(self.losses(outputs, truth, t), weights=weights) for t in _FACTORS]
        per_row = np.array(means) if self.shares is not None else np.log(np.add(means, _TINY)) / 2
        prior = np.where(_FACTORS == 0, len(_FACTORS), 1)
        rows = weights.sum() ** 2 / (weights**2).sum()
        return float(softmax(np.log(prior) - rows * per_row) @ _FACTORS)

    def tempered(self, outputs: KerasTensor, factor: float, rows: int) -> Tensor:
        """Apply the factor as `losses` does, and smooth probabilities with one row of the prior."""
        if self.shares is None:
            return outputs * factor
        resting = np.float32((1 - factor) * self.resting)
        shrunk = ops.softmax(ops.add(ops.log(outputs + _TINY) * factor, resting))
        return ops.add(shrunk * (rows / (rows + 1)), np.float32(self.shares / (rows + 1)))
