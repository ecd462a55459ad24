"""A table per suite, and the plot of accuracy against time."""

from pathlib import Path

import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from ...common.reports.intervals import Interval
from ...common.reports.report import Report

FIXED_COLUMNS = {"suite", "case", "model", "seed", "backend", "device", "ms", "weights", "peak_mb"}


def write(results: pd.DataFrame, folder: Path) -> None:
    report = Report("Benchmark", folder)
    report.text(
        f"Device: {'; '.join(results.device.unique())}. A ratio is to "
        "the first row of its case, with the lowest and highest of the repeats in brackets."
    )
    for (suite, backend), rows in results.groupby(["suite", "backend"], sort=False):
        if suite in ("tables", "estimators"):
            _error_tables(report, rows, f"{suite} ({backend})")
        if suite != "tables":
            report.table(f"{suite} ({backend})", _table(rows.dropna(axis=1, how="all")))
        if not (own := rows[rows.case.str.startswith("frontier")]).empty:
            report.figure(f"frontier-{backend}", _frontier_plot(own), "Accuracy against time")
    report.write()


def _table(rows: pd.DataFrame) -> pd.DataFrame:
    def shown(name: str, pattern: str) -> pd.Series:
        return rows[name].map(lambda value: "" if pd.isna(value) else pattern.format(value))

    ratio = [shown(name, "{:.2f}") for name in ("ratio", "ratio_low", "ratio_high")]
    table = {
        "case": rows.case.mask(rows.case.duplicated(), ""),
        "model": rows.model,
        "ms": shown("ms", "{:.5g}"),
        "ratio": ratio[0] + " (" + ratio[1] + "–" + ratio[2] + ")",
    }
    patterns = {"weights": "{:,.0f}", "peak_mb": "{:.0f}"}
    extras = [name for name in rows if name not in FIXED_COLUMNS and not name.startswith("ratio")]
    patterns |= dict.fromkeys(extras, "{:.3g}")
    table |= {name: shown(name, patterns[name]) for name in patterns if name in rows}
    return pd.DataFrame(table)


def _error_tables(report: Report, rows: pd.DataFrame, title: str) -> None:
    regime, table = (rows.case.str.partition(": ")[part] for part in (0, 2))
    ratios = rows[["error_ratio", "error_low", "error_high"]].assign(n=rows.diverged.astype(int))
    cells = pd.Series([Interval(*row).format(2) for row in ratios.itertuples(False)], rows.index)
    for name, own in rows.assign(table=table, cell=cells).groupby(regime, sort=False):
        shown = own.pivot_table("cell", "model", "table", aggfunc="first", sort=False)
        heading = f"{title}, {name}: test error over {own.model.iloc[0]}'s, with 95% intervals"
        report.table(heading, shown.reset_index())


def _frontier_plot(rows: pd.DataFrame) -> Figure:
    """A curve for each kind of network. A model's name is its kind, its units and its variant."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    rows = rows.join(rows.model.str.extract(r"(?P<kind>\D+) (?P<units>\d+)[^,(]*(?P<note>,[^(]*)?"))
    cases = rows.groupby("case", sort=False)
    axes = figure.subplots(1, len(cases), sharey=True, squeeze=False)[0]
    for ax, (case, own) in zip(axes, cases, strict=True):
        for name, curve in own.groupby(own.kind + own.note.fillna(""), sort=False):
            curve = curve.sort_values("ms")
            times, scores = 1000 * curve.ms, curve.accuracy
            ranges = (scores - curve.accuracy_low).abs(), (curve.accuracy_high - scores).abs()
            ax.errorbar(times, scores, ranges, marker="o", capsize=2, label=name)
            for units, point in zip(curve.units, zip(times, scores, strict=True), strict=True):
                ax.annotate(units, point, (5, -9), textcoords="offset points", fontsize=8)
        ax.set(xscale="log", xlabel="microseconds per call", title=case.removeprefix("frontier, "))
        ax.margins(x=0.1)  # room for the last label
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    axes[0].set_ylabel("test accuracy (%)")
    handles, names = axes[0].get_legend_handles_labels()
    title = "numbers give the units"
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), title=title)
    return figure
