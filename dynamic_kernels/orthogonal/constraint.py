"""The constraint that keeps a factor orthonormal under any optimizer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import keras
import numpy as np
from keras import ops

from .._utils.tensors import Tensor, on_accelerator, read
from .manifold import is_wide, project
from .probe import estimated_overlap
from .retraction import MOST_PASSES, nearest_orthonormal, newton_schulz, overshot, retract

# Up to this rank retracting at every step costs little more than probing.
_LARGEST_EAGER_RANK = 128

_STOCK_ERROR = 0.01
# Half of what the SVD optimizers promise: the rest is for drift between two probes.
_RELAXED_ERROR = 0.05
# A network learns to use the slack, and would lose that in the last retraction. So the slack
# shrinks with a decaying learning rate, while training can still make up for it.
_ERROR_PER_RATE = 50
_LEAST_ERROR = 0.001
# Up to this error a pass of the first order is enough.
_SMALL_ERROR = 0.015
# On a GPU, products are cheap and branches are not. These many passes keep the two limits after a
# step that stretches a factor threefold.
_STOCK_PASSES, _RELAXED_PASSES = 4, 3

_lent: ContextVar[tuple[Tensor, Tensor] | None] = ContextVar("lent", default=None)


@contextmanager
def relaxed(probe_is_due: Tensor, learning_rate: Tensor) -> Iterator[None]:
    """Let the step taken, or traced, inside this block leave a larger error.

    An optimizer lends its schedule this way, since a constraint can have no state.
    """
    token = _lent.set((probe_is_due, learning_rate))
    try:
        yield
    finally:
        _lent.reset(token)


class Orthonormal(keras.constraints.Constraint):
    """Retracts a small factor at every step, and on a CPU a large one only when it must."""

    def __init__(self, projects: bool = True) -> None:
        self.projects = projects

    def usable(self, gradient: Tensor, variable: Tensor) -> Tensor:
        """The gradient without the part that a retraction would undo.

        Adam would size its steps by that part, and a narrow layer would then hardly turn. For a
        large factor, removing it would cost more than the rest of the step.
        """
        if not self.projects or min(variable.shape) > _LARGEST_EAGER_RANK:
            return gradient
        return project(read(variable), ops.cast(gradient, variable.dtype))

    def __call__(self, variable: Tensor) -> Tensor:
        factor, lent = read(variable), _lent.get()
        if on_accelerator():
            for _ in range(_STOCK_PASSES if lent is None else _RELAXED_PASSES):
                factor = newton_schulz(factor)[0]
            return factor
        if min(factor.shape) <= _LARGEST_EAGER_RANK:
            return retract(factor, _STOCK_ERROR / 2)
        if lent is None:
            return _probed(factor, _STOCK_ERROR)
        scheduled, rate = lent[0], ops.cast(lent[1], factor.dtype)
        allowed = ops.clip(_ERROR_PER_RATE * rate, _LEAST_ERROR, _RELAXED_ERROR)
        # Vectors that have moved far have also changed in length, which is quicker to see.
        moved = ops.max(ops.abs(_squared_lengths(factor) - 1)) > 0.6 * allowed
        due = ops.logical_or(moved, scheduled)
        # A loop of at most one turn, since XLA would copy the factor through a conditional.
        done = ops.convert_to_tensor(False)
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
        small = error < _SMALL_ERROR
        return measured(ops.cond(small, lambda: overshot(x, limit), lambda: newton_schulz(x)[0]))

    return ops.while_loop(
        lambda _, error: error > limit, corrected, measured(factor), maximum_iterations=MOST_PASSES
    )[0]


def factors_among(variables: Iterable[keras.Variable]) -> list[keras.Variable]:
    return [v for v in variables if isinstance(getattr(v, "constraint", None), Orthonormal)]


def restore(factors: Iterable[keras.Variable]) -> None:
    for factor in factors:
        value = ops.convert_to_numpy(factor)
        if np.isfinite(value).all():
            factor.assign(nearest_orthonormal(value).astype(value.dtype))
