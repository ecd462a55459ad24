"""Choose each model's rate, or penalty, and the scale of its context on the validation photos."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...common.harness.runner import Run
from .settings import TUNED, Recipe, Setting

STEP = 4
# The scale comes last, since it matters less.
SEARCHED = ("inverse_penalty", "learning_rate", "context_scale")

Values = dict[str, float | None]


class Shape(NamedTuple):
    """A model, width and depth. Each is tuned separately, since the best rate depends on it."""

    model: str
    embedding: int
    hidden: int

    @classmethod
    def of(cls, model: str, settings: Mapping[str, Any]) -> "Shape":
        hidden = 0 if model == "logistic" else int(settings["hidden"])
        return cls(model, int(settings["embedding"]), hidden)


def recorded(results: pd.DataFrame) -> dict[Shape, Values]:
    """Return the values of the shapes that have results, which further runs must share."""
    return {
        Shape.of(row["model"], row): {
            name: None if pd.isna(row[name]) else float(row[name]) for name in TUNED
        }
        for row in results.to_dict("records")
    }


def tune(
    shapes: Iterable[Shape], recipe: Recipe, validate: Callable[[Sequence[Run]], pd.DataFrame]
) -> dict[Shape, Values]:
    """Multiply or divide one value after the other by `STEP`, while the accuracy rises.

    `validate` measures runs, which have the recipe's rank and the first seed, and returns rows.
    """
    best = {shape: recipe.start(shape.model) for shape in shapes}
    accuracies: dict[str, float] = {}

    def run(shape: Shape, values: Values) -> Run:
        setting = Setting(shape.embedding, shape.hidden, recipe.rank_factor)
        return Run({**setting.for_model(shape.model), **values}, shape.model, 0)

    def step(name: str) -> dict[Shape, Values]:
        near = {shape: _around(values, name, shape.model) for shape, values in best.items()}
        trials = [run(shape, values) for shape in near for values in near[shape]]
        if untried := [trial for trial in trials if str(trial) not in accuracies]:
            rows = validate(untried)
            accuracies.update({str(trial): _accuracy(trial, rows) for trial in untried})
        return {
            shape: max(near[shape], key=lambda values: accuracies[str(run(shape, values))])
            for shape in near
        }

    for name in SEARCHED if recipe.tunes else ():
        while (better := step(name)) != best:
            best = better
    return best


def _around(values: Values, name: str, model: str) -> list[Values]:
    """Return the values and their two neighbours. The values come first, to win a tie."""
    value = values[name]
    if value is None or (name, model) == ("context_scale", "x"):
        return [values]
    return [values, {**values, name: value / STEP}, {**values, name: value * STEP}]


def _accuracy(trial: Run, rows: pd.DataFrame) -> float:
    """Find the trial's row, whose numbers may have been rounded in being read."""
    numbers = pd.Series(trial.settings).dropna().astype(float)
    same = np.isclose(rows[numbers.index].astype(float), numbers, atol=0).all(axis=1)
    return rows.accuracy[same & (rows.model == trial.model)].fillna(0).iloc[0]
