"""Compare `dk.Surrogate` with POD and a DeepONet, on six public sets of simulation runs."""

import argparse

from ...common.harness.flags import list_of, one_of
from ..settings import add_flags
from .settings import DATASETS, FEW, MODELS, PICTURED, SIZES, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, MODELS, datasets=DATASETS)
    about = f"whole, or few for {FEW} runs (default: both)"
    parser.add_argument("--sizes", type=list_of(one_of(SIZES)), metavar="A,B", help=about)


def run(options: Options) -> None:
    from .data import READERS

    names = options.datasets or (PICTURED[:1] if options.quick else DATASETS)
    datasets = {name: READERS[name](options.data) for name in names}

    from . import experiment

    experiment.run(options, datasets)
