"""Say how a table was read: each column's meaning, the split, and the notes."""

from collections.abc import Mapping, Sequence

from dynamic_kernels.sklearn.features import Feature

from ..common.tables.cells import PIVOT_YEAR
from .data import Problem
from .schema import Column
from .settings import PREPROCESSING_FILE, Options

MAX_LISTED = 30
SPLITS = {
    "random": "at random",
    "time": "by {!r}, with the latest rows for the test",
    "group": "by {!r}, with unseen groups for the test",
}


def describe(options: Options, problem: Problem) -> list[str]:
    fitted, split = problem.preprocessing, problem.split
    method, column = options.split
    if fitted.classes:
        task = f"{len(fitted.classes)} classes, scored by accuracy in percent"
    else:
        task = f"a {_meaning(fitted.schema[fitted.target])}, scored by mean absolute error"
    return [
        f"Target: {task} (--metric changes this).",
        f"Context: {_columns(fitted.context, fitted.schema)}.",
        f"Inputs: {_columns(fitted.x, fitted.schema)}.",
        f"Rows: {len(split.train):,} for training, {len(split.validation):,} for validation and "
        f"{len(split.test):,} for the test, split {SPLITS[method].format(column)}.",
        *problem.notes,
    ]


def _columns(features: Sequence[Feature], schema: Mapping[str, Column]) -> str:
    meanings: dict[str, list[str]] = {}
    for feature in features:
        meaning = _meaning(schema[feature.column])
        if feature.categories and not feature.part:
            meaning = f"{len(feature.categories):,} categories"
        meanings.setdefault(feature.column, []).append(meaning)
    names = [f"{name} ({' and '.join(dict.fromkeys(found))})" for name, found in meanings.items()]
    rest = len(names) - MAX_LISTED
    more = f" and {rest:,} more, which {PREPROCESSING_FILE} lists" if rest > 0 else ""
    return ", ".join(names[:MAX_LISTED]) + more


def _meaning(column: Column) -> str:
    two_digit_years = "%y" in column.date_format or column.first_year != PIVOT_YEAR
    words = [
        column.kind,
        column.unit and f"in {column.unit.rstrip('…')}",
        "with a decimal comma" * (column.decimal == ","),
        column.date_format and f"as {column.date_format}",
        f"from {column.first_year} to {column.first_year + 99}" * two_digit_years,
    ]
    return " ".join(filter(None, words))
