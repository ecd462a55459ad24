"""The report: errors and their ratios, the width and the time to match, and the searches."""

import math
from importlib.util import find_spec

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...common.reports.report import Report
from ...common.reports.summary import panel_grid
from ..ratios import geometric_mean, with_range
from .search import FINAL, SEARCH, standing, validation_error
from .settings import ADAM, CHECKPOINTS, CONCAT, MODELS, OURS, REAL, RIVALS, SIMULATED, Options

CASE = ["dataset", "units"]
ENTRY = [*CASE, "model"]
ERRORS = {"seen": "test_seen", "unseen": "test_unseen"}
CURVE = [f"checkpoint_{n + 1}" for n in range(CHECKPOINTS)]
BEST = "the best rival"
# The second row is the layer's own gain, and the third the optimizer's.
PAIRS = (
    (OURS, BEST),
    (OURS, CONCAT),
    (CONCAT, CONCAT + ADAM),
    (OURS, CONCAT + ADAM),
    (OURS + ADAM, CONCAT + ADAM),
)


def write(options: Options, results: pd.DataFrame) -> None:
    page = Report("Small recurrent models of devices with knobs", options.out)
    page.provenance(results)
    page.text(
        "An error is the squared error in percent of the target's energy, on audio that training "
        "did not have, at settings that it had (seen) or lacked (unseen). Means are geometric. "
        "Brackets give the lowest and highest seed."
    )
    # Columns of whole numbers come as pandas' own type, which NumPy's functions do not take.
    results = results.astype({"units": int}).sort_values(CASE, kind="stable")
    final = results[results.stage == FINAL]
    # An entry's runs of one length do the same work, so one that was held up need not count.
    final = final.assign(seconds=final.groupby([*ENTRY, "steps"]).seconds.transform("median"))
    final = standing(final).fillna(dict.fromkeys([*ERRORS.values(), *CURVE], np.inf))
    for kind, names in (("Real devices", REAL), ("The simulated circuit", [SIMULATED])):
        if len(rows := final[final.dataset.isin(names)]):
            page.table(f"{kind}: errors", _errors(rows))
            page.table(f"{kind}: ratios of errors", ratios(rows))
    page.table("The concatenation that matches ours at seen settings", _matches(final))
    page.table(f"Seconds of training to the last error of {CONCAT + ADAM}", times_to_error(final))
    page.table("The searches", _searches(results), show=False)
    for name, rows in final.groupby("dataset"):
        page.figure(f"errors-{name}", _dots(rows), f"{name}: each seed's test error")
    page.figure("training", _curves(final), "Validation error against the time of training")
    page.write()


def _errors(final: pd.DataFrame) -> pd.DataFrame:
    lines = [
        {"dataset": name, "units": units, "settings": settings}
        | {model: with_range(own[column], ".3g") for model, own in rows.groupby("model")}
        for (name, units), rows in final.groupby(CASE)
        for settings, column in ERRORS.items()
    ]
    table = pd.DataFrame(lines).fillna("")
    return table[[*CASE, "settings", *(model for model in MODELS if model in table)]]


def ratios(final: pd.DataFrame) -> pd.DataFrame:
    """The best rival is the one with the lowest mean in that very cell."""
    lines = []
    for (name, units), rows in final.groupby(CASE):
        for settings, column in ERRORS.items():
            errors = rows.pivot(index="seed", columns="model", values=column)
            line = {"dataset": name, "units": units, "settings": settings}
            if rivals := [model for model in RIVALS if model in errors]:
                line[BEST] = min(rivals, key=lambda rival: geometric_mean(errors[rival].dropna()))
                errors[BEST] = errors[line[BEST]]
            for pair in (pair for pair in PAIRS if set(pair) <= set(errors)):
                if len(ratio := (errors[pair[0]] / errors[pair[1]]).dropna()):
                    line[" over ".join(pair)] = with_range(ratio, ".2f")
            lines += [line] * (errors.columns.drop(BEST, errors="ignore").size > 1)
    return pd.DataFrame(lines).fillna("")


def matching_width(errors: pd.Series, target: float) -> float:
    """Interpolate, on log scales, the first width that reaches `target`. NaN if none does."""
    reached = np.flatnonzero(errors.to_numpy() <= target)
    if not len(reached):
        return math.nan
    pair = errors.iloc[max(reached[0] - 1, 0) : reached[0] + 1][::-1]
    return float(np.exp(np.interp(np.log(target), np.log(pair), np.log(pair.index.to_numpy()))))


def _matches(final: pd.DataFrame) -> pd.DataFrame:
    lines, means = [], final.groupby(["model", *CASE]).test_seen.agg(geometric_mean)
    for (model, name, units), error in means.items():
        if model == OURS and (CONCAT, name, units) in means and math.isfinite(error):
            rival = means[CONCAT, name]
            width = matching_width(rival[np.isfinite(rival)], error)
            found = math.isfinite(width)
            lines.append((name, units, round(width) if found else max(rival.index), found))
    table = pd.DataFrame(lines, columns=[*CASE, "width", "matches"])
    if lines and find_spec("onnx") and find_spec("onnxruntime"):
        from .latency import nanoseconds_per_sample

        times = nanoseconds_per_sample({*table.units, *table.width})
        ours, theirs = table.units.map(times), table.width.map(times)
        table["our ns a sample"], table["its ns a sample"] = ours.round(), theirs.round()
        table["our time over its"] = (ours / theirs).map("{:.2f}".format)
    return table.assign(matches=table.matches.map({True: "yes", False: "no wider one was run"}))


def _mean_curves(final: pd.DataFrame) -> pd.DataFrame:
    """An entry's error at each checkpoint, and the seconds of a whole run."""
    return final.groupby(ENTRY)[[*CURVE, "seconds"]].agg(geometric_mean)


def times_to_error(final: pd.DataFrame) -> pd.DataFrame:
    """Time each model to the first checkpoint at which its mean error matches the baseline's."""
    curves = _mean_curves(final)
    table: dict[tuple[object, ...], dict[str, object]] = {}
    for (*case, model), curve in curves.iterrows():
        if (*case, CONCAT + ADAM) in curves.index:
            goal = curves.loc[(*case, CONCAT + ADAM), CURVE[-1]]
            reached = np.flatnonzero(curve[CURVE] <= goal)
            seconds = curve.seconds * (reached[0] + 1) / CHECKPOINTS if len(reached) else None
            line = table.setdefault(tuple(case), dict(zip(CASE, case, strict=True)))
            line[model] = "never" if seconds is None else f"{seconds:.0f}"
    return pd.DataFrame(table.values()).fillna("")


def _searches(results: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for entry, rows in results.assign(error=validation_error(results)).groupby(ENTRY):
        tried, final = (rows[rows.stage == stage] for stage in (SEARCH, FINAL))
        if len(tried) and len(final):
            best, last = tried.loc[tried.error.idxmin()], standing(final)
            lines.append(
                dict(zip(ENTRY, entry, strict=True))
                | {"encoder": "yes" if last.encoder.any() else "no", "rate": last.rate.iloc[0]}
                | {"steps": last.steps.iloc[0]}
                | {"rates tried": f"{tried.rate.min():g} to {tried.rate.max():g}"}
                | {"validation error, short run": f"{best.error:.3g}"}
                | {"final runs": with_range(last.error, ".3g")}
                | {"runs that diverged": f"{np.isinf(rows.error).sum()} of {len(rows)}"}
                | {"weights": last.parameters.iloc[0], "seconds": f"{last.seconds.median():.0f}"}
            )
    return pd.DataFrame(lines)


def _dots(final: pd.DataFrame) -> Figure:
    """One device's test errors, with a panel for each width that has the most models."""
    models = [model for model in MODELS if model in set(final.model)]
    counts = final.groupby("units").model.nunique()
    widths = counts.index[counts == counts.max()]
    figure, axes = panel_grid(len(widths), 2, (3.8, 2.4), sharex=True, sharey=True)
    for ax, units in zip(axes, widths, strict=True):
        rows = final[final.units == units]
        for shift, (settings, column) in zip((-0.15, 0.15), ERRORS.items(), strict=True):
            places = rows.model.map(models.index) + shift
            ax.plot(
                rows[column], places, "o", markersize=5, alpha=0.8, label=f"{settings} settings"
            )
        ax.set(title=f"GRU of {units} units", xlabel="test error, % of the signal's energy")
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_yticks(range(len(models)), [name.replace(ADAM, " under Adam") for name in models])
        ax.set_ylim(len(models) - 0.5, -0.5)
        ax.grid(axis="x", alpha=0.3)
    ax.legend(frameon=False)
    return figure


def _curves(final: pd.DataFrame) -> Figure:
    curves = _mean_curves(final)
    # A width with one model is that of a wider concatenation.
    most = curves.groupby(CASE).size().max()
    cases = [(case, rows) for case, rows in curves.groupby(CASE) if len(rows) >= min(most, 2)]
    figure, axes = panel_grid(len(cases), 2, (4.5, 3))
    for ax, ((name, units), rows) in zip(axes, cases, strict=True):
        ax.set(yscale="log", title=f"{name}, {units} units")
        for (*_, model), curve in rows.iterrows():
            seconds = curve.seconds * np.arange(1, CHECKPOINTS + 1) / CHECKPOINTS
            ax.plot(seconds, curve[CURVE], ".-", color=f"C{MODELS.index(model)}", label=model)
        ax.set(xlabel="seconds", ylabel="validation error, %")
        ax.legend(fontsize=8, frameon=False)
    return figure
