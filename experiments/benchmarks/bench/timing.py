"""Timing several contenders fairly against one peer."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .memory import peak_megabytes
from .settings import Options


@dataclass(frozen=True)
class Effort:
    """How long to measure. A suite also shrinks its sizes when `quick` is set."""

    calls: int = 200
    repeats: int = 5
    quick: bool = False
    # For a suite that reads `--data`, or keeps its runs in a folder under `--out`.
    options: Options = Options()

    def lighter(self, times: int) -> "Effort":
        """Fewer calls, for a case that is slow and steady."""
        return replace(self, calls=max(self.calls // times, self.repeats))


@dataclass
class Contender:
    """Something to time. `call` does the work once, and returns only when it is finished."""

    call: Callable[[], object]
    weights: int | None = None
    # Read after the timing, for further columns such as accuracy.
    extras: Callable[[], Mapping[str, float]] = dict


@dataclass
class Row:
    """One contender in one case. The low and high ratios are the spread over repeats."""

    case: str
    contender: str
    ms: float
    ratio: float
    ratio_low: float
    ratio_high: float
    weights: int | None = None
    extras: Mapping[str, float] = field(default_factory=dict)
    peak_mb: float = math.nan

    @classmethod
    def timed(cls, case: str, name: str, seconds: ArrayLike, peer: ArrayLike, **rest: Any) -> Self:
        """Compare the seconds of each repeat with the peer's in the same repeat."""
        own, ratios = np.mean(np.asarray(seconds)), np.divide(seconds, peer)
        ratio = own / np.mean(np.asarray(peer))
        return cls(case, name, 1000 * own, ratio, ratios.min(), ratios.max(), **rest)


def race(case: str, contenders: Mapping[str, Contender], effort: Effort) -> list[Row]:
    """Time `effort.calls` calls of each contender. The first is the peer.

    The contenders take turns, so that a busy moment slows them all. Every call after the
    warm-up counts, the rare slow ones too.
    """
    calls = -(-effort.calls // effort.repeats)
    for contender in contenders.values():
        for _ in range(min(calls, 3)):
            contender.call()
    seconds = np.zeros((len(contenders), effort.repeats))
    for repeat in range(effort.repeats):
        for index, contender in enumerate(contenders.values()):
            # BLAS workers spin for a moment after a turn, and would slow the next contender.
            time.sleep(0 if effort.quick else 0.2)
            start = time.perf_counter()
            for _ in range(calls):
                contender.call()
            seconds[index, repeat] = (time.perf_counter() - start) / calls
    rows = []
    for (name, contender), own in zip(contenders.items(), seconds, strict=True):
        row = Row.timed(case, name, own, seconds[0], weights=contender.weights)
        row.extras, row.peak_mb = contender.extras(), peak_megabytes(contender.call, min(calls, 3))
        rows.append(row)
    return rows
