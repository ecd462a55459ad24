"""Find out whether context helps on your own table."""

import argparse
import functools
import re
from datetime import UTC, datetime
from pathlib import Path

from ..common.harness import flags
from ..common.reports import escape
from .settings import MODELS, Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_names = functools.partial(add, type=_names, action="extend", default=[], metavar="A,B")
    add("table", type=Path, help="a CSV, .xlsx or Parquet file, maybe as .gz or .zip")
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add_names("--context", help="the context's columns; all others are ordinary inputs")
    add("--context-table", type=Path, metavar="FILE", help="more context, a row per key")
    add_names("--on", help="the key column(s) that both tables have")
    add_names("--ignore", help="columns to leave out")
    add_names("--categorical", help="columns whose numbers are labels")
    add_names("--numeric", help="columns to read as numbers, though they look like labels")
    add_names("--missing", help="cells that mean no value, such as Unknown or -999")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add_names("--decimal-comma", help="columns with a decimal comma, whatever --decimal says")
    add("--date-format", type=_date_format, metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--encoding", type=flags.encoding, metavar="NAME", help="such as cp1252 (default: UTF-8)")
    how = "random (default), time:COLUMN to test on the latest rows, or group:COLUMN on new groups"
    add("--split", type=_split, metavar="HOW", help=how)
    metric = flags.one_of(["accuracy", "mae"])
    add("--metric", type=metric, help="accuracy or mae (default: as the target suggests)")
    flags.add_common(parser, models=MODELS, runs=3)


def run(options: Options) -> None:
    from .reading import read

    reading = read(options)

    # Keras takes seconds to import, and a mistake in the table should not wait for it.
    from . import data, description, experiment

    problem = data.problem_of(reading)
    print(*map(escape.printable, description.describe(options, problem)), sep="\n", flush=True)
    experiment.run(options, problem)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _date_format(text: str) -> str:
    try:
        if "%y" in text.lower() and datetime.strptime(datetime.now(UTC).strftime(text), text):
            return text
    except (ValueError, re.error):
        pass
    raise argparse.ArgumentTypeError(f"expected a format like %d/%m/%Y, got {text!r}")


def _split(text: str) -> tuple[str, str]:
    method, _, column = (part.strip() for part in text.partition(":"))
    if method.lower() not in (("time", "group") if column else ("random",)):
        raise argparse.ArgumentTypeError(
            f"expected random, time:COLUMN or group:COLUMN, got {text!r}"
        )
    return method.lower(), column
