"""The loop and the weights that the LSTM and the GRU share."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Activation, Config, Constraint, Initializer, Masks, Nested, Regularizer
from .._utils.tensors import Shape, Tensor, spread
from ..core.loop import over_steps
from ..core.product import repeated_product
from ..orthogonal.constraint import STOCK_ERROR
from ..orthogonal.inspection import orthogonality_error
from .base import DynamicLayer
from .migration import Store
from .pair import mask_of_x, split

# Multiplies a state by the recurrent kernel, or by the given range of its columns.
Recur: TypeAlias = Callable[..., Tensor]
# The initializers of the input bias and the recurrent bias, or None where there is no such bias.
BiasInitializers: TypeAlias = tuple[Callable[..., Tensor] | None, Callable[..., Tensor] | None]


@dataclass
class _State:
    """Hides a stateful layer's variables from Keras, which would track them as weights."""

    variables: list[keras.Variable] = field(default_factory=list)


class DynamicRecurrent(DynamicLayer):
    """A recurrent layer with two factored kernels. Subclasses give one step's equations."""

    kernel_names = ("kernel", "recurrent_kernel")
    gates: int
    state_count: int
    has_residual_form = True
    # Files up to format 4 have no residual form, and load only if the rank stays the same.
    halves_residual_rank = False
    later_parts = (("bias_kernel",), ("kernel",), ("kernel", "bias_kernel"))
    # The sequence length in the latest model that uses the layer, or None if it is variable.
    declared_steps: int | None

    def __init__(
        self,
        *,
        units: int,
        activation: Activation,
        recurrent_activation: Activation,
        recurrent_initializer: Initializer,
        recurrent_regularizer: Regularizer,
        recurrent_constraint: Constraint,
        dropout: float,
        recurrent_dropout: float,
        seed: int | None,
        return_sequences: bool,
        return_state: bool,
        go_backwards: bool,
        stateful: bool,
        unroll: bool,
        use_cudnn: Literal["auto"] | bool,
        zero_output_for_mask: bool,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("implementation", None)  # Keras' two implementations give the same result
        super().__init__(**kwargs)
        self.require_residual_for(
            recurrent_initializer=recurrent_initializer, recurrent_constraint=recurrent_constraint
        )
        self.recurrent_initializer = keras.initializers.get(recurrent_initializer or "orthogonal")
        self.recurrent_constraint = keras.constraints.get(recurrent_constraint)
        checks.refuse(
            self, "cuDNN needs a whole kernel", use_cudnn=use_cudnn != "auto" and bool(use_cudnn)
        )
        self.units = checks.whole_number("units", units)
        self.activation = keras.activations.get(activation)
        self.recurrent_activation = keras.activations.get(recurrent_activation)
        self.recurrent_regularizer = keras.regularizers.get(recurrent_regularizer)
        self.dropout = checks.fraction("dropout", dropout)
        self.recurrent_dropout = checks.fraction("recurrent_dropout", recurrent_dropout)
        self.seed = seed
        if self.dropout or self.recurrent_dropout:
            self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.return_sequences = return_sequences
        self.return_state = return_state
        self.go_backwards = go_backwards
        self.stateful = bool(stateful)
        self._state = _State()
        self.unroll = unroll
        self.zero_output_for_mask = zero_output_for_mask
        self.supports_masking = True

    @property
    def state_size(self) -> list[int]:
        return [self.units] * self.state_count

    @property
    def states(self) -> list[keras.Variable] | None:
        """What a stateful layer carries from one call to the next, once it is built."""
        return self._state.variables or None

    @property
    def variables(self) -> list[keras.Variable]:
        # JAX carries only the listed variables from step to step. The states stay out of `weights`,
        # so that a weights file fits a model of any batch size.
        return [*super().variables, *self._state.variables]

    def get_initial_state(self, batch_size: int) -> list[Tensor]:
        """The zeros that a call starts from, unless it is given an `initial_state`."""
        return [ops.zeros((batch_size, size), self.compute_dtype) for size in self.state_size]

    def reset_state(self) -> None:
        """Set a stateful layer's state to zeros, as at the start of new sequences."""
        for state in self.states or ():
            state.assign(ops.zeros(state.shape, state.dtype))

    reset_states = reset_state

    def bias_initializers(self) -> BiasInitializers:
        raise NotImplementedError

    def step(self, projected: Tensor, states: list[Tensor], recur: Recur) -> list[Tensor]:
        """Compute the next states from one step's projected input. The first is the output."""
        raise NotImplementedError

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        x_shape, context_shape = input_shape
        self.context_dim = checks.known_width("context", context_shape)
        self.declared_steps = x_shape[1]
        features, width = checks.known_width("input", x_shape), self.gates * self.units
        bias, recurrent_bias = self.bias_initializers()
        # The gains match Keras' own Glorot and orthogonal initializers.
        gain = 2 * features / (features + width)
        self.add_kernel("kernel", features, width, gain, bias_initializer=bias)
        options: Config = {"role": "recurrent", "biased": False, "bias_initializer": recurrent_bias}
        self.add_kernel("recurrent_kernel", self.units, width, 1 / self.gates, **options)
        if self.stateful:
            self._add_states(x_shape[0])

    def _add_states(self, batch_size: int | None) -> None:
        if batch_size is None:
            raise ValueError(
                "A stateful layer needs a fixed batch size, as in "
                "`keras.Input(shape, batch_size=32)`. Received: an input of unknown batch size"
            )
        self._state.variables = [
            keras.Variable(
                "zeros", (batch_size, size), self.variable_dtype, False, name=f"state_{index}"
            )
            for index, size in enumerate(self.state_size)
        ]

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape | tuple[Shape, ...]:
        x_shape, context_shape = split(self, input_shape)
        if len(x_shape) != 3:
            raise ValueError(
                f"{type(self).__name__} needs an input of shape (batch, steps, features). "
                f"Received: input of shape {tuple(x_shape)}"
            )
        checks.known_width("input", x_shape, self.u.shape[0] if self.kernels else None)
        self.check_context(context_shape, x_shape)
        if self.states and isinstance(x_shape[0], int) and x_shape[0] != self.states[0].shape[0]:
            raise ValueError(
                "A stateful layer takes batches of the size that it was built with, "
                f"{self.states[0].shape[0]}. Received: input of shape {tuple(x_shape)}"
            )
        state = (x_shape[0], self.units)
        output = (*x_shape[:2], self.units) if self.return_sequences else state
        return (output, *[state] * self.state_count) if self.return_state else output

    def compute_output_spec(
        self, inputs: list[keras.KerasTensor], *args: Any, **kwargs: Any
    ) -> Nested[keras.KerasTensor]:
        spec = super().compute_output_spec(inputs, *args, **kwargs)
        self.declared_steps = inputs[0].shape[1]
        return spec

    def _check_traced_length(self, steps: Tensor | int | None) -> None:
        """Check an export on PyTorch, whose tracer unrolls the loop to a fixed length.

        Only that tracer gives sizes as tensors. Keras traces a variable length as 1.
        """
        if not ops.is_tensor(steps) or steps == self.declared_steps:
            return
        rule = f"On PyTorch, {type(self).__name__} can be exported only at a fixed length"
        if steps == 1:
            raise ValueError(
                f"{rule}. Call the model on a `keras.Input` of that length and export the result, "
                "or export on TensorFlow, where the length can be free. Received: a free length"
            )
        warnings.warn(f"{rule}. The file will run only on {steps} steps.", stacklevel=2)

    def compute_mask(self, inputs: list[Tensor], previous_mask: Masks) -> Masks:
        mask = mask_of_x(previous_mask) if self.return_sequences else None
        return [mask, *[None] * self.state_count] if self.return_state else mask

    def _checked_state(self, initial_state: Nested[Tensor]) -> list[Tensor]:
        states = keras.tree.flatten(initial_state)
        shapes = [tuple(state.shape) for state in states]
        if [shape[1:] for shape in shapes] != [(self.units,)] * self.state_count:
            raise ValueError(
                f"`initial_state` must be {self.state_count} tensor(s) of shape "
                f"(batch, {self.units}). Received: shapes {shapes}"
            )
        return states

    def _dropout_mask(self, x: Tensor, width: int, rate: float) -> Tensor:
        """As in Keras, a sequence keeps one mask through all its steps."""
        ones = ops.ones((ops.shape(x)[0], width), self.compute_dtype)
        return keras.random.dropout(ones, rate, seed=self.seed_generator)

    def call(
        self,
        inputs: list[Tensor],
        initial_state: Nested[Tensor] | None = None,
        mask: Masks = None,
        training: bool = False,
        inputs_mask: Masks = None,
    ) -> Tensor | tuple[Tensor, ...]:
        x, context = self.operands(inputs)
        self._check_traced_length(x.shape[1])
        # If the call has an initial state too, Keras passes the mask as `inputs_mask`.
        mask = mask_of_x(mask, inputs_mask)
        if training and self.dropout:
            x = x * spread(self._dropout_mask(x, x.shape[-1], self.dropout), 3)
        state_mask = None
        if training and self.recurrent_dropout:
            state_mask = self._dropout_mask(x, self.units, self.recurrent_dropout)

        projected = self.kernels["kernel"](x, context, mask)
        kernel, width = self.kernels["recurrent_kernel"], self.gates * self.units
        bias = kernel.offset(None, self.compute_dtype)
        s_star = ops.cast(kernel.singular_values(context, mask), self.compute_dtype)
        product = repeated_product(kernel.kernel, kernel.u, kernel.v, s_star)
        per_step = len(context.shape) == 3
        if per_step:
            s_star = ops.broadcast_to(s_star, (*ops.shape(x)[:2], s_star.shape[-1]))
            projected = ops.concatenate([projected, s_star], axis=-1)

        def step(row: Tensor, states: list[Tensor]) -> list[Tensor]:
            row, scale = (row[:, :width], row[:, width:]) if per_step else (row, s_star)

            def recur(h: Tensor, columns: slice | None = None) -> Tensor:
                h = product(h if state_mask is None else h * state_mask, scale, columns)
                return h if bias is None else h + bias

            return self.step(row, states, recur)

        if self.go_backwards:
            # Keras' own backward loop gives an ONNX file that does not load, on PyTorch.
            projected = ops.flip(projected, axis=1)
            mask = None if mask is None else ops.flip(mask, axis=1)
        if initial_state is None and self.states:
            # A copy, since PyTorch's backward pass needs the values that `assign` overwrites.
            initial_state = [ops.copy(ops.cast(each, self.compute_dtype)) for each in self.states]
        elif initial_state is None:
            initial_state = self.get_initial_state(ops.shape(x)[0])
        output, *states = over_steps(
            step,
            projected,
            self._checked_state(initial_state),
            mask,
            self.compute_dtype,
            return_sequences=self.return_sequences,
            unroll=self.unroll,
            zero_output_for_mask=self.zero_output_for_mask,
        )
        for variable, state in zip(self.states or (), states, strict=False):
            variable.assign(state)
        return (output, *states) if self.return_state else output

    def load_own_variables(self, store: Store) -> None:
        is_older = len(store.keys()) < len(self.weights)
        super().load_own_variables(store)
        # Format 4 left the factors unconstrained by default. Retracting them would undo training.
        if is_older and self.orthogonal and orthogonality_error(self) > STOCK_ERROR:
            self.orthogonal = None
            for kernel in self.kernels.values():
                kernel.u.constraint = kernel.v.constraint = None

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return super().from_config({"residual": False, **config})  # the default up to format 4
