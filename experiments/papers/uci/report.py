"""The report of the `uci` command."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from contextual_neurons import plot

from ...common.reports.report import Report
from ...common.reports.summary import mean_sd, panel_grid
from .. import departures
from . import findings
from .settings import DATASETS, EPOCHS, FOLDS, MODELS, PAPER_GRID, TOLERANCE, Protocol


def write(results: pd.DataFrame, protocol: Protocol, folder: Path) -> None:
    results = results.sort_values(["dataset", "model", "stop"], key=_in_our_order, kind="stable")
    report = Report("Contextual neurons on UCI data", folder)
    report.provenance(results)
    report.text(
        f"Each seed is one {FOLDS}-fold cross-validation. For each test fold, the other folds "
        f"choose the setting that reads least among those within {TOLERANCE:g} point of their "
        "best accuracy. Cells are accuracy (mean ± sd over seeds) / read / final, in percent."
    )
    report.table("Nested cross-validation", _scores(results, ""))
    if sentence := findings.pruning_sentence(results):
        report.text(sentence)
    report.figure("activity", _figure(results), "Accuracy against connections read")

    report.table(
        "The paper's measure: the best network of each cross-validation, picked on its test fold",
        _scores(results, "best_"),
    )
    report.text(
        "That measure flatters every model, and most those with the most settings to pick from. "
        "The paper's own tables were not available, so its claims come from its prose."
    )
    claims = findings.claims_table(results)
    if not claims.empty:
        wording = [(number, claim[0]) for number, claim in enumerate(findings.CLAIMS, 1)]
        report.table("The paper's claims", pd.DataFrame(wording, columns=["claim", "wording"]))
        report.table("Which claims hold", claims)
    report.table("Cost", _costs(results), show=False)
    departures.add_table(report, _departures(protocol), "the paper")
    report.write()


def _departures(protocol: Protocol) -> list[departures.Departure]:
    start = f"Glorot-uniform weights, a regroup every {protocol.regroup_every} epochs"
    found = [
        ("its equations and tables", "definitions that are reconstructed from its prose"),
        ("the best network is picked on the test data", "settings are picked on the other folds"),
        ("the stop may be absolute or signed", "each row names its stop rule"),
        ("activity may mean read or final", "both are given"),
        ("not stated", f"{start}, and an end once 50 epochs lower the loss by less than 0.001"),
        (f"at most {EPOCHS} epochs", f"at most {protocol.epochs} epochs"),
    ]
    for name, values in PAPER_GRID._asdict().items():
        found.append((f"{name} {_listed(values)}", f"{name} {_listed(getattr(protocol, name))}"))
    return found


def _listed(values: tuple[float, ...]) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _in_our_order(column: pd.Series) -> pd.Series:
    names = {"dataset": DATASETS, "model": MODELS}.get(str(column.name))
    return column.map({name: place for place, name in enumerate(names)}) if names else column


def _scores(results: pd.DataFrame, prefix: str) -> pd.DataFrame:
    table: dict[str, dict[str, str]] = {}
    for (model, dataset), rows in results.groupby(
        [findings.variant(results), "dataset"], sort=False
    ):
        read, final = (100 * rows[prefix + count].mean() for count in ("read", "final"))
        cell = f"{mean_sd(rows[prefix + 'accuracy'])} / {read:.0f} / {final:.0f}"
        table.setdefault(model, {"model": model})[dataset] = cell
    return pd.DataFrame(table.values()).fillna("")


def _costs(results: pd.DataFrame) -> pd.DataFrame:
    by_model = results.groupby(["dataset", "model"], sort=False)
    means = by_model[["parameters", "candidates", "seconds"]].mean().round(1)
    means = means.astype({"parameters": int, "candidates": int})
    return means.rename(
        columns={"candidates": "settings", "seconds": "seconds a run"}
    ).reset_index()


def _figure(results: pd.DataFrame) -> Figure:
    """Plot a panel per data set, with a point per model and stop rule."""
    means = results.groupby(["dataset", "model", "stop"], sort=False, dropna=False)
    means = means[["accuracy", "read"]].mean().reset_index()
    figure, axes = panel_grid(means.dataset.nunique(), 2, (3.6, 2.7))
    present = pd.DataFrame({"model": means.model.unique()})
    for ax, (dataset, rows) in zip(axes, means.groupby("dataset", sort=False), strict=True):
        # Every panel lists every model, so that one legend fits them all.
        plot.accuracy_against_activity(present.merge(rows, how="left"), ax=ax)
        ax.set(title=dataset, ylabel="accuracy, %")
        ax.get_legend().remove()
    figure.legend(axes[0].collections, present.model, loc="outside right upper")
    return figure
