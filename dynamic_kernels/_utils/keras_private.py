"""All that the package knows of Keras beyond its public API. Look here when Keras changes."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras.src import backend
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.utils import module_utils, torch_utils

from .tensors import Tensor

# What Keras and its back ends leave on a model that has been used, beside its compiled state.
_LEFT_BY_USE = ("_self_", "_jax_", "_torch_", "_compiled_", "_eval_epoch")


def sublayers(layer: keras.Layer, recursive: bool = False) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=recursive)


def own_attributes(layer: keras.Layer) -> dict[str, object]:
    """Those that the layer's own class set."""
    bare = keras.Model(name="bare")
    bare.compile(loss="mse")
    # PyTorch keeps sublayers apart.
    attributes = {**vars(layer), **vars(layer).get("_modules", {})}
    return {
        name: value
        for name, value in attributes.items()
        if name not in vars(bare) and not name.startswith(_LEFT_BY_USE)
        if not isinstance(value, keras.callbacks.History)
    }


def trained_variables(optimizer: keras.Optimizer) -> list[keras.Variable]:
    return optimizer._trainable_variables


def trained_variable(optimizer: keras.Optimizer, variable: Any) -> keras.Variable:
    """The Keras variable, of which TensorFlow shows `update_step` only the raw one."""
    return trained_variables(optimizer)[optimizer._get_variable_index(variable)]


def slots_of(
    optimizer: keras.Optimizer, chosen: Callable[[keras.Variable], bool]
) -> list[keras.Variable]:
    """The optimizer's state for the chosen weights. Keras names it after them."""
    weights = filter(chosen, trained_variables(optimizer))
    names = tuple(weight.path.replace("/", "_") + "_" for weight in weights)
    return [slot for slot in optimizer.variables if slot.name.startswith(names)]


def in_every(kind: type, name: str, method: Callable[..., Any]) -> None:
    """Put `method` around the class's own of that name, which it gets as first argument.

    For the moments of which Keras tells neither a layer nor a constraint.
    """
    stock = getattr(kind, name)

    @functools.wraps(stock)
    def extended(*args: Any, **kwargs: Any) -> Any:
        return method(stock, *args, **kwargs)

    setattr(kind, name, extended)


def in_every_optimizer(method: Callable[..., Any]) -> None:
    in_every(keras.Optimizer, method.__name__, method)


def around_every_step(method: Callable[..., None]) -> None:
    """Give `method` the optimizer, its gradients and variables, and a function that steps."""

    def apply(
        stock: Callable[..., None],
        optimizer: keras.Optimizer,
        grads: Sequence[Tensor],
        trainable_variables: Sequence[keras.Variable] | None = None,
    ) -> None:
        given = None if trainable_variables is None else list(trainable_variables)
        variables = trained_variables(optimizer) if given is None else given
        method(optimizer, list(grads), variables, lambda grads: stock(optimizer, grads, given))

    in_every_optimizer(apply)


@functools.cache
def fused_update(kind: Any) -> Callable[..., None]:
    """PyTorch's step for all weights at once, which Keras gives its own classes but no subclass."""
    fused = type(kind.__new__(kind))
    return torch_utils.no_grad(fused._parallel_update_step)


def pending_gradient(optimizer: keras.Optimizer, variable: keras.Variable) -> keras.Variable | None:
    """What has been accumulated towards the next update."""
    if not optimizer.gradient_accumulation_steps:
        return None
    return optimizer._accumulated_gradients[optimizer._get_variable_index(variable)]


def moving_average(optimizer: keras.Optimizer, variable: keras.Variable) -> keras.Variable:
    return optimizer._model_variables_moving_average[optimizer._get_variable_index(variable)]


def summed_over_replicas(optimizer: keras.Optimizer, value: Tensor) -> Tensor:
    reduce = getattr(optimizer, "_all_reduce_sum_gradients", None)
    return reduce([(value, optimizer.iterations)])[0][0] if reduce else value


def stored(variable: keras.Variable) -> list[Tensor]:
    """Each replica's own tensor, untouched by any scope that would cast or replace it."""
    return list(getattr(variable._value, "__dict__", {}).get("_values", [variable._value]))


def value_outside_traces(variable: keras.Variable) -> np.ndarray | None:
    """What a variable holds now, or None if the trace that is under way has made or hidden it."""
    graphs = keras.backend.backend() == "tensorflow"
    scope = module_utils.tensorflow.init_scope if graphs else contextlib.nullcontext
    # Each back end has errors of its own for that.
    with contextlib.suppress(Exception), scope():
        return keras.ops.convert_to_numpy(stored(variable)[0] + 0)
    return None


def is_eager() -> bool:
    """Whether operations compute now, on the variables' stored values."""
    if in_stateless_scope():
        return False
    try:
        return bool(keras.ops.ones(()))
    except (TypeError, RuntimeError):
        return False


def backend_module_of(operation: str) -> ModuleType | None:
    """Where `keras.ops` and the recurrent layers look an operation up at each call."""
    modules = (backend.ops.core, backend.ops.numpy, backend.ops.nn, backend.rnn)
    homes = (m for m in modules if getattr(m, operation, None) is not None)
    return next((m for m in homes if getattr(m, operation).__module__ == m.__name__), None)


def posing_as_variable(value: Tensor) -> keras.Variable:
    """A tensor whose every use goes through `Variable.value`."""
    variable, shape = object.__new__(keras.Variable), tuple(value.shape)
    vars(variable).update(_value=value, _shape=shape, _ndim=len(shape), _autocast=False)
    vars(variable).update(_dtype=keras.backend.standardize_dtype(value.dtype), _trainable=False)
    vars(variable).update(_name="view", _path="view")
    return variable


def alias(layer: keras.Layer, frozen: Sequence[keras.Variable] = (), **attributes: object) -> Any:
    """The same layer with other attributes and more variables. Other threads see neither."""
    twin = object.__new__(type(layer))
    variables = [*layer._non_trainable_variables, *frozen]
    vars(twin).update(vars(layer), **attributes, _non_trainable_variables=variables)
    return twin
