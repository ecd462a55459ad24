"""The report: errors in each view, and pictures of where they are."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ...common.files import read_arrays
from ...common.harness.runner import fingerprint
from ...common.reports import escape
from ...common.reports.report import Report
from ..problem import Problem
from ..ratios import geometric_mean, ratio_interval
from . import settings
from .settings import CLASSICAL, MODELS, NETWORKS, OURS, PICTURED_VIEW, PROBLEMS, VIEWS, Options


def picture_path(out: Path, problem: str, view: str, model: str) -> Path:
    """Where a run's errors on the pictured snapshots are kept."""
    return out / "errors" / f"{model}-{fingerprint([problem, view])}.npy"


def write(options: Options, problems: Sequence[Problem], results: pd.DataFrame) -> None:
    # A problem of the user's may be named by a number.
    results = results.assign(problem=problems[0].name) if options.file else results
    page = Report("Parametric fields", options.out)
    page.provenance(results)
    page.text(
        "An error is the RMSE on the test snapshots, in percent of the field's standard deviation. "
        "Means are geometric, over seeds and problems."
    )
    page.table("The dynamic network's error over each rival's (95% interval)", _ratios(results))
    views = [view for view in VIEWS if view in set(results.view)]
    for view in views:
        page.table(f"Error at {view}", _errors(results[results.view == view]))
    page.table("Error without a network", _errors(results[results.model.isin(CLASSICAL)]))
    networks = results[results.model.isin(NETWORKS) & (results.view != settings.EQUAL_TIME)]
    if len(networks):
        page.figure("costs", _costs(networks), "Error against time per point, and against weights")
    for index, problem in enumerate(problems if views else ()):
        view = PICTURED_VIEW if PICTURED_VIEW in views else views[0]
        name = f"errors-{index + 1 if options.file else problem.name}"
        caption = f"{problem.name}: the true field, and each network's error at {view}"
        page.figure(name, error_maps(options.out, problem, view), caption)
    page.write()


def _groups(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "all", results
    halves = {"chosen on": settings.CHOSEN_ON, "held apart": settings.HELD_APART}
    parts = {name: results[results.problem.isin(names)] for name, names in halves.items()}
    if all(map(len, parts.values())):
        yield from parts.items()


def _ratios(results: pd.DataFrame) -> pd.DataFrame:
    table = []
    for view in VIEWS:
        for group, rows in _groups(results[results.view == view]):
            errors = rows.set_index(["model", "problem", "seed"]).error
            rivals = [name for name in settings.RIVALS if {name, OURS} <= set(rows.model)]
            cells = {name: ratio_interval(errors[OURS], errors[name]).format(2) for name in rivals}
            if cells:
                table.append({"view": view, "problems": group, **cells})
    return pd.DataFrame(table).fillna("")


def _errors(rows: pd.DataFrame) -> pd.DataFrame:
    def line(label: str, own: pd.DataFrame, column: str, form: str) -> dict[str, str]:
        means = own.groupby("model")[column].agg(geometric_mean)
        cells = {name: format(means[name], form) for name in MODELS if name in means}
        return {"problem": label, **{k: v.replace("nan", "diverged") for k, v in cells.items()}}

    if rows.empty:
        return rows
    names = sorted(set(rows.problem), key=lambda name: (*PROBLEMS, name).index(name))
    table = [line(name, rows[rows.problem == name], "error", ".3g") for name in names]
    if len(names) > 1:
        table.append(line("mean", rows, "error", ".3g"))
    costs = {"parameters": ",.0f", "width": ".0f", "steps": ",.0f", "seconds": ".1f"}
    table += [
        line(column.replace("parameters", "weights"), rows, column, form)
        for column, form in costs.items()
        if column in rows and rows[column].notna().all()
    ]
    return pd.DataFrame(table).fillna("")


def _costs(results: pd.DataFrame) -> Figure:
    figure = Figure((9, 3.8), layout="constrained")
    labels = {"time_per_point": "time per point, over that at width 16", "parameters": "weights"}
    for ax, (cost, label) in zip(figure.subplots(1, 2, sharey=True), labels.items(), strict=True):
        for colour, model in enumerate(NETWORKS):
            own = (
                results[results.model == model].groupby("view")[[cost, "error"]].agg(geometric_mean)
            )
            if len(own):
                own = own.sort_values(cost)
                style = {"color": f"C{colour}", "linewidth": 3 if model == OURS else 1}
                ax.loglog(own[cost], own.error, "o-", label=model, **style)
        ax.set_xlabel(label)
        ax.grid(alpha=0.3)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter("")
    figure.supylabel("test error, %", fontsize=10)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center")
    return figure


def error_maps(out: Path, problem: Problem, view: str) -> Figure:
    """The first quantity of the pictured snapshots, and the errors on one colour scale."""
    paths = {model: picture_path(out, problem.name, view, model) for model in NETWORKS}
    gaps = {
        model: 100 * read_arrays(path, "delete it")[path.stem]
        for model, path in paths.items()
        if path.exists()
    }
    figure = Figure((1 + 2 * (1 + len(gaps)), 2.4), layout="constrained")
    first, *others = figure.subplots(1, 1 + len(gaps), squeeze=False)[0]
    truth = problem.values[problem.pictured, :, 0]
    whole_range = Normalize(np.nanmin(truth), np.nanmax(truth))
    _draw(first, problem, truth, ScalarMappable(whole_range, "viridis"))
    first.set_title(escape.mathtext(problem.name), fontsize=10)
    if gaps:
        limit = np.quantile(np.abs(np.nan_to_num(list(gaps.values()))), 0.995)
        scale = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
        for ax, (model, gap) in zip(others, gaps.items(), strict=True):
            _draw(ax, problem, gap, scale)
            ax.set_title(f"{model}: error", fontsize=10)
        figure.colorbar(scale, ax=others, label="% of the deviation")
    return figure


def _draw(ax: Axes, problem: Problem, values: np.ndarray, scale: ScalarMappable) -> None:
    """Stack the snapshots of a field with one axis. Of any other, draw the first two axes."""
    coordinates = problem.coordinates
    colours: dict[str, Any] = {"norm": scale.norm, "cmap": scale.cmap}
    if coordinates.shape[1] == 1:
        across, up = np.meshgrid(coordinates[:, 0], np.arange(len(values)))
    else:
        across, up = coordinates[:, 0], coordinates[:, 1]
    dots = pd.DataFrame({"across": across.ravel(), "up": up.ravel(), "value": values.ravel()})
    if dots.across.nunique() * dots.up.nunique() == len(dots.drop_duplicates(["across", "up"])):
        grid = dots.drop_duplicates(["across", "up"]).pivot(index="up", columns="across").value
        ax.pcolormesh(grid.columns, grid.index, grid, **colours)
    else:
        ax.scatter(dots.across, dots.up, 6, dots.value, **colours)
    ax.set(xticks=[], yticks=[])
