"""Read a simulation's runs from an `.npz` file."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .errors import InputError, naming

MOST_BYTES = 2**31
REQUIRED, OPTIONAL = ("snapshots", "coordinates", "parameters"), ("test", "groups")


class Snapshots(NamedTuple):
    """The file's arrays, with any grid flattened to a list of points."""

    parameters: np.ndarray  # (runs, D)
    values: np.ndarray  # (runs, points, quantities)
    coordinates: np.ndarray  # (points, axes), or (runs, points, axes)
    grid: tuple[int, ...]  # empty if the file has no coordinates
    test: np.ndarray | None
    groups: np.ndarray | None


def read(path: Path, needs_points: bool = True) -> Snapshots:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is missing, or is not an .npz file as `numpy.savez` writes one")
    with naming(path):
        arrays = _arrays(path, REQUIRED if needs_points else ("snapshots", "parameters"))
        if "coordinates" in arrays:
            return _shaped(arrays)
        if (values := arrays["snapshots"]).ndim not in (1, 2):
            raise InputError("it lacks coordinates, so snapshots must be (runs, quantities)")
        one_point = {"snapshots": values[:, None], "coordinates": np.zeros(1)}
        return _shaped(arrays | one_point)._replace(grid=())


def _arrays(path: Path, required: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Load only the arrays that are used, so that the file may hold anything else."""
    arrays = {}
    with np.load(path) as file:
        found = {name.lower(): name for name in file}
        if missing := [each for each in required if each not in found]:
            present = ", ".join(file) or "none"
            raise InputError(f"it lacks {' and '.join(missing)}, and has {present}")
        wanted = {name: found[name] for name in (*REQUIRED, *OPTIONAL) if name in found}
        entries = [e for e in file.zip.infolist() if Path(e.filename).stem in wanted.values()]
        if sum(entry.file_size for entry in entries) > MOST_BYTES:
            raise InputError(f"it holds more than {MOST_BYTES // 2**30} GiB: keep fewer points")
        for name, key in wanted.items():
            try:
                arrays[name] = np.asarray(file[key])
            except (EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error):
                raise InputError(f"{name} is damaged, or is not a plain array of numbers") from None
    return arrays


def _shaped(arrays: dict[str, np.ndarray]) -> Snapshots:
    for name in REQUIRED:
        if not (array := arrays[name]).ndim or not array.size:
            raise InputError(f"{name} must be an array of numbers, but has shape {array.shape}")
    values, coordinates, parameters = (arrays[name] for name in REQUIRED)
    coordinates, parameters = (a[:, None] if a.ndim == 1 else a for a in (coordinates, parameters))
    if parameters.ndim != 2 or len(parameters) != len(values):
        raise InputError(
            f"parameters must have a row for each of the {len(values)} snapshots, "
            f"but has shape {parameters.shape}"
        )
    # Try one set of points for all snapshots first, and then one set for each.
    for apart in (0, 1):
        grid = coordinates.shape[apart:-1]
        shape = (len(values), *grid)
        fits = shape in (values.shape, values.shape[:-1])
        if grid and fits and (not apart or len(coordinates) == len(values)):
            values = values.reshape(len(values), math.prod(grid), -1)
            coordinates = coordinates.reshape(*coordinates.shape[:apart], math.prod(grid), -1)
            return Snapshots(parameters, values, coordinates, grid, *map(arrays.get, OPTIONAL))
    raise InputError(
        f"coordinates of shape {coordinates.shape} need snapshots of shape "
        f"{(len(values), *coordinates.shape[:-1])}, with one more axis if there are several "
        f"quantities, but snapshots has shape {values.shape}"
    )
