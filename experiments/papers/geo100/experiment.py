"""The grid of the three studies."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ...common.harness.runner import Run, run_grid
from . import report
from .data import Dataset
from .scoring import Scorer
from .settings import MODELS, PAPER_DEPTHS, PAPER_RANK_FACTORS, RECIPES, Options, Recipe, Setting
from .tuning import Shape, recorded, tune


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
    conditions = {"backbone": options.backbone, "data": data.fingerprint, **recipe.fixed()}
    scorer = Scorer(data, recipe)

    def measure(run: Run) -> dict[str, float | None]:
        tuned = best[Shape.of(run.model, run.settings)]
        return {**scorer.score(run, tuned, validation=False), **tuned}

    def validate(trials: Sequence[Run]) -> pd.DataFrame:
        return run_grid(
            replace(options, out=options.out / "tuning"),
            trials,
            lambda run: scorer.score(run, run.settings, validation=True),
            conditions,
        )

    # A grid with no runs reads the folder, and refuses a wrong one before tuning writes to it.
    best = recorded(run_grid(options, [], measure, conditions))
    shapes = dict.fromkeys(Shape.of(run.model, run.settings) for run in runs)
    best |= tune([shape for shape in shapes if shape not in best], recipe, validate)
    report.write(options, recipe, run_grid(options, runs, measure, conditions), data)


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
