"""The two things that a constraint cannot do, since Keras shows it only a step's result.

Importing this module adds them to every Keras optimizer. They change no value but our factors'.
"""

from collections.abc import Callable, Sequence

import keras

from .._utils.keras_private import around_every_step, in_every_optimizer
from .._utils.tensors import Tensor
from .constraint import factors_among, restore


@around_every_step
def _project(
    optimizer: keras.Optimizer,
    grads: list[Tensor],
    variables: Sequence[keras.Variable],
    step: Callable[[list[Tensor]], None],
) -> None:
    """Hand the optimizer only the usable part of each factor's gradient."""
    if factors_among(variables) and len(grads) == len(variables):
        grads = [
            g if g is None or not factors_among([v]) else v.constraint.usable(g, v)
            for g, v in zip(grads, variables, strict=True)
        ]
    step(grads)


@in_every_optimizer
def finalize_variable_values(
    stock: Callable[..., None], optimizer: keras.Optimizer, var_list: Sequence[keras.Variable]
) -> None:
    """`fit` ends by putting EMA's averages in place, and an average of factors has shrunk."""
    stock(optimizer, var_list)
    if optimizer.use_ema:
        restore(factors_among(var_list))
    if optimizer.use_ema and keras.backend.backend() == "jax":
        # Keras leaves a weight and its average in one buffer, on which a second `fit` fails.
        for variable in var_list:
            variable.assign(keras.ops.copy(variable.value))
