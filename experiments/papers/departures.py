"""The table in which a report lists how its experiment departs from the paper."""

from collections.abc import Sequence

import pandas as pd

from ..common.harness.names import DYNAMIC
from ..common.harness.options import Schedule
from ..common.reports.report import Report

# What the paper does, and what was done here.
Departure = tuple[str, str]

_SOURCE = "the paper, or its notebooks"
LAST_BATCH = "a smaller last batch", "it is filled up with the epoch's first samples"


def add_table(page: Report, departures: Sequence[Departure], source: str = _SOURCE) -> None:
    """Add the table to a report, without repeats and rows whose two sides agree."""
    rows = [(theirs, ours) for theirs, ours in dict.fromkeys(departures) if theirs != ours]
    page.table("Departures from the paper", pd.DataFrame(rows, columns=[source, "here"]))


def of_dynamic_layers(models: set[str], update: str, factors: str) -> list[Departure]:
    """Return the departures of the dynamic layers, if `models` has any."""
    if models.isdisjoint(DYNAMIC):
        return []
    rule = "its limit for small steps" if update == "paper" else f'update="{update}"'
    return [
        ("the update of Eq. 65 to 68", rule),
        ("Cayley rotations of the factors, by a step equal to the learning rate", factors),
        ("s starts from a He-normal matrix", "s starts at a fixed norm"),
    ]


def describe_factors(retraction: str, step: float | None, schedule: Schedule) -> str:
    """Say how the factors are kept orthonormal."""
    if retraction == "cayley":
        return f"a Cayley step of {step / schedule.learning_rate if step else 1:g} times the rate"
    return "SVDAdam's default correction"


def describe_schedule(schedule: Schedule) -> str:
    """Say how long and how fast a network trains."""
    decay = "" if schedule.decay == "constant" else f" with {schedule.decay} decay"
    rate = f"a rate of {schedule.learning_rate:g}{decay}"
    return f"{schedule.epochs} epochs, batches of {schedule.batch_size}, {rate}"
