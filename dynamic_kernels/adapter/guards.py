"""Checks that compiled code cannot make, around the methods of each model that runs an adapter.

An adapter meets a model around it when that first calls it, in the midst of one of these methods.
It joins that run, and extends that one model for the later ones, whose code is compiled by then.
"""

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from .._utils.callers import callers, extend
from .._utils.keras_private import outside_traces, stored, sublayers
from ..layers.pair import Merging
from .table import outside_ids

if TYPE_CHECKING:
    from .adapter import Adapter

TRAINING = ("fit", "train_on_batch")
_METHODS = (*TRAINING, "evaluate", "predict", "test_on_batch", "predict_on_batch")
_running: ContextVar[str | None] = ContextVar("running", default=None)
_locks: weakref.WeakKeyDictionary[keras.Layer, threading.RLock] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def exclusive(*adapters: "Adapter") -> Iterator[None]:
    """On JAX, `predict` and `fit` take the variables away from a base until they end."""
    with contextlib.ExitStack() as held:
        if keras.backend.backend() == "jax":
            for base in sorted({adapter.base for adapter in adapters}, key=id):
                held.enter_context(_locks.setdefault(base, threading.RLock()))
        yield


def guard(model: keras.Model) -> None:
    for name in _METHODS:
        extend(model, name, functools.partial(_run, name))


def method_around(adapter: "Adapter") -> str | None:
    """The method that is running the adapter, such as `"fit"`, or None for a direct call."""
    if running := _running.get():
        return running
    for model, name, given in callers(keras.Model, *_METHODS, "__call__"):
        if name == "__call__":
            if model is not adapter:
                _refuse_wrapping(model, given.get("original_args"))
        elif adapter in (adapters := _adapters(model)):
            _join(model, adapters, given)
            return name
    return None


def _join(model: keras.Model, adapters: list["Adapter"], given: dict[str, Any]) -> None:
    check = _Verifying(adapters, functools.partial(_refuse_wrapping, model, given.get("x")))
    # Keras has made its list of callbacks by the first step, though not by a symbolic call.
    callbacks = getattr(given.get("callbacks"), "callbacks", None)
    if callbacks is not None:
        if any(isinstance(each, _Verifying) for each in callbacks):
            return
        callbacks.insert(0, check)
    guard(model)
    # Weights that JAX has taken away would be lost in an error. The callback then raises it.
    if all(stored(weight)[0] is not None for weight in model.weights):
        with outside_traces():
            check.verify()


class _Verifying(keras.callbacks.Callback):
    def __init__(
        self, adapters: list["Adapter"], first: Callable[[], None] | None, quick: bool = False
    ) -> None:
        super().__init__()
        self.adapters, self.first, self.quick = adapters, first, quick

    def verify(self, *_: object) -> None:
        first, self.first = self.first, None
        if first:
            first()
        for adapter in self.adapters:
            adapter._verify(self.quick)

    on_epoch_end = on_test_end = on_predict_end = verify


def _adapters(model: keras.Model) -> list[Any]:
    return [each for each in (model, *sublayers(model, True)) if isinstance(each, Merging)]


def _run(name: str, model: Any, stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    adapters, call = _adapters(model), inspect.signature(stock).bind(*args, **kwargs)
    given, x = call.arguments, args[0] if args else kwargs.get("x")
    check = _Verifying(adapters, lambda: _refuse_wrapping(model, x), name.endswith("batch"))
    if model in adapters and model.num_contexts and isinstance(x, list | tuple) and len(x) == 2:
        outside_ids(x[1], model.num_contexts)
    with exclusive(*adapters):
        check.verify()
        if name == "fit":
            for adapter in adapters:
                if adapter.num_contexts:
                    adapter.context_kernel.start_afresh()
            callbacks = given.get("callbacks")
            takes_them = "callbacks" in call.signature.parameters
            if takes_them and not isinstance(callbacks, keras.callbacks.CallbackList):
                given["callbacks"] = [check, *keras.tree.flatten(callbacks or [])]
        token = _running.set(name)
        try:
            result = stock(*call.args, **call.kwargs)
        finally:
            _running.reset(token)
        if name in TRAINING:
            check.verify()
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
        values = np.asarray(leaf)
        if narrow and (wide := values[values != values.astype("int32")]).size:
            raise ValueError(
                "The integers that go into a model with an adapter must fit in 32 bits here, or "
                f"one id would turn into another. Received: {wide[0]}"
            )
