"""Compare `dk.Surrogate` with POD and a DeepONet, on six public sets of simulation runs."""

import argparse
import os
from pathlib import Path

from ...common.harness.flags import add_common, list_of, one_of, whole
from .settings import DATASETS, FEW, MODELS, PICTURED, SIZES, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_common(parser, models=MODELS, runs=3, epochs=False)
    datasets, sizes = list_of(one_of(DATASETS)), list_of(one_of(SIZES))
    add("--datasets", type=datasets, metavar="A,B", help=f"of {', '.join(DATASETS)} (default: all)")
    add("--sizes", type=sizes, metavar="A,B", help=f"whole, or few for {FEW} runs (default: both)")
    add("--data", type=Path, metavar="DIR", help="folder with the files (default: download them)")
    jobs = whole(1, os.cpu_count() or 1)
    add("--jobs", type=jobs, metavar="N", help="train in N processes, on the CPU")


def run(options: Options) -> None:
    from .data import READERS

    names = options.datasets or (PICTURED[:1] if options.quick else DATASETS)
    datasets = {name: READERS[name](options.data) for name in names}

    from . import experiment

    experiment.run(options, datasets)
