"""The flags that experiments share. Nothing here is slow to import, so `--help` is instant."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

MAX_RUNS = 1_000
MAX_EPOCHS = 100_000
MAX_SEED = 2**31 - 1 - MAX_RUNS


def whole(low: int, high: int) -> Callable[[str], int]:
    """Return an argparse type for a whole number from `low` to `high`."""
    return _bounded(int, "a whole number", low, high)


def number(low: float, high: float) -> Callable[[str], float]:
    """Return an argparse type for a number from `low` to `high`."""
    return _bounded(float, "a number", low, high)


def _bounded(convert: Callable[[str], T], kind: str, low: float, high: float) -> Callable[[str], T]:
    def parse(text: str) -> T:
        try:
            if low <= float(text) <= high and math.isfinite(float(text)):
                return convert(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {kind} from {low} to {high}, got {text!r}")

    return parse


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    """Return an argparse type for one of `choices`, in any letter case."""

    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(choices)}, got {text!r}")
        return text.lower()

    return parse


def encoding(name: str) -> str:
    """An argparse type for the name of a text encoding."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"expected a name like cp1252, got {name!r}") from None
    return name


def list_of(item: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    """Return an argparse type for a comma-separated list. Repeats are dropped."""
    return lambda text: tuple(dict.fromkeys(item(part.strip()) for part in text.split(",")))


def add_common(
    parser: argparse.ArgumentParser, *, models: Sequence[str], runs: int, epochs: bool = True
) -> None:
    """Add `--out`, `--runs`, `--models`, `--epochs`, `--seed` and `--quick`."""
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="folder for the results (default: under results/)")
    add("--runs", type=whole(1, MAX_RUNS), metavar="N", help=f"seeds per model (default: {runs})")
    add("--models", type=list_of(one_of(models)), metavar="A,B", help=f"of {', '.join(models)}")
    if epochs:
        add("--epochs", type=whole(1, MAX_EPOCHS), metavar="N", help="replace the epochs")
    add("--seed", type=whole(0, MAX_SEED), default=0, metavar="N", help="first seed (default: 0)")
    add("--quick", action="store_true", help="a small grid: about a minute on two cores")
    parser.set_defaults(default_runs=runs)


def add_training(parser: argparse.ArgumentParser, *, validation: bool = True) -> None:
    """Add the flags of the dynamic kernels paper's three experiments."""
    add = parser.add_argument
    add("--recipe", choices=["tuned", "paper"], help="our best settings (default) or the paper's")
    if validation:
        add("--validation", action="store_true", help="score on part of the training set, to tune")
    add("--mixed-precision", action="store_true", help="float16 on a GPU, or bfloat16 on a CPU")
    about = "split each batch over this machine's GPUs, or over the machines in TF_CONFIG"
    add("--strategy", choices=["mirrored", "multi-worker"], help=about)
