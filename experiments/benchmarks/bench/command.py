"""Time the layers against their peers, and measure their memory."""

import argparse
from pathlib import Path

from ...common.harness import flags
from .settings import ON_REQUEST, SUITES, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="folder for the results (default: results/bench)")
    suites, calls = flags.list_of(flags.one_of(tuple(SUITES))), flags.whole(5, 100_000)
    choices = f"of {', '.join(SUITES)} (default: all but {' and '.join(ON_REQUEST)})"
    add("--suites", type=suites, metavar="A,B", help=choices)
    add("--data", type=Path, metavar="DIR", help="the suite's files (default: download them)")
    add("--calls", type=calls, metavar="N", help="timed calls per contender (default: 200)")
    add("--quick", action="store_true", help="small sizes, and by default headline alone")


def run(options: Options) -> None:
    from . import experiment

    experiment.run(options)
