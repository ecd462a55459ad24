"""Fit a stand-in to your simulation's runs, report its errors, and predict new runs."""

import argparse
from pathlib import Path

from ..common.harness.flags import MAX_SEED, encoding, list_of, whole
from .settings import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(quick=False)
    actions = parser.add_subparsers(dest="action", required=True, title="actions")
    fit, report, predict = (
        actions.add_parser(name, help=about, description=about, allow_abbrev=False)
        for name, about in (
            ("fit", "Fit a surrogate, and write it to a folder with its report."),
            ("report", "Write a fitted surrogate's report again."),
            ("predict", "Write a file for each new setting, with values and their deviations."),
        )
    )
    add, names = fit.add_argument, {"type": list_of(str), "metavar": "A,B"}
    add("source", type=Path, metavar="RUNS", help="an .npz file, or a table with a row per run")
    add(
        "folder",
        type=Path,
        nargs="?",
        help="the runs' VTK, XDMF or CSV files (default: the table's)",
    )
    add("--file", metavar="COLUMN", help="the column that names each run's file (default: find it)")
    add("--group", metavar="COLUMN", help="runs with one value here are held out together")
    for flag, about in (
        ("--ignore", "columns of the table that are no parameters"),
        ("--quantities", "the results to learn, which may be columns of the table (default: all)"),
    ):
        add(flag, **names, help=about)  # type: ignore[arg-type]
    add("--steps", type=whole(0, 10**6), metavar="N", help="of the networks' training; 0 for none")
    add("--seed", type=whole(0, MAX_SEED), metavar="N", help="makes the fit repeat (default: 0)")
    for each in (report, predict):
        each.add_argument("source", type=Path, metavar="MODEL", help="what fit wrote, or its model")
    add = predict.add_argument
    add("table", type=Path, nargs="?", help="a table with a row of parameters for each prediction")
    add("--at", action="append", metavar="A=1,B=2", help="one setting, in place of a table")
    add("--mesh", type=Path, metavar="FILE", help="predict at its points (default: the runs')")
    add("--format", choices=["vtu", "csv"], help="of the files (default: vtu)")
    for each in (fit, report):
        each.add_argument("--next", type=whole(0, 100), metavar="N", help="runs to suggest")
    for each in (fit, predict):
        add = each.add_argument
        add("--out", type=Path, metavar="DIR", help="the folder to write (default: under results/)")
        add(
            "--coordinates",
            type=list_of(str),
            metavar="X,Y",
            help="the axes' columns in a CSV file",
        )
        add(
            "--decimal", choices=[".", ","], metavar="MARK", help="the tables' decimal mark: . or ,"
        )
        add("--encoding", type=encoding, metavar="NAME", help="such as cp1252 (default: UTF-8)")


def run(options: Options) -> None:
    from . import data

    # Keras takes seconds to import, and a mistake in the files should not wait for it.
    runs = data.read_runs(options) if options.action == "fit" else None

    from . import experiment

    if runs:
        experiment.fit(options, runs)
    elif options.action == "report":
        experiment.report_again(options)
    else:
        experiment.predict(options)
