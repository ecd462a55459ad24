"""Six public sets of simulation runs, all under the MIT licence, and their splits."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.harness.download import fetch, locate
from .settings import FEW

_SMITHERS = "mathLab/Smithers/c928e90a3592e39dcc6c88e6aefbe9e8b9b66893/smithers/dataset/datasets"
_NACA = {
    "coords_airfoil.npy": "0a61252a1936618c4ab1a6f246d9f38b094fa5d2e4626651d620a9feaf2e2f5a",
    "params.npy": "89f8d2e5915a9f4f08f6a065ae9f0d7867717a8357df316398a5a06dd1ca3918",
    "snapshots_p_airfoil.npy": "299c311d1fe2b98061ae47e3b1a9b63b20c7add6449c5d9af62a9356831fec4d",
}
_YEUNG = (
    "AndyYeung1586/Transonic_Shock_Airfoil_Surrogate_Models/"
    "83dc5759c20f00ff4631986393ae91b2e58cf86c/Model/APM"
)
_ROTOR = {
    "Training.csv": "0ea76d2952a1c83d70d2109f06e9c07f881b3ef65b5bc6f56e705125066ac1b9",
    "Validation.csv": "a441da03de4167dc8793a6239cb0310293081142f90917f202fc3718de1eb35f",
    "Testing.csv": "edafc8a015176306bbd4521c206e175d211eff470d6cca464112b030a0eec7fe",
}
_HOLED = (
    "mathLab/PINA/60ea474a95e0aa8aa44212c094b8d92ee14b125f/tutorials/tutorial22/holed_poisson.pt",
    "1fda41d108aa9901e16081b01f74e2a496f7b6340ed733e7a2df01bd943d71d1",
)
_WHEEL = "smithers-0.0.1-py3-none-any.whl"
_WHEEL_FOLDER = (
    "https://files.pythonhosted.org/packages/73/39/"
    "f8d64e850e5f5da11af1986eb1c3e98c693e8f7d0696af9bafdaed6579b8"
)
_WHEEL_HASH = "23d516018b5257b328702dd33871b637bf98cb2432cb03da41bf773768410f78"


class Runs(NamedTuple):
    """A set of runs, with its fields in the order of `Surrogate.fit`'s arguments."""

    parameters: np.ndarray  # (runs, D)
    snapshots: np.ndarray  # (runs, points, quantities)
    coordinates: np.ndarray  # (points, axes) or (runs, points, axes)

    def take(self, rows: np.ndarray) -> "Runs":
        moves = self.coordinates.ndim == 3
        coordinates = self.coordinates[rows] if moves else self.coordinates
        return Runs(self.parameters[rows], self.snapshots[rows], coordinates)


def _files(folder: Path | None, name: str, place: str, hashes: Mapping[str, str]) -> list[Path]:
    files = {f"{name}/{file}": (f"{place}/{file}", sha256) for file, sha256 in hashes.items()}
    return list(locate(folder, files, "runs").values())


def _naca(folder: Path | None) -> Runs:
    paths = _files(folder, "naca0012", f"{_SMITHERS}/airfoil_transonic", _NACA)
    coordinates, parameters, pressure = map(np.load, paths)
    return Runs(parameters, pressure[..., None], coordinates.T)


def _rotor(folder: Path | None) -> Runs:
    table = pd.concat(map(pd.read_csv, _files(folder, "rotor", _YEUNG, _ROTOR)))
    shapes, polars = (np.array([c.strip("[]").split() for c in table[n]], float) for n in "Xy")
    angles = np.arange(-4.0, 21)[:, None]
    return Runs(shapes, polars.reshape(len(table), 3, -1).transpose(0, 2, 1), angles)


def _holed(folder: Path | None) -> Runs:
    (path,) = locate(folder, {"holed_poisson.pt": _HOLED}, "runs").values()
    # Reading the tensors' raw numbers avoids unpickling the file.
    with zipfile.ZipFile(path) as archive:
        x, y, mu, u = (
            np.frombuffer(archive.read(f"holed_poisson/data/{n}"), "<f4") for n in "0145"
        )
    mu = mu.reshape(-1, 2)
    x, y, u = (each.reshape(len(mu), -1, 1).astype(float) for each in (x, y, u))
    return Runs(mu.astype(float), u, np.concatenate([x, y], axis=-1))


def _smithers(name: str) -> Callable[[Path | None], Runs]:
    def read(folder: Path | None) -> Runs:
        if folder and (folder / _WHEEL).exists():
            path = folder / _WHEEL
        else:
            advice = f"put {_WHEEL} in --data DIR"
            path = fetch(f"{_WHEEL_FOLDER}/{_WHEEL}", _WHEEL_HASH, f"runs/{_WHEEL}", advice=advice)
        with np.load(path) as wheel:
            coordinates, parameters, snapshots = (
                wheel[f"smithers/dataset/datasets/{name}/{part}"]
                for part in ("coords", "params", "snapshots")
            )
        in_turn = snapshots.reshape(len(parameters), -1, coordinates.shape[1])
        return Runs(parameters, in_turn.transpose(0, 2, 1), coordinates.T)

    return read


READERS = {
    "naca0012": _naca,
    "elastic_block": _smithers("elastic_block"),
    "holed_poisson": _holed,
    "rotor": _rotor,
    "graetz": _smithers("graetz"),
    "navier_stokes": _smithers("navier_stokes"),
}


def split(name: str, count: int, few: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs to train on, and the fifth to test on, which is the same for all seeds."""
    # The rotor's authors have their own test runs, which come last.
    order = (
        np.arange(count)[::-1] if name == "rotor" else np.random.default_rng(0).permutation(count)
    )
    test, rest = np.split(order, [count // 5])
    return np.sort(np.random.default_rng(seed).permutation(rest)[: FEW if few else None]), test


def error(predicted: np.ndarray, true: np.ndarray) -> float:
    """The RMSE in percent of each quantity's standard deviation."""
    return 100 * float(np.sqrt(np.mean(((predicted - true) / true.std(axis=(0, 1))) ** 2)))
