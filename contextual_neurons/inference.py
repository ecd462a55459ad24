"""Inference that skips the connections which a contextual neuron does not read."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import keras
import numpy as np
from keras import ops

from . import checks
from .annotations import Shape, Tensor
from .layers import hooks
from .layers.base import ContextualLayer, contextual_layers
from .measurement import as_arrays, warn_if_ungrouped

if TYPE_CHECKING:
    from .compiled.stages import Stage

# An array, or a list or dict of them, as the model takes or returns.
Arrays: TypeAlias = Any


def compile_inference(model: keras.Layer) -> Callable[[Arrays], Arrays]:
    """Returns `model` as a function on NumPy arrays that skips the unread connections.

    Contextual layers run as compiled loops on the CPU, on `numba.get_num_threads()` threads.
    A plain stack of them with `Dense`, `Activation`, `Dropout`, `Flatten` and `Normalization` runs
    without Keras. In any other model Keras runs the rest eagerly, at its usual cost per call.

    Outputs equal Keras', except where rounding moves a sum across the threshold, and for the
    random orders of `"rdfa"`. The weights and thresholds are copied, so compile again after more
    training. The function can be pickled, and a plain stack also runs in a forked process.
    Needs the `fast` extra; the first call on a machine takes some seconds to compile.

    Args:
        model: A built Keras model or layer.

    Returns:
        A function from a batch, of shape (batch, ...) like the model's input, to NumPy arrays in
        the shapes of the model's outputs. The batch may be empty.

    Examples:
        >>> import keras, numpy as np, contextual_neurons as cn
        >>> layer = cn.ContextualDense(32, "relu", block=16)
        >>> model = keras.Sequential([keras.Input((20,)), layer, keras.layers.Dense(3)])
        >>> layer.regroup()  # training does this by itself
        >>> cn.compile_inference(model)(np.ones((5, 20))).shape
        (5, 3)
    """
    checks.require_extra("numba", "fast", "compile_inference")
    from .compiled.stages import chain, contextual_stage, stock_stage

    if not isinstance(model, keras.Layer):
        raise ValueError(f"`model` must be a Keras model or layer. Received: model={model!r}")
    if not model.built:
        raise ValueError(f"`model` must be built, but {model.name!r} has no weights yet.")
    built = [layer for layer in contextual_layers(model) if layer.built]
    warn_if_ungrouped(built)
    skipping = {layer: contextual_stage(layer) for layer in built}

    if stack := _stack(model):
        # Only Keras can run a subclass's own `call`.
        plain = {layer: stage for layer, stage in skipping.items() if not _has_own_call(layer)}
        found = [plain.get(layer) or stock_stage(layer) for layer in stack]
        stages = [stage for stage in found if stage]
        if len(stages) == len(stack):
            inputs = getattr(model, "inputs", None)
            return partial(_run_checked, chain(stack, stages), inputs[0].shape if inputs else None)
    in_order = [skipping.get(layer) for layer in contextual_layers(model)]
    return _InKeras(model, in_order, [np.array(weight) for weight in model.get_weights()])


class _RecordingScope(keras.StatelessScope):
    """Lists what is assigned inside it. `model.variables` would miss an RNN's state."""

    updates: tuple[tuple[keras.Variable, Tensor], ...] = ()

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        super().add_update(update)
        self.updates += (update,)


class _InKeras:
    """Runs a model eagerly, with a compiled stage in place of each contextual layer."""

    def __init__(self, model: keras.Layer, stages: list[Any], weights: list[np.ndarray]) -> None:
        self._model, self._arguments = model, (stages, weights)
        self._stages = dict(zip(contextual_layers(model), stages, strict=True))
        # Copy the other layers' weights too, or later training would change half of the model.
        self._copies = {
            id(variable): (variable, ops.convert_to_tensor(value, variable.dtype))
            for variable, value in zip(model.weights, weights, strict=True)
        }

    def __call__(self, x: Arrays) -> Arrays:
        diverted = hooks.installed(hooks.interceptor, self._run_stage)
        with diverted, _RecordingScope(list(self._copies.values())) as scope:
            outputs = self._model(as_arrays(x), training=False)
        # State that the call changed, such as a seed or an RNN's state, goes back to the model.
        for variable, value in scope.updates:
            variable.assign(value)
            self._copies.pop(id(variable), None)
        return keras.tree.map_structure(ops.convert_to_numpy, outputs)

    def _run_stage(self, layer: ContextualLayer, inputs: Tensor) -> Tensor:
        outputs = self._stages[layer](ops.convert_to_numpy(inputs))
        return ops.cast(ops.convert_to_tensor(outputs), layer.compute_dtype)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Keras unpickles a model as new layers, which the stages must be matched with.
        return _InKeras, (self._model, *self._arguments)


def _has_own_call(layer: ContextualLayer) -> bool:
    kind = type(layer)
    return kind.call is not ContextualLayer.call or kind.__call__ is not ContextualLayer.__call__


def _stack(model: keras.Layer) -> list[keras.Layer] | None:
    """Returns the layers if the model only applies one after another to a single array."""
    if isinstance(model, ContextualLayer):
        return [model]
    if type(model) is keras.Sequential:
        return list(model.layers)
    if not isinstance(model, keras.Function) or type(model).__name__ != "Functional":
        return None
    tensor = model.input
    for layer in model.layers[1:]:
        if layer.input is not tensor:
            return None
        tensor = layer.output
    return model.layers[1:] if tensor is model.output else None


def _run_checked(predict: "Stage", expected: Shape | None, x: Arrays) -> np.ndarray:
    if type(x) is not np.ndarray:
        arrays = keras.tree.flatten(as_arrays(x))
        if len(arrays) != 1:
            raise ValueError(f"The model takes one input. Received: {len(arrays)}")
        x = arrays[0]
    if x.ndim < 2 or (expected and not _fits(x.shape[1:], expected[1:])):
        raise ValueError(
            f"The model takes a batch of shape {expected or '(batch, ..., inputs)'}. "
            f"Received: an array of shape {x.shape}"
        )
    return predict(x)


def _fits(shape: tuple[int, ...], expected: Shape) -> bool:
    return shape == expected or (
        len(shape) == len(expected)
        and all(wanted in (None, size) for size, wanted in zip(shape, expected, strict=True))
    )
