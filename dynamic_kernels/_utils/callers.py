"""Finding the model or optimizer that is using one of our objects, and extending that one.

Keras tells neither a layer nor a weight. The only other way to reach them is to patch their
classes, for every model in the process.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import keras

from .keras_private import private


def callers(kind: type, *methods: str) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    """The objects that this thread is in a method of, innermost first, with its name and locals."""
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        if code.co_name in methods and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            if isinstance(owner, kind):
                yield owner, code.co_name, frame.f_locals
        frame = frame.f_back


def calling_optimizer() -> keras.Optimizer | None:
    return next((found[0] for found in callers(keras.Optimizer, "apply", "build")), None)


def extend(owner: object, name: str, method: Callable[..., Any]) -> None:
    """Have this one object call `method(owner, stock, ...)`, unless it does so already."""
    if not hasattr(stock := private(name, owner), "extension"):
        extended = functools.wraps(stock)(functools.partial(method, owner, stock))
        vars(extended)["extension"], vars(owner)[name] = method, extended
