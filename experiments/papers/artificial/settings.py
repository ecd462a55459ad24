"""The options, the two recipes and the paper's figures."""

from dataclasses import dataclass
from typing import Literal

from ...common.harness import options
from ...common.harness.names import published
from ...common.harness.options import Schedule


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    quick_runs = 2

    recipe: str = "tuned"
    alpha: tuple[float, ...] = ()
    hidden: tuple[int, ...] = ()
    update: str | None = None
    orthogonal: bool | None = None


@dataclass(frozen=True)
class Recipe:
    """How every model is built and trained. `nu` is the size of the Cayley step."""

    schedule: Schedule
    rank: int
    output_rank: int
    orthogonal: bool
    update: str
    retraction: Literal["lazy", "cayley"]
    nu: float | None = None


RECIPES = {
    "paper": Recipe(Schedule(20, 32, 0.01), 4, 4, True, "weighted", "cayley", nu=0.003),
    "tuned": Recipe(Schedule(10, 64, 0.03, "cosine"), 8, 8, False, "weighted", "lazy"),
}

# By the number of hidden layers and alpha.
PAPER_ACCURACY = {
    (0, 0): published(96.5, 96.4, 92.5, 96.3, 96.6),
    (0, 0.5): published(75.4, 75.8, 89.1, 94.4, 95.5),
    (0, 1): published(67.2, 67.1, 81.2, 94.5, 94.8),
    (1, 0): published(96.0, 95.4, 94.4, 94.1, 94.8),
    (1, 0.5): published(79.0, 95.0, 93.7, 95.2, 95.5),
    (1, 1): published(65.4, 94.0, 93.3, 93.9, 93.4),
}
PAPER_PARAMETERS = {
    (0,): published(66, 130, 66, 270, 274),
    (1,): published(1122, 2148, 1122, 1382, 1386),
}
