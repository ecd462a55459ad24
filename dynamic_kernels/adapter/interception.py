"""Making some weights differ from sample to sample, for one thread's call only.

Keras has no hooks, and a block may read a kernel without calling its layer. So while any adapter is
at work, Keras' operations are wrapped. Each looks up the calling thread's scope, which for other
threads is nothing. A weight that is read in any other way is noted: it would be steered in part.
"""

import contextlib
import functools
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import keras
from keras import ops

from .._utils.keras_private import backend_module_of, posing_as_variable, private
from .._utils.tensors import Tensor
from . import recomputing
from .sites import Kernel, Site
from .views import OTHER_USE, KernelView, Unsteerable, View

# For each operation that a view stands in for, the places where it takes the weight.
_PLACES = {
    **dict.fromkeys(("cast", "convert_to_tensor", "reshape", "transpose", "swapaxes"), (0,)),
    **dict.fromkeys(("split", "take", "__getitem__"), (0,)),
    **dict.fromkeys(("matmul", "conv", "conv_transpose", "depthwise_conv"), (1,)),
    **{"einsum": (2,), "add": (0, 1)},
}
_FUSED = ("lstm", "gru", "bidirectional_lstm", "bidirectional_gru")


@dataclass
class Record:
    """Which weights one call of the base used, and which of them it could not steer."""

    left_out: dict[Site, str] = field(default_factory=dict)
    used: Counter[Site] = field(default_factory=Counter)
    in_tf_function: bool = False
    reuses_traces: bool = False
    # Whether an operation such as `transpose` may return a view in a weight's place.
    rearranging: bool = True
    # The ids of weights that a layer may try to update in training, though it is frozen.
    frozen: set[int] = field(default_factory=set)
    # By the id of a variable, which is kept alive beside its view.
    views: dict[int, tuple[keras.Variable, View]] = field(default_factory=dict)

    def hold(self, site: Site) -> None:
        weight = site.variable
        view = KernelView(site, weight) if isinstance(site, Kernel) else View(site, weight)
        self.views.setdefault(id(weight), (weight, view))


@dataclass
class Scope:
    """One adapter's call. Of nested adapters, the outermost acts closest to the kernel."""

    sites: list[Site]
    numbers: Tensor
    record: Record
    outer: "Scope | None" = field(default_factory=lambda: _scope.get())

    def __post_init__(self) -> None:
        # One split has a cheaper gradient than many slices.
        widths = [site.width for site in self.sites]
        if keras.backend.backend() == "torch":  # Keras would read the cuts back from the device
            parts = self.numbers.split(widths, 1)
        else:
            cuts = list(itertools.accumulate(widths))[:-1]
            parts = ops.split(self.numbers, cuts, axis=1) if cuts else [self.numbers]
        self.parts = dict(zip(self.sites, parts, strict=True))
        self.recording = recomputing.gradient_recording()

    def run(self, name: str, view: View, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(view, name):
            raise Unsteerable(OTHER_USE)
        with _entered(self.outer):
            result = getattr(replace(view, numbers=self.parts[view.site]), name)(*args, **kwargs)
        if isinstance(result, list):
            return [self._as_variable(each) for each in result]
        if isinstance(result, View):
            return self._as_variable(result)
        if recomputing.in_other_function(result, self.numbers):
            self.record.in_tf_function = True
            raise ValueError(f"{recomputing.COMPILED}. Received: {view.site.layer.name}")
        if self.recording and recomputing.gradient_recording() != self.recording:
            raise ValueError(f"{recomputing.RECOMPUTED}. Received: {view.site.layer.name}")
        self.record.used[view.site] += 1
        return result

    def _as_variable(self, view: View) -> keras.Variable:
        if not self.record.rearranging:
            raise Unsteerable(OTHER_USE)
        variable = posing_as_variable(view.plain)
        self.record.views[id(variable)] = variable, view
        return variable


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
_lock, _wrapped, _users = threading.Lock(), contextlib.ExitStack(), 0


def _scopes() -> Iterator[Scope]:
    scope = _scope.get()
    while scope:
        yield scope
        scope = scope.outer


@contextlib.contextmanager
def _entered(scope: Scope | None) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


@contextlib.contextmanager
def intercepted(scope: Scope | None) -> Iterator[None]:
    """Run a block in this scope, or with None on the plain weights."""
    global _users
    with _lock:
        if not _users:
            with contextlib.ExitStack() as undo:
                for owner, name, wrapper in _wrappers():
                    own = (vars(owner)[name],) if name in vars(owner) else ()
                    setattr(owner, name, wrapper)
                    undo.callback(setattr if own else delattr, owner, name, *own)
                _wrapped.push(undo.pop_all())
        _users += 1
    try:
        with _entered(scope):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _wrapped.close()


def _wrappers() -> Iterator[tuple[object, str, object]]:
    def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> tuple[object, str, object]:
        stock = private(name, owner)

        @functools.wraps(stock)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return (functools.partial(wrapper, stock) if _scope.get() else stock)(*args, **kwargs)

        return owner, name, wrapped

    for name in (*_PLACES, *_FUSED, "separable_conv"):
        owner = keras.Variable if name == "__getitem__" else backend_module_of(name)
        if owner is not None:
            yield around(owner, name, functools.partial(_operation, name))
    yield keras.Variable, "value", property(functools.partial(_value, keras.Variable.value.fget))
    yield around(keras.Variable, "assign", _assign)
    yield around(keras.layers.SpectralNormalization, "call", _normalize)
    yield around(private("keras.src.backend:ops"), "remat", _remat)


def _is_frozen(variable: keras.Variable) -> bool:
    return any(id(variable) in scope.record.frozen for scope in _scopes())


def _assign(stock: Callable[..., Any], variable: keras.Variable, value: Tensor) -> Tensor:
    return value if _is_frozen(variable) else stock(variable, value)


def _normalize(stock: Callable[..., Any], layer: Any, inputs: Tensor, training: Any = None) -> Any:
    return stock(layer, inputs, training and layer.trainable)


def _operation(name: str, stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    for scope in _scopes():
        views, operands = scope.record.views, (*args, *kwargs.values())
        if not (places := [place for place, arg in enumerate(operands) if id(arg) in views]):
            continue
        if name in _FUSED:
            raise NotImplementedError  # Keras then runs the cell step by step
        if name == "separable_conv":
            x, depthwise, pointwise, *options = args
            h = ops.depthwise_conv(x, depthwise, *options)
            return ops.conv(h, pointwise, data_format=options[2])
        place, view = places[0], views[id(operands[places[0]])][1]
        try:
            if len(places) > 1 or place not in _PLACES[name] or len(args) > 3 and name == "einsum":
                raise Unsteerable(OTHER_USE)
            return scope.run(name, view, *args[:place], *args[place + 1 :], **kwargs)
        except Unsteerable as reason:
            scope.record.left_out.setdefault(view.site, str(reason))
            break
    return stock(*args, **kwargs)


def _value(stock: Callable[[keras.Variable], Tensor], variable: keras.Variable) -> Tensor:
    for scope in _scopes():
        if id(variable) in scope.record.views:
            scope.record.left_out.setdefault(scope.record.views[id(variable)][1].site, OTHER_USE)
    value = stock(variable)
    return value.value if isinstance(value, keras.Variable) else value


def _remat(stock: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a recomputed function enter the same scopes when it runs again in the backward pass.

    TensorFlow's gradient reaches only positional arguments. So the scopes' numbers, and the float
    tensors among the keyword arguments, are passed by position.
    """

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        scopes = list(_scopes())[::-1]
        floats = [leaf for leaf in keras.tree.flatten(kwargs) if _is_float_tensor(leaf)]

        def resumed(*operands: Any) -> Any:
            inner, given = None, iter(operands)
            for scope in scopes:
                inner = replace(scope, numbers=next(given), outer=inner)
            passed = {id(leaf): next(given) for leaf in floats}
            keywords = keras.tree.map_structure(lambda leaf: passed.get(id(leaf), leaf), kwargs)
            with intercepted(inner):
                return function(*given, **keywords)

        return stock(resumed)(*(scope.numbers for scope in scopes), *floats, *args)

    return recomputed


def _is_float_tensor(x: Any) -> bool:
    is_tensor = ops.is_tensor(x) and not isinstance(x, keras.Variable)
    return is_tensor and keras.backend.is_float_dtype(x.dtype)
