"""The built-in problems: four that are solved here, and four waves from Raissi (2018)."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.io import loadmat, matlab

from dynamic_kernels._utils.scaling import Range

from ...common.errors import InputError
from ...common.harness.download import locate
from ..problem import Problem
from ..settings import TEST, TRAIN, VALIDATION
from . import solvers

TIMES = 41
# Of a row of evenly spaced values, every other one trains, and the rest take turns.
TURNS = (TRAIN, VALIDATION, TRAIN, TEST)

_DEEP_HPMS = "maziarraissi/DeepHPMs/7b579dbdcf5be4969ebefd32e65f709a8b20ec44/Data"
WAVES = {
    "shock": ("burgers_sine", "8813fcd8af70f4e4c2c5ee228a06c3ca7e37be1189accaa2681a2d3a29190d64"),
    "kdv": ("KdV_sine", "6c0fdac72cda62de68cbd20ad3ecba5b7efa79782885ca02b6217dced2822234"),
    "kuramoto": ("KS", "9b2f52044f599b716f6ff72138ce2e6767439293076f2ae7a7213c3137782f19"),
    "schroedinger": ("NLS", "ab1f010559b62be21e0ad875d406b313439d809efda9c1a317fa31d0b2f74f06"),
}

# Each setting of an equation's parameters, with its part.
Settings = list[tuple[tuple[float, ...], int]]


def _line(low: float, high: float) -> Settings:
    return [((mu,), part) for mu, part in zip(np.linspace(low, high, 33), TURNS * 9, strict=False)]


def _square(first: tuple[float, float], second: tuple[float, float]) -> Settings:
    """A grid of 5 by 5 trains. The centres of its cells take turns, like a chessboard's."""
    a, b = np.linspace(*first, 9), np.linspace(*second, 9)
    return [
        ((a[i], b[j]), (VALIDATION, TEST)[(i + j) // 2 % 2] if i % 2 else TRAIN)
        for i, j in itertools.product(range(9), repeat=2)
        if i % 2 == j % 2
    ]


# The solver, the settings and the last time. Sharp fields are solved on a grid twice as fine.
FAMILIES: dict[str, tuple[Callable[..., np.ndarray], Settings, float]] = {
    "convection": (solvers.convection, _line(1, 20), 1),
    "burgers": (lambda *a: solvers.burgers(*a)[:, ::2], _square((0.015, 0.075), (0.2, 1)), 2),
    "vlasov": (lambda mu, t: solvers.vlasov(mu, t, 128)[:, ::2, ::2], _line(0.8, 1.2), 12),
    "vortices": (solvers.vortices, _line(1.2, 2), 20),
}


def load(name: str, folder: Path | None) -> Problem:
    return _family(name) if name in FAMILIES else _wave(name, folder)


def _family(name: str) -> Problem:
    solve, settings, end = FAMILIES[name]
    times = np.linspace(0, end, TIMES)
    values = np.concatenate([solve(*mu, times) for mu, _ in settings])
    parameters = np.array([(t, *mu) for mu, _ in settings for t in times])
    part = np.repeat([part for _, part in settings], TIMES)
    parameters = Range.of(parameters[part == TRAIN])(parameters)
    pictured = np.flatnonzero(part == TEST)[-TIMES:]
    return Problem.scaled(name, *_periodic(values.shape[1:]), parameters, values, part, pictured)


def _wave(name: str, folder: Path | None) -> Problem:
    stem, sha256 = WAVES[name]
    file = f"{stem}.mat"
    path = locate(folder, {file: (f"{_DEEP_HPMS}/{file}", sha256)}, "fields")[file]
    try:
        saved = loadmat(path)
        u, times = saved["usol"].T, saved["t"].reshape(-1, 1)
    except (KeyError, ValueError, IndexError, TypeError, matlab.MatReadError):
        raise InputError(f"{path} is not a MATLAB file with `t` and `usol`") from None
    if np.array_equal(u[:, 0], u[:, -1]):  # the period's end, stored at both sides
        u = u[:, :-1]
    values = np.stack([u.real, u.imag], axis=-1) if np.iscomplexobj(u) else u
    part = np.resize(TURNS, len(u))
    times = Range.of(times[part == TRAIN])(times)
    return Problem.scaled(name, *_periodic(u.shape[1:]), times, values, part)


def _periodic(grid: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A periodic grid's coordinates, and their sines and cosines."""
    axes = np.meshgrid(*map(solvers.axis, grid), indexing="ij")
    coordinates = np.stack(axes, axis=-1).reshape(-1, len(grid))
    return coordinates, np.hstack([np.sin(coordinates), np.cos(coordinates)])
