"""A table of ids, in which a Keras optimizer moves only the rows that had a gradient."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from .._utils import keras_private
from .._utils.keras_private import extend, moving_average, pending_gradient, stored
from .._utils.tensors import Tensor, read


class Table(keras.Variable):
    """Refuses a Keras optimizer until that is attached. `check` runs at the end of each `fit`."""

    # Tells `SOAP` not to rotate the table, which would mix the ids' gradients.
    has_independent_rows = True
    check: Callable[[], None]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.optimizers: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()

    @property
    def overwrite_with_gradient(self) -> bool:
        """An optimizer reads this when it is built and before each step, unless it is attached."""
        if not keras_private.is_loading():
            raise ValueError(
                "This optimizer could change ids that are not in a batch. Right after `compile` or "
                "`load_model`, add the line `dk.attach(model)`, and run both again. In a training "
                "loop of your own, add `dk.attach(model, optimizer)` for a new optimizer."
            )
        return False

    def attach(self, optimizer: keras.Optimizer) -> None:
        self.optimizers.add(optimizer)
        extend(optimizer, "_overwrite_variable_with_gradient", _is_overwritten)
        extend(optimizer, "_backend_apply_gradients", _step)
        extend(optimizer, "finalize_variable_values", _finalize)
        self.reset_optimizers()

    def _slots(self, find: Callable[..., keras.Variable | None]) -> list[keras.Variable]:
        slots = (
            find(optimizer, self)
            for optimizer in list(self.optimizers)
            if id(self) in map(id, keras_private.trained_variables(optimizer))
        )
        return [slot for slot in slots if slot is not None]

    def averages(self) -> list[keras.Variable]:
        return self._slots(moving_average)

    def reset_optimizers(self) -> None:
        """Reset moving averages and accumulated gradients, which would move ids in a next `fit`."""
        for average in self.averages():
            average.assign(ops.copy(self.value))
        for pending in self._slots(pending_gradient):
            pending.assign(np.zeros(pending.shape, pending.dtype))


def _is_overwritten(optimizer: keras.Optimizer, stock: Callable[..., bool], variable: Any) -> bool:
    return not isinstance(variable, Table) and stock(variable)


def _step(
    optimizer: keras.Optimizer,
    stock: Callable[..., None],
    grads: Sequence[Tensor],
    variables: Sequence[keras.Variable],
) -> None:
    """Take a step, then restore the rows that had no gradient, and their moving averages."""
    grads, tables = list(grads), []
    for place, table in enumerate(variables):
        if isinstance(table, Table):
            # The reshape makes TensorFlow's gradient dense. Keras' optimizers would square a sparse
            # one before adding up the samples that share an id.
            grads[place] = ops.reshape(grads[place], table.shape)
            seen = ops.any(grads[place] != 0, axis=1, keepdims=True)
            if (pending := pending_gradient(optimizer, table)) is not None:
                seen |= ops.any(read(pending) != 0, axis=1, keepdims=True)
            seen = keras_private.summed_over_replicas(optimizer, ops.cast(seen, "float32")) > 0
            tables.append((table, ops.copy(ops.stop_gradient(read(table))), seen))
    stock(grads, variables)
    for table, before, seen in tables:
        for variable in (table, moving_average(optimizer, table)):
            if variable is not None:
                variable.assign(ops.where(seen, read(variable), before))


def _finalize(
    optimizer: keras.Optimizer, stock: Callable[..., None], var_list: Sequence[keras.Variable]
) -> None:
    # On JAX a failed step leaves no weights, and its own error is the one to show.
    if any(stored(variable)[0] is None for variable in var_list):
        return
    # Before its first step an optimizer's averages are zeros, which must replace nothing.
    if ops.convert_to_numpy(optimizer.iterations):
        stock(var_list)
    for table in var_list:
        if isinstance(table, Table):
            table.reset_optimizers()
            table.check()
