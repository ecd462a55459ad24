"""Learn a simulation's field for parameters and times that training never saw."""

import argparse
import os
from pathlib import Path

from ...common.errors import InputError
from ...common.harness.flags import add_common, list_of, number, one_of, whole
from .settings import MODELS, PROBLEMS, VIEWS, Options, Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, nargs="?", help="your own .npz of snapshots, coordinates and parameters")
    add_common(parser, models=MODELS, runs=3, epochs=False)
    add("--problems", type=list_of(one_of(PROBLEMS)), metavar="A,B", help=_of(PROBLEMS))
    add("--views", type=list_of(one_of(VIEWS)), metavar="A,B", help=_of(VIEWS))
    add("--data", type=Path, metavar="DIR", help="folder with the .mat files (default: download)")
    steps, seconds = whole(100, 10**8), number(0.01, 10**6)
    add("--steps", type=steps, metavar="N", help=f"per training (default: {Recipe.steps})")
    add("--seconds", type=seconds, metavar="S", help=f"at equal time (default: {Recipe.seconds:g})")
    jobs = whole(1, os.cpu_count() or 1)
    add("--jobs", type=jobs, metavar="N", help="train in N processes, on the CPU")


def _of(names: tuple[str, ...]) -> str:
    return f"of {', '.join(names)} (default: all)"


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
