"""A family of snapshots, split and scaled."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dynamic_kernels._utils.scaling import Range, Standard

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True, eq=False)
class Problem:
    """S snapshots of M quantities at the same P points, each snapshot with D parameters."""

    name: str
    coordinates: np.ndarray  # (P, K), for pictures
    features: np.ndarray  # (P, N): the coordinates as the networks get them
    parameters: np.ndarray  # (S, D), from -1 to 1 over the training snapshots
    values: np.ndarray  # (S, P, M), each quantity standardized over the training ones; or NaN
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
        values = Standard.of(values[part == TRAIN])(values)
        parameters = Range.of(parameters[part == TRAIN])(parameters)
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
        true = self.values[self.part == part]
        gaps = (predicted - true)[~np.isnan(true)]
        return 100 * float(np.sqrt(np.mean(np.square(gaps, dtype="float64"))))
