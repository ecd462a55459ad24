"""All that the package knows of Keras beyond its public API. Look here when Keras changes."""

import contextlib
import functools
import pkgutil
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import keras
import numpy as np

from .tensors import Tensor

# What Keras and its back ends leave on a model that has been used, beside its compiled state.
_LEFT_BY_USE = ("_self_", "_jax_", "_torch_", "_compiled_", "_eval_epoch")


def private(name: str, owner: object = None) -> Any:
    """An attribute of `owner`, or `"module:name"`. Looked up at use, so that no import needs it."""
    try:
        return pkgutil.resolve_name(name) if owner is None else getattr(owner, name)
    except (AttributeError, ImportError) as error:
        raise RuntimeError(
            f"This feature of dynamic_kernels needs `{name}`, which Keras {keras.__version__} or "
            "its back end no longer has. Upgrade dynamic-kernels, or go back to an earlier Keras."
        ) from error


def extend(optimizer: keras.Optimizer, name: str, method: Callable[..., Any]) -> None:
    """Have this one object call `method(optimizer, stock, ...)`, unless it does so already."""
    earlier = getattr(stock := private(name, optimizer), "extensions", ())
    if method not in earlier:
        vars(optimizer)[name] = extended = functools.partial(method, optimizer, stock)
        vars(extended)["extensions"] = (*earlier, method)


def is_loading() -> bool:
    """Whether Keras is making a model from a file, and with it the optimizer."""
    state = private("keras.src.backend.common.global_state:get_global_attribute")
    return state("shared_objects/id_to_obj_map") is not None


def has_optimizer_state(store: object) -> bool:
    """Whether the file that is being loaded has more of an optimizer than its step and rate."""
    return "optimizer/vars/2" in getattr(store, "h5_file", ())


def sublayers(layer: keras.Layer, recursive: bool = False) -> list[keras.Layer]:
    return private("_flatten_layers", layer)(include_self=False, recursive=recursive)


def mask_of(x: object) -> Tensor | None:
    return private("keras.src.backend.common.masking:get_keras_mask")(x)


def source_inputs(tensor: keras.KerasTensor) -> list[keras.KerasTensor]:
    """As `keras.utils.get_source_inputs`, which takes for ever behind many residual blocks."""
    sources, seen, waiting = [], set(), [tensor]
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            operation, index, _ = getattr(each, "_keras_history", (None, 0, 0))
            before = private("_inbound_nodes", operation)[index].input_tensors if operation else []
            sources += [each] * (not before)
            waiting += reversed(before)
    return sources


def own_attributes(layer: keras.Layer) -> dict[str, object]:
    """The attributes that the layer's own class set, without those that Keras sets."""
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
    return private("_trainable_variables", optimizer)


def trained_variable(optimizer: keras.Optimizer, variable: Any) -> keras.Variable:
    """The Keras variable behind the raw one that TensorFlow passes to `update_step`."""
    return _slot(optimizer, variable, "built", "_trainable_variables")


def slots_of(
    optimizer: keras.Optimizer, chosen: Callable[[keras.Variable], bool]
) -> list[keras.Variable]:
    """The optimizer's state for the chosen weights. Keras names it after them."""
    weights = filter(chosen, trained_variables(optimizer))
    names = tuple(weight.path.replace("/", "_") + "_" for weight in weights)
    return [slot for slot in optimizer.variables if slot.name.startswith(names)]


def fused_update(kind: Any) -> Callable[..., None] | None:
    """PyTorch's step for all weights at once, which Keras gives its own classes but no subclass."""
    step = getattr(type(kind.__new__(kind)), "_parallel_update_step", None)
    return step and sys.modules["torch"].no_grad()(step)


def pending_gradient(optimizer: keras.Optimizer, variable: keras.Variable) -> keras.Variable | None:
    """The gradient that has been accumulated for the next update, if the optimizer accumulates."""
    return _slot(optimizer, variable, "gradient_accumulation_steps", "_accumulated_gradients")


def moving_average(optimizer: keras.Optimizer, variable: keras.Variable) -> keras.Variable | None:
    return _slot(optimizer, variable, "use_ema", "_model_variables_moving_average")


def _slot(optimizer: keras.Optimizer, variable: keras.Variable, option: str, slots: str) -> Any:
    if not getattr(optimizer, option, None) or not optimizer.built:
        return None
    return private(slots, optimizer)[private("_get_variable_index", optimizer)(variable)]


def summed_over_replicas(optimizer: keras.Optimizer, value: Tensor) -> Tensor:
    reduce = getattr(optimizer, "_all_reduce_sum_gradients", None)
    return reduce([(value, optimizer.iterations)])[0][0] if reduce else value


def stored(variable: keras.Variable) -> list[Tensor]:
    """Each replica's own tensor, untouched by any scope that would cast or replace it."""
    return list(getattr(variable._value, "__dict__", {}).get("_values", [variable._value]))


def versions(layer: keras.Layer) -> list[tuple[int, int]]:
    """On PyTorch, counters that change with every write to the layer's weights."""
    return [(id(w._value), getattr(w._value, "_version", 0)) for w in layer.weights]


def value_outside_traces(variable: keras.Variable) -> np.ndarray | None:
    """What a variable holds now, or None if the trace that is under way has made or hidden it."""
    backend = keras.backend.backend()
    scope = {"tensorflow": "init_scope", "jax": "ensure_compile_time_eval"}.get(backend)
    at_once = getattr(sys.modules[backend], scope)() if scope else contextlib.nullcontext()
    # Each back end raises another kind of error if the value is not available.
    with contextlib.suppress(Exception), at_once:
        return keras.ops.convert_to_numpy(stored(variable)[0] + 0)
    return None


def is_eager() -> bool:
    """Whether operations compute now, on the variables' stored values."""
    if private("keras.src.backend.common.stateless_scope:in_stateless_scope")():
        return False
    if keras.backend.backend() == "torch":  # where reading a value would wait for the device
        return not (sys.modules["torch"].compiler.is_compiling() or keras.ops.ones(()).is_meta)
    try:
        return bool(keras.ops.ones(()))
    except (TypeError, RuntimeError):
        return False


@functools.cache
def backend_module_of(operation: str) -> ModuleType | None:
    """Where `keras.ops` and the recurrent layers look an operation up at each call."""
    places = ("ops.core", "ops.numpy", "ops.nn", "rnn")
    modules = (private(f"keras.src.backend:{place}") for place in places)
    homes = (m for m in modules if getattr(m, operation, None) is not None)
    return next((m for m in homes if getattr(m, operation).__module__ == m.__name__), None)


def posing_as_variable(value: Tensor) -> keras.Variable:
    """Wrap a tensor as a variable, so that every use of it goes through `Variable.value`."""
    variable, shape = object.__new__(keras.Variable), tuple(value.shape)
    vars(variable).update(_value=value, _shape=shape, _ndim=len(shape), _autocast=False)
    vars(variable).update(_dtype=keras.backend.standardize_dtype(value.dtype), _trainable=False)
    vars(variable).update(_name="view", _path="view")
    return variable


def alias(layer: keras.Layer, frozen: Sequence[keras.Variable] = (), **attributes: object) -> Any:
    """A shallow copy of the layer, with these attributes and these extra frozen variables."""
    twin = object.__new__(type(layer))
    variables = [*layer._non_trainable_variables, *frozen]
    vars(twin).update(vars(layer), **attributes, _non_trainable_variables=variables)
    return twin
