"""Opening weights of older formats, which lack some of the present numbers.

Up to format 2 a layer had no `bias_kernel` by default, and an adapter steered fewer kinds of layer.
Up to format 4 a recurrent layer had no ordinary kernels. Zeros give the saved model's outputs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np

from .._utils.callers import callers, extend
from .._utils.keras_private import slots_of, sublayers

# The arrays of one layer or optimizer in a file, under the keys "0", "1" and so on.
Store: TypeAlias = Mapping[str, Any]


def with_zeros_for(
    absent: Sequence[keras.Variable], variables: Sequence[keras.Variable], store: Store
) -> Store:
    """The store with an array for every variable, if it lacks exactly the `absent` ones."""
    if not absent or len(store.keys()) != len(variables) - len(absent):
        return store
    saved, zeroed = (store[str(i)] for i in range(len(store.keys()))), set(map(id, absent))
    return {
        str(i): np.zeros(each.shape, each.dtype) if id(each) in zeroed else next(saved)
        for i, each in enumerate(variables)
    }


def widened(saved: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """With zeros after each row. Any other misfit is left for Keras to report."""
    saved = np.asarray(saved)
    if not 0 < saved.ndim == len(shape) or saved.shape[-1] >= shape[-1]:
        return saved
    return np.pad(saved, [*[(0, 0)] * (saved.ndim - 1), (0, shape[-1] - saved.shape[-1])])


def _was_absent(weight: keras.Variable) -> bool:
    return getattr(weight, "was_absent", False)


def expect_older_optimizers(absent: Sequence[keras.Variable] = ()) -> None:
    """Keras would drop all of an optimizer's saved state for lack of those few arrays."""
    # Keras loads a model's layers before its optimizer.
    for weight in absent:
        weight.was_absent = True
    for model, *_ in callers(keras.Model, "load_weights"):
        found = [getattr(layer, "optimizer", None) for layer in (model, *sublayers(model, True))]
        for each in found:
            if isinstance(each, keras.Optimizer):
                extend(each, "load_own_variables", _load_older)
                found += [getattr(each, "inner_optimizer", None), *getattr(each, "optimizers", ())]


def _load_older(optimizer: keras.Optimizer, stock: Callable[..., None], store: Store) -> None:
    if len(store.keys()) < len(optimizer.variables):
        store = with_zeros_for(slots_of(optimizer, _was_absent), optimizer.variables, store)
    narrow = slots_of(optimizer, lambda weight: getattr(weight, "was_narrower", False))
    if narrow and len(store.keys()) == len(optimizer.variables):
        store = {
            str(i): widened(store[str(i)], v.shape) if id(v) in map(id, narrow) else store[str(i)]
            for i, v in enumerate(optimizer.variables)
        }
    stock(store)
