"""A user's own snapshots, from an `.npz` file."""

import math
import zipfile
from pathlib import Path

import numpy as np

from ..common.errors import InputError, naming
from ..common.files import read_arrays
from .problem import TEST, TRAIN, VALIDATION, Problem, within_one

MOST_BYTES = 2**31
LEAST_SETTINGS = 8
NAMES = ("snapshots", "coordinates", "parameters")


def read(path: Path) -> Problem:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is missing, or is not an .npz file as `numpy.savez` writes one")
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
            raise InputError(f"{path} holds more than {MOST_BYTES // 2**30} GiB: keep fewer points")
    arrays = read_arrays(path, "it must hold plain arrays of numbers")
    with naming(path):
        return _problem(path.stem, {name.lower(): array for name, array in arrays.items()})


def _problem(name: str, arrays: dict[str, np.ndarray]) -> Problem:
    if missing := [each for each in NAMES if each not in arrays]:
        raise InputError(f"it lacks {' and '.join(missing)}, and has {', '.join(arrays) or 'none'}")
    values, coordinates, parameters = (_numbers(each, arrays[each]) for each in NAMES)
    if coordinates.ndim == 1:
        coordinates = coordinates[:, None]
    if parameters.ndim == 1:
        parameters = parameters[:, None]
    grid = coordinates.shape[:-1]
    if parameters.ndim != 2 or len(parameters) != len(values):
        raise InputError(
            f"parameters must have a row for each of the {len(values)} snapshots, "
            f"but has shape {parameters.shape}"
        )
    if values.shape[1 : 1 + len(grid)] != grid or values.ndim > 2 + len(grid):
        raise InputError(
            f"coordinates of shape {coordinates.shape} need snapshots of shape "
            f"{(len(values), *grid)}, with one more axis if there are several quantities, "
            f"but snapshots has shape {values.shape}"
        )
    coordinates = coordinates.reshape(math.prod(grid), -1)
    part = _split(parameters, arrays.get("test"))
    if not np.ptp(values[part == TRAIN], axis=0).any():
        raise InputError("the training snapshots are all the same, so there is nothing to learn")
    test = np.flatnonzero(part == TEST)
    in_order = test[np.lexsort(parameters[test].T[::-1])]
    features = within_one(coordinates, coordinates)
    return Problem.scaled(name, coordinates, features, parameters, values, part, in_order)


def _numbers(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex: put its real and imaginary parts on a last axis")
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise InputError(f"{name} must be an array of numbers, not {array.dtype} {array.shape}")
    if not (finite := np.isfinite(array)).all():
        first = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise InputError(f"{name} has {(~finite).sum()} NaN or infinite values, first at {first}")
    return array.astype("float64")


def _split(parameters: np.ndarray, test: np.ndarray | None) -> np.ndarray:
    """Hold out whole settings of the parameters: a tenth to validate, and a tenth to test."""
    settings, which = np.unique(parameters, axis=0, return_inverse=True)
    which, part = which.ravel(), np.full(len(settings), TRAIN)
    if test is not None:
        if test.shape != which.shape or not np.isin(test, (0, 1)).all() or not test.any():
            raise InputError(f"test must be {len(which)} booleans, at least one of them true")
        part[which[test == 1]] = TEST
        if (part[which[test == 0]] == TEST).any():
            raise InputError("a test snapshot has the same parameters as one that is not in test")
    free = np.flatnonzero(part == TRAIN)
    if len(free) < LEAST_SETTINGS:
        raise InputError(f"parameters needs {LEAST_SETTINGS} different rows, but has {len(free)}")
    # Those at the edge of the range come last, since they would test extrapolation.
    free = np.random.default_rng(0).permutation(free)
    edges = (settings[free] == settings[free].min(0)) | (settings[free] == settings[free].max(0))
    free, count = free[np.argsort(edges.sum(axis=1), kind="stable")], max(len(free) // 10, 1)
    part[free[:count]] = VALIDATION
    if test is None:
        part[free[count : 2 * count]] = TEST
    return part[which]
