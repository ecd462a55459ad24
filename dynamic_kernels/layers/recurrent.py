"""The LSTM and the GRU with factored kernels."""

from typing import Any, Literal

import keras
from keras import ops

from .._utils.aliases import Activation, Constraint, Initializer, Rank, Regularizer
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor
from ..core.modulation import Mode
from ..core.updates import Update
from .base import arguments_for
from .recurrence import BiasInitializers, DynamicRecurrent, Recur


@register
class DynamicLSTM(DynamicRecurrent):
    """An LSTM whose input and recurrent kernels are assembled from a context.

    Called on `[x, c]`, with D features in c, it computes at each step

        i, f, candidate, o = split(W(x) + W'(h) + bias, 4)    # input, forget and output gates
        memory = σ(f) * memory + σ(i) * activation(candidate)
        h = σ(o) * activation(memory)

    σ is the `recurrent_activation`. `W(x)` stands for `x @ kernel + ((x U) * s*) Vᵀ`, with
    `s* = s + c Λ`. Its weights are the attributes `kernel`, `u`, `s`, `v` and `context_kernel`.
    `W'` is the same with weights of its own, `recurrent_kernel`, `recurrent_u` and so on. Both
    have M = 4 * units columns. The first has a row per feature of x, and the second a row per unit.

    The positional arguments are those of `keras.layers.LSTM`, but `use_cudnn=True` is refused.
    The keyword-only arguments not listed here are as in `DynamicDense`.

    Args:
        units: The width of h.
        stateful: Whether each call starts from the state that the last one left, until
            `reset_state()`. The input then needs a fixed batch size. The state is not a weight, and
            is not saved.
        residual: Whether the layer has the ordinary `kernel` and `recurrent_kernel`. They start as
            in Keras. Without them, the kernels' regularizers apply to s, and their initializers
            and constraints are refused.
        orthogonal: Whether U and V stay orthonormal, as in `DynamicDense`. They do by default,
            since free factors can grow until the gradient through the steps overflows.
        zero_output_for_mask: Whether a masked step gives zeros, in place of the h before it.
        rank: The number of singular values: one for both kernels, or a dict with the keys
            `"kernel"` and `"recurrent_kernel"`. For a kernel of N rows the default is
            `max(8, min(N, M, max(32, N * M // (N + M + 1) // 2)))`.

    Call arguments:
        - `inputs`: The pair `[x, c]`.
        - `initial_state`: The list `[h, memory]`, each of shape (batch, units). By default zeros,
          or a stateful layer's own state.
        - `mask`: Which steps are real, as booleans of shape (batch, steps). The others leave the
          state as it is. Keras passes x's own mask by default.
        - `training`: Whether to apply `dropout` and `recurrent_dropout`.

    Input shape:
        - x: (batch, steps, features).
        - c: (batch, D) for a context per sequence, or (batch, steps, D) for one per step.

    Output shape:
        (batch, units), or (batch, steps, units) with `return_sequences=True`. With
        `return_state=True`, the last h and memory follow it, each (batch, units).

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((None, 3)), keras.Input((8,))
        >>> layer = dk.DynamicLSTM(16)
        >>> layer([x, c]).shape
        (None, 16)
        >>> layer.rank
        {'kernel': 8, 'recurrent_kernel': 16}
    """

    namesake = keras.layers.LSTM
    gates = 4
    state_count = 2

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Initializer = None,
        recurrent_initializer: Initializer = None,
        bias_initializer: Initializer = "zeros",
        unit_forget_bias: bool = True,
        kernel_regularizer: Regularizer = None,
        recurrent_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        recurrent_constraint: Constraint = None,
        bias_constraint: Constraint = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        use_cudnn: Literal["auto"] | bool = "auto",
        *,
        zero_output_for_mask: bool = False,
        rank: Rank = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        residual: bool = True,
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = True,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments_for(DynamicRecurrent, locals()))
        self.unit_forget_bias = unit_forget_bias

    def bias_initializers(self) -> BiasInitializers:
        def with_unit_forget_bias(shape: Shape, dtype: str) -> Tensor:
            bias = self.bias_initializer(shape, dtype=dtype)
            return ops.slice_update(bias, (self.units,), ops.ones((self.units,), dtype))

        if self.unit_forget_bias and self.bias_initializer is not None:
            return with_unit_forget_bias, None
        return self.bias_initializer, None

    def step(self, projected: Tensor, states: list[Tensor], recur: Recur) -> list[Tensor]:
        h, memory = states
        i, f, candidate, o = ops.split(projected + recur(h), 4, axis=-1)
        gate = self.recurrent_activation
        memory = gate(f) * memory + gate(i) * self.activation(candidate)
        return [gate(o) * self.activation(memory), memory]


@register
class DynamicGRU(DynamicRecurrent):
    """A GRU whose input and recurrent kernels are assembled from a context.

    Called on `[x, c]`, with D features in c, it computes at each step

        x_update, x_reset, x_new = split(W(x) + bias, 3)
        h_update, h_reset, h_new = split(W'(h) + recurrent_bias, 3)
        update, reset = σ(x_update + h_update), σ(x_reset + h_reset)
        h = update * h + (1 - update) * activation(x_new + reset * h_new)

    The positional arguments are those of `keras.layers.GRU`. The notation, the weights, the other
    arguments and the shapes are as in `DynamicLSTM`, but the kernels have 3 * units columns and h
    is the only state. `DynamicDense` explains the options that all dynamic layers share.

    Args:
        units: The width of h.
        reset_after: With False, `reset` multiplies h before `W'` does, and there is no
            `recurrent_bias`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((12, 3)), keras.Input((12, 8))  # a context per step
        >>> dk.DynamicGRU(16, return_sequences=True)([x, c]).shape
        (None, 12, 16)
    """

    namesake = keras.layers.GRU
    gates = 3
    state_count = 1

    def __init__(
        self,
        units: int,
        activation: Activation = "tanh",
        recurrent_activation: Activation = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Initializer = None,
        recurrent_initializer: Initializer = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        recurrent_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        recurrent_constraint: Constraint = None,
        bias_constraint: Constraint = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        reset_after: bool = True,
        use_cudnn: Literal["auto"] | bool = "auto",
        *,
        zero_output_for_mask: bool = False,
        rank: Rank = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        residual: bool = True,
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = True,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments_for(DynamicRecurrent, locals()))
        self.reset_after = reset_after

    def bias_initializers(self) -> BiasInitializers:
        return self.bias_initializer, self.bias_initializer if self.reset_after else None

    def step(self, projected: Tensor, states: list[Tensor], recur: Recur) -> list[Tensor]:
        (h,) = states
        gate = self.recurrent_activation
        x_update, x_reset, x_new = ops.split(projected, 3, axis=-1)
        if self.reset_after:
            h_update, h_reset, h_new = ops.split(recur(h), 3, axis=-1)
            h_new = gate(x_reset + h_reset) * h_new
        else:
            h_update, h_reset = ops.split(recur(h, slice(2 * self.units)), 2, axis=-1)
            h_new = recur(gate(x_reset + h_reset) * h, slice(2 * self.units, None))
        update = gate(x_update + h_update)
        return [update * h + (1 - update) * self.activation(x_new + h_new)]
