"""The grid of the three studies, and the tuning that comes before it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import pandas as pd

from ...common.harness.runner import Run, grid, run_grid
from . import report
from .data import Dataset
from .scoring import Scorer
from .settings import (
    MODELS,
    PAPER_DEPTHS,
    PAPER_RANK_FACTORS,
    RECIPES,
    TUNED,
    Options,
    Recipe,
    Setting,
)


def run(options: Options, data: Dataset) -> None:
    """Tune each model on the validation photos, then score the runs on the test photos."""
    recipe = RECIPES[options.recipe].quick() if options.quick else RECIPES[options.recipe]
    recipe = replace(recipe, epochs=options.epochs or recipe.epochs)
    every = [
        Run(setting.for_model(model), model, seed)
        for setting in settings(options, recipe, list(data.vectors))
        for model in options.models or MODELS
        for seed in options.seeds
    ]
    # Settings and studies share runs.
    runs = list({str(run): run for run in every}.values())
    conditions = {"backbone": options.backbone, "data": data.fingerprint, **asdict(recipe)}
    scorer = Scorer(data, recipe)

    def measure(run: Run) -> dict[str, float | None]:
        tuned = best[Shape.of(run.model, run.settings)]
        return {**scorer.score(run, tuned, validation=False), **tuned}

    # This refuses an unfit folder before tuning writes to it.
    run_grid(options, [], measure, conditions)
    best = _tune(options, runs, scorer, recipe, conditions)
    report.write(options, recipe, run_grid(options, runs, measure, conditions), data)


class Shape(NamedTuple):
    """What is tuned on its own. A rate that suits one layer can ruin a deeper network."""

    model: str
    embedding: int
    hidden: int

    @classmethod
    def of(cls, model: str, settings: Mapping[str, float]) -> "Shape":
        hidden = 0 if model == "logistic" else int(settings["hidden"])
        return cls(model, int(settings["embedding"]), hidden)


def settings(options: Options, recipe: Recipe, widths: Sequence[int]) -> list[Setting]:
    """Return the three studies or, if flags name settings, each combination of those."""
    widest = max(widths)
    if options.embedding or options.hidden or options.rank_factor or options.quick:
        return [
            Setting(embedding, hidden, rank_factor)
            for embedding in options.embedding or [widest]
            for hidden in options.hidden or [1]
            for rank_factor in options.rank_factor or [recipe.rank_factor]
        ]
    return [
        *(Setting(width, 1, recipe.embedding_rank_factor) for width in widths),
        *(Setting(widest, 1, factor) for factor in PAPER_RANK_FACTORS),
        *(Setting(widest, depth, recipe.rank_factor) for depth in PAPER_DEPTHS),
    ]


def candidates(recipe: Recipe, shape: Shape) -> list[Run]:
    """Return the shape's tuning runs, which have the recipe's rank and the first seed."""
    model, is_linear = shape.model, shape.model == "logistic"
    fixed = Setting(shape.embedding, shape.hidden, recipe.rank_factor).for_model(model)
    scales = recipe.logistic_context_scales if is_linear else recipe.context_scales
    return grid(
        [model],
        [0],
        **{name: [value] for name, value in fixed.items()},
        # The scale of a context cannot matter to a network that has none.
        context_scale=scales[:1] if model == "x" else scales,
        learning_rate=[None] if is_linear else recipe.learning_rates,
        inverse_penalty=recipe.inverse_penalties if is_linear else [None],
    )


def _tune(
    options: Options,
    planned: Sequence[Run],
    scorer: Scorer,
    recipe: Recipe,
    conditions: Mapping[str, object],
) -> dict[Shape, dict[str, float | None]]:
    """Return each shape's best values on the validation photos."""
    shapes = dict.fromkeys(Shape.of(run.model, run.settings) for run in planned)
    trials = {shape: candidates(recipe, shape) for shape in shapes}
    best = {shape: trials[shape][0].settings for shape in shapes}
    if contested := [run for found in trials.values() if len(found) > 1 for run in found]:
        results = run_grid(
            replace(options, out=options.out / "tuning"),
            contested,
            lambda run: scorer.score(run, run.settings, validation=True),
            conditions,
        )
        ranked = results.sort_values("accuracy", kind="stable", na_position="first")
        best |= {Shape.of(row["model"], row): row for row in ranked.to_dict("records")}
    return {
        shape: {name: None if pd.isna(row[name]) else float(row[name]) for name in TUNED}
        for shape, row in best.items()
    }
