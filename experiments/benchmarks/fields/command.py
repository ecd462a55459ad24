"""Learn a simulation's field for parameters and times that training never saw."""

import argparse
from pathlib import Path

from ...common.errors import InputError
from ...common.harness.flags import number, whole
from ..settings import Recipe, add_flags
from .settings import MODELS, PROBLEMS, VIEWS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, nargs="?", help="your own .npz of snapshots, coordinates and parameters")
    add_flags(parser, MODELS, problems=PROBLEMS, views=VIEWS)
    steps, seconds = whole(100, 10**8), number(0.01, 10**6)
    add("--steps", type=steps, metavar="N", help=f"per training (default: {Recipe.steps})")
    add("--seconds", type=seconds, metavar="S", help=f"at equal time (default: {Recipe.seconds:g})")


def run(options: Options) -> None:
    if options.file and (options.problems or options.data):
        raise InputError("--problems and --data are for the built-in problems: give no file")
    from . import data, experiment, snapshots

    if options.file:
        problems = [snapshots.read(options.file)]
    else:
        names = options.problems or (("convection",) if options.quick else PROBLEMS)
        problems = [data.load(name, options.data) for name in names]
    experiment.run(options, problems)
