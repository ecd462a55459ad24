"""The report of a comparison: how the table was read, the scores, and the verdict."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..reports import escape
from ..reports.report import Report
from .columns import Feature
from .data import Problem
from .settings import MODEL_FILE, WITHOUT_CONTEXT, Options
from .verdict import Judge, Outcome, best

SPLITS = {
    "random": "at random",
    "time": "by {!r}, with the latest rows for the test",
    "group": "by {!r}, with unseen groups for the test",
}


def write(
    options: Options,
    problem: Problem,
    outcomes: Sequence[Outcome],
    results: pd.DataFrame,
    saved: tuple[str, int] | None,
) -> None:
    fitted, split = problem.preprocessing, problem.split
    method, column = options.split
    judge = Judge(problem.metric, split.clusters)
    label = "accuracy in percent" if fitted.classes else "mean absolute error"
    task = f"{len(fitted.classes)} classes" if fitted.classes else "a number"
    report = Report(
        f"Does context help to predict {fitted.target} in {options.table.name}?", options.out
    )
    report.text(f"Target: {task}, scored by {label} (--metric changes this).")
    report.text(f"Context: {_columns(fitted.context)}.")
    report.text(f"Inputs: {_columns(fitted.x)}.")
    report.text(
        f"Rows: {len(split.train):,} for training, {len(split.validation):,} for validation and "
        f"{len(split.test):,} for the test, split {SPLITS[method].format(column)}."
    )
    for note in problem.notes:
        report.text(note)
    report.provenance(results)

    report.table(label.capitalize(), _score_table(judge, outcomes, results))
    report.figure("scores", _plot(judge, outcomes, f"{fitted.target}: test {label}"), label)
    decimals = judge.score(outcomes[0].test).decimals
    report.text(
        f"Always guessing the {'commonest class' if fitted.classes else 'median'} scores "
        f"{_constant_score(problem):.{decimals}f} on the test rows."
    )
    if saved:
        report.text(f"{MODEL_FILE} is the best network on validation: {saved[0]}, seed {saved[1]}.")
    if results.seed.nunique() == 1:
        report.text("With one seed, the intervals leave out the luck of training: add --runs 3.")
    if sentence := judge.on_dynamic_kernels(outcomes):
        report.text(sentence)
    report.text(f"Verdict. {judge.on_context(outcomes)}")
    report.write()


def _columns(features: Sequence[Feature], most: int = 30) -> str:
    kinds: dict[str, list[str]] = {}
    for feature in features:
        kind = f"{len(feature.categories)} categories" if feature.categories else "number"
        kinds.setdefault(feature.column, []).append("date" if feature.part else kind)
    names = [f"{name} ({' and '.join(dict.fromkeys(found))})" for name, found in kinds.items()]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _score_table(judge: Judge, outcomes: Sequence[Outcome], results: pd.DataFrame) -> pd.DataFrame:
    reference = best(outcomes, WITHOUT_CONTEXT, judge.metric)
    decimals = max(judge.score(outcome.test).decimals for outcome in outcomes)
    parameters = results.groupby("model").first().get("parameters", {})
    rows = []
    for outcome in outcomes:
        weights = parameters.get(outcome.name)
        row = {
            "model": outcome.name,
            "parameters": "" if pd.isna(weights) else f"{weights:,}",
            "validation": f"{outcome.validation:.{decimals}f}",
            "test (95% interval)": judge.score(outcome.test).format(decimals),
        }
        if reference:
            gain = judge.gain(outcome.test, reference.test).format(decimals)
            row[f"gain over {reference.name}"] = "" if outcome is reference else gain
        rows.append(row)
    return pd.DataFrame(rows)


def _constant_score(problem: Problem) -> float:
    known = problem.y[problem.split.train]
    guess = np.bincount(known).argmax() if problem.metric == "accuracy" else np.median(known)
    return problem.scores(np.array(guess), problem.split.test).mean()


def _plot(judge: Judge, outcomes: Sequence[Outcome], label: str) -> Figure:
    figure = Figure((6, 1.2 + 0.28 * len(outcomes)), layout="constrained")
    ax = figure.subplots()
    legend = {}
    for place, outcome in enumerate(outcomes):
        score = judge.score(outcome.test)
        blind = outcome.name in WITHOUT_CONTEXT
        color = "tab:gray" if blind else "tab:blue"
        ax.hlines(place, score.low, score.high, color)
        (dot,) = ax.plot(score.mean, place, "s" if blind else "o", color=color)
        legend["without context" if blind else "with context"] = dot
    ax.set_yticks(range(len(outcomes)), [outcome.name for outcome in outcomes])
    ax.set_ylim(len(outcomes) - 0.5, -0.5)
    ax.set_xlabel(f"{escape.mathtext(label)}, with 95% intervals")
    ax.grid(alpha=0.3)
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=2, frameon=False)
    return figure
