"""Checks that compiled code cannot make, around the methods that run any model with an adapter."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np

from .._utils.keras_private import in_every, sublayers
from . import table
from .isolation import forget_pending

_TRAINING = ("fit", "train_on_batch")
_OTHERS = ("evaluate", "predict", "test_on_batch", "predict_on_batch")
# The method that the thread is in. Keras hands `training` only to a `call` that names it.
running: ContextVar[str | None] = ContextVar("running", default=None)


class Guarded:
    """The adapter, as these checks know it."""

    def _verify(self, quick: bool = False) -> None:
        raise NotImplementedError

    def _refuse_inexact(self, inputs: object) -> None:
        raise NotImplementedError


def is_training(training: bool | None) -> bool:
    return running.get() in _TRAINING if training is None else bool(training)


@functools.cache
def install() -> None:
    """Only a program that makes an adapter pays for these."""
    in_every(keras.Model, "__call__", _call)
    for name in (*_TRAINING, *_OTHERS):
        in_every(keras.Model, name, functools.partial(_run, name))


def _adapters(model: keras.Model) -> list[Guarded]:
    return [each for each in (model, *sublayers(model, True)) if isinstance(each, Guarded)]


def _call(stock: Callable[..., Any], model: keras.Model, /, *args: Any, **kwargs: Any) -> Any:
    _refuse_wrapping(model, args[0] if args else kwargs.get("inputs"))
    return stock(model, *args, **kwargs)


def _run(name: str, stock: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (adapters := _adapters(model)):
        return stock(model, *args, **kwargs)

    def verify(*_: object) -> None:
        for adapter in adapters:
            adapter._verify(quick=name.endswith("batch"))

    call = inspect.signature(stock).bind(model, *args, **kwargs)
    given = call.arguments
    _refuse_wrapping(model, given.get("x"))
    if isinstance(model, Guarded):
        model._refuse_inexact(given.get("x"))
    with table.exclusive():
        verify()
        if name == "fit":
            forget_pending(getattr(model, "optimizer", None))
            if not isinstance(callbacks := given.get("callbacks"), keras.callbacks.CallbackList):
                first = keras.callbacks.LambdaCallback(on_epoch_end=verify)
                given["callbacks"] = [first, *keras.tree.flatten(callbacks or [])]
        token = running.set(name)
        try:
            result = stock(*call.args, **call.kwargs)
        finally:
            running.reset(token)
        if name in _TRAINING:
            verify()
    return result


def _refuse_wrapping(model: keras.Model, x: object) -> None:
    """On its way into a model, the id 2³² + 7 may be cut down to 7."""
    leaves = keras.tree.flatten(x)
    inputs = model.inputs if isinstance(model, keras.Function) else []
    for place, leaf in enumerate(leaves):
        dtype = None if keras.ops.is_tensor(leaf) else getattr(leaf, "dtype", None)
        if not isinstance(dtype, np.dtype) or dtype.name not in ("int64", "uint64"):
            continue
        narrow = keras.backend.backend() != "tensorflow"
        if len(inputs) == len(leaves):
            narrow = inputs[place].dtype == "int32" or (narrow and "int" in inputs[place].dtype)
        if not narrow or not _adapters(model):
            continue
        values = np.asarray(leaf)
        if (wide := values[values != values.astype("int32")]).size:
            raise ValueError(
                "The integers that go into a model with an adapter must fit in 32 bits here, or "
                f"one id would turn into another. Received: {wide[0]}"
            )
