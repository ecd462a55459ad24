"""Cut the states' series into windows of 14 days, each with the next day as its target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

WINDOW_DAYS = 14
TRAINING_SHARE = 0.6
# With --validation, this share of the training days trains, and the rest is scored.
TUNING_SHARE = 0.75
SCALE_FLOOR = 1e-4


@dataclass(frozen=True)
class Windows:
    """A row per window. `day` is the target's place in its state's series."""

    history: np.ndarray
    target: np.ndarray
    state: np.ndarray
    day: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(self.history[rows], self.target[rows], self.state[rows], self.day[rows])

    @property
    def scale(self) -> np.ndarray:
        """Each window's largest magnitude. Growth spans four orders of magnitude."""
        return np.abs(self.history).max(axis=1) + SCALE_FLOOR

    @property
    def scaled_history(self) -> np.ndarray:
        """The history divided by `scale`."""
        return self.history / self.scale[:, None]

    def every(self, days: int) -> "Windows":
        """Keep each state's first window and one every `days` after it."""
        return self[(self.day - WINDOW_DAYS) % days == 0]


def split(series: Sequence[np.ndarray], validation: bool = False) -> tuple[Windows, Windows]:
    """Return the training and test windows. The first test windows look back at training days.

    With `validation`, the last training days take the place of the test days.
    """
    lengths = np.array([len(values) for values in series])
    boundary, end = (TRAINING_SHARE * lengths).astype(int), lengths
    if validation:
        boundary, end = (TUNING_SHARE * boundary).astype(int), boundary
    spans = np.concatenate(
        [np.lib.stride_tricks.sliding_window_view(values, WINDOW_DAYS + 1) for values in series]
    )
    state = np.repeat(np.arange(len(series)), lengths - WINDOW_DAYS)
    day = np.concatenate([np.arange(WINDOW_DAYS, length) for length in lengths])
    windows = Windows(spans[:, :-1], spans[:, -1], state, day)
    return windows[day < boundary[state]], windows[(boundary[state] <= day) & (day < end[state])]


def holdout_folds(states: int, held_out: int, seed: int) -> Iterator[np.ndarray]:
    """Yield groups of `held_out` states (the last may be smaller) that cover each state once."""
    order = np.random.default_rng(seed).permutation(states)
    return (order[start : start + held_out] for start in range(0, states, held_out))
