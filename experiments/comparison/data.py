"""From a user's table and flags to fitted features, targets and a split."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dynamic_kernels.sklearn.features import Feature, center_and_scale, fit_features
from dynamic_kernels.sklearn.times import zone_of

from ..common.errors import InputError
from ..common.tables.cells import MISSING
from .labels import label, labels
from .preprocessing import Preprocessing
from .reading import Reading
from .splits import Split, group_split, random_split, time_split

MAX_ENCODED_CELLS = 250_000_000
MAX_CLASSES = 200
MAX_NUMBERED_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Problem:
    """`y` holds the target's values, or positions in `preprocessing.classes`."""

    table: pd.DataFrame
    y: np.ndarray
    split: Split
    preprocessing: Preprocessing
    notes: list[str]

    @property
    def metric(self) -> str:
        return "accuracy" if self.preprocessing.classes else "mae"

    def scores(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return each row's share of the metric: 100 or 0 for accuracy, or the absolute error."""
        if self.metric == "accuracy":
            return np.where(np.isnan(predictions), np.nan, 100.0 * (predictions == self.y[rows]))
        return np.abs(predictions - self.y[rows])


def problem_of(reading: Reading) -> Problem:
    """Split the rows, and fit all preprocessing to the training rows."""
    options, table, notes = reading.options, reading.table, reading.notes
    method, split_column = options.split
    if method == "random":
        split = random_split(len(table), options.seed)
    elif method == "group":
        split = group_split(reading.order, options.seed)
    else:
        split = time_split(reading.order)

    y, classes, center, scale = _target(reading, split)
    context = {*options.context, *reading.joined}
    names = table.columns.drop([options.target, *options.ignore], errors="ignore")
    unfair = {name: _why_unfair(name, reading) for name in names}
    kinds = {name: reading.schema[name].kind for name in names if not unfair[name]}
    training = table.iloc[split.train].copy()
    for name in (name for name in kinds if kinds[name] == "category"):
        training[name] = labels(training[name])
    # Under a group split no test row would have a known id.
    ids = set() if method == "group" else {*options.context} - {*reading.joined, *options.numeric}
    usual = y == np.bincount(y[split.train]).argmax() if classes else y
    features = fit_features(training, kinds, usual[split.train], ids, MISSING)
    # The held-out rows may lie in another season or zone, which tells nothing of the target.
    features = [replace(f, zone=zone_of(table[f.column])) if f.part else f for f in features]
    for name in names:
        found = [feature for feature in features if feature.column == name]
        if not found:
            reason = unfair[name] or "its training values are all alike, or labels that never recur"
            notes.append(f"Did not use {name!r}: {reason}.")
        notes += [note for feature in found for note in _unseen_label_notes(feature, table, split)]

    preprocessing = Preprocessing(
        x=[feature for feature in features if feature.column not in context],
        context=[feature for feature in features if feature.column in context],
        target=options.target,
        classes=classes,
        center=center,
        scale=scale,
        keys=list(options.on),
        schema=reading.schema,
        missing=list(options.missing),
        encoding=options.encoding or "UTF-8",
    )
    _check_features(preprocessing, len(table), notes)
    if classes and (unseen := int((y < 0).sum())):
        notes.append(
            f"{unseen:,} row(s) have a class that no training row has, and count as wrong."
        )
    return Problem(table, y, split, preprocessing, notes)


def _why_unfair(name: str, reading: Reading) -> str:
    """Say why a column would make the comparison unfair, if it would."""
    options, cells = reading.options, reading.table[name]
    if options.split == ("group", name):
        return "no test row shares its value with a training row"
    if name in options.context:
        return ""
    if name in options.on:
        return "as an input, the key would give the context away"
    counts = cells.dtype == float and (np.diff(cells.to_numpy()) == np.diff(cells.index)).all()
    return "it only numbers the rows" if counts and cells.iloc[0] % 1 == 0 else ""


def _unseen_label_notes(feature: Feature, table: pd.DataFrame, split: Split) -> list[str]:
    """Return a note on the held-out rows whose label training never saw, if there are any."""
    if feature.part or feature.ordered or not feature.categories:
        return []
    held_out = table[feature.column].iloc[np.concatenate([split.validation, split.test])]
    unseen = ~labels(held_out).isin(feature.categories)
    note = (
        f"In {feature.column!r}, {unseen.sum():,} validation and test row(s) ({unseen.mean():.1%}) "
        "have a label that training never saw."
    )
    return [note] if unseen.any() else []


def _metric(reading: Reading) -> str:
    if reading.schema[reading.options.target].kind != "number":
        return "accuracy"
    values = reading.table[reading.options.target]
    few = MAX_NUMBERED_CLASSES if (values % 1 == 0).all() else 2
    return "accuracy" if values.nunique() <= few else "mae"


def _target(reading: Reading, split: Split) -> tuple[np.ndarray, list[str], float, float]:
    """Return the targets, the classes, and the center and scale of a numeric target."""
    cells, metric = reading.written_target, reading.options.metric or _metric(reading)
    values = reading.table[cells.name]
    if metric == "accuracy":
        # Classes stay as written, but 1.0 is only how a data frame with gaps writes 1.
        cells = cells.astype(str)
        cells = cells.str.removesuffix(".0") if values.dtype == float else cells
        values = labels(cells)
    training = values.iloc[split.train]
    if training.nunique() < 2:
        raise InputError(f"the target {cells.name!r} has one value in all training rows")
    if metric == "mae":
        return values.to_numpy(), [], *center_and_scale(training.to_numpy())
    if training.nunique() > MAX_CLASSES:
        raise InputError(
            f"the target {cells.name!r} has {training.nunique():,} classes; "
            f"the limit for accuracy is {MAX_CLASSES}"
        )
    # Predictions use each class's commonest spelling.
    spellings = cells.iloc[split.train].groupby(training).agg(lambda same: same.mode().iloc[0])
    classes = list(spellings)
    for name in (name for name in classes if label(name) in MISSING):
        reading.notes.append(f"{name!r} is a class. If it means no value, name it in --missing.")
    positions = spellings.index.get_indexer(values)
    if (positions[split.validation] < 0).all():
        raise InputError(f"no validation row has a class of {cells.name!r} that training has")
    return positions, classes, 0.0, 1.0


def _check_features(preprocessing: Preprocessing, rows: int, notes: list[str]) -> None:
    reasons = "".join(f" {note}" for note in notes if note.startswith(("Did not use", "Read")))
    if not preprocessing.context:
        raise InputError(f"no context column is usable.{reasons}")
    if not preprocessing.x:
        raise InputError(f"no input column is left besides the target and the context.{reasons}")
    columns = sum(feature.width for feature in (*preprocessing.x, *preprocessing.context))
    if rows * columns > MAX_ENCODED_CELLS:
        raise InputError(
            f"{rows:,} rows of {columns:,} inputs pass the limit of {MAX_ENCODED_CELLS:,} cells; "
            "use fewer rows, or --ignore columns"
        )
