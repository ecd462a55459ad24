"""The options, the data sets and the models."""

from dataclasses import dataclass

from .. import settings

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
# Each network's form in `benchmarks.networks`, its width and its number of hidden layers.
PLAIN = {"dynamic_mlp": ("dynamic", 32, 3), "concat": ("concat_raw", 64, 4)}
# These train with a warm-up and a decay, each at its own best rate. The plain ones use Adam as is.
TUNED = {"deeponet": ("deeponet", 64, 4)} | {f"{name}_tuned": PLAIN[name] for name in PLAIN}
NETWORKS = PLAIN | TUNED
MODELS = (*SURROGATES, *CLASSICAL, *WITH_LOGARITHMS, *NETWORKS)
QUICK_MODELS = (OURS, *CLASSICAL)
STEPS, QUICK_STEPS = 4000, 500


@dataclass(frozen=True, kw_only=True)
class Options(settings.Options):
    datasets: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()
