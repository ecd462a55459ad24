"""The report of a comparison: how the table was read, the scores, and the verdict."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..common.reports import escape
from ..common.reports.report import Report
from .data import Problem
from .description import describe
from .settings import MODEL_FILE, WITHOUT_CONTEXT, Options
from .verdict import Judge, Outcome, best


def write(
    options: Options,
    problem: Problem,
    outcomes: Sequence[Outcome],
    results: pd.DataFrame,
    diverged: pd.Series,
    saved: tuple[str, int] | None,
) -> None:
    fitted, split = problem.preprocessing, problem.split
    judge = Judge(problem.metric, split.clusters)
    label = "accuracy in percent" if fitted.classes else "mean absolute error"
    title = f"Does context help to predict {fitted.target} in {options.table.name}?"
    report = Report(title, options.out)
    for line in describe(options, problem):
        report.text(line, show=False)  # The command printed these before it trained.
    for name, count in diverged.items():
        report.text(f"{name} diverged in {count} run(s), which its figures leave out.")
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
        blind = outcome.kind in WITHOUT_CONTEXT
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
