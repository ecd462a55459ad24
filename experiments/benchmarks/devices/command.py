"""Compare small recurrent models of an amplifier, a pedal and a circuit, each with knobs."""

import argparse

from ...common.harness.flags import list_of, whole
from ..settings import add_flags
from .settings import DATASETS, MODELS, QUICK_STEPS, SIMULATED, STEPS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_flags(parser, MODELS, datasets=DATASETS)
    usual = ", ".join(f"{name} {steps}" for name, steps in STEPS.items())
    add("--units", type=list_of(whole(1, 256)), metavar="A,B", help="GRU widths (default: 8,16)")
    add("--steps", type=whole(QUICK_STEPS, 10**7), metavar="N", help=f"steps (default: {usual})")


def run(options: Options) -> None:
    from .data import READERS

    names = options.datasets or ((SIMULATED,) if options.quick else DATASETS)
    datasets = {name: READERS[name](options.data) for name in names}

    from . import experiment

    experiment.run(options, datasets)
