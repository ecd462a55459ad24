"""Scaling columns of numbers in physical units, in double precision."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Differences below this share of a value are what single precision, or six digits, can cause.
ROUNDING = 5e-6


def varies(rows: np.ndarray) -> np.ndarray:
    """For each column of a matrix, whether it differs by more than rounding. NaN is left out."""
    low, high = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)
    span, size = high - low, np.maximum(-low, high)
    found = span > ROUNDING * size
    # A clock or a counter far from zero varies little relative to its size. It is told from
    # float32's rounding by having several values that float32 cannot hold, or by whole steps that
    # float32 resolves.
    ticks = span >= np.maximum(np.where(size < 1e6, 1, 1e-3), 1e-13 * size)
    for column in np.flatnonzero(~found & ticks):
        values = np.unique(rows[:, column])
        inexact = np.sum(np.abs(values - values.astype("float32")) > 0)
        found[column] = inexact > 1 or (size[column] < 2**23 and span[column] >= 1)
    return found


@dataclass(frozen=True, eq=False)
class Range:
    """Maps each column, which is the last axis, to -1 to 1, and a constant one to 0."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        rows = _rows(values)
        low = np.nanmin(rows, axis=0)
        return cls(low, np.where(varies(rows), np.nanmax(rows, axis=0), low))

    @classmethod
    def of_points(cls, points: np.ndarray) -> Self:
        """As `of`, but an axis that spans only the other axes' rounding is constant."""
        found = cls.of(points)
        flat = found.high - found.low < 1e-12 * np.max(found.high - found.low)
        return cls(found.low, np.where(flat, found.low, found.high))

    @property
    def width(self) -> np.ndarray:
        """Each column's span. It is infinite for a constant column, so dividing by it gives 0."""
        return np.where(self.high > self.low, self.high - self.low, np.inf)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (2 * values - self.low - self.high) / self.width

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        return self.low + (scaled + 1) / 2 * (self.high - self.low)


@dataclass(frozen=True, eq=False)
class Standard:
    """Maps each column to a mean of 0 and a standard deviation of 1, and a constant one to 0."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        rows = _rows(values)
        # A small ripple on a large mean may be the signal, so only float64's rounding is ignored.
        mean, span = np.nanmean(rows, axis=0), np.nanmax(rows, axis=0) - np.nanmin(rows, axis=0)
        return cls(mean, np.nanstd(rows, axis=0) * (span > 1e-13 * np.abs(mean)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.deviation + self.mean


def _rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, values.shape[-1]).astype("float64", copy=False)
