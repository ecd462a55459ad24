"""Compare Sigma-if with static pruning, and judge the paper's five claims."""

from collections.abc import Iterator

import pandas as pd

from ...common.reports.intervals import paired_interval
from .settings import DATASETS, FUNCTIONS, STOPS

NEW_FUNCTIONS = FUNCTIONS[1:]
# Our reading of the paper's words: "about as accurate" is within 2 points, and the rest are the
# least factors by which activity must be lower than Sigma-if's.
ABOUT_AS_ACCURATE, ABOUT_HALF, ALMOST_A_THIRD, CONSIDERABLY = 2.0, 1.75, 2.5, 1.25

Verdict = tuple[bool, str]


def variant(rows: pd.DataFrame) -> pd.Series:
    """Name each row by its model and, where it has one, its stop rule."""
    pairs = zip(rows.model, rows.stop, strict=True)
    names = [f"{model}, {stop}" if stop in STOPS else model for model, stop in pairs]
    return pd.Series(names, rows.index, object)


def pruning_sentence(results: pd.DataFrame) -> str | None:
    """Compare static pruning with Sigma-if, over the sets and seeds that have both."""
    rows = results.assign(model=variant(results))
    pair = ["pruned", "sigma_if, absolute"]
    rows = rows[rows.model.isin(pair)]
    rows = rows[rows.groupby(["dataset", "seed"]).model.transform("nunique") == 2]
    if rows.empty:
        return None
    by_seed = rows.groupby(["model", "seed"], as_index=False)[["accuracy", "read"]].mean()
    pruned, sigma_if = (by_seed[by_seed.model == name].mean(numeric_only=True) for name in pair)
    gap = paired_interval(by_seed, "accuracy", pair[1], pair[0])
    return (
        f"Over the data sets, static pruning scores {pruned.accuracy:.1f} reading "
        f"{pruned.read:.0%}, and Sigma-if with the absolute stop {sigma_if.accuracy:.1f} reading "
        f"{sigma_if.read:.0%}: a difference of {gap.format(1, sign='+')} points"
        f"{', which is within noise' if gap.within_noise else ''}."
    )


def claims_table(results: pd.DataFrame) -> pd.DataFrame:
    """Judge each claim under each reading of the paper that the results allow."""
    return pd.DataFrame(
        _judge(results), columns=["claim", "stop", "measure", "verdict", "evidence"]
    ).sort_values("claim", kind="stable")


def _judge(results: pd.DataFrame) -> Iterator[tuple[int, str, str, str, str]]:
    for stop in STOPS:
        rows = results[(results.stop == stop) | (results.model == "mlp")]
        if not (rows.stop == stop).any():
            continue
        for number, (_, check, metrics) in enumerate(CLAIMS, 1):
            for metric in metrics:
                means = rows.pivot_table(metric, index="dataset", columns="model")
                try:
                    holds, evidence = check(means)
                except KeyError:
                    yield number, stop, metric, "not tested", "needs more data sets or models"
                else:
                    yield number, stop, metric, "holds" if holds else "fails", evidence


def _cells(means: pd.DataFrame, datasets: tuple[str, ...], *models: str) -> pd.DataFrame:
    cells = means.loc[list(datasets), list(models)]
    if cells.isna().any(axis=None):
        raise KeyError("a model was not run on every set")
    return cells


def _listed(values: pd.Series, style: str) -> str:
    return ", ".join(f"{name} {value:{style}}" for name, value in values.items())


def _accurate(means: pd.DataFrame) -> Verdict:
    mean = _cells(means, DATASETS, "mlp", *FUNCTIONS).mean()
    new = mean[list(NEW_FUNCTIONS)]
    holds = (new > mean.mlp) & (new >= mean.sigma_if - ABOUT_AS_ACCURATE)
    return holds.all(), _listed(mean, ".1f")


def _better_on_sonar(means: pd.DataFrame) -> Verdict:
    sonar = _cells(means, ("sonar",), "mlp", "sigma_if", "cfa", "ocfa", "prdfa").iloc[0]
    return sonar.iloc[2:].min() > sonar.iloc[:2].max(), _listed(sonar, ".1f")


def _frugal_on_sonar(means: pd.DataFrame) -> Verdict:
    sonar = _cells(means, ("sonar",), "sigma_if", "cfa", "rdfa").iloc[0]
    factors = sonar.sigma_if / sonar[["cfa", "rdfa"]]
    holds = factors.cfa >= ABOUT_HALF and factors.rdfa >= ALMOST_A_THIRD
    return holds, f"Sigma-if's activity over theirs: {_listed(factors, '.2f')}"


def _ocfa_is_frugal(means: pd.DataFrame) -> Verdict:
    cells = _cells(means, DATASETS, "sigma_if", "ocfa")
    factors = cells.sigma_if / cells.ocfa
    return (factors >= CONSIDERABLY).all(), f"Sigma-if's over OCFA's: {_listed(factors, '.2f')}"


def _random_is_less_frugal(means: pd.DataFrame) -> Verdict:
    mean = _cells(means, DATASETS, *NEW_FUNCTIONS).mean()
    return min(mean.prdfa, mean.rdfa) > max(mean.cfa, mean.ocfa), _listed(mean, ".0%")


_ACCURACY, _ACTIVITY = ("accuracy", "best_accuracy"), ("read", "final")
CLAIMS = (
    (
        f"The four new functions are about as accurate as Sigma-if (at most {ABOUT_AS_ACCURATE:g} "
        "points below), and more accurate than the MLP, on average over the sets.",
        _accurate,
        _ACCURACY,
    ),
    ("On Sonar, CFA, OCFA and PRDFA beat both.", _better_on_sonar, _ACCURACY),
    (
        f"On Sonar, CFA has about half of Sigma-if's activity (lower by a factor of {ABOUT_HALF} "
        f"or more), and RDFA almost a third ({ALMOST_A_THIRD} or more).",
        _frugal_on_sonar,
        _ACTIVITY,
    ),
    (
        f"OCFA lowers activity considerably on all four sets (by a factor of {CONSIDERABLY} or "
        "more against Sigma-if).",
        _ocfa_is_frugal,
        _ACTIVITY,
    ),
    (
        "The two random functions lower it less than CFA and OCFA, on average over the sets.",
        _random_is_less_frugal,
        _ACTIVITY,
    ),
)
