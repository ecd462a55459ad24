"""Forecast COVID-19 cases in India's states (Vander Mijnsbrugge, Tables 4-5)."""

import argparse
from pathlib import Path

from ...common.harness.flags import add_common, add_training, list_of, one_of, whole
from .settings import MODELS, NETWORK_KINDS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common(parser, models=MODELS, runs=10)
    add = parser.add_argument
    kinds, depths = list_of(one_of(NETWORK_KINDS)), list_of(whole(0, 20))
    add("--data", type=Path, metavar="DIR", help="the six source files (default: download them)")
    add("--network", type=kinds, metavar="A,B", help="ffn, or lstm before it (default: both)")
    add("--hidden", type=depths, metavar="N,M", help="numbers of hidden layers (default: 1,3,5)")
    about = "test each state with a model that never saw it, holding out N at a time (default: 9)"
    add("--holdout-states", type=whole(1, 1_000), nargs="?", const=9, metavar="N", help=about)
    add_training(parser)


def run(options: Options) -> None:
    from . import experiment

    experiment.run(options)
