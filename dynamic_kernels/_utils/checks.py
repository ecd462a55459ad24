"""Argument checks. Each error states the rule, then the value received."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import TypeVar

import numpy as np

from .tensors import Shape

_Choice = TypeVar("_Choice")


class UnsupportedError(ValueError, NotImplementedError):
    """A `ValueError` like every refusal, and the error on which Keras skips a layer."""


def whole_number(name: str, value: object, least: int | None = 1) -> int:
    lowest = -math.inf if least is None else least
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        bound = "" if least is None else f" of at least {least}"
        raise ValueError(f"`{name}` must be a whole number{bound}. Received: {name}={value!r}")
    return int(value)


def whole_numbers(
    name: str, value: object, count: int | None = None, least: int | None = 1
) -> tuple[int, ...]:
    """Return one number per axis. A single number is repeated `count` times."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (whole_number(name, value, least),) * (count or 1)
    # Keras takes sizes that were computed as floats, such as (3.0, 3.0).
    values = [int(x) if isinstance(x, float | np.floating) and x % 1 == 0 else x for x in value]
    if count not in (None, len(values)):
        raise ValueError(
            f"`{name}` must be one whole number or {count} of them. Received: {name}={value!r}"
        )
    return tuple(whole_number(name, each, least) for each in values)


def positive_or_none(name: str, value: object) -> float | None:
    return None if value is None else positive(name, value)


def positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a positive number. Received: {name}={value!r}")
    return float(value)


def rank_or_factor(rank: object, rank_factor: object) -> None:
    if rank is not None and rank_factor is not None:
        raise ValueError(
            f"Give `rank` or `rank_factor`, not both. Received: {rank=}, {rank_factor=}"
        )


def fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1. Received: {name}={value!r}")
    return float(value)


def one_of(name: str, value: object, choices: Sequence[_Choice]) -> _Choice:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {tuple(choices)}. Received: {name}={value!r}")
    return choices[choices.index(value)]


def flag(name: str, value: object) -> bool:
    return one_of(name, value, (True, False))


def refuse(layer: object, reason: str, **arguments: object) -> None:
    """Reject the first of these arguments that was given a value."""
    for name, value in arguments.items():
        if value is not None and value is not False and value is not np.False_:
            raise ValueError(
                f"{type(layer).__name__} does not support `{name}`: {reason}. "
                f"Received: {name}={value!r}"
            )


def known_width(name: str, shape: Shape, expected: int | None = None) -> int:
    """The size of the last axis, which must be known and, once built, the same."""
    if len(shape) < 2 or not shape[-1]:
        raise ValueError(
            f"The {name} must have a batch axis and a last axis of known width. "
            f"Received: {name} of shape {tuple(shape)}"
        )
    if expected is not None and shape[-1] != expected:
        raise ValueError(
            f"The {name} must have the width that the layer was built with, {expected}. "
            f"Received: {name} of shape {tuple(shape)}"
        )
    return shape[-1]


def context_fits(context_shape: Shape, shape: Shape) -> None:
    """A context's leading axes must broadcast over those of the features that it steers.

    It may have further axes of size 1, as an embedding of ids shaped (B, 1) has.
    """
    clash = any(
        isinstance(ours, int) and isinstance(theirs, int) and ours not in (1, theirs)
        for ours, theirs in zip(tuple(context_shape)[:-1], tuple(shape)[:-1], strict=False)
    )
    if clash or any(size != 1 for size in tuple(context_shape)[len(shape) - 1 : -1]):
        raise ValueError(
            "The context must have one row per sample, or one per position, of the features "
            f"that it steers, here of shape {tuple(shape)}. "
            f"Received: context of shape {tuple(context_shape)}"
        )


def listed(items: Sequence[str], most: int = 12) -> str:
    """Join the first `most` items, so that a message stays short however large the model is."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
