"""Compare small recurrent models of an amplifier, a pedal and a circuit, each with knobs."""

import argparse
import os
from pathlib import Path

from ...common.harness.flags import add_common, list_of, one_of, whole
from .settings import DATASETS, MODELS, QUICK_STEPS, SIMULATED, STEPS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_common(parser, models=MODELS, runs=3, epochs=False)
    datasets, jobs = list_of(one_of(DATASETS)), whole(1, os.cpu_count() or 1)
    usual = ", ".join(f"{name} {steps}" for name, steps in STEPS.items())
    add("--datasets", type=datasets, metavar="A,B", help=f"of {', '.join(DATASETS)} (default: all)")
    add("--units", type=list_of(whole(1, 256)), metavar="A,B", help="GRU widths (default: 8,16)")
    add("--steps", type=whole(QUICK_STEPS, 10**7), metavar="N", help=f"steps (default: {usual})")
    add("--data", type=Path, metavar="DIR", help="folder with the files (default: download them)")
    add("--jobs", type=jobs, metavar="N", help="train in N processes, on the CPU")


def run(options: Options) -> None:
    from .data import READERS

    names = options.datasets or ((SIMULATED,) if options.quick else DATASETS)
    datasets = {name: READERS[name](options.data) for name in names}

    from . import experiment

    experiment.run(options, datasets)
