"""A table of ids, in which a Keras optimizer moves only the rows that had a gradient."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from .._utils.callers import calling_optimizer, extend
from .._utils.keras_private import moving_average, pending_gradient, summed_over_replicas
from .._utils.tensors import Tensor, read


class Table(keras.Variable):
    """Extends each optimizer that trains it, in `fit` or in a loop, and no other."""

    # Tells `SOAP` not to rotate the table, which would mix the ids' gradients.
    has_independent_rows = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.optimizers: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()

    @property
    def overwrite_with_gradient(self) -> bool:
        """An optimizer asks this before it makes a weight's state, and before each step."""
        # One that only hands its work to others has no state for the table.
        optimizer = calling_optimizer()
        if optimizer and not {"inner_optimizer", "optimizers"} & set(dir(optimizer)):
            self.optimizers.add(optimizer)
            extend(optimizer, "_backend_apply_gradients", _step)
            extend(optimizer, "finalize_variable_values", _finalize)
        return False

    def averages(self) -> list[keras.Variable]:
        found = (moving_average(optimizer, self) for optimizer in list(self.optimizers))
        return [average for average in found if average is not None]

    def start_afresh(self) -> None:
        """An old average, or a gradient that no update used, would move ids in the next `fit`."""
        for average in self.averages():
            average.assign(ops.copy(self.value))
        for optimizer in list(self.optimizers):
            if (pending := pending_gradient(optimizer, self)) is not None:
                pending.assign(np.zeros(pending.shape, pending.dtype))


def _step(
    optimizer: keras.Optimizer,
    stock: Callable[..., None],
    grads: Sequence[Tensor],
    variables: Sequence[keras.Variable],
) -> None:
    """Undo what momentum, weight decay or a moving average did to the other rows."""
    grads, tables = list(grads), []
    for place, table in enumerate(variables):
        if isinstance(table, Table):
            # The reshape makes TensorFlow's gradient dense. Keras' optimizers would square a sparse
            # one before adding up the samples that share an id.
            grads[place] = ops.reshape(grads[place], table.shape)
            seen = ops.any(grads[place] != 0, axis=1, keepdims=True)
            if (pending := pending_gradient(optimizer, table)) is not None:
                seen |= ops.any(read(pending) != 0, axis=1, keepdims=True)
            seen = summed_over_replicas(optimizer, ops.cast(seen, "float32")) > 0
            tables.append((table, ops.copy(ops.stop_gradient(read(table))), seen))
    stock(grads, variables)
    for table, before, seen in tables:
        for variable in (table, moving_average(optimizer, table)):
            if variable is not None:
                variable.assign(ops.where(seen, read(variable), before))


def _finalize(
    optimizer: keras.Optimizer, stock: Callable[..., None], var_list: Sequence[keras.Variable]
) -> None:
    """Before its first step an optimizer's averages are zeros, which must replace nothing."""
    if ops.convert_to_numpy(optimizer.iterations):
        stock(var_list)
    for table in var_list:
        if isinstance(table, Table):
            table.start_afresh()
