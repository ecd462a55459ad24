"""Training the frontier's networks. Each is kept in the results folder, so the suite resumes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import keras
import pandas as pd

from ....common.harness.runner import Run, run_grid
from ....common.harness.training import accuracy
from ...search import best_rate
from ..settings import Options
from . import networks, task
from .networks import Network

RATE, MOST_DOUBLINGS = 0.02, 10


class Recipe(NamedTuple):
    networks: tuple[Network, ...]
    seeds: tuple[int, ...]  # each draws a new task as well as new weights
    training_rows: int
    held_out_rows: int  # for validation, and as many for the test
    epochs: int
    stretches: int
    tunes: bool

    def task(self, seed: int) -> task.Task:
        return task.generate(seed, self.training_rows, self.held_out_rows)


FULL = Recipe(
    networks=(
        *(Network("Dense", units) for units in (64, 128, 256, 512)),
        *(Network("pruned", 512, read) for read in (0.25, 0.5)),
        Network("absolute stop", 256, 0.5),
        *(Network("relu stop", units, 0.25) for units in (256, 512)),
        # A contextual step takes longer, so these get about as much time to train.
        *(Network("Dense", units, longer=4) for units in (128, 256)),
    ),
    seeds=(1, 2, 3),
    training_rows=384_000,
    held_out_rows=8192,
    epochs=8,
    stretches=20,
    tunes=True,
)
QUICK = Recipe(
    networks=(Network("Dense", 16), Network("pruned", 32, 0.5), Network("relu stop", 32, 0.25)),
    seeds=(1,),
    training_rows=1024,
    held_out_rows=256,
    epochs=1,
    stretches=2,
    tunes=False,
)


class Trained(NamedTuple):
    network: Network
    seed: int
    model: keras.Model
    seconds: float


def trained(recipe: Recipe, options: Options) -> Iterator[Trained]:
    """Yield every network for every seed, training those that the folder does not hold."""
    options = replace(options, out=options.out / f"contextual-{keras.backend.backend()}")
    by_name = {str(network): network for network in recipe.networks}

    def weights_file(run: Run) -> str:
        name = "-".join(map(str, (*by_name[run.model], run.settings["rate"], run.seed)))
        return str(options.out / f"{name.replace(' ', '-')}.weights.h5")

    def measure(run: Run) -> dict[str, float]:
        data, start = recipe.task(run.seed), time.process_time()
        keras.utils.set_random_seed(run.seed)
        network, rate = by_name[run.model], run.settings["rate"]
        model = networks.train(network, data.train, recipe.epochs, rate, recipe.stretches)
        seconds = time.process_time() - start
        model.save_weights(weights_file(run))
        scores = networks.runtimes(network, model)["loops"](data.validation.x)
        return {"validation_accuracy": accuracy(scores, data.validation.y), "seconds": seconds}

    def result(run: Run) -> pd.Series:
        conditions = recipe._asdict() | {"networks": None, "seeds": None}
        rows = run_grid(options, [run], measure, conditions)
        return pd.DataFrame([run.identity]).merge(rows).iloc[0]

    def tuned_rate(network: Network) -> float:
        def error(rate: float) -> float:
            return -result(Run({"rate": rate}, str(network), recipe.seeds[0])).validation_accuracy

        return best_rate(error, RATE, MOST_DOUBLINGS) if recipe.tunes else RATE

    rates = {network: tuned_rate(network) for network in recipe.networks}
    for seed in recipe.seeds:
        for network in recipe.networks:
            run = Run({"rate": rates[network]}, str(network), seed)
            seconds, model = result(run).seconds, networks.build(network)
            model.load_weights(weights_file(run))
            yield Trained(network, seed, model, seconds)
