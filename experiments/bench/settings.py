"""The options and the suites."""

from dataclasses import dataclass
from pathlib import Path

from ..common.harness import options

# Each suite's module and function in the `bench` package.
SUITES = {
    "headline": "dense.headline",
    "small": "dense.small",
    "first-step": "dense.first_step",
    "peers": "dense.peers",
    "growth": "dense.growth",
    "wide": "dense.wide",
    "epoch": "dense.epoch",
    "literal": "literal.suite",
    "architectures": "architectures.suite",
    "contextual": "contextual.frontier.suite",
    "tradeoff": "learning.tradeoff",
    "defaults": "learning.defaults",
    "updates": "learning.updates",
    "tables": "tables.suite",
    "estimators": "estimators.suite",
    "adapters": "adapters.accuracy.suite",
    "adapter-speed": "adapters.speed.suite",
}
# These download their data and train for a long time, so they run only when named.
ON_REQUEST = ("tables", "estimators", "adapters")


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    suites: tuple[str, ...] = ()
    calls: int | None = None
    data: Path | None = None
