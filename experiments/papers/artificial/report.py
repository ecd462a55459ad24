"""The report of the artificial experiment."""

import pandas as pd

from ...common.harness.names import DYNAMIC, NETWORKS, RIVALS
from ...common.reports import summary
from ...common.reports.report import Report
from .. import departures
from .settings import PAPER_ACCURACY, PAPER_PARAMETERS, RECIPES, Options, Recipe

SETTINGS = ["hidden", "alpha"]


def write(options: Options, recipe: Recipe, results: pd.DataFrame) -> None:
    part = "Validation" if options.validation else "Test"
    page = Report(f"The artificial experiment, {options.recipe} recipe", options.out)
    page.provenance(results)
    page.text(f"Dynamic layers: update={recipe.update}, orthogonal={recipe.orthogonal}.")
    page.table(
        f"{part} accuracy in percent, mean ± sd over seeds",
        summary.metric_table(results, "accuracy", SETTINGS, NETWORKS, paper=PAPER_ACCURACY),
    )
    page.text(f"The true rule scores {results.rule_accuracy.mean():.1f}% on the noisy features.")
    # `context` only guesses, and would stretch the axis.
    shown = results[results.model != "context"] if results.model.nunique() > 1 else results
    label = f"{part.lower()} accuracy, %"
    plot = summary.metric_plot(
        shown, "accuracy", SETTINGS, NETWORKS, paper=PAPER_ACCURACY, axis_label=label
    )
    page.figure("accuracy", plot, "Accuracy by setting and model")
    page.table(
        "The dynamic models against the others, paired by seed",
        summary.paired_table(results, "accuracy", SETTINGS, DYNAMIC, RIVALS, higher_is_better=True),
        show=False,
    )
    page.costs(results, ["hidden"], NETWORKS, PAPER_PARAMETERS)
    departures.add_table(page, _departures(options, recipe, results))
    page.write()


def _departures(options: Options, recipe: Recipe, runs: pd.DataFrame) -> list[departures.Departure]:
    models, describe = set(runs.model), departures.describe_schedule
    factors = departures.describe_factors(recipe.retraction, recipe.nu, recipe.schedule)
    factors = factors if recipe.orthogonal else "free factors"
    found = [
        ("noise in the label (Eq. 69)", "noise on the features, as in the authors' notebook"),
        (describe(RECIPES["paper"].schedule), describe(recipe.schedule.lasting(options.epochs))),
        *departures.of_dynamic_layers(models, recipe.update, factors),
    ]
    if models & set(DYNAMIC):
        found.append(("an output rank of 4", f"an output rank of {recipe.output_rank}"))
    if runs.hidden[runs.model.isin(DYNAMIC)].any():
        found.append(("a hidden rank at the bound", f"a hidden rank of {recipe.rank}"))
    if "gate" in models:
        found.append(("gate is the sigmoid of the context", "the sigmoid of a learned linear map"))
    return found
