"""Argument checks that the layers, the callback and the classifier share."""

import importlib.util
import math
from numbers import Integral, Real
from typing import Literal, get_args

import keras
import numpy as np

from .annotations import Contribution, Shape, Stop

STOP_RULES = get_args(Stop)


class UnsupportedError(ValueError, NotImplementedError):
    """A `ValueError` that is also a `NotImplementedError`, on which Keras skips a layer."""


def positive_integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def optional_positive_integer(name: str, value: object) -> int | None:
    return None if value is None else positive_integer(name, value)


def stop_rule(stop: Stop, threshold: object) -> tuple[Stop, float]:
    if stop not in STOP_RULES:
        raise ValueError(f"`stop` must be one of {STOP_RULES}. Received: stop={stop!r}")
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or math.isnan(threshold):
        raise ValueError(f"`threshold` must be a number. Received: threshold={threshold!r}")
    if stop == "absolute" and threshold < 0:
        raise ValueError(
            f"`threshold` cannot be negative with stop='absolute'. Received: threshold={threshold}"
        )
    return stop, float(threshold)


def target_read(value: object, threshold: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError(
            f"`target_read` must be a share above 0 and up to 1. Received: target_read={value!r}"
        )
    if threshold is not None:
        raise ValueError(
            "Give `threshold` or `target_read`, not both: a layer with a budget finds its own "
            f"threshold. Received: threshold={threshold!r}, target_read={value!r}"
        )
    return float(value)


def require_extra(module: str, extra: str, feature: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(
            f'{feature} needs {module}: pip install "dynamic-kernels[{extra}]"', name=module
        )


def contribution(
    value: Contribution, num_groups: int
) -> tuple[float, ...] | Literal["trainable"] | None:
    if value is None or (isinstance(value, str) and value == "trainable"):
        return value
    numbers = np.asarray(value if np.iterable(value) and all(map(np.isscalar, value)) else [])
    is_numeric = numbers.dtype.kind in "iuf" and np.isfinite(numbers).all()
    if numbers.shape != (num_groups,) or not is_numeric:
        raise ValueError(
            f"`contribution` must be None, 'trainable' or a number for each of the {num_groups} "
            f"groups. Received: contribution={value!r}"
        )
    return tuple(map(float, numbers))


def seed(value: object) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**31:
        raise ValueError(
            f"`seed` must be None or an integer from 0 to 2**31 - 1. Received: seed={value!r}"
        )
    return int(value)


def refuse(layer: keras.Layer, **arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            raise ValueError(
                f"{type(layer).__name__} does not support `{name}`. Received: {name}={value!r}"
            )


def known_size(layer: keras.Layer, input_shape: Shape, axis: int) -> int:
    if any(isinstance(size, list | tuple) for size in input_shape):
        raise ValueError(
            f"{type(layer).__name__} must be called on one tensor: its context is internal. "
            f"Received: inputs of shapes {input_shape}"
        )
    size = input_shape[axis] if len(input_shape) >= 2 else None
    if not size:
        raise ValueError(
            f"{type(layer).__name__} needs a batch axis, and a known size for axis {axis}. "
            f"Received: input_shape={input_shape}"
        )
    return int(size)
