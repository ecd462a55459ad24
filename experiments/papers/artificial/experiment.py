"""Train and score each network on the artificial task."""

import dataclasses
import functools

import keras

import dynamic_kernels as dk

from ...common.harness import models
from ...common.harness.names import NETWORKS
from ...common.harness.runner import Run, grid, reused, run_grid
from ...common.harness.training import Trainer, accuracy
from . import report
from .data import WIDTH, generate, split
from .settings import RECIPES, Options, Recipe


def run(options: Options) -> None:
    """Run the grid that the flags describe, and report it."""
    recipe = RECIPES[options.recipe]
    if options.update is not None:
        recipe = dataclasses.replace(recipe, update=options.update)
    if options.orthogonal is not None:
        recipe = dataclasses.replace(recipe, orthogonal=options.orthogonal)
    schedule = recipe.schedule.lasting(options.epochs)
    runs = grid(
        options.models or NETWORKS,
        options.seeds,
        hidden=options.hidden or ([0] if options.quick else [0, 1]),
        alpha=options.alpha or ([0.0, 1.0] if options.quick else [0.0, 0.5, 1.0]),
    )

    def measure(run: Run) -> dict[str, float]:
        train, test = split(generate(run.settings["alpha"], run.seed), options.validation)
        network = reused(trainer, run.model, run.settings["hidden"], recipe)
        seconds = network.fit([train.x, train.context], train.labels, schedule, run.seed)
        return {
            "accuracy": accuracy(network.predict([test.x, test.context]), test.labels),
            "rule_accuracy": round(100 * (test.rule == test.labels).mean(), 6),
            "parameters": network.parameters,
            "seconds": round(seconds, 3),
        }

    results = run_grid(options, runs, measure, {"training": dataclasses.asdict(recipe)})
    report.write(options, recipe, results)


def trainer(name: str, hidden: int, recipe: Recipe) -> Trainer:
    """Return a compiled network. For weights that are not factors, `SVDAdam` is Adam."""
    shared = {"update": recipe.update, "orthogonal": recipe.orthogonal, "dynamic_bias": False}
    architecture = models.Architecture(
        [WIDTH] * hidden,
        outputs=2,
        dynamic={"rank": recipe.rank, **shared},
        dynamic_output={"rank": recipe.output_rank, **shared},
    )
    return Trainer(
        functools.partial(models.build, name, WIDTH, WIDTH, architecture),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        functools.partial(dk.SVDAdam, retraction=recipe.retraction, nu=recipe.nu),
    )
