"""The options and the suites."""

from dataclasses import dataclass

from .. import settings

# Each suite's functions, by their place in the `bench` package.
SUITES = {
    "headline": ["dense.headline", "dense.epoch"],
    "first-step": ["dense.first_step"],
    "peers": ["dense.peers", "literal.suite", "dense.growth"],
    "layers": ["layers.suite"],
    "defaults": ["learning.defaults", "learning.updates"],
    "contextual": ["contextual.frontier.suite", "contextual.layer.cases"],
    "tables": ["tables.suite"],
    "estimators": ["estimators.suite"],
    "adapters": ["adapters.accuracy.suite"],
    "adapter-speed": ["adapters.speed.suite"],
}
# These download their data and train for a long time, so they run only when named.
ON_REQUEST = ("tables", "estimators", "adapters")


@dataclass(frozen=True, kw_only=True)
class Options(settings.Options):
    suites: tuple[str, ...] = ()
    calls: int | None = None
