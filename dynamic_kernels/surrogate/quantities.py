"""The scale on which each quantity is learned, and the bounds that its predictions keep."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from .._utils.scaling import Standard
from .design import Design, merged
from .process import MOST_AT_ONCE, Process, gap_filler

# A logarithm is tried for a positive quantity whose values span this factor.
_WIDE = 1000
# It is kept unless its error is this many times the plain one's, since it suits small values too.
_TOLERATED = 1.25
_TRIAL_NODES = 500
# Values must come within this share of their range of a bound, and may pass it by the second.
_NEAR_BOUND, _PAST_BOUND = 0.1, 1e-6
# The upper bounds of a fraction and a percentage.
_FULL = (1.0, 100.0)


@dataclass(frozen=True, eq=False)
class Quantities:
    """Each has a mean of 0 and a deviation of 1, itself or as log(value + shift)."""

    mean: np.ndarray
    deviation: np.ndarray
    # NaN where there is no logarithm. Otherwise 0, or the least positive value if some are 0.
    shift: np.ndarray = field(default_factory=lambda: np.array(np.nan))
    # Where there is one, the deviation of the values themselves.
    plain_deviation: np.ndarray = field(default_factory=lambda: np.array(np.nan))
    low: np.ndarray = field(default_factory=lambda: np.array(-np.inf))
    high: np.ndarray = field(default_factory=lambda: np.array(np.inf))

    @classmethod
    def scaling(cls, values: np.ndarray, on_nodes: np.ndarray, design: Design) -> Self:
        """Find the scales of (runs, points, quantities), and apply them in place."""
        columns = list(np.moveaxis(values, -1, 0))
        least, most = np.transpose([(np.nanmin(each), np.nanmax(each)) for each in columns])
        near, past = _NEAR_BOUND * (most - least), _PAST_BOUND * (most - least)
        bounded = (least >= -past) & (least < near)
        high = np.full(len(columns), np.inf)
        for full in _FULL:
            high[(least >= -past) & (most <= full + past) & (most > full - near)] = full
        smallest = np.array([np.min(each, where=each > 0, initial=np.inf) for each in columns])
        is_wide = (least >= 0) & (most > _WIDE * smallest)
        shift = np.where(is_wide, np.where(least == 0, smallest, 0), np.nan)
        if (tried := ~np.isnan(shift)).any():
            nodes = np.random.default_rng(0).permutation(on_nodes.shape[1])[:_TRIAL_NODES]
            sample = on_nodes[:, nodes][..., tried]
            shift[tried] = np.where(_gains(sample, shift[tried], design), shift[tried], np.nan)
        found = np.empty((3, len(columns)))
        for index, column in enumerate(columns):
            plain = scale = Standard.of(column[..., None])
            if not np.isnan(shift[index]):
                np.log(column + shift[index], out=column)
                scale = Standard.of(column[..., None])
            column[...] = scale(column)
            found[:, index] = np.r_[scale.mean, scale.deviation, plain.deviation]
        return cls(found[0], found[1], shift, found[2], np.where(bounded, 0, -np.inf), high)

    @property
    def is_logarithm(self) -> np.ndarray:
        return np.broadcast_to(~np.isnan(self.shift), self.mean.shape)

    @property
    def spread(self) -> np.ndarray:
        """Each quantity's standard deviation, in its own units."""
        return np.where(self.is_logarithm, self.plain_deviation, self.deviation)

    def _exponential(self, scaled: np.ndarray) -> np.ndarray:
        exponent = np.where(self.is_logarithm, scaled * self.deviation + self.mean, 0)
        return np.exp(np.minimum(exponent, 300))

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        values = scaled * self.deviation + self.mean
        if self.is_logarithm.any():
            values = np.where(self.is_logarithm, self._exponential(scaled) - self.shift, values)
        return np.clip(values, self.low, self.high)

    def errors(self, scaled: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Errors of these scaled values, as shares of `spread`."""
        if not self.is_logarithm.any():
            return errors
        change = self._exponential(scaled + errors) - self._exponential(scaled)
        return np.where(self.is_logarithm, change / np.maximum(self.spread, 1e-300), errors)

    def deviations(self, scaled: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Under a logarithm, two of them reach as far up as two of the logarithm's do."""
        return self.errors(scaled, 2 * np.sqrt(variance)) / 2 * self.spread


def _gains(values: np.ndarray, shift: np.ndarray, design: Design) -> np.ndarray:
    """Whether each quantity's logarithm predicts the typical held-out run about as well."""
    values = merged(values, design.which)
    rows = np.random.default_rng(0).permutation(len(values))[:MOST_AT_ONCE]
    values, settings, counts = values[rows], design.settings[rows], design.counts[rows]
    if not np.ptp(settings, axis=0).all():
        settings = settings[:, np.ptp(settings, axis=0) > 0]
    errors = []
    for target in (values, np.log(values + shift)):
        scale = Standard.of(target)
        flat = scale(target).reshape(len(rows), -1)
        flat = gap_filler(settings, counts, flat).filled(flat)
        process = Process.start("Matérn 5/2", settings, counts).fitted(flat)
        shares = process.left_out(list(np.arange(len(rows))[:, None]))[0]
        predicted = scale.undo((shares @ flat).reshape(values.shape))
        if target is not values:
            predicted = np.exp(np.minimum(predicted, 300)) - shift
        errors.append(np.median(np.nansum(np.abs(predicted - values), axis=1), axis=0))
    return errors[1] <= _TOLERATED * errors[0]
