"""The report of the artificial experiment."""

import pandas as pd

from ...common.harness.names import DYNAMIC, NETWORKS, RIVALS
from ...common.reports import summary
from ...common.reports.report import Report
from .settings import PAPER_ACCURACY, PAPER_PARAMETERS, Options, Recipe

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
    page.figure(
        "accuracy",
        summary.metric_plot(
            results[results.model != "context"] if results.model.nunique() > 1 else results,
            "accuracy",
            SETTINGS,
            NETWORKS,
            paper=PAPER_ACCURACY,
            axis_label=f"{part.lower()} accuracy, %",
        ),
        "Accuracy by setting and model",
    )
    page.table(
        "The dynamic models against the others, paired by seed",
        summary.paired_table(results, "accuracy", SETTINGS, DYNAMIC, RIVALS, higher_is_better=True),
        show=False,
    )
    page.costs(results, ["hidden"], NETWORKS, PAPER_PARAMETERS)
    page.write()
