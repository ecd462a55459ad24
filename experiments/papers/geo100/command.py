"""Classify photos with their tags as the context (Vander Mijnsbrugge, Tables 6-9)."""

import argparse
import sys
from pathlib import Path

from ...common.errors import InputError
from ...common.harness.flags import add_common, add_training, list_of, number, whole
from .settings import BACKBONES, MODELS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="has images/<class>/<id>.jpg")
    about = "YFCC100M's metadata (default: photos.csv or yfcc100m_dataset* in --data)"
    add("--metadata", type=Path, nargs="+", metavar="FILE", help=about)
    about = "print a file for `curl --config` that fetches the photos from there, and stop"
    add("--list-addresses", nargs="?", const="flickr", choices=["flickr", "mirror"], help=about)
    add("--backbone", choices=BACKBONES, help="makes the features (default: resnet50v2)")
    about = "word vectors as text, a file per width (default: download GloVe 6B)"
    add("--vectors", type=Path, nargs="+", metavar="FILE", help=about)
    studies = parser.add_argument_group("settings", "With none of these, all three studies run.")
    add = studies.add_argument
    add("--embedding", type=list_of(whole(1, 10_000)), metavar="A,B", help="word vectors' widths")
    add("--hidden", type=list_of(whole(0, 20)), metavar="A,B", help="numbers of hidden layers")
    add("--rank-factor", type=list_of(number(0.001, 2)), metavar="A,B", help="times the rank bound")
    add_common(parser, models=MODELS, runs=3)
    add_training(parser, validation=False)


def run(options: Options) -> None:
    if not options.data.is_dir():
        raise InputError(f"--data must be a folder, but there is none at {options.data}")
    if options.list_addresses:
        from .catalogue import curl_config

        config, tally = curl_config(options.data, options.metadata, options.list_addresses)
        sys.stdout.buffer.write(config.encode())
        counts = ", ".join(f"{count:,} {state}" for state, count in tally.items())
        print(f"Photos: {counts}.", file=sys.stderr)
        return
    from .data import load

    data = load(options)

    # Importing Keras takes seconds, so the input is checked first.
    from . import experiment

    experiment.run(options, data)
