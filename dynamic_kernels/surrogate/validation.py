"""The errors of a fit on its held-out runs."""

from dataclasses import dataclass

import numpy as np

from .design import merged
from .quantities import Quantities


@dataclass(frozen=True, eq=False)
class Validation:
    """Mean squared errors, as shares of each quantity's variance."""

    by_run: np.ndarray  # (runs, quantities)
    by_node: np.ndarray  # (points, quantities)
    by_member: np.ndarray  # (members, quantities); NaN for one that does not apply
    on_mesh: np.ndarray  # (quantities,)
    on_new_points: np.ndarray  # (quantities,)


class ErrorSums:
    """Adds up errors, for some runs and nodes at a time. `squares` has each setting's own."""

    def __init__(self, shape: tuple[int, ...], which: np.ndarray, quantities: Quantities) -> None:
        self.which, self.quantities = which, quantities
        self.squares = np.empty(shape, "float32")
        # A sum and a count each.
        self._by_run = np.zeros((2, len(which), shape[2]))
        self._by_node = np.zeros((2, *shape[1:]))

    def add(self, runs: np.ndarray, nodes: slice, true: np.ndarray, errors: np.ndarray) -> None:
        """`runs` must have all repeats of their settings."""
        settings, which = np.unique(self.which[runs], return_inverse=True)
        self.squares[settings, nodes] = merged(errors**2, which)
        squares = self.quantities.errors(true, errors) ** 2
        both = np.array([np.nan_to_num(squares), ~np.isnan(squares)])
        self._by_run[:, runs] += both.sum(axis=2)
        self._by_node[:, nodes] += both.sum(axis=1)

    def validation(self, by_member: np.ndarray, on_new_points: np.ndarray) -> Validation:
        with np.errstate(invalid="ignore"):
            by_run, by_node, overall = (
                np.divide(*each) for each in (self._by_run, self._by_node, self._by_run.sum(axis=1))
            )
        return Validation(by_run, by_node, by_member, overall, on_new_points)


def mean_of_present(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Over what is not NaN, and NaN where all is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.sum(~np.isnan(values), axis)
