"""The tables and plots of the COVID experiment."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from ...common.files import read_arrays, replacing
from ...common.harness.names import DYNAMIC, RIVALS
from ...common.harness.runner import Run
from ...common.reports import escape, summary
from ...common.reports.report import Report
from .. import departures
from .data import States
from .settings import BASELINES, MODELS, PAPER_BASELINES, PAPER_SCORES, RECIPES, Options
from .windows import TRAINING_SHARE, Windows

SETTINGS = ["network", "hidden"]
MAE_UNIT = 1e-4


def save_forecast(folder: Path, run: Run, forecast: np.ndarray) -> None:
    """Keep a forecast per test window, so that a resumed command can still plot it."""
    with replacing(_forecast_path(folder, run.model, *run.settings.values())) as path:
        np.save(path, forecast.astype(np.float32))


def write(options: Options, results: pd.DataFrame, states: States, test: Windows) -> None:
    """Write and print the report."""
    page = Report(f"The COVID experiment, {options.recipe} recipe", options.out)
    page.provenance(results)
    page.text(
        f"mae is the mean absolute error over {len(test.target):,} "
        f"{'validation' if options.validation else 'test'} windows of {len(states.growth)} states, "
        "and paper_score is 1000 sqrt(mae). Lower is better."
    )
    if options.holdout_states:
        page.text(f"No model saw the states that it forecasts, {options.holdout_states} at a time.")
    comparable = not (options.holdout_states or options.validation)
    is_baseline = results.model.isin(BASELINES)
    trained, baselines = results[~is_baseline], results[is_baseline]
    if len(trained):
        _add_networks(page, trained, baselines, PAPER_SCORES if comparable else None)
    page.table("Baselines", _baseline_table(baselines, PAPER_BASELINES if comparable else {}))
    if "arima_in_sample" in set(results.model):
        page.text("arima_in_sample is fitted to the days that it is scored on: it is no forecast.")
    page.figure("series", series_plot(states), "Every state's preprocessed series")
    if forecasts := _best_forecasts(options.out, results):
        page.figure("forecasts", forecast_plot(states, test, forecasts), "Forecasts per state")
    departures.add_table(page, _departures(options, results))
    page.write()


def _departures(options: Options, results: pd.DataFrame) -> list[departures.Departure]:
    models, describe = set(results.model), departures.describe_schedule
    found = [
        ("the authors' own data files", "another copy of the cases, and our own statistics"),
        ("14 of a state's 205 test days count as no error", "every day is scored"),
    ]
    if "arima" in models:
        found.append(("ARIMA's 80.7 comes from a broadcasting slip", "the slip is not repeated"))
    for kind in results.network.dropna().unique():
        paper, recipe = RECIPES["paper"][kind], RECIPES[options.recipe][kind]
        schedule = recipe.schedule.lasting(options.epochs)
        factors = departures.describe_factors(recipe.retraction, recipe.nu, schedule)
        found.append((f"{kind}: {describe(paper.schedule)}", f"{kind}: {describe(schedule)}"))
        found.append(departures.LAST_BATCH)
        found += departures.of_dynamic_layers(models, recipe.update, factors)
        if options.recipe == "tuned":
            found += [
                ("the growth as input and target", "its daily changes, scaled in each window"),
                ("a sample every seventh day, squared error", "one every day, absolute error"),
                ("biases only in the gate and some outputs", "biases in every layer"),
            ]
            if models & set(DYNAMIC):
                found.append(("an ordinary output layer", f"a dynamic one; rank {recipe.rank}"))
            if "concat" in models:
                found.append(("concat has ten times the rate", "all models have the same rate"))
            if kind == "lstm":
                found.append(("elu in the LSTM", "tanh"))
    return found


def _add_networks(
    page: Report, trained: pd.DataFrame, baselines: pd.DataFrame, paper: summary.PaperFigures | None
) -> None:
    page.table(
        "paper_score, mean ± sd over seeds",
        summary.metric_table(trained, "paper_score", SETTINGS, MODELS, paper=paper),
    )
    page.table(
        "mae in units of 0.0001",
        summary.metric_table(trained, "mae", SETTINGS, MODELS, digits=2, scale=1 / MAE_UNIT),
    )
    plot = summary.metric_plot(trained, "paper_score", SETTINGS, MODELS, paper=paper)
    page.figure("paper_score", plot, "paper_score by setting and model")
    cells = trained[SETTINGS].drop_duplicates()
    baselines_in_each_cell = baselines.drop(columns=SETTINGS).merge(cells, how="cross")
    paired = summary.paired_table(
        pd.concat([trained, baselines_in_each_cell]),
        "mae",
        SETTINGS,
        DYNAMIC,
        [*RIVALS, "x_no_bias", "ar"],
        higher_is_better=False,
        digits=3,
        scale=1 / MAE_UNIT,
    )
    heading = "The dynamic models against the others: mae in units of 0.0001, paired by seed"
    page.table(heading, paired, show=False)
    page.costs(trained, SETTINGS, MODELS)


def _baseline_table(baselines: pd.DataFrame, paper: dict[str, float]) -> pd.DataFrame:
    means = baselines.groupby("model", sort=False)[["mae", "paper_score"]].mean()
    return pd.DataFrame(
        {
            "model": model,
            "mae in units of 0.0001": f"{mae / MAE_UNIT:.2f}",
            "paper_score": f"{score:.1f}",
            **({"the paper's": paper.get(model, "")} if paper else {}),
        }
        for model, mae, score in means.itertuples()
    )


def _forecast_path(folder: Path, model: str, network: str | None, hidden: float | None) -> Path:
    name = model if pd.isna(network) else f"{model}-{network}-{hidden:.0f}"
    return folder / "forecasts" / f"{name}.npy"


def _best_forecasts(folder: Path, results: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the forecasts of the best dynamic model and of the best of the rest, by name."""
    forecasters = results[results.model != "arima_in_sample"]
    errors = forecasters.groupby(["model", *SETTINGS], dropna=False).mae.mean()
    best: dict[bool, Path] = {}
    for model, *settings in errors.sort_values().index:
        if (path := _forecast_path(folder, model, *settings)).exists():
            best.setdefault(model in DYNAMIC, path)
    return {p.stem: read_arrays(p, "delete it")[p.stem] for p in best.values()}


def series_plot(states: States) -> Figure:
    """Plot every state's series, as in the paper's Figure 2."""
    figure, (ax,) = summary.panel_grid(1, 1, (7, 3))
    for growth in states.growth.values():
        ax.plot(growth.index, growth, linewidth=0.7)
    longest = max(states.growth.values(), key=len)
    start = longest.index[int(TRAINING_SHARE * len(longest))]
    ax.axvline(start, color="black", linestyle="--", label="test days begin (longest series)")
    ax.set_yscale("symlog", linthresh=1e-3)
    ax.set_ylabel("daily change in log(cases + 1),\nfive-day mean")
    ax.legend(loc="upper right")
    return figure


def forecast_plot(states: States, test: Windows, forecasts: dict[str, np.ndarray]) -> Figure:
    """Plot a panel per state with what happened and what was forecast a day earlier."""
    figure, axes = summary.panel_grid(len(states.growth), 6, (2.2, 1.5))
    for state, (ax, (name, growth)) in enumerate(zip(axes, states.growth.items(), strict=True)):
        rows = test.state == state
        days = growth.index[test.day[rows]]
        ax.plot(days, test.target[rows], color="0.75", linewidth=3, label="observed")
        for label, forecast in forecasts.items():
            ax.plot(days, forecast[rows], linewidth=0.7, label=label)
        ax.set_title(escape.mathtext(name.replace(" and ", " & ")), fontsize=8)
        ax.xaxis.set_major_locator(dates.MonthLocator(interval=2))
        ax.xaxis.set_major_formatter(dates.DateFormatter("%b"))
        ax.locator_params(axis="y", nbins=3)
        ax.tick_params(labelsize=7)
    figure.supylabel("daily change in log(cases + 1), five-day mean", fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure
