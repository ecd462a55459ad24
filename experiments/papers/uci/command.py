"""Compare contextual neurons with an MLP and with static pruning on UCI data (Huk)."""

import argparse
import os
from pathlib import Path

from ...common.errors import InputError
from ...common.harness.flags import add_common, list_of, number, one_of, whole
from .settings import DATASETS, MODELS, PAPER_GRID, STOPS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common(parser, models=MODELS, runs=5)
    add = parser.add_argument
    jobs = whole(1, 4 * max(os.cpu_count() or 1, 16))
    add("--jobs", type=jobs, default=-1, metavar="N", help="processes (default: one per core)")
    add("--data", type=Path, metavar="DIR", help="folder with the UCI files (default: download)")
    for flag, names in (("--datasets", DATASETS), ("--stops", STOPS)):
        choices = f"of {', '.join(names)}"
        add(flag, type=list_of(one_of(names)), metavar="A,B", help=choices)
    kinds = {"thresholds": number(0, 100), "groups": whole(1, 32), "windows": whole(1, 32)}
    for name, values in PAPER_GRID._asdict().items():
        listed = f"values to choose from (default: {','.join(map(str, values))})"
        add(f"--{name}", type=list_of(kinds[name]), metavar="A,B", help=listed)
    add("--contextual-output", action="store_true", help="make the output neurons contextual too")


def run(options: Options) -> None:
    if options.epochs == 1:
        raise InputError("--epochs must be at least 2: the first regroup follows the first epoch")
    from .data import load

    # The files are read before Keras is imported, so that a bad one is refused at once.
    data = {name: load(name, options.data) for name in options.datasets}

    from . import experiment

    experiment.run(options, data)
