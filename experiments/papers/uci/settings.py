"""The options, and the grid that the paper searches."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...common.harness import options

DATASETS = ("wine", "votes", "heart", "sonar")
BASELINES = ("mlp", "pruned")
FUNCTIONS = ("sigma_if", "cfa", "ocfa", "prdfa", "rdfa")
MODELS = BASELINES + FUNCTIONS
STOPS = ("absolute", "signed")
EPOCHS = 500
FOLDS = 4
# Settings within this many points of the best on validation count as equally accurate.
TOLERANCE = 1.0


class Grid(NamedTuple):
    thresholds: tuple[float, ...]
    groups: tuple[int, ...]
    windows: tuple[int, ...]


PAPER_GRID = Grid((0.5, 0.6, 0.7), groups=(2, 3, 5, 7, 9, 11, 13), windows=(1, 3, 5, 7, 9, 11))
QUICK_GRID = Grid((0.6,), groups=(3, 7, 11), windows=(1, 3))


@dataclass(frozen=True)
class Protocol:
    """The grid that is searched, and how each network trains."""

    thresholds: tuple[float, ...]
    groups: tuple[int, ...]
    windows: tuple[int, ...]
    epochs: int
    contextual_output: bool

    @property
    def regroup_every(self) -> int:
        return min(25, max(self.epochs // 4, 1))


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    data_flags = ("data",)

    data: Path | None = None
    datasets: tuple[str, ...] = DATASETS
    stops: tuple[str, ...] = STOPS
    thresholds: tuple[float, ...] = ()
    groups: tuple[int, ...] = ()
    windows: tuple[int, ...] = ()
    contextual_output: bool = False

    @property
    def variant(self) -> str:
        return "contextual-output" if self.contextual_output else ""
