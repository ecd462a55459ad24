"""The `dynamic-kernels` command line."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import NoReturn

from .benchmarks.bench import command as bench
from .benchmarks.devices import command as devices
from .benchmarks.fields import command as fields
from .benchmarks.simulations import command as simulations
from .common.errors import InputError
from .common.harness import distribute
from .common.provenance import PAPERS, PROGRAM
from .common.reports import escape
from .comparison import command as compare
from .papers.artificial import command as artificial
from .papers.covid import command as covid
from .papers.geo100 import command as geo100
from .papers.uci import command as uci
from .surrogate import command as surrogate

# Each has a one-line docstring, `add_arguments(parser)`, its `Options` and `run(options)`.
COMMANDS = {
    "artificial": artificial,
    "bench": bench,
    "compare": compare,
    "covid": covid,
    "devices": devices,
    "fields": fields,
    "geo100": geo100,
    "simulations": simulations,
    "surrogate": surrogate,
    "uci": uci,
}
BAD_INPUT = 2
INTERRUPTED = 130

# These commands keep each finished run, and skip it when they are run again.
RESUMING = COMMANDS.keys() - {"surrogate"}
# These commands need only the extra `cli`, which `experiments` includes.
SERVED_BY_CLI = ("compare", "surrogate")
# What each extra adds to the one before it, by import name.
CLI_MODULES = {"PIL", "filelock", "matplotlib", "openpyxl", "pyarrow", "rich", "vtkmodules"}
EXPERIMENTS_MODULES = {"huggingface_hub", "keras_hub", "numba", "pooch", "rdata", "statsmodels"}
RIVALS_MODULES = {"ezyrb", "onnx", "onnxruntime", "tokenizers"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {escape.printable(message)}\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = _Parser(prog=PROGRAM, description="Experiments with context-aware networks.")
    parser.add_argument("--version", action="version", version=metadata.version(PROGRAM))
    subparsers = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, module in COMMANDS.items():
        # An abbreviation that works today would break when a flag is added.
        about = module.__doc__
        cited = f"{about} It reruns {PAPERS[name]}." if name in PAPERS else about
        module.add_arguments(
            subparsers.add_parser(name, help=about, description=cited, allow_abbrev=False)
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected on Windows, the output has a code page that lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = arguments[0] if arguments else ""
    try:
        flags = vars(build_parser().parse_args(arguments))
        flags["arguments"] = arguments
        command = COMMANDS[flags["command"]]
        with distribute.session(command.Options.from_flags(flags)) as options:
            command.run(options)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise
        return stop.code or 0
    except (InputError, OSError) as error:
        return _refuse(str(error))
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in CLI_MODULES | EXPERIMENTS_MODULES | RIVALS_MODULES:
            raise
        extra = "rivals" if module in RIVALS_MODULES else "experiments"
        if name in SERVED_BY_CLI and module in CLI_MODULES:
            extra = "cli"
        return _refuse(f'this command needs {module}: pip install "{PROGRAM}[{extra}]"')
    except KeyboardInterrupt:
        advice = " Finished runs are kept: the same command resumes." if name in RESUMING else ""
        print(f"Interrupted.{advice}", file=sys.stderr)
        return INTERRUPTED
    return 0


def _refuse(message: str) -> int:
    print(f"{PROGRAM}: error: {escape.printable(message)}", file=sys.stderr)
    return BAD_INPUT
