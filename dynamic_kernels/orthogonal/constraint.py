"""Holding a factor orthonormal: for the SVD optimizers, or as a constraint under any."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeAlias

import keras
import numpy as np
from keras import ops

from .._utils.keras_private import moving_average
from .._utils.tensors import Tensor, on_accelerator, read
from .manifold import is_wide, project
from .probe import estimated_overlap
from .retraction import MOST_PASSES, nearest_orthonormal, newton_schulz, overshooting_pass, retract

# Up to this rank, retracting at every step costs little more than probing (estimating) the error.
_LARGEST_EAGER_RANK = 128

# The largest error that the constraint allows under a stock optimizer.
STOCK_ERROR = 0.01
# Half of the SVD optimizers' limit. The other half allows for drift between two probes.
_RELAXED_ERROR = 0.05
# A network comes to rely on the allowed error, which the last retraction removes. So that error
# shrinks with a decaying learning rate, while training can still make up for it.
_ERROR_PER_RATE = 50
_LEAST_ERROR = 0.001
# Up to this error a pass of the first order is enough.
_SMALL_ERROR = 0.015
# On a GPU, products are cheap and branches are not. These fixed numbers of passes meet the two
# limits even after a step that stretches a factor threefold.
_STOCK_PASSES, _RELAXED_PASSES = 4, 3

# Returns whether large factors are due for a probe, and the learning rate.
Schedule: TypeAlias = Callable[[], tuple[Tensor, Tensor]]
# Set by an SVD optimizer for the length of its step. Keras hands a constraint only the weight.
probe_schedule: ContextVar[Schedule | None] = ContextVar("probe_schedule", default=None)


class Orthonormal(keras.constraints.Constraint):
    """Retracts a factor. It is the factor's `manifold`, and its constraint if `orthogonal=True`."""

    def __init__(self, projects: bool = True) -> None:
        self.projects = projects

    def projected(self, gradient: Tensor, variable: Tensor) -> Tensor:
        """The gradient without the part that a retraction would undo.

        Adam would size its steps by that part, and a narrow layer would then hardly turn. For a
        large factor, removing it would cost more than the rest of the step.
        """
        if not self.projects or min(variable.shape) > _LARGEST_EAGER_RANK:
            return gradient
        return project(read(variable), ops.cast(gradient, variable.dtype))

    def __call__(self, variable: Tensor) -> Tensor:
        return _retracted(read(variable), probe_schedule.get())


def retract_averages(optimizer: keras.Optimizer, factors: Iterable[keras.Variable]) -> None:
    """Retract the factors' moving averages, since an average of orthonormal matrices shrinks."""
    for factor in factors:
        if (average := moving_average(optimizer, factor)) is not None:
            average.assign(factor.manifold(average))


def _retracted(factor: Tensor, schedule: Schedule | None) -> Tensor:
    """A small factor is retracted at every step, and on a CPU a large one only when it must be."""
    if on_accelerator():
        for _ in range(_STOCK_PASSES if schedule is None else _RELAXED_PASSES):
            factor = newton_schulz(factor)[0]
        return factor
    if min(factor.shape) <= _LARGEST_EAGER_RANK:
        return retract(factor, STOCK_ERROR / 2)
    if schedule is None:
        return _probed(factor, STOCK_ERROR)
    scheduled, rate = schedule()
    allowed = ops.clip(_ERROR_PER_RATE * ops.cast(rate, factor.dtype), _LEAST_ERROR, _RELAXED_ERROR)
    # Vectors that have moved far have also changed in length, which is cheaper to measure.
    moved = ops.max(ops.abs(_squared_lengths(factor) - 1)) > 0.6 * allowed
    due, done = ops.logical_or(moved, scheduled), ops.convert_to_tensor(False)
    # A loop of at most one turn, since XLA would copy the factor through a conditional.
    return ops.while_loop(
        lambda _, due: due, lambda x, _: (_probed(x, allowed), done), (factor, due)
    )[0]


def _squared_lengths(factor: Tensor) -> Tensor:
    return ops.sum(factor * factor, axis=1 if is_wide(factor) else 0, keepdims=True)


def _normalized(factor: Tensor) -> Tensor:
    return factor * ops.rsqrt(_squared_lengths(factor) + 1e-30)


def _probed(factor: Tensor, allowed: Tensor) -> Tensor:
    limit = 0.9 * allowed

    def measured(x: Tensor) -> tuple[Tensor, Tensor]:
        # Most of a large factor's drift is in the lengths of its vectors. Resetting those is
        # cheap, and makes a pass several times rarer.
        x = _normalized(x)
        return x, estimated_overlap(x)

    def corrected(x: Tensor, error: Tensor) -> tuple[Tensor, Tensor]:
        cheap, full = lambda: overshooting_pass(x, limit), lambda: newton_schulz(x)[0]
        return measured(ops.cond(error < _SMALL_ERROR, cheap, full))

    return ops.while_loop(
        lambda _, error: error > limit, corrected, measured(factor), maximum_iterations=MOST_PASSES
    )[0]


def is_factor(variable: keras.Variable) -> bool:
    return isinstance(getattr(variable, "manifold", None), Orthonormal)


def restore(variables: Iterable[keras.Variable]) -> None:
    for factor in filter(is_factor, variables):
        value = ops.convert_to_numpy(factor)
        if np.isfinite(value).all():
            factor.assign(nearest_orthonormal(value).astype(value.dtype))
