"""The flags, options and training recipe that the benchmarks share. It imports nothing slow."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.harness import flags, options

TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    data: Path | None = None


@dataclass(frozen=True)
class Recipe:
    """How a network learns a field. A step takes `points` points from each of `snapshots`."""

    steps: int = 5000
    seconds: float = 3.0  # replaces the steps where the networks get equal time
    snapshots: int = 16
    points: int = 64
    first_rate: float = 0.008
    most_doublings: int = 6
    beta_2: float = 0.99
    warm_up: float = 0.05


def add_flags(
    parser: argparse.ArgumentParser, models: Sequence[str], **lists: Sequence[str]
) -> None:
    """Add the shared flags, and for each of `lists` a flag that picks some of its names."""
    add = parser.add_argument
    flags.add_common(parser, models=models, runs=3, epochs=False)
    for flag, names in lists.items():
        about = f"of {', '.join(names)} (default: all)"
        add(f"--{flag}", type=flags.list_of(flags.one_of(names)), metavar="A,B", help=about)
    add("--data", type=Path, metavar="DIR", help="folder with the files (default: download them)")
    jobs = flags.whole(1, os.cpu_count() or 1)
    add("--jobs", type=jobs, metavar="N", help="train in N processes, on the CPU")
