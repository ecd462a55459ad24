"""A family of snapshots, split and scaled for a network."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dynamic_kernels._utils.scaling import Standard

from .settings import TEST, TRAIN


@dataclass(frozen=True, eq=False)
class Problem:
    """S snapshots of M quantities at P points, each snapshot with D parameters."""

    name: str
    coordinates: np.ndarray  # (P, K), or (S, P, K) if the points move
    features: np.ndarray  # (P, N) or (S, P, N): the coordinates as the networks get them
    parameters: np.ndarray  # (S, D), as the networks get them
    values: np.ndarray  # (S, P, M), standardized over the training snapshots; NaN if missing
    part: np.ndarray  # (S,), each TRAIN, VALIDATION or TEST
    scaling: Standard  # from the quantities' own units to `values`
    pictured: np.ndarray  # the test snapshots that a report draws

    @classmethod
    def scaled(
        cls,
        name: str,
        coordinates: np.ndarray,
        features: np.ndarray,
        parameters: np.ndarray,
        values: np.ndarray,
        part: np.ndarray,
        pictured: np.ndarray | None = None,
    ) -> Self:
        """Standardize the values. The features and parameters must be scaled already."""
        values = values.reshape(len(part), features.shape[-2], -1)
        scaling = Standard.of(values[part == TRAIN])
        features, parameters, values = (
            array.astype("float32") for array in (features, parameters, scaling(values))
        )
        pictured = np.flatnonzero(part == TEST) if pictured is None else pictured
        # A picture has room for many snapshots along one axis, but only for one over two axes.
        pictured = pictured if coordinates.shape[-1] == 1 else pictured[-1:]
        return cls(name, coordinates, features, parameters, values, part, scaling, pictured)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """N, D and M."""
        return self.features.shape[-1], self.parameters.shape[1], self.values.shape[2]

    def rows(self, part: int) -> np.ndarray:
        return np.flatnonzero(self.part == part)

    def error(self, predicted: np.ndarray, part: int) -> float:
        """The RMSE in percent of the field's standard deviation."""
        true = self.values[self.part == part]
        gaps = (predicted - true)[~np.isnan(true)]
        return 100 * float(np.sqrt(np.mean(np.square(gaps, dtype="float64"))))
