"""Optimizers that keep the factors orthonormal at the least cost."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Config, Rate
from .._utils.keras_private import (
    fused_update,
    trained_variable,
    trained_variables,
    value_outside_traces,
)
from .._utils.registration import register
from .._utils.tensors import Tensor, read
from .constraint import is_factor, probe_schedule, restore, retract_averages
from .inspection import error_of
from .manifold import cayley_change

Retraction: TypeAlias = Literal["lazy", "cayley"]
RETRACTIONS = get_args(Retraction)

_LARGEST_ERROR = 0.1
_MOST_STEPS_BETWEEN_PROBES = 10
# Above this rate, Adam needs more probes to keep a large factor within its limit.
_SAFE_ADAM_RATE = 0.001


class Retracting(keras.optimizers.Optimizer):
    """A mixin that makes a stock optimizer keep the factors orthonormal. List it first."""

    _stock: type

    def __init__(
        self, *args: Any, retraction: Retraction = "lazy", nu: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.retraction = checks.one_of("retraction", retraction, RETRACTIONS)
        self.nu = checks.positive_or_none("nu", nu)
        if nu is not None and retraction != "cayley":
            raise ValueError(
                f"`nu` needs retraction='cayley'. Received: nu={nu}, retraction={retraction!r}"
            )

    def build(self, variables: Sequence[keras.Variable]) -> None:
        for factor in () if self.built else filter(is_factor, variables):
            value = value_outside_traces(factor)
            if value is not None and error_of(value) > _LARGEST_ERROR:
                warnings.warn(
                    f"{factor.path} is not orthonormal, as after training with a stock optimizer. "
                    f"The first step of {type(self).__name__} makes it so, which undoes much of "
                    "that training. Go on with the stock optimizer to keep it.",
                    stacklevel=2,
                )
                break
        super().build(variables)

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        given = None if trainable_variables is None else list(trainable_variables)
        variables, grads = trained_variables(self) if given is None else given, list(grads)
        factors = []
        for place, (gradient, variable) in enumerate(zip(grads, variables, strict=False)):
            if gradient is not None and is_factor(variable):
                grads[place] = variable.manifold.projected(gradient, variable)
                factors.append(variable)
        token = probe_schedule.set(self._probe_schedule)
        try:
            super().apply(grads, given)
            retract_averages(self, factors)
            for factor in factors:
                if factor.constraint is not factor.manifold:
                    factor.assign(factor.manifold(factor))
        finally:
            probe_schedule.reset(token)

    def _probe_schedule(self) -> tuple[Tensor, Tensor]:
        step, rate = read(self.iterations), self.learning_rate
        period = ops.cast(self._steps_between_probes(rate), step.dtype)
        return ops.equal(ops.mod(step, period), 0), rate

    def _steps_between_probes(self, rate: Tensor) -> Tensor:
        return _MOST_STEPS_BETWEEN_PROBES

    def _backend_update_step(self, *arguments: Any) -> None:
        plain = self.retraction == "lazy" and type(self).update_step is Retracting.update_step
        if plain and keras.backend.backend() == "torch" and (fused := fused_update(self._stock)):
            fused(self, *arguments)
        else:
            super()._backend_update_step(*arguments)

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if self.retraction != "cayley" or not is_factor(trained_variable(self, variable)):
            super().update_step(gradient, variable, learning_rate)
            return
        before = ops.copy(read(variable))
        rate = learning_rate if self.nu is None else ops.convert_to_tensor(self.nu, before.dtype)
        super().update_step(gradient, variable, rate)
        # The parent's step is ν times its direction, so the rotation's own size is 1.
        self.assign(variable, before + cayley_change(before, before - read(variable), 1.0))

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        super().finalize_variable_values(var_list)
        restore(var_list)
        if self.use_ema and keras.backend.backend() == "jax":
            # Keras leaves a weight and its average in one buffer, on which a second `fit` fails.
            for variable in var_list:
                variable.assign(ops.copy(variable.value))

    def get_config(self) -> Config:
        return {**super().get_config(), "retraction": self.retraction, "nu": self.nu}


@register
class SVDAdam(Retracting, keras.optimizers.Adam):
    """Adam that keeps the factors orthonormal, unless their layer has `orthogonal=False`.

    `orthogonality_error` stays within 0.1 during training and is below 0.001 when `fit` returns.
    Other weights, and all other arguments, are treated as in `keras.optimizers.Adam`.

    Args:
        learning_rate: A number, a schedule, or a function of no arguments.
        retraction: `"lazy"`, or `"cayley"` for the paper's rotation along Adam's direction at
            every step, which is several times slower.
        nu: A fixed size for the Cayley step. By default it follows the learning rate.

    Examples:
        >>> import dynamic_kernels as dk
        >>> dk.SVDAdam(3e-3).retraction
        'lazy'
    """

    _stock = keras.optimizers.Adam

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        *args: Any,
        retraction: Retraction = "lazy",
        nu: float | None = None,
        name: str = "svd_adam",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, *args, retraction=retraction, nu=nu, name=name, **kwargs)

    def _steps_between_probes(self, rate: Tensor) -> Tensor:
        # Adam rescales each entry, so angles can drift while the vectors' lengths show nothing.
        share = ops.square(ops.minimum(ops.divide(_SAFE_ADAM_RATE, rate), 1))
        return ops.maximum(ops.round(share * _MOST_STEPS_BETWEEN_PROBES), 1)


@register
class SVDSGD(Retracting, keras.optimizers.SGD):
    """SGD that keeps the factors orthonormal, unless their layer has `orthogonal=False`.

    `retraction`, `nu` and the limits on `orthogonality_error` are as in `SVDAdam`. Other weights,
    and all other arguments, are treated as in `keras.optimizers.SGD`.

    Examples:
        >>> import dynamic_kernels as dk
        >>> dk.SVDSGD(0.1, momentum=0.9, retraction="cayley").retraction
        'cayley'
    """

    _stock = keras.optimizers.SGD

    def __init__(
        self,
        learning_rate: Rate = 0.01,
        *args: Any,
        retraction: Retraction = "lazy",
        nu: float | None = None,
        name: str = "svd_sgd",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, *args, retraction=retraction, nu=nu, name=name, **kwargs)
