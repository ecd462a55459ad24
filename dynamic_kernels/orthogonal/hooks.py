"""The two things that a constraint cannot do, since Keras shows it only a step's result.

Importing this module adds them to every Keras optimizer. They change no value but our factors'.
"""

from collections.abc import Callable, Sequence

import keras

from .._utils.keras_private import in_every_optimizer, trained_variables
from .._utils.tensors import Tensor
from .constraint import factors_among, restore


@in_every_optimizer
def apply(
    stock: Callable[..., None],
    optimizer: keras.Optimizer,
    grads: Sequence[Tensor],
    trainable_variables: Sequence[keras.Variable] | None = None,
) -> None:
    """Hand the optimizer only the usable part of each factor's gradient."""
    given = None if trainable_variables is None else list(trainable_variables)
    variables = trained_variables(optimizer) if given is None else given
    if factors_among(variables) and len(grads) == len(variables):
        grads = [
            g if g is None or not factors_among([v]) else v.constraint.usable(g, v)
            for g, v in zip(grads, variables, strict=True)
        ]
    stock(optimizer, grads, given)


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
