"""Under any Keras optimizer, a step moves only the rows of a table that had a gradient.

Importing this module adds that to every optimizer. It touches only weights marked `rows_apart`.
"""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from .._utils import keras_private
from .._utils.keras_private import around_every_step, pending_gradient, trained_variables
from .._utils.tensors import Tensor, read


@around_every_step
def _keep_rows_apart(
    optimizer: keras.Optimizer,
    grads: list[Tensor],
    variables: Sequence[keras.Variable],
    step: Callable[[list[Tensor]], None],
) -> None:
    """Undo what momentum, weight decay or a moving average did to the other rows."""
    tables = []
    for place, (gradient, table) in enumerate(zip(grads, variables, strict=False)):
        if gradient is None or not getattr(table, "rows_apart", False):
            continue
        # The reshape makes TensorFlow's gradient dense. Keras' optimizers would square a sparse one
        # before adding up the samples that share an id.
        grads[place] = ops.reshape(gradient, table.shape)
        seen = ops.any(grads[place] != 0, axis=1, keepdims=True)
        if optimizer.built and (pending := pending_gradient(optimizer, table)) is not None:
            seen |= ops.any(read(pending) != 0, axis=1, keepdims=True)
        seen = keras_private.summed_over_replicas(optimizer, ops.cast(seen, "float32")) > 0
        tables.append((table, ops.copy(ops.stop_gradient(read(table))), seen))
    step(grads)
    for table, before, seen in tables:
        table.assign(ops.where(seen, read(table), before))
        if optimizer.use_ema:
            average = keras_private.moving_average(optimizer, table)
            average.assign(ops.where(seen, read(average), before))


def forget_pending(optimizer: keras.Optimizer | None) -> None:
    """What the last `fit` accumulated and did not apply would move its ids during the next."""
    if not getattr(optimizer, "built", False):
        return
    for inner in (
        getattr(optimizer, "inner_optimizer", None),
        *getattr(optimizer, "optimizers", ()),
    ):
        forget_pending(inner)
    for table in trained_variables(optimizer):
        pending = (
            pending_gradient(optimizer, table) if getattr(table, "rows_apart", False) else None
        )
        if pending is not None:
            pending.assign(ops.zeros(pending.shape, pending.dtype))
