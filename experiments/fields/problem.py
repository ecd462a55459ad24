"""A family of snapshots, split and scaled."""

from dataclasses import dataclass
from typing import Self

import numpy as np

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True, eq=False)
class Problem:
    """S snapshots of M quantities at the same P points, each snapshot with D parameters."""

    name: str
    coordinates: np.ndarray  # (P, K), for pictures
    features: np.ndarray  # (P, N): the coordinates as the networks get them
    parameters: np.ndarray  # (S, D), from -1 to 1 over the training snapshots
    values: np.ndarray  # (S, P, M), each quantity standardized over the training snapshots
    part: np.ndarray  # (S,)
    pictured: np.ndarray  # test snapshots: all of them along one axis, or one over two axes

    @classmethod
    def scaled(
        cls,
        name: str,
        coordinates: np.ndarray,
        features: np.ndarray,
        parameters: np.ndarray,
        values: np.ndarray,
        part: np.ndarray,
        pictured: np.ndarray,
    ) -> Self:
        values = values.reshape(len(part), len(features), -1)
        seen = values[part == TRAIN]
        deviation = seen.std(axis=(0, 1), dtype="float64")
        values = (values - seen.mean(axis=(0, 1), dtype="float64")) / np.where(
            deviation, deviation, 1
        )
        parameters = within_one(parameters, parameters[part == TRAIN])
        features, parameters, values = (a.astype("float32") for a in (features, parameters, values))
        pictured = pictured if coordinates.shape[1] == 1 else pictured[-1:]
        return cls(name, coordinates, features, parameters, values, part, pictured)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """N, D and M."""
        return self.features.shape[1], self.parameters.shape[1], self.values.shape[2]

    def rows(self, part: int) -> np.ndarray:
        return np.flatnonzero(self.part == part)

    def error(self, predicted: np.ndarray, part: int) -> float:
        """The RMSE in percent of the field's standard deviation."""
        gaps = predicted - self.values[self.part == part]
        return 100 * float(np.sqrt(np.mean(np.square(gaps, dtype="float64"))))


def within_one(columns: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Map each column's range in `reference` to -1 to 1."""
    low, high = reference.min(axis=0), reference.max(axis=0)
    return (2 * columns - low - high) / np.where(high > low, high - low, 1)
