"""The report of the photo experiment."""

from typing import Any

import pandas as pd

from ...common.harness.names import DYNAMIC, RIVALS
from ...common.reports import summary
from ...common.reports.report import Report
from .. import departures
from . import settings
from .data import Dataset
from .settings import BACKBONES, MODELS, TUNED, Options, Recipe, Setting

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
    label = f"test accuracy on {source}, %"
    plot = summary.metric_plot(rows, "accuracy", SETTINGS, MODELS, axis_label=label)
    report.figure("accuracy", plot, f"Test accuracy on {source}")
    departures.add_table(report, _departures(options, recipe, set(results.model)))
    report.write()


def _departures(options: Options, recipe: Recipe, models: set[str]) -> list[departures.Departure]:
    paper = settings.RECIPES["paper"]
    found = [
        ("the split is not stated", "a fifth of each class is tested"),
        ("class names are removed from the tags", "their parts are removed too"),
        (f"the backbone {BACKBONES[0]}", f"the backbone {options.backbone}"),
    ]
    if options.vectors:
        found.append(("GloVe's word vectors", "those of --vectors"))
    if recipe.standardize:
        found.append(("inputs as they are", "standardized and rescaled inputs"))
    if models != {"logistic"}:
        found += [
            (_describe_training(paper), _describe_training(recipe)),
            ("the batch size is not stated", f"batches of {recipe.batch_size}"),
            departures.LAST_BATCH,
        ]
    found += departures.of_dynamic_layers(models, "weighted", "SVDAdam's default correction")
    if models & set(DYNAMIC) and recipe.dynamic_bias:
        ours = f"a dynamic bias, and a default rank factor of {recipe.rank_factor}"
        found.append((f"no dynamic bias, and a rank factor of {paper.rank_factor}", ours))
    return found


def _describe_training(recipe: Recipe) -> str:
    rate = "a searched rate" if recipe.tunes else f"a rate of {recipe.learning_rate:g}"
    return (
        f"{recipe.width} units, {recipe.epochs} epochs, {rate} with {recipe.decay} decay, "
        f"dropout {recipe.input_dropout:g}, label smoothing {recipe.label_smoothing:g}"
    )


def _side_by_side(results: pd.DataFrame) -> pd.DataFrame:
    """Repeat the rows of models without a rank or a depth under each of the others' settings."""
    for name, shared in [("hidden", ["embedding"]), ("rank_factor", ["embedding", "hidden"])]:
        having = results[results[name].notna()]
        lacking = results[results[name].isna()].drop(columns=name)
        repeated = lacking.merge(having[[*shared, name]].drop_duplicates(), how="left", on=shared)
        results = pd.concat([having, repeated], ignore_index=True)
    return results


def _table(
    rows: pd.DataFrame, metric: str, paper: summary.PaperFigures, **style: Any
) -> pd.DataFrame:
    """Return a table in which each of our rows is followed by the paper's nearest setting."""
    # With a single width of vectors, what varies from row to row is the rank.
    priority = (0, 2) if rows.embedding.nunique() > 1 else (2, 0)

    def nearest(ours: summary.Setting) -> summary.Setting:
        alike = [theirs for theirs in paper if theirs[1] == ours[1]]
        return min(alike, key=lambda s: [abs(s[i] - (ours[i] or 1)) for i in priority], default=())

    return summary.metric_table(
        rows, metric, SETTINGS, MODELS, paper=paper, nearest=nearest, **style
    )
