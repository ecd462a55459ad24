"""Values that are no data: a solver's marks for "no value", and runs that diverged."""

import numpy as np

# These could be data, so they count as marks only far from all the other values.
_SMALL_MARKS = (-999, -9999, -99999, -32767, -32768, -2147483647, -2147483648)
_LARGE_MARKS, _HUGE = (1e20, float(np.float32(1e20))), 0.99e30
# A large mark is at least this many times the size of the other values.
_LARGE_MARK_RATIO = 1e10
# Runs have diverged if they are so many powers of ten larger than all others, and are few.
_DIVERGED_DECADES, _MOST_DIVERGED = 3, 0.25


def without_marks(values: np.ndarray) -> np.ndarray:
    """Turn a mark such as -9999 into NaN, in place. The last axis holds the quantities."""
    for quantity in np.moveaxis(values, -1, 0):
        finite = np.isfinite(quantity)
        small = np.isin(quantity, _SMALL_MARKS)
        large = (np.isin(quantity, _LARGE_MARKS) | (np.abs(quantity) > _HUGE)) & finite
        if (small | large).any() and len(rest := quantity[finite & ~small & ~large]):
            low, high = rest.min(), rest.max()
            small &= quantity < low - (high - low)
            large &= np.abs(quantity) > _LARGE_MARK_RATIO * max(-low, high)
            quantity[small | large] = np.nan
    return values


def diverged(values: np.ndarray) -> np.ndarray:
    """Which runs have an infinite value, or values of a wholly other size than the others'."""
    sizes = np.array([np.fmax.reduce(np.abs(run)) for run in values])
    found = np.isinf(sizes).any(axis=1)
    for size in sizes[~found].T:
        decades = np.log10(np.sort(size[size > 0]))
        # A fraction may well rise from next to nothing in a few runs.
        if len(decades) < 4 or decades[-1] <= 0:
            continue
        # Where the runs differ much anyway, the gap must be wider.
        spread = np.maximum(decades[:-1] - np.median(decades), 0)
        gaps = np.flatnonzero(np.diff(decades) > _DIVERGED_DECADES + 2 * spread)
        gaps = gaps[gaps + 1 >= (1 - _MOST_DIVERGED) * len(decades)]
        if len(gaps):
            found[~np.isinf(sizes).any(axis=1)] |= size > 10 ** (decades[gaps[0]] + 1)
    return found
