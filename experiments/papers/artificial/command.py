"""Learn a rule that depends on the context (Vander Mijnsbrugge, Tables 1-3)."""

import argparse

from ...common.harness.flags import add_common, add_training, list_of, number, whole
from ...common.harness.names import NETWORKS
from .settings import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common(parser, models=NETWORKS, runs=10)
    add = parser.add_argument
    alphas, depths = list_of(number(0, 1)), list_of(whole(0, 20))
    add("--alpha", type=alphas, metavar="A,B", help="the context's weight (default: 0,0.5,1)")
    add("--hidden", type=depths, metavar="N,M", help="numbers of hidden layers (default: 0,1)")
    add("--update", choices=["weighted", "paper", "chain"], help="replace the recipe's rule for s")
    add("--orthogonal", action=argparse.BooleanOptionalAction, help="orthonormal or free factors")
    add_training(parser)


def run(options: Options) -> None:
    from . import experiment

    experiment.run(options)
