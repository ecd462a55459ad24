"""Attention functions: which groups of inputs a neuron reads at each step."""

import inspect
from collections.abc import Sequence
from typing import Self, TypeAlias, get_args

import numpy as np

from . import checks
from .annotations import AttentionName, Config


class AttentionFunction:
    """The way a neuron scans its groups: an order of the groups, and a range of it per step.

    Group 0 holds the largest weights. A subclass defines `bounds`, and `order` if it does not
    read the strongest group first. It is saved with the model: register it with Keras, and keep
    each constructor argument in an attribute of the same name (or write `get_config`).

    Attributes:
        shuffles: Set it to `True` for a new random order per neuron and sample.

    Example:
        ```python
        import keras
        import contextual_neurons as cn


        @keras.saving.register_keras_serializable("my_project")
        class Doubling(cn.AttentionFunction):
            def bounds(self, num_groups):
                return [(0, min(2**k, num_groups)) for k in range(num_groups.bit_length() + 1)]


        layer = cn.ContextualDense(32, attention=Doubling())
        ```
    """

    shuffles: bool = False

    def bounds(self, num_groups: int) -> Sequence[tuple[int, int]]:
        """Returns `(lower, upper)` for each step, which uses the groups `order[lower:upper]`.

        Args:
            num_groups: The number of groups, which is never above the number of inputs.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `bounds(num_groups)`.")

    def order(self, num_groups: int, rng: np.random.Generator) -> Sequence[int]:
        """Returns one neuron's groups in the order it scans them.

        It is called once per neuron (or block) at build, and the result is saved.

        Args:
            num_groups: The number of groups.
            rng: A generator seeded by the layer, for a random order.
        """
        return range(num_groups)

    def get_config(self) -> Config:
        """Returns the constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Returns the function that `get_config` described."""
        return cls(**config)


class SigmaIf(AttentionFunction):
    """Each step adds one group to those already read."""

    def bounds(self, num_groups: int) -> Sequence[tuple[int, int]]:
        return [(0, step + 1) for step in range(num_groups)]


class CFA(AttentionFunction):
    """Constant field of attention: each step reads the next `window` groups alone."""

    def __init__(self, window: int = 1) -> None:
        self.window = window

    def bounds(self, num_groups: int) -> Sequence[tuple[int, int]]:
        starts = range(0, num_groups, self.window)
        return [(start, min(start + self.window, num_groups)) for start in starts]


class OCFA(CFA):
    """Overlapping CFA: the window slides by one group."""

    def bounds(self, num_groups: int) -> Sequence[tuple[int, int]]:
        window = min(self.window, num_groups)
        return [(start, start + window) for start in range(num_groups - window + 1)]


class PRDFA(CFA):
    """CFA over a random order that each neuron keeps."""

    def order(self, num_groups: int, rng: np.random.Generator) -> Sequence[int]:
        return rng.permutation(num_groups).tolist()


class RDFA(CFA):
    """CFA over a new random order for each neuron and sample."""

    shuffles = True


Attention: TypeAlias = AttentionName | AttentionFunction
_WINDOWED = {"cfa": CFA, "ocfa": OCFA, "prdfa": PRDFA, "rdfa": RDFA}


def resolve(attention: Attention, window: int) -> AttentionFunction:
    """Returns the function that the `attention` and `window` arguments ask for."""
    window = checks.positive_integer("window", window)
    if isinstance(attention, AttentionFunction):
        if window != 1:
            raise ValueError(
                "`window` applies to the named attention functions; give your own function its "
                f"window directly. Received: window={window}"
            )
        return attention
    names = get_args(AttentionName)
    if attention not in names:
        raise ValueError(
            f"`attention` must be one of {names} or an AttentionFunction instance. "
            f"Received: attention={attention!r}"
        )
    return SigmaIf() if attention == "sigma_if" else _WINDOWED[attention](window)


def checked_bounds(function: AttentionFunction, num_groups: int) -> np.ndarray:
    """Returns the function's bounds as integers of shape (steps, 2)."""
    steps = list(function.bounds(num_groups))
    bounds = np.array(steps if all(np.shape(step) == (2,) for step in steps) else [])
    if bounds.dtype.kind not in "iu" or not all(0 <= a < b <= num_groups for a, b in bounds):
        raise ValueError(
            f"{type(function).__name__}.bounds({num_groups}) must return one or more integer "
            f"pairs with 0 <= lower < upper <= {num_groups}. Received: {steps}"
        )
    return bounds.astype(np.int32)


def checked_orders(
    function: AttentionFunction, num_groups: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns an order for each of `count` neurons, as integers of shape (count, groups)."""
    orders = [list(function.order(num_groups, rng)) for _ in range(count)]
    for order in orders:
        if sorted(order) != list(range(num_groups)):
            raise ValueError(
                f"{type(function).__name__}.order({num_groups}, rng) must return each group "
                f"from 0 to {num_groups - 1} once. Received: {order}"
            )
    return np.array(orders, np.int32)


def mean_sizes_by_place(function: AttentionFunction, sizes: np.ndarray) -> np.ndarray:
    """Returns the mean size of the group at each place in the order."""
    if function.shuffles:
        return np.full(len(sizes), sizes.mean())
    # A fixed seed, so that a budget that was accepted at build is accepted again at loading.
    return sizes[checked_orders(function, len(sizes), 256, np.random.default_rng(0))].mean(axis=0)
