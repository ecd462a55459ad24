"""Find out whether context helps on your own table."""

import argparse
from pathlib import Path
from typing import Any

from ..harness import flags
from .settings import MODELS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names: dict[str, Any] = {"type": _names, "action": "extend", "default": [], "metavar": "A,B"}
    add("table", type=Path, help="a CSV file with a header")
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--context", **names, help="the context's columns; all others are ordinary inputs")
    add("--context-table", type=Path, metavar="FILE", help="more context, a row per key")
    add("--on", **names, help="the key column(s) that both tables have")
    add("--ignore", **names, help="columns to leave out")
    add("--categorical", **names, help="columns whose numbers are labels")
    add(
        "--split",
        type=_split,
        metavar="HOW",
        help="random (default), time:COLUMN to test on the latest rows, or group:COLUMN to test "
        "on unseen groups",
    )
    metric = flags.one_of(["accuracy", "mae"])
    add("--metric", type=metric, help="accuracy or mae (default: as the target suggests)")
    flags.add_common(parser, models=MODELS, runs=3)


def run(options: Options) -> None:
    from .data import load

    problem = load(options)

    # Keras takes seconds to import, and a mistake in the table should not wait for it.
    from . import experiment

    experiment.run(options, problem)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _split(text: str) -> tuple[str, str]:
    method, _, column = (part.strip() for part in text.partition(":"))
    if method.lower() not in (("time", "group") if column else ("random",)):
        raise argparse.ArgumentTypeError(
            f"expected random, time:COLUMN or group:COLUMN, got {text!r}"
        )
    return method.lower(), column
