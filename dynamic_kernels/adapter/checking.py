"""Making the checks that compiled code cannot make, before and after it runs."""

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras

from .._utils.keras_private import sublayers
from ..layers.pair import Merging

_locks: weakref.WeakKeyDictionary[keras.Layer, threading.RLock] = weakref.WeakKeyDictionary()


class AdapterCheck(keras.callbacks.Callback):
    """Checks every `Adapter` in a model of your own. An adapter's own methods need no callback.

    It raises a `ValueError` if a base's weights have changed, at the start of `fit`, `evaluate`
    or `predict`. It also does so at the end of an epoch that had an id out of range.

    Examples:
        >>> import keras, numpy as np, dynamic_kernels as dk
        >>> base = keras.Sequential([keras.Input((20,)), keras.layers.Dense(9)])
        >>> inputs = [keras.Input((20,)), keras.Input((), dtype="int64")]
        >>> model = keras.Model(inputs, dk.Adapter(base, num_contexts=100)(inputs))
        >>> x = [np.ones((2, 20)), np.array([3, 7])]
        >>> model.predict(x, callbacks=[dk.AdapterCheck()], verbose=0).shape
        (2, 9)
    """

    def _check(self, *_: object) -> None:
        for adapter in _adapters(self.model):
            adapter._check()

    on_train_begin = on_epoch_end = on_test_begin = on_predict_begin = _check


def _adapters(model: keras.Model) -> list[Any]:
    return [each for each in (model, *sublayers(model, True)) if isinstance(each, Merging)]


@contextlib.contextmanager
def exclusive(*adapters: Merging) -> Iterator[None]:
    """Lock the bases on JAX, where `predict` and `fit` remove their variables until they end."""
    with contextlib.ExitStack() as held:
        if keras.backend.backend() == "jax":
            for base in sorted({adapter.base for adapter in adapters}, key=id):
                held.enter_context(_locks.setdefault(base, threading.RLock()))
        yield


def checked(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of `keras.Model` that takes data, so that it checks the ids and the base."""
    name, signature = method.__name__, inspect.signature(method)

    @functools.wraps(method)
    def run(model: Any, *args: Any, **kwargs: Any) -> Any:
        call, adapters = signature.bind(model, *args, **kwargs), _adapters(model)
        given = call.arguments
        given["x"] = model._with_exact_ids(given.get("x"))
        if isinstance(held_out := given.get("validation_data"), list | tuple):
            given["validation_data"] = model._with_exact_ids(held_out[0]), *held_out[1:]
        if name == "fit" and not isinstance(given.get("callbacks"), keras.callbacks.CallbackList):
            given["callbacks"] = [AdapterCheck(), *keras.tree.flatten(given.get("callbacks") or [])]
        with exclusive(*adapters):
            for adapter in adapters:
                adapter._check(quick=name.endswith("batch"))
                if name == "fit" and adapter.num_contexts:
                    adapter.context_kernel.reset_optimizers()
            result = method(*call.args, **call.kwargs)
            for adapter in adapters if name == "train_on_batch" else ():
                adapter._check(quick=True)
        return result

    return run
