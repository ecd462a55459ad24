"""A table per suite, and the plot of accuracy against time."""

from pathlib import Path

import keras
import pandas as pd
from matplotlib.figure import Figure

from ..reports.intervals import Interval
from ..reports.report import Report

FIXED_COLUMNS = {"suite", "case", "model", "seed", "backend", "device", "ms", "weights", "peak_mb"}


def write(results: pd.DataFrame, folder: Path) -> None:
    report = Report("Benchmark", folder)
    report.text(
        f"Device: {'; '.join(results.device.unique())}. Keras {keras.__version__}. A ratio is to "
        "the first row of its case, with the lowest and highest of the repeats in brackets."
    )
    for (suite, backend), rows in results.groupby(["suite", "backend"], sort=False):
        if suite == "tables":
            _error_tables(report, rows, backend)
        else:
            report.table(f"{suite} ({backend})", _table(rows.dropna(axis=1, how="all")))
        if suite == "tradeoff":
            report.figure(f"tradeoff-{backend}", _tradeoff_plot(rows), "Accuracy against time")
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
    patterns |= {
        name: "{:.3g}"
        for name in rows
        if name not in FIXED_COLUMNS and not name.startswith("ratio")
    }
    return pd.DataFrame(
        table | {name: shown(name, patterns[name]) for name in patterns if name in rows}
    )


def _error_tables(report: Report, rows: pd.DataFrame, backend: str) -> None:
    regime, table = (rows.case.str.partition(": ")[part] for part in (0, 2))
    ratios = rows[["error_ratio", "error_low", "error_high"]].assign(n=rows.diverged.astype(int))
    cells = pd.Series([Interval(*row).format(2) for row in ratios.itertuples(False)], rows.index)
    for name, own in rows.assign(table=table, cell=cells).groupby(regime, sort=False):
        shown = own.pivot_table("cell", "model", "table", aggfunc="first", sort=False)
        heading = f"tables ({backend}), {name}: test error over concat's, with 95% intervals"
        report.table(heading, shown.reset_index())


def _tradeoff_plot(rows: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    ax = figure.subplots()
    for name, own in rows.groupby("model", sort=False):
        ax.errorbar(own.ms / 1000, own.accuracy, own.deviation, marker="o", capsize=2, label=name)
    ax.set(xscale="log", xlabel="seconds of training", ylabel="test accuracy (%)")
    ax.legend()
    return figure
