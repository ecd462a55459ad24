"""The report of the photo experiment."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ...common.harness.names import DYNAMIC, RIVALS
from ...common.reports import escape, summary
from ...common.reports.report import Report
from . import settings
from .data import Dataset
from .settings import MODELS, TUNED, Options, Recipe, Setting

SETTINGS = list(Setting._fields)


def write(options: Options, recipe: Recipe, results: pd.DataFrame, data: Dataset) -> None:
    source = options.data.resolve().name + (" (a sample)" if options.quick else "")
    report = Report(f"The photo experiment on {source}", options.out)
    train, test = data.rows(validation=False)
    report.text(
        f"Our figures are for {source}: {len(train):,} training and {len(test):,} test photos in "
        f"{data.classes} classes. Backbone: {options.backbone}. Recipe: {options.recipe}, "
        f"{recipe.epochs} epochs, hidden layers of {recipe.width}. The paper's are for "
        "YFCC100M-GEO100 with ResNet50V2, at its nearest setting."
    )
    report.provenance(results)
    skipped = [(why, len(names), str(names[0])) for why, names in data.skipped.items() if names]
    report.text(f"Photos skipped: {sum(count for _, count, _ in skipped):,}.")
    report.table("Skipped photos", pd.DataFrame(skipped, columns=["reason", "photos", "first"]))

    rows = _side_by_side(results)
    present = [model for model in MODELS if model in set(results.model)]
    report.table("Test accuracy, %", _table(rows, "accuracy", settings.PAPER_ACCURACY))
    rivals = [*RIVALS[1:], "logistic"]
    report.table(
        "The dynamic models against the others, in points of accuracy",
        summary.paired_table(
            rows, "accuracy", SETTINGS, DYNAMIC, rivals, higher_is_better=True, digits=1
        ),
    )
    weights = _table(
        rows, "parameters", settings.PAPER_MILLION_WEIGHTS, digits=2, scale=1e-6, spread=False
    )
    report.table("Million weights", weights)
    report.text(
        "The paper's counts (Table 9) fit 1, 2 and 3 hidden layers, though they are labelled 1, 3 "
        "and 5. Ours are for the depth shown."
    )
    networks, paper = rows[rows.model != "logistic"], settings.PAPER_SECONDS_PER_EPOCH
    seconds = _table(networks, "seconds_per_epoch", paper, digits=2, spread=False)
    report.table("Seconds per epoch (the paper's on a V100)", seconds)
    tuned = results[["model", "embedding", *TUNED]].drop_duplicates()
    report.table(
        "Training settings",
        tuned.map(lambda value: "" if pd.isna(value) else summary.label(value)),
        show=False,
    )
    report.figure("accuracy", _plot(rows, present, source), f"Test accuracy on {source}")
    report.write()


def _side_by_side(results: pd.DataFrame) -> pd.DataFrame:
    """Repeat a model that has no rank, or no depth, beside each setting of those that have."""
    for name, shared in [("hidden", ["embedding"]), ("rank_factor", ["embedding", "hidden"])]:
        having = results[results[name].notna()]
        lacking = results[results[name].isna()].drop(columns=name)
        repeated = lacking.merge(having[[*shared, name]].drop_duplicates(), how="left", on=shared)
        results = pd.concat([having, repeated], ignore_index=True)
    return results


def _table(
    rows: pd.DataFrame, metric: str, paper: summary.PaperFigures, **style: Any
) -> pd.DataFrame:
    """Put under each of our rows the paper's of the same depth that is nearest to it."""
    # With a single width of vectors, what varies from row to row is the rank.
    priority = (0, 2) if rows.embedding.nunique() > 1 else (2, 0)

    def nearest(ours: summary.Setting) -> summary.Setting:
        alike = [theirs for theirs in paper if theirs[1] == ours[1]]
        return min(alike, key=lambda s: [abs(s[i] - (ours[i] or 1)) for i in priority], default=())

    return summary.metric_table(
        rows, metric, SETTINGS, MODELS, paper=paper, nearest=nearest, **style
    )


def _plot(rows: pd.DataFrame, models: Sequence[str], source: str) -> Figure:
    """Plot a panel per study: accuracy against one setting, with the other two held fixed."""
    panels = []
    for name in SETTINGS:
        others = [other for other in SETTINGS if other != name]
        fixed, study = max(summary.by_setting(rows, others), key=lambda g: g[1][name].nunique())
        if study[name].nunique() > 1:
            held = (f"{o} {summary.label(v)}" for o, v in zip(others, fixed, strict=True) if v)
            panels.append((name, ", ".join(held), study))
    axis_label = f"test accuracy on {source}, %"
    if not panels:
        return summary.metric_plot(rows, "accuracy", SETTINGS, models, axis_label=axis_label)
    figure, axes = summary.panel_grid(len(panels), 3, (3.8, 3.2))
    lines = {}
    for ax, (name, title, study) in zip(axes, panels, strict=True):
        for colour, model in enumerate(models):
            scores = study[study.model == model].groupby(name).accuracy
            lines[model] = ax.errorbar(
                scores.mean().index.astype(float),
                scores.mean(),
                scores.std().fillna(0),
                fmt="o-" if model in DYNAMIC else ".--",
                color=f"C{colour}",
            )
        ax.set(xlabel=name, xticks=study[name].dropna().unique().astype(float))
        ax.set_title(title, fontsize=10)
        ax.grid(alpha=0.3)
    figure.supylabel(escape.mathtext(axis_label), fontsize=10)
    figure.legend(lines.values(), lines, loc="outside right center")
    return figure
