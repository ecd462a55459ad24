"""All that the package knows of Keras beyond its public API. Look here when Keras changes."""

import functools
from collections.abc import Callable
from typing import Any

import keras

# What Keras and its back ends leave on a model that has been used, beside its compiled state.
_LEFT_BY_USE = ("_self_", "_jax_", "_torch_", "_compiled_", "_eval_epoch")


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def is_rematerialized(layer: keras.Layer) -> bool:
    """Whether the layer was made in a `RematScope`."""
    return bool(getattr(layer, "_remat_mode", None))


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


def in_every_optimizer(method: Callable[..., Any]) -> None:
    """Put `method` around its namesake in `keras.Optimizer`, which it gets as first argument.

    For the moments of which Keras tells neither a layer nor a constraint.
    """
    stock = getattr(keras.Optimizer, method.__name__)

    @functools.wraps(stock)
    def extended(*args: Any, **kwargs: Any) -> Any:
        return method(stock, *args, **kwargs)

    setattr(keras.Optimizer, method.__name__, extended)
