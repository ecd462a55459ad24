"""Ways to reach the calls of contextual layers, however deeply a model nests them."""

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

interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)
observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def intercept(function: Interceptor) -> contextlib.AbstractContextManager[None]:
    """In this thread, `function(layer, inputs)` runs in place of each layer."""
    return _holding(interceptor, function)


def observe(function: Observer) -> contextlib.AbstractContextManager[None]:
    """In this thread, `function(layer, scan, counted)` follows each call. Padding counts 0."""
    return _holding(observer, function)


@contextlib.contextmanager
def _holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
