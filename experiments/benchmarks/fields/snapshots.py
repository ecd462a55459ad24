"""A user's own snapshots, from an `.npz` file."""

from pathlib import Path

import numpy as np

from dynamic_kernels._utils.scaling import Range
from dynamic_kernels.surrogate.arrays import numbers
from dynamic_kernels.surrogate.design import distinct
from dynamic_kernels.surrogate.faults import without_marks

from ...common import snapshots
from ...common.errors import InputError, naming, refusing
from ..problem import Problem
from ..settings import TEST, TRAIN, VALIDATION

MIN_SETTINGS = 8


def read(path: Path) -> Problem:
    found = snapshots.read(path)
    with naming(path), refusing():
        return _problem(path.stem, found)


def _problem(name: str, found: snapshots.Snapshots) -> Problem:
    if found.coordinates.ndim > 2:
        raise InputError("all snapshots need the same coordinates here: use the command surrogate")
    values = without_marks(numbers("snapshots", found.values))
    parameters = _complete("parameters", found.parameters)
    coordinates = _complete("coordinates", found.coordinates)
    if (empty := np.isnan(values).all(axis=1).any(axis=1)).any():
        raise InputError(f"snapshot {empty.argmax()} has only missing values of a quantity")
    part = _split(parameters, found.test)
    seen = values[part == TRAIN]
    if not (np.fmax.reduce(seen) > np.fmin.reduce(seen)).any():
        raise InputError("the training snapshots are all the same, so there is nothing to learn")
    test = np.flatnonzero(part == TEST)
    in_order = test[np.lexsort(parameters[test].T[::-1])]
    features = Range.of_points(coordinates)(coordinates)
    parameters = Range.of(parameters[part == TRAIN])(parameters)
    return Problem.scaled(name, coordinates, features, parameters, values, part, in_order)


def _complete(name: str, array: np.ndarray) -> np.ndarray:
    if (gaps := np.isnan(array := numbers(name, array))).any():
        raise InputError(
            f"{name} has {gaps.sum()} missing values, first in row {gaps.any(1).argmax()}"
        )
    return array


def _split(parameters: np.ndarray, test: np.ndarray | None) -> np.ndarray:
    """Hold out whole settings of the parameters: a tenth to validate, and a tenth to test."""
    first, which = distinct(parameters)
    settings, part = Range.of(parameters)(parameters[first]), np.full(len(first), TRAIN)
    if test is not None:
        if test.shape != which.shape or not np.isin(test, (0, 1)).all() or not test.any():
            raise InputError(f"test must be {len(which)} booleans, at least one of them true")
        part[which[test == 1]] = TEST
        if (part[which[test == 0]] == TEST).any():
            raise InputError("a test snapshot has the same parameters as one that is not in test")
    free = np.flatnonzero(part == TRAIN)
    if len(free) < MIN_SETTINGS:
        raise InputError(f"parameters needs {MIN_SETTINGS} different rows, but has {len(free)}")
    # Those at the edge of the range come last, since they would test extrapolation.
    free = np.random.default_rng(0).permutation(free)
    edges = (settings[free] == settings[free].min(0)) | (settings[free] == settings[free].max(0))
    free, count = free[np.argsort(edges.sum(axis=1), kind="stable")], max(len(free) // 10, 1)
    part[free[:count]] = VALIDATION
    if test is None:
        part[free[count : 2 * count]] = TEST
    return part[which]
