"""What a command was asked to do. Nothing here is slow to import."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self


@dataclass(frozen=True, kw_only=True)
class Options:
    """The common flags. Each command's `settings` adds its own.

    `models` and `epochs` are None unless given, so that `--quick` and the recipe can choose them.
    `jobs` is None in the commands that train with Keras, on a GPU if there is one.
    """

    quick_runs: ClassVar[int] = 1
    # The flags that decide which data the runs see.
    data_flags: ClassVar[tuple[str, ...]] = ()

    command: str = ""
    # The command line as it was typed, for the folder's history.
    arguments: tuple[str, ...] = field(default=(), compare=False)
    out: Path = Path("results")
    models: tuple[str, ...] | None = None
    seed: int = 0
    runs: int = 1
    epochs: int | None = None
    quick: bool = False
    recipe: str | None = None
    validation: bool = False
    mixed_precision: bool = False
    strategy: str | None = None
    jobs: int | None = None

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """Freeze the parsed flags. Runs that cannot share a folder get different default ones."""
        given = {f.name: flags[f.name] for f in fields(cls) if flags.get(f.name) is not None}
        given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
        given.setdefault("runs", cls.quick_runs if flags["quick"] else flags.get("default_runs", 1))
        options = cls(**given)
        parts = [options.command, options.variant, "paper" * (options.recipe == "paper")]
        parts += [flag for flag in ("validation", "quick") if given.get(flag)]
        default = Path("results", "-".join(filter(None, parts)))
        return replace(options, out=given.get("out", default))

    @property
    def variant(self) -> str:
        """The command's own part of the default folder's name."""
        return ""

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.runs)


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. `halving` halves the rate four times, at even intervals.

    A `weight_decay` needs an optimizer whose own is a variable, so that no compiling depends on it.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    decay: Literal["constant", "cosine", "halving"] = "constant"
    weight_decay: float = 0.0

    def lasting(self, epochs: int | None) -> Self:
        """Return this schedule with `--epochs` applied."""
        return replace(self, epochs=epochs or self.epochs)

    def rate(self, epoch: int) -> float:
        """Return the learning rate of an epoch, counted from 0."""
        if self.decay == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * (epoch + 0.5) / self.epochs)) / 2
        if self.decay == "halving":
            return self.learning_rate / 2 ** (5 * epoch // self.epochs)
        return self.learning_rate
