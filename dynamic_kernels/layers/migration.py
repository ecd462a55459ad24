"""Opening weights that were saved without `bias_kernel` in a layer that has one.

Before 0.3.0 a layer had none by default. Zeros in its place give the saved model's outputs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from .._utils.keras_private import in_every_optimizer, slots_of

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


def _was_absent(weight: keras.Variable) -> bool:
    # Keras loads a model's layers before its optimizer.
    return weight.name.endswith("bias_kernel") and not ops.convert_to_numpy(weight).any()


@in_every_optimizer
def load_own_variables(
    stock: Callable[..., None], optimizer: keras.Optimizer, store: Store
) -> None:
    """Keras would drop all of an optimizer's saved state for lack of those few arrays."""
    if len(store.keys()) < len(optimizer.variables):
        store = with_zeros_for(slots_of(optimizer, _was_absent), optimizer.variables, store)
    stock(optimizer, store)
