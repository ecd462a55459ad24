"""From a user's table and flags to fitted features, targets and a split."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..errors import InputError
from ..tables import find_column, parse_numbers, read_table
from .columns import Feature, Kind, center_and_scale, fit_features, kind_of, labels, parse
from .preprocessing import Preprocessing, join_context
from .settings import Options
from .splits import Split, group_split, random_split, time_split

MIN_ROWS = 50
MAX_ENCODED_CELLS = 250_000_000
MAX_CLASSES = 200
MAX_NUMBERED_CLASSES = 10
MIN_ROWS_PER_CODE = 20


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

    @cached_property
    def inputs(self) -> list[np.ndarray]:
        """A network's x and context for every row."""
        return self.preprocessing.inputs(self.table)

    def scores(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return each row's share of the metric: 100 or 0 for accuracy, or the absolute error."""
        if self.metric == "accuracy":
            return np.where(np.isnan(predictions), np.nan, 100.0 * (predictions == self.y[rows]))
        return np.abs(predictions - self.y[rows])


def load(options: Options) -> Problem:
    """Read the tables, split the rows, and fit all preprocessing to the training rows."""
    table, joined, notes = _read(options)
    method, split_column = options.split
    target = find_column(options.target, table)
    split_column = split_column and find_column(split_column, table)
    context, ignore, categorical, keys = (
        list(dict.fromkeys(find_column(name, table) for name in names))
        for names in (options.context, options.ignore, options.categorical, options.on)
    )
    for name in (target, *context):
        if name in ignore:
            raise InputError(f"column {name!r} is in --ignore, but also the target or context")
    if target in (*context, *joined, *keys, split_column):
        raise InputError(f"the target {target!r} cannot also be context, a key or the --split")

    for name in filter(None, (target, split_column)):
        if missing := int(table[name].isna().sum()):
            notes.append(f"Left out {missing:,} row(s) with no value for {name!r}.")
            table = table[table[name].notna()]
    if len(table) < MIN_ROWS:
        raise InputError(
            f"only {len(table)} row(s) have a value for {target!r}"
            f"{f' and {split_column!r}' if split_column else ''}; at least {MIN_ROWS} are needed"
        )
    if method == "random":
        split = random_split(len(table), options.seed)
    elif method == "group":
        split = group_split(table[split_column], options.seed)
    else:
        split = time_split(table[split_column])

    unused = _unused_columns(table, context, keys, split_column if method == "group" else "")
    context += [name for name in joined if name not in context]
    features: dict[str, list[Feature]] = {}
    for name in table.columns.drop([target, *ignore]):
        if name not in unused:
            kind: Kind = "category" if name in categorical else kind_of(table[name])
            table = table.assign(**{name: parse(table[name], kind)})
            cells = table[name].iloc[split.train]
            features[name] = fit_features(cells, kind)
            if name in context and name not in joined and method != "group" and _are_codes(cells):
                features[name] += fit_features(cells, "category") if kind == "number" else []
        if not features.get(name):
            reason = unused.get(
                name, "its training values are all alike, or words that never recur"
            )
            notes.append(f"Did not use {name!r}: {reason}.")

    metric = options.metric or ("accuracy" if target in categorical else _metric(table[target]))
    y, classes, center, scale = _target(table[target], split, metric)
    preprocessing = Preprocessing(
        x=[feature for name in features if name not in context for feature in features[name]],
        context=[feature for name in features if name in context for feature in features[name]],
        target=target,
        classes=classes,
        center=center,
        scale=scale,
        keys=keys,
    )
    _check_features(preprocessing, len(table), notes)
    if classes and (unseen := int((y < 0).sum())):
        notes.append(
            f"{unseen:,} row(s) have a class that no training row has, and count as wrong."
        )
    return Problem(table, y, split, preprocessing, notes)


def _read(options: Options) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Return the table with its context table joined, the columns that this added, and notes."""
    if bool(options.context_table) != bool(options.on):
        raise InputError("--context-table and --on go together")
    if not options.context and not options.context_table:
        raise InputError("name the context with --context COLUMNS or --context-table FILE")
    wanted = [options.target, *options.on, *([] if options.context_table else options.context)]
    table = read_table(options.table, columns=wanted, text=options.on)
    notes = list(table.attrs.pop("notes"))
    if not options.context_table:
        return table, [], notes
    lookup = read_table(options.context_table, columns=options.on, text=options.on)
    notes += lookup.attrs.pop("notes")
    if keyless := int(lookup[list(options.on)].isna().any(axis=1).sum()):
        notes.append(f"{options.context_table.name}: left out {keyless:,} row(s) with no key.")
    whole, unmatched = join_context(table, lookup, options.on)
    if unmatched:
        notes.append(f"{unmatched}.")
    return whole, list(whole.columns.drop(table.columns)), notes


def _unused_columns(
    table: pd.DataFrame, context: list[str], keys: list[str], group: str
) -> dict[str, str]:
    """Return the columns that would make the comparison unfair, each with the reason."""
    unused = {}
    for name in table.columns.drop(context):
        if name in keys:
            unused[name] = "as an input, the key would give the context away"
        elif table[name].dtype == "int64" and (np.diff(table[name]) == np.diff(table.index)).all():
            unused[name] = "it only numbers the rows"
    if group:
        unused[group] = "no test row shares its value with a training row"
    return unused


def _are_codes(cells: pd.Series) -> bool:
    """Tell whether whole numbers recur so often that they may be labels, such as store numbers."""
    return (
        pd.api.types.is_numeric_dtype(cells)
        and (cells.dropna() % 1 == 0).all()
        and 2 < cells.nunique() <= len(cells) / MIN_ROWS_PER_CODE
    )


def _metric(cells: pd.Series) -> str:
    if kind_of(cells) != "number":
        return "accuracy"
    values = parse_numbers(cells)
    few = MAX_NUMBERED_CLASSES if (values % 1 == 0).all() else 2
    return "accuracy" if values.nunique() <= few else "mae"


def _target(
    cells: pd.Series, split: Split, metric: str
) -> tuple[np.ndarray, list[str], float, float]:
    """Return the targets, the classes, and the center and scale of a numeric target."""
    values = parse_numbers(cells) if metric == "mae" else labels(cells)
    if values.isna().any():
        raise InputError(f"the target {cells.name!r} has {cells[values.isna()].iloc[0]!r} in it")
    training = values.iloc[split.train]
    if training.nunique() < 2:
        raise InputError(f"the target {cells.name!r} has one value in all training rows")
    if metric == "mae":
        return values.to_numpy(), [], *center_and_scale(training)
    if training.nunique() > MAX_CLASSES:
        raise InputError(
            f"the target {cells.name!r} has {training.nunique():,} classes; "
            f"the limit for accuracy is {MAX_CLASSES}"
        )
    # Predictions use each class's commonest spelling.
    spellings = cells.iloc[split.train].groupby(training).agg(lambda same: same.mode().iloc[0])
    classes = [
        label if isinstance(spelling, float) and spelling.is_integer() else str(spelling)
        for label, spelling in spellings.items()
    ]
    positions = spellings.index.get_indexer(values)
    if (positions[split.validation] < 0).all():
        raise InputError(f"no validation row has a class of {cells.name!r} that training has")
    return positions, classes, 0.0, 1.0


def _check_features(preprocessing: Preprocessing, rows: int, notes: list[str]) -> None:
    reasons = "".join(f" {note}" for note in notes if note.startswith("Did not use"))
    if not preprocessing.context:
        raise InputError(f"no context column is usable.{reasons}")
    if not preprocessing.x:
        raise InputError(f"no input column is left besides the target and the context.{reasons}")
    features = [*preprocessing.x, *preprocessing.context]
    width = sum(feature.width for feature in features)
    if rows * width > MAX_ENCODED_CELLS:
        widest = max(features, key=lambda feature: feature.width)
        raise InputError(
            f"{rows:,} rows of {width:,} encoded columns pass the limit of {MAX_ENCODED_CELLS:,} "
            f"cells; use fewer rows, or --ignore columns ({widest.column!r} takes {widest.width:,})"
        )
