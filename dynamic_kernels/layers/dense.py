"""Dense layers with a factored kernel."""

from typing import Any

import keras

from .._utils import checks
from .._utils.aliases import Activation, Constraint, Initializer, Masks, Regularizer
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor
from ..core.modulation import Mode
from ..core.updates import Update
from ..orthogonal.constraint import Orthonormal
from ..paper.step import checked_step_sizes, with_finite_step
from .base import DynamicLayer, FactoredLayer, WithoutLora, arguments_for
from .pair import mask_of_x, operand, split


@register
class DynamicDense(DynamicLayer, WithoutLora):
    """A dense layer whose kernel is assembled per sample from a context.

    Called on `[x, c]`, with N features in x and D in c, it computes

        s* = s + c Λ
        y = activation(((x U) * s*) Vᵀ + bias + c @ bias_kernel)

    The weights are the attributes `u` (N, R), `s` (R,), `v` (M, R), `context_kernel` for Λ (D, R),
    `bias` (M,) and `bias_kernel` (D, M). Options add `gate_bias` for β (R,) and `kernel` (N, M).

    The positional arguments are those of `keras.layers.Dense`. With `residual=True`, the three
    `kernel_` arguments mean what they do there. Without it, `kernel_regularizer` applies to s,
    and the other two are refused. LoRA and quantization are always refused.

    Args:
        units: M, the width of the output.
        rank: R, the number of singular values. The default is
            `max(8, min(N, M, max(32, N * M // (N + M + 1) // 2)))`. So 14 inputs and 64 units
            give 14, 64 and 64 give 32, and 256 and 256 give 63. `residual=True` halves it, but
            not below 8.
        rank_factor: In place of `rank`: the rank is this multiple of `rank_bound`, and at least 8.
        mode: `"additive"` for `s* = s + c Λ`, or `"multiplicative"` for
            `s* = s * sigmoid(c Λ + β)`.
        residual: Whether to add `x @ kernel`, an ordinary kernel that every context shares.
        dynamic_bias: Whether to add `c @ bias_kernel`, an offset per context, as `Dense` on the
            concatenation does. By default a layer has it if it has a bias.
        orthogonal: Whether U and V stay orthonormal along their shorter side: `True` under any
            Keras optimizer, `False` under none, and by default under `SVDAdam` and `SVDSGD`.
        update: The gradient of s. `"chain"` gives the true gradient, `"paper"` the average of the
            samples' own updates, and `"weighted"` that average weighted by the samples' gates.
        context_regularizer: A regularizer for Λ and `bias_kernel`.
        context_only: Train only Λ, β and `bias_kernel`, until `trainable` is next changed.
        step_size: With `update="paper"`, makes `SGD(step_size)` land exactly on the paper's
            finite step. For reproduction only: it must not be used with loss scaling.
        nu: The size of that step's Cayley rotation; `step_size` by default.

    Call arguments:
        - `inputs`: The pair `[x, c]`.
        - `mask`: Which of x's steps are real, as booleans of shape (batch, steps). Keras passes
          x's own mask by default, and hands it on to the next layer.

    Input shape:
        - x: (batch, ..., N).
        - c: (batch, D) for a context per sample, or x's own leading axes, such as
          (batch, steps, D), for one per position. An axis of size 1 serves every position.

    Output shape:
        (batch, ..., M), with x's leading axes.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((14,)), keras.Input((8,))
        >>> layer = dk.DynamicDense(64, "relu")
        >>> layer([x, c]).shape
        (None, 64)
        >>> layer.rank
        14
    """

    namesake = keras.layers.Dense
    has_residual_form = True

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: Initializer = None,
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
        rank: int | None = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        residual: bool = False,
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = None,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        step_size: float | None = None,
        nu: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments_for(FactoredLayer, locals()))
        self.refuse_for_factors(
            lora_rank=lora_rank, lora_alpha=lora_alpha, quantization_config=quantization_config
        )
        self.units = checks.whole_number("units", units)
        self.activation = keras.activations.get(activation)
        self.step_size, self.nu = checked_step_sizes(
            step_size, nu, self.update, self.orthogonal, self.compute_dtype
        )
        if self.step_size is not None:
            # The gradient is then a finished rotation, which the optimizer must not project.
            self.orthogonal, self.manifold = True, Orthonormal(projects=False)
        self.supports_masking = True

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        x_shape, context_shape = input_shape
        self.context_dim = checks.known_width("context", context_shape)
        self.add_kernel("kernel", checks.known_width("input", x_shape), self.units)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        x_shape, context_shape = split(self, input_shape)
        checks.known_width("input", x_shape, self.u.shape[0] if self.kernels else None)
        self.check_context(context_shape, x_shape)
        return (*x_shape[:-1], self.units)

    def compute_mask(self, inputs: list[Tensor], previous_mask: Masks) -> Tensor | None:
        return mask_of_x(previous_mask)

    def call(
        self, inputs: list[Tensor], mask: Masks = None, training: bool | None = None
    ) -> Tensor:
        x, context = self.operands(inputs)
        kernel, step = self.kernels["kernel"], self.step_size
        if step is None:
            return self.activation(kernel(x, context, mask_of_x(mask)))
        return self.activation(with_finite_step(kernel, x, context, step, self.nu or step))


@register
class SVDDense(WithoutLora):
    """A dense layer whose kernel is kept as its factors, with no context.

    Called on x alone, with N features, it computes

        y = activation(((x U) * s) Vᵀ + bias)

    The weights are the attributes `u` (N, R), `s` (R,), `v` (M, R) and `bias` (M,). An input of
    shape (batch, ..., N) gives an output of shape (batch, ..., M), and its mask is passed on.

    The positional arguments are those of `keras.layers.Dense`. `kernel_regularizer` applies to s.
    `kernel_initializer`, `kernel_constraint`, LoRA and quantization are refused. `rank`,
    `rank_factor` and `orthogonal` are as in `DynamicDense`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> layer = dk.SVDDense(256)
        >>> layer(keras.Input((256,))).shape
        (None, 256)
        >>> layer.rank
        63
    """

    namesake = keras.layers.Dense

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        use_bias: bool = True,
        kernel_initializer: None = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: None = None,
        bias_constraint: Constraint = None,
        lora_rank: None = None,
        lora_alpha: None = None,
        quantization_config: None = None,
        *,
        rank: int | None = None,
        rank_factor: float | None = None,
        orthogonal: bool | None = None,
        **kwargs: Any,
    ) -> None:
        options = ("mode", "residual", "dynamic_bias", "update", "context_regularizer")
        for name in (*options, "context_only"):
            checks.refuse(self, "it takes no context", **{name: kwargs.get(name)})
        super().__init__(**arguments_for(FactoredLayer, locals()))
        self.refuse_for_factors(
            lora_rank=lora_rank, lora_alpha=lora_alpha, quantization_config=quantization_config
        )
        self.units = checks.whole_number("units", units)
        self.activation = keras.activations.get(activation)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        self.add_kernel("kernel", checks.known_width("input", input_shape), self.units)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if any(isinstance(size, list | tuple) for size in input_shape):
            raise ValueError(
                "SVDDense must be called on x alone; DynamicDense takes a context. "
                f"Received: inputs of shapes {input_shape}"
            )
        checks.known_width("input", input_shape, self.u.shape[0] if self.kernels else None)
        return (*input_shape[:-1], self.units)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        return self.activation(self.kernels["kernel"](operand(self, inputs), None))
