"""Tables and plots from a frame of results."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from . import escape
from .intervals import paired_interval

Setting = tuple[Any, ...]
# Published figures: the values of the settings, then the model.
PaperFigures = Mapping[Setting, Mapping[str, float]]


def mean_sd(values: Any, digits: int = 1, scale: float = 1) -> str:
    """Return `mean ± sd`, or the one value. Runs that diverged are counted, not hidden."""
    sample = np.asarray(values, float) * scale
    finite = sample[np.isfinite(sample)]
    if not len(finite):
        return "diverged"
    text = f"{finite.mean():.{digits}f}"
    if len(finite) > 1:
        text += f" ± {finite.std(ddof=1):.{digits}f}"
    return text if len(finite) == len(sample) else f"{text} ({len(sample) - len(finite)} diverged)"


def by_setting(
    results: pd.DataFrame, settings: Sequence[str]
) -> Iterator[tuple[Setting, pd.DataFrame]]:
    """Yield each combination of settings, in order, with its rows. A blank setting is None."""
    if not settings:
        yield (), results
        return
    for values, rows in results.groupby(list(settings), dropna=False):
        yield tuple(None if pd.isna(value) else value for value in values), rows


def metric_table(
    results: pd.DataFrame,
    metric: str,
    settings: Sequence[str],
    models: Sequence[str],
    *,
    paper: PaperFigures | None = None,
    nearest: Callable[[Setting], Setting] = tuple,
    digits: int = 1,
    scale: float = 1,
    spread: bool = True,
) -> pd.DataFrame:
    """Return a row per setting and a column per model that was run, with the paper's row below.

    `nearest` gives the paper's setting for one of ours, where the two differ.
    """
    present = [model for model in models if model in set(results.model)]

    def row(values: Setting, source: str, cells: Mapping[str, str]) -> dict[str, str]:
        return {**dict(zip(settings, map(label, values), strict=True)), "source": source, **cells}

    table = []
    for values, rows in by_setting(results, settings):
        ours = {
            model: mean_sd(runs[metric] if spread else [runs[metric].mean()], digits, scale)
            for model, runs in rows.groupby("model")
        }
        table.append(row(values, "ours", ours))
        figures = (paper or {}).get(nearest(values), {})
        if theirs := {name: f"{figures[name]:.{digits}f}" for name in present if name in figures}:
            table.append(row(nearest(values), "paper", theirs))
    columns = [*settings, *(["source"] if paper else []), *present]
    return pd.DataFrame(table, columns=columns).fillna("")


def paired_table(
    results: pd.DataFrame,
    metric: str,
    settings: Sequence[str],
    models: Sequence[str],
    others: Sequence[str],
    *,
    higher_is_better: bool,
    digits: int = 2,
    scale: float = 1,
) -> pd.DataFrame:
    """Compare each of `models` with each of `others`, seed by seed, in every setting."""
    table = []
    for values, rows in by_setting(results, settings):
        for model, other in itertools.product(models, others):
            if not {model, other} <= set(rows.model):
                continue
            gap = paired_interval(rows, metric, model, other)
            if gap.diverged:
                verdict = "none, as a run diverged"
            elif not gap.has_ends:
                verdict = "too few different results to tell"
            elif gap.within_noise:
                verdict = "within noise"
            else:
                verdict = f"{model if (gap.mean > 0) == higher_is_better else other} is better"
            line = dict(zip(settings, map(label, values), strict=True))
            line["pair"] = f"{model} - {other}"
            line["difference (95% interval)"] = gap.format(digits, scale, "+")
            table.append(line | {"verdict": verdict})
    return pd.DataFrame(table)


def metric_plot(
    results: pd.DataFrame,
    metric: str,
    settings: Sequence[str],
    models: Sequence[str],
    *,
    paper: PaperFigures | None = None,
    scale: float = 1,
    axis_label: str | None = None,
) -> Figure:
    """Plot a panel per setting: each model's mean ± sd, and the paper's figure as a cross."""
    panels = list(by_setting(results, settings))
    present = [model for model in models if model in set(results.model)]
    figure, axes = panel_grid(len(panels), 3, (3.2, 0.9 + 0.25 * len(present)), sharey=True)
    for ax, (values, rows) in zip(axes, panels, strict=True):
        scores = (rows[metric].astype(float) * scale).groupby(rows.model)
        mean, sd = scores.mean().reindex(present), scores.std().reindex(present).fillna(0)
        places = range(len(present))
        ax.errorbar(mean, places, xerr=sd, fmt="o", markersize=4, label="ours, mean ± sd")
        if paper:
            theirs = [paper.get(values, {}).get(model, math.nan) for model in present]
            ax.plot(theirs, places, "x", color="tab:red", label="paper")
        ax.set_yticks(places, map(escape.mathtext, present))
        ax.set_ylim(len(present) - 0.5, -0.5)
        title = (f"{s} {label(v)}" for s, v in zip(settings, values, strict=True) if v is not None)
        ax.set_title(escape.mathtext(", ".join(title)), fontsize=10)
        ax.grid(alpha=0.3)
    figure.supxlabel(escape.mathtext(axis_label or metric), fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def panel_grid(
    count: int, per_row: int, size: tuple[float, float], **sharing: Any
) -> tuple[Figure, list[Any]]:
    """Return a figure and `count` axes, each about `size` inches."""
    columns, rows = min(count, per_row), math.ceil(count / per_row)
    figure = Figure((1 + size[0] * columns, 0.6 + size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def label(value: Any) -> str:
    """Return a setting's value as a table shows it."""
    if value is None:
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)
