"""The search for a learning rate, which doubles or halves it for as long as that helps."""

import math
from collections.abc import Callable, Container, Sequence

import numpy as np


def untried(tried: Container[int], best: int, offsets: Sequence[int], most: int) -> list[int]:
    """Return the new rates near the best one. Each counts the doublings of the first rate."""
    near = (best + offset for offset in offsets)
    return [doublings for doublings in near if doublings not in tried and abs(doublings) <= most]


def best_rate(error: Callable[[float], float], first: float, most_doublings: int) -> float:
    """Search until the best rate has a worse one on each side, or lies at the limit.

    An error of NaN counts as the worst. Of equal errors, the one that was tried first wins.
    """
    errors: dict[int, float] = {}
    best = 0
    while wanted := untried(errors, best, (0, -1, 1), most_doublings):
        errors |= {n: np.nan_to_num(error(first * 2.0**n), nan=math.inf) for n in wanted}
        best = min(errors, key=errors.__getitem__)
    return first * 2.0**best
