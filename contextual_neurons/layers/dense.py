"""The dense layer of contextual neurons."""

from typing import Any

import keras
from keras import ops

from .. import aggregation, checks
from ..annotations import (
    Activation,
    Config,
    Constraint,
    Contribution,
    Initializer,
    Regularizer,
    Shape,
    Stop,
    Tensor,
)
from ..attention import Attention
from .base import ContextualLayer, register

# Splitting costs a dense product per group, and gathering costs a copy of x per block. Gathering
# is the quicker once groups * block reaches this number.
_GATHER_FROM = 48


@register
class ContextualDense(ContextualLayer):
    """A dense layer whose neurons read their inputs a group at a time, and stop early.

    A neuron sorts its inputs by |w| into groups, and adds them up in steps k = 0, 1, …:

    ```text
    φₖ = Σ z·w·x over the groups of step k
    y  = f(φₖ + b) at the first k with |φₖ| ≥ threshold, or else at the last
    ```

    Only that step's connections get a gradient. Until its first regroup the layer equals `Dense`.

    The positional arguments are explained by `keras.layers.Dense`. LoRA and quantization are not
    supported, so `lora_rank`, `lora_alpha` and `quantization_config` must be `None`.

    Args:
        units: The number of neurons.
        attention: Which groups each step uses: `"sigma_if"` (all so far), `"cfa"` (the next
            `window`), `"ocfa"` (a sliding `window`), `"prdfa"` or `"rdfa"` (as `"cfa"`, in a
            random order that is kept or drawn anew), or an `AttentionFunction`.
        num_groups: The number of groups, K. With fewer inputs, each input is a group. The default
            is 7. A layer of up to 7 inputs stays a `Dense` unless you set this, `attention`,
            `stop`, `threshold` or `target_read`: neurons that stop after one input cannot
            learn XOR.
        window: The groups per step. `"sigma_if"` ignores it.
        threshold: The φ at which a neuron stops; a lower one reads less. It is 0.6 unless you
            give this or `target_read`.
        target_read: The share of the connections to read, such as 0.3, in place of a
            `threshold`. Training finds the threshold, and `layer.threshold` reports it. The share
            cannot be below that of the first step, which is about 1 / K by default.
        stop: `"absolute"` compares |φ| with the threshold, and `"signed"` φ itself. `"relu"`
            compares −φ, and a neuron that stops early outputs 0. It needs `activation="relu"`.
        contribution: The factor z for each group's sum, strongest group first: K numbers,
            `"trainable"` (the weight `contribution_weights`), or `None` for 1.
        block: How many neighbouring neurons share one grouping, order and stop. 1 is the paper's
            neuron; 16 lets `compile_inference` save time.
        regroup_every: Training steps between regroups, after early ones at steps 1, 2, 4, ….
            With `None` only `regroup()` and `Regroup` regroup the layer.
        seed: Seeds the random orders.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

    Input shape:
        `(batch, ..., inputs)`.

    Output shape:
        `(batch, ..., units)`.

    Examples:
        >>> import keras, contextual_neurons as cn
        >>> cn.ContextualDense(32, "tanh", target_read=0.3)(keras.Input((14,))).shape
        (None, 32)
    """

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Initializer = "glorot_uniform",
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        bias_constraint: Constraint = None,
        lora_rank: None = None,
        lora_alpha: None = None,
        quantization_config: None = None,
        *,
        attention: Attention = "sigma_if",
        num_groups: int | None = None,
        window: int = 1,
        threshold: float | None = None,
        target_read: float | None = None,
        stop: Stop = "absolute",
        contribution: Contribution = None,
        block: int = 1,
        regroup_every: int | None = 100,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        units = checks.positive_integer("units", units)
        super().__init__(units, locals())
        checks.refuse(self, lora_rank=lora_rank, lora_alpha=lora_alpha)
        checks.refuse(self, quantization_config=quantization_config)
        self.units = units
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        width = checks.known_size(self, input_shape, -1)
        self._add_weights((width,))
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def _partial_sums(self, inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        x = ops.reshape(inputs, (-1, kernel.shape[0]))
        # With blocks of fewer than 8 neurons, the copies of x would take too much memory.
        gathers = self._block >= 8 and self._block * len(self._sizes) >= _GATHER_FROM
        make = aggregation.sums_by_gathering if gathers else aggregation.sums_by_splitting
        ranks = ops.convert_to_tensor(self.ranks)
        return make(x, kernel, ranks, self._sizes, self._block), ops.shape(inputs)[:-1]

    def _count_unmasked(self, mask: Tensor) -> Tensor:
        return ops.sum(mask, axis=-1)

    def get_config(self) -> Config:
        return {**super().get_config(), "units": self.units}
