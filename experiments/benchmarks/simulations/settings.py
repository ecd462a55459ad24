"""The options, the data sets and the models."""

from dataclasses import dataclass
from pathlib import Path

from ...common.harness import options

# The recipes of `Surrogate` and `DynamicMLP` were chosen on these, without their test runs.
CHOSEN_ON = ("naca0012", "elastic_block", "holed_poisson")
HELD_APART = ("rotor", "graetz", "navier_stokes")
DATASETS = (*CHOSEN_ON, *HELD_APART)
FEW = 20
SIZES = ("whole", "few")
PICTURED = "naca0012", "few"

OURS = "surrogate"
SURROGATES = (OURS, "surrogate_concat", "surrogate_classical")
CLASSICAL = ("pod_rbf", "pod_gp")
WITH_LOGARITHMS = ("pod_rbf_log", "pod_gp_log")
NETWORKS = ("deeponet", "dynamic_mlp", "concat")
MODELS = (*SURROGATES, *CLASSICAL, *WITH_LOGARITHMS, *NETWORKS)
QUICK_MODELS = (OURS, *CLASSICAL)
# Of the networks that train on their own. A step takes `POINTS` of each of `RUNS`.
STEPS, RUNS, POINTS = 4000, 16, 64
QUICK_STEPS = 500


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    data: Path | None = None
    datasets: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
