"""Opening weights of older formats, which lack some of the present weights.

Up to format 2 a layer had no `bias_kernel` by default, and an adapter steered fewer kinds of layer.
Up to format 4 a recurrent layer had no ordinary kernels, and an encoder no `missing_kernel`. Zeros
in their place give the saved model's outputs.
"""

import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np

from .._utils.keras_private import extend, has_optimizer_state, slots_of

# The arrays of one layer or optimizer in a file, under the keys "0", "1" and so on.
Store: TypeAlias = Mapping[str, Any]
# The layers whose optimizer accepts older state.
_attached: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def with_zeros_for(
    absent: Sequence[keras.Variable], variables: Sequence[keras.Variable], store: Store
) -> Store:
    """Fill in zeros for the `absent` variables, if the store lacks exactly that many arrays."""
    if not absent or len(store.keys()) != len(variables) - len(absent):
        return store
    saved, zeroed = (store[str(i)] for i in range(len(store.keys()))), set(map(id, absent))
    return {
        str(i): np.zeros(each.shape, each.dtype) if id(each) in zeroed else next(saved)
        for i, each in enumerate(variables)
    }


def widened(saved: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Pad the last axis with zeros to fit `shape`. Keras reports any other mismatch."""
    saved = np.asarray(saved)
    if not 0 < saved.ndim == len(shape) or saved.shape[-1] >= shape[-1]:
        return saved
    return np.pad(saved, [*[(0, 0)] * (saved.ndim - 1), (0, shape[-1] - saved.shape[-1])])


def note_older_file(layer: keras.Layer, store: Store, absent: Iterable[keras.Variable]) -> None:
    """Mark the weights that the file lacks, for the optimizer, which Keras loads next."""
    for weight in absent:
        weight.was_absent = True
    if layer not in _attached and has_optimizer_state(store):
        warnings.warn(
            "This file is from an earlier release. Its weights load, but to restore the "
            "optimizer's state too, call `dk.attach(model)` before `model.load_weights(path)`.",
            stacklevel=2,
        )


def accept_older_state(optimizer: keras.Optimizer, layers: Iterable[keras.Layer]) -> None:
    """Let the optimizer load an older file. Keras drops all its state if any array is missing."""
    _attached.update(layers)
    extend(optimizer, "load_own_variables", _load_older)


def _load_older(optimizer: keras.Optimizer, stock: Callable[..., None], store: Store) -> None:
    absent = slots_of(optimizer, lambda weight: getattr(weight, "was_absent", False))
    store = with_zeros_for(absent, optimizer.variables, store)
    narrow = slots_of(optimizer, lambda weight: getattr(weight, "was_narrower", False))
    if narrow and len(store.keys()) == len(optimizer.variables):
        store = {
            str(i): widened(store[str(i)], v.shape) if id(v) in map(id, narrow) else store[str(i)]
            for i, v in enumerate(optimizer.variables)
        }
    stock(store)
