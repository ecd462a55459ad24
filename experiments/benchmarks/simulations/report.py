"""The report: errors, their ratios to the better classical rival's, and a picture of the shock."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...common.files import read_arrays
from ...common.reports.report import Report
from ..ratios import geometric_mean, with_range
from . import settings
from .data import Runs, split
from .settings import CLASSICAL, DATASETS, FEW, MODELS, OURS, PICTURED, SIZES, Options

CASE = ["dataset", "size"]
BEST, BEST_WITH_LOGARITHMS = "the better classical rival", "the best, with logarithms too"
PAIRS = (
    (OURS, BEST),
    (OURS, BEST_WITH_LOGARITHMS),
    (OURS, "deeponet"),
    ("surrogate_classical", BEST),
    ("surrogate_concat", BEST),
    (OURS, "surrogate_concat"),
    ("dynamic_mlp", "concat"),
    ("dynamic_mlp_tuned", "concat_tuned"),
)
GROUPS = {"all": DATASETS, "chosen on": settings.CHOSEN_ON, "held apart": settings.HELD_APART}


def picture_path(out: Path, model: str) -> Path:
    return out / "predictions" / f"{model}.npy"


def write(options: Options, datasets: Mapping[str, Runs], results: pd.DataFrame) -> None:
    page = Report("Surrogates of public simulations", options.out)
    page.provenance(results)
    page.text(
        "An error is the RMSE on the test runs, in percent of each quantity's standard deviation. "
        "Means are geometric, and brackets give the lowest and highest seed."
    )
    logs = _log_errors(results)
    page.table("Error over the rival's", ratios(logs))
    errors = np.exp(logs.groupby(CASE, sort=False).mean())
    table = errors[[name for name in MODELS if name in errors]].map("{:.3g}".format)
    if {OURS, BEST} <= set(errors):
        table.insert(0, "ratio", (errors[OURS] / errors[BEST]).map("{:.2f}".format))
    page.table("Error by case", table.replace("nan", "").reset_index())
    if OURS in errors:
        page.table(
            "The surrogate's error bars and time", _error_bars(results[results.model == OURS])
        )
    drawn = [name for name in (OURS, *CLASSICAL) if picture_path(options.out, name).exists()]
    if PICTURED[0] in datasets and OURS in drawn and len(drawn) > 1:
        rival = errors.loc[PICTURED, drawn[1:]].idxmin()
        page.figure("shock", _shock(options.out, datasets[PICTURED[0]], rival), "The moving shock")
    page.write()


def _log_errors(results: pd.DataFrame) -> pd.DataFrame:
    """Return a row per case and seed. Each case's better rival is chosen over all its seeds."""
    logs = np.log(results.pivot(index=[*CASE, "seed"], columns="model", values="error"))
    logs = logs.reindex(sorted(logs.index, key=lambda k: (DATASETS.index(k[0]), SIZES.index(k[1]))))
    every_pod = CLASSICAL + settings.WITH_LOGARITHMS
    for name, rivals in ((BEST, CLASSICAL), (BEST_WITH_LOGARITHMS, every_pod)):
        if set(rivals) <= set(logs):
            own = logs[list(rivals)]
            means = own.groupby(CASE).transform("mean")
            logs[name] = own.where(means.eq(means.min(axis=1), axis=0)).min(axis=1)
    return logs


def ratios(logs: pd.DataFrame) -> pd.DataFrame:
    table = []
    for model, rival in (pair for pair in PAIRS if set(pair) <= set(logs)):
        gaps, cells = (logs[model] - logs[rival]).dropna(), {}
        for group, names in GROUPS.items():
            if len(own := gaps[gaps.index.isin(names, "dataset")]):
                cells[group] = with_range(np.exp(own.groupby("seed").mean()), ".2f")
        by_case = np.exp(gaps.groupby(CASE).mean())
        cells["worst case"] = f"{by_case.max():.2f}"
        cells["cases lost"] = f"{(by_case > 1).sum()} of {len(by_case)}"
        table.append({"model": model, "rival": rival, **cells})
    return pd.DataFrame(table).fillna("")


def _error_bars(rows: pd.DataFrame) -> pd.DataFrame:
    def line(own: pd.DataFrame) -> pd.Series:
        ratio = geometric_mean(own.validation_error / own.error)
        low, mean, high = own.coverage.agg(["min", "mean", "max"])
        cells = {
            "% within two deviations": f"{mean:.1f} ({low:.1f} to {high:.1f})",
            "validated error over test error": f"{ratio:.2f}",
            "seconds": f"{own.seconds.median():.0f}",
        }
        return pd.Series(cells)

    return rows.groupby(CASE).apply(line).reset_index()


def _shock(out: Path, runs: Runs, rival: str) -> Figure:
    """Draw the test run with the rival's median error, so that the picture is typical."""
    test = runs.take(split(PICTURED[0], len(runs.parameters), True, 0)[1])
    ours, theirs = (read_arrays(picture_path(out, n), "delete it")[n] for n in (OURS, rival))
    truth = test.snapshots[..., 0]
    row = np.argsort(np.std(theirs - truth, axis=1))[len(truth) // 2]
    x, y = test.coordinates.T
    upper = np.flatnonzero(y > 0)[np.argsort(x[y > 0])]
    shock = x[upper][np.diff(truth[row, upper]).argmax()]
    upper = upper[np.abs(x[upper] - shock) < 0.15]
    figure = Figure((8, 3), layout="constrained")
    ax = figure.subplots()
    label = {"pod_rbf": "POD with radial basis functions", "pod_gp": "POD with a Gaussian process"}
    ax.plot(x[upper], truth[row, upper] / 1000, "o", color="0.7", markersize=4, label="the solver")
    ax.plot(x[upper], theirs[row, upper] / 1000, color="C1", label=label[rival])
    ax.plot(x[upper], ours[row, upper] / 1000, color="C0", label="dk.Surrogate")
    ax.set(xlabel="position along the chord", ylabel="pressure, kPa")
    ax.set_title(f"The shock on an airfoil at an unseen setting, learnt from {FEW} runs", size=11)
    ax.legend(loc="lower right", frameon=False)
    return figure
