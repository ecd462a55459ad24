"""Divide a table's rows among training, validation and test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..common.errors import InputError
from .labels import labels

VALIDATION_SHARE = 0.15
TEST_SHARE = 0.2
MIN_UNITS = 10
MIN_TEST_UNITS = 3
MIN_PART_ROWS = 5
TIME_BLOCKS = 10


@dataclass(frozen=True)
class Split:
    """Row positions, and for each test row the cluster of rows that it may depend on."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    clusters: np.ndarray


def random_split(rows: int, seed: int) -> Split:
    return _cut(np.random.default_rng(seed).permutation(rows), "the table")


def group_split(groups: pd.Series, seed: int) -> Split:
    """Keep each group's rows together."""
    codes, names = pd.factorize(labels(groups), sort=True)
    order = np.random.default_rng(seed).permutation(len(names))
    return _cut(order[codes], f"column {groups.name!r}")


def time_split(times: pd.Series) -> Split:
    """Train on the earliest rows and test on the latest, keeping each moment's rows together."""
    instants = pd.to_datetime(times, utc=True) if times.dtype == object else times
    moments, _ = pd.factorize(instants, sort=True)
    split = _cut(moments, f"column {times.name!r}")
    # Errors close in time resemble each other, so whole stretches of time count as one draw.
    elapsed = split.clusters - split.clusters.min()
    blocks = elapsed * TIME_BLOCKS // (elapsed.max() + 1)
    return Split(split.train, split.validation, split.test, blocks)


def _cut(units: np.ndarray, source: str) -> Split:
    """Cut the units 0, 1, 2... in three, as near the wanted shares of the rows as they allow."""
    sizes = np.bincount(units)
    if len(sizes) < MIN_UNITS:
        raise InputError(
            f"{source} has {len(sizes)} different value(s); --split needs at least {MIN_UNITS}"
        )
    ends = np.cumsum(sizes) / len(units)
    test_start = 1 + np.abs(ends - (1 - TEST_SHARE)).argmin()
    test_start = np.clip(test_start, 2, len(sizes) - MIN_TEST_UNITS)
    validation_start = 1 + np.abs(ends - (ends[test_start - 1] - VALIDATION_SHARE)).argmin()
    validation_start = min(validation_start, test_start - 1)
    part = np.digitize(units, [validation_start, test_start])
    train, validation, test = (np.flatnonzero(part == index) for index in range(3))
    if min(len(train), len(validation), len(test)) < MIN_PART_ROWS:
        raise InputError(
            f"{source} is too uneven to split: it gives {len(train)} training, "
            f"{len(validation)} validation and {len(test)} test rows"
        )
    return Split(train, validation, test, units[test])
