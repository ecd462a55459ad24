"""Changing what a stock layer computes before its activation, for one thread's call only.

Keras has no hooks. While any adapter is at work on a layer, the layer has a `call` attribute of
its own. That looks up what the calling thread wants changed, which for other threads is nothing.
"""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, TypeAlias

import keras
from keras import ops

from ..._utils.tensors import Tensor
from .sites import bias_shape

# From an input to the terms that a layer adds up: the product with its kernel, then any biases.
Terms: TypeAlias = Callable[[Tensor], list[Tensor]]
Change: TypeAlias = Callable[[Terms, Tensor], list[Tensor]]

_active: ContextVar[tuple[Mapping[keras.Layer, Change], ...]] = ContextVar("active", default=())
_users: collections.Counter[keras.Layer] = collections.Counter()
_lock = threading.Lock()


@contextlib.contextmanager
def intercepted(changes: Mapping[keras.Layer, Change]) -> Iterator[None]:
    with _lock:
        for layer in changes:
            _users[layer] += 1
            vars(layer)["call"] = functools.partial(_call, layer)
    token = _active.set((*_active.get(), changes))
    try:
        yield
    finally:
        _active.reset(token)
        with _lock:
            for layer in changes:
                _users[layer] -= 1
                if not _users[layer]:
                    del _users[layer], vars(layer)["call"]


def _call(layer: keras.Layer, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    changes = [active[layer] for active in _active.get() if layer in active]
    if not changes:
        return type(layer).call(layer, inputs, *args, **kwargs)
    terms: Terms = functools.partial(_own_terms, layer)
    # Of nested adapters, the outermost is merged first, so it acts closest to the kernel.
    for change in changes:
        terms = functools.partial(change, terms)
    h = functools.reduce(ops.add, terms(inputs))
    return h if layer.activation is None else layer.activation(h)


def _own_terms(layer: keras.Layer, inputs: Tensor) -> list[Tensor]:
    # Another view of the same kernel, since other threads need the layer as it is.
    linear = object.__new__(type(layer))
    vars(linear).update(vars(layer), activation=None, bias=None, use_bias=False)
    product = type(layer).call(linear, inputs)
    if layer.bias is None:
        return [product]
    return [product, ops.reshape(layer.bias, bias_shape(layer))]
