"""The grid of the three studies, and the tuning that comes before it."""

import argparse
import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ..arguments import DYNAMIC_NETWORKS, output_folder
from ..runner import Run, grid, run_grid
from .recipes import PAPER_DEPTHS, PAPER_RANK_FACTORS, Recipe
from .scoring import Scorer

TUNED = ("context_scale", "learning_rate", "inverse_penalty")


class Setting(NamedTuple):
    embedding: int
    hidden: int
    rank_factor: float

    def for_model(self, model: str) -> dict[str, Any]:
        """Return the setting with None for whatever the model does not have."""
        return {
            "embedding": self.embedding,
            "hidden": None if model == "logistic" else self.hidden,
            "rank_factor": self.rank_factor if model in DYNAMIC_NETWORKS else None,
        }


class Shape(NamedTuple):
    """What is tuned on its own. A rate that suits one layer can ruin a deeper network."""

    model: str
    embedding: int
    hidden: int

    @classmethod
    def of(cls, model: str, settings: Mapping[Any, Any]) -> "Shape":
        hidden = 0 if model == "logistic" else int(settings["hidden"])
        return cls(model, int(settings["embedding"]), hidden)


def settings(args: argparse.Namespace, recipe: Recipe, widths: Sequence[int]) -> list[Setting]:
    """Return the three studies or, if flags name settings, each combination of those."""
    widest = max(widths)
    if args.embedding or args.hidden or args.rank_factor or args.quick:
        return [
            Setting(embedding, hidden, rank_factor)
            for embedding in args.embedding or [widest]
            for hidden in args.hidden or [1]
            for rank_factor in args.rank_factor or [recipe.rank_factor]
        ]
    return [
        *(Setting(width, 1, recipe.embedding_rank_factor) for width in widths),
        *(Setting(widest, 1, factor) for factor in PAPER_RANK_FACTORS),
        *(Setting(widest, depth, recipe.rank_factor) for depth in PAPER_DEPTHS),
    ]


def runs(chosen: Sequence[Setting], models: Sequence[str], seeds: Sequence[int]) -> list[Run]:
    """Return each run once, however many settings and studies share it."""
    every = [Run(s.for_model(m), m, seed) for s in chosen for m in models for seed in seeds]
    return list({str(run): run for run in every}.values())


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


def tune_and_test(
    args: argparse.Namespace,
    planned: Sequence[Run],
    scorer: Scorer,
    recipe: Recipe,
    options: Mapping[str, Any],
) -> pd.DataFrame:
    """Tune each model on the validation photos, then score the runs on the test photos."""

    def measure(run: Run) -> dict[str, Any]:
        tuned = best[Shape.of(run.model, run.settings)]
        return {**scorer.score(run, tuned, validation=False), **tuned}

    run_grid(args, [], measure, options)  # refuses an unfit folder before tuning writes into it
    best = _tune(args, planned, scorer, recipe, options)
    return run_grid(args, planned, measure, options)


def _tune(
    args: argparse.Namespace,
    planned: Sequence[Run],
    scorer: Scorer,
    recipe: Recipe,
    options: Mapping[str, Any],
) -> dict[Shape, dict[str, Any]]:
    """Return each shape's best values on the validation photos."""
    shapes = dict.fromkeys(Shape.of(run.model, run.settings) for run in planned)
    trials = {shape: candidates(recipe, shape) for shape in shapes}
    best = {shape: trials[shape][0].settings for shape in shapes}
    if contested := [run for found in trials.values() if len(found) > 1 for run in found]:
        tuning_args = copy.copy(args)
        tuning_args.out = output_folder(args) / "tuning"
        results = run_grid(
            tuning_args,
            contested,
            lambda run: scorer.score(run, run.settings, validation=True),
            options,
        )
        ranked = results.sort_values("accuracy", kind="stable", na_position="first")
        best |= {Shape.of(row["model"], row): row for row in ranked.to_dict("records")}
    return {
        shape: {name: None if pd.isna(row[name]) else float(row[name]) for name in TUNED}
        for shape, row in best.items()
    }
