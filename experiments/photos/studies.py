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


def candidates(recipe: Recipe, model: str, embedding: int) -> list[Run]:
    """Return the model's tuning runs, which have one hidden layer and the first seed."""
    is_linear = model == "logistic"
    fixed = Setting(embedding, 1, recipe.rank_factor).for_model(model)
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
        tuned = best[run.model, run.settings["embedding"]]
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
) -> dict[tuple[str, int], dict[str, Any]]:
    """Return the best values on the validation photos, by model and embedding."""
    pairs = dict.fromkeys((run.model, run.settings["embedding"]) for run in planned)
    trials = {pair: candidates(recipe, *pair) for pair in pairs}
    best = {pair: trials[pair][0].settings for pair in pairs}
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
        best |= {(row["model"], row["embedding"]): row for row in ranked.to_dict("records")}
    return {
        pair: {name: None if pd.isna(row[name]) else float(row[name]) for name in TUNED}
        for pair, row in best.items()
    }
