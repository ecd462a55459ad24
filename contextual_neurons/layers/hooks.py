"""Hooks into the calls of contextual layers, however deeply a model nests them."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias, TypeVar

import keras

from ..annotations import Tensor


class Scan(NamedTuple):
    """Where each block of neurons stopped, for each sample."""

    stops: Tensor  # (blocks, samples)
    places: Tensor  # each group's place in the order: (blocks, groups, samples or 1)


Interceptor: TypeAlias = Callable[[keras.Layer, Tensor], Tensor]
Observer: TypeAlias = Callable[[keras.Layer, Scan, Tensor], None]
T = TypeVar("T")

# `interceptor(layer, inputs)` runs in place of each layer.
interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)
# `observer(layer, scan, counted)` runs in each call. `counted` is 0 for padding, and otherwise 1.
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextlib.contextmanager
def installed(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Sets a hook for the current thread, until the `with` block ends."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
