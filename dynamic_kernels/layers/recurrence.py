"""The loop and the weights that the LSTM and the GRU share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops

from .. import checks
from ..tensors import Shape, Tensor, spread
from .base import DynamicLayer, mask_of_x

# Multiplies a state by the recurrent kernel, or by the given range of its columns.
Recur: TypeAlias = Callable[..., Tensor]


class _Cell(keras.layers.Layer):
    """Lends a step function to `keras.layers.RNN`, which has no other way to take constants."""

    def __init__(self, step: Callable[..., list[Tensor]], sizes: list[int], **kwargs: Any) -> None:
        super().__init__(name="cell", **kwargs)
        self.step = step
        self.state_size = sizes
        self.output_size = sizes[0]
        self.built = True

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:
        states = self.step(inputs, keras.tree.flatten(states))
        return states[0], states


class DynamicRecurrent(DynamicLayer):
    """A recurrent layer with two factored kernels. Subclasses give one step's equations."""

    kernel_names = ("kernel", "recurrent_kernel")
    gates: int
    state_count: int

    def configure(self, arguments: dict[str, Any]) -> None:
        """Take what both layers have in common from a constructor's `locals()`."""
        self.refuse_for_factors(
            recurrent_initializer=arguments["recurrent_initializer"],
            recurrent_constraint=arguments["recurrent_constraint"],
        )
        checks.refuse(
            self,
            "use `return_state` and `initial_state` instead",
            stateful=arguments["stateful"],
        )
        use_cudnn = arguments["use_cudnn"]
        checks.refuse(
            self, "cuDNN needs a whole kernel", use_cudnn=None if use_cudnn == "auto" else use_cudnn
        )
        self.units = checks.whole_number("units", arguments["units"])
        self.activation = keras.activations.get(arguments["activation"])
        self.recurrent_activation = keras.activations.get(arguments["recurrent_activation"])
        self.recurrent_regularizer = keras.regularizers.get(arguments["recurrent_regularizer"])
        self.dropout = checks.dropout_rate("dropout", arguments["dropout"])
        self.recurrent_dropout = checks.dropout_rate(
            "recurrent_dropout", arguments["recurrent_dropout"]
        )
        self.seed = arguments["seed"]
        if self.dropout or self.recurrent_dropout:
            self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.return_sequences = arguments["return_sequences"]
        self.return_state = arguments["return_state"]
        self.go_backwards = arguments["go_backwards"]
        self.unroll = arguments["unroll"]
        self.zero_output_for_mask = arguments["zero_output_for_mask"]
        self.supports_masking = True

    def bias_initializers(self) -> tuple[Any, Any]:
        """Those of the input bias and the recurrent bias; None where there is no such bias."""
        raise NotImplementedError

    def step(self, projected: Tensor, states: list[Tensor], recur: Recur) -> list[Tensor]:
        """The next states, the output first, from one step's projected input."""
        raise NotImplementedError

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        x_shape, context_shape = input_shape
        self.context_dim = checks.known_width("context", context_shape)
        features, width = checks.known_width("input", x_shape), self.gates * self.units
        bias, recurrent_bias = self.bias_initializers() if self.use_bias else (None, None)
        # The gains are those of Keras' own Glorot and orthogonal draws.
        self.add_kernel(
            "kernel",
            features,
            width,
            gain=2 * features / (features + width),
            regularizer=self.kernel_regularizer,
            bias_initializer=bias,
            dynamic_bias=self.dynamic_bias,
        )
        self.add_kernel(
            "recurrent_kernel",
            self.units,
            width,
            gain=1 / self.gates,
            regularizer=self.recurrent_regularizer,
            bias_initializer=recurrent_bias,
            dynamic_bias=False,
        )

    def compute_output_shape(self, input_shape: list[Shape]) -> Any:
        x_shape, context_shape = self.split(input_shape)
        if len(x_shape) != 3:
            raise ValueError(
                f"{type(self).__name__} needs an input of shape (batch, steps, features). "
                f"Received: input of shape {tuple(x_shape)}"
            )
        checks.known_width("input", x_shape, self.u.shape[0] if self.kernels else None)
        self.check_context(context_shape, x_shape)
        state = (x_shape[0], self.units)
        output = (*x_shape[:2], self.units) if self.return_sequences else state
        return (output, *[state] * self.state_count) if self.return_state else output

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Any:
        mask = mask_of_x(previous_mask) if self.return_sequences else None
        return [mask, *[None] * self.state_count] if self.return_state else mask

    def _checked_state(self, initial_state: Any) -> list[Tensor] | None:
        if initial_state is None:
            return None
        states = keras.tree.flatten(initial_state)
        shapes = [tuple(state.shape) for state in states]
        if [shape[1:] for shape in shapes] != [(self.units,)] * self.state_count:
            raise ValueError(
                f"`initial_state` must be {self.state_count} tensor(s) of shape "
                f"(batch, {self.units}). Received: shapes {shapes}"
            )
        return states

    def _kept(self, x: Tensor, width: int, rate: float) -> Tensor:
        """A dropout mask. As in Keras, a sequence keeps one mask through all its steps."""
        ones = ops.ones((ops.shape(x)[0], width), self.compute_dtype)
        return keras.random.dropout(ones, rate, seed=self.seed_generator)

    def call(
        self,
        inputs: list[Tensor],
        initial_state: Any = None,
        mask: Any = None,
        training: bool = False,
        inputs_mask: Any = None,
    ) -> Any:
        x, context = self.operands(inputs)
        # Beside an initial state, Keras hands over the mask under the argument's own name.
        mask = mask_of_x(mask, inputs_mask)
        if training and self.dropout:
            x = x * spread(self._kept(x, x.shape[-1], self.dropout), 3)
        kept = None
        if training and self.recurrent_dropout:
            kept = self._kept(x, self.units, self.recurrent_dropout)

        projected = self.kernels["kernel"](x, context, mask)
        kernel = self.kernels["recurrent_kernel"]
        u = kernel.factor(kernel.u, self.compute_dtype)
        vt = ops.transpose(kernel.factor(kernel.v, self.compute_dtype))
        bias = kernel.offset(None, self.compute_dtype)
        s_star = ops.cast(kernel.singular_values(context, mask), self.compute_dtype)
        width, per_step = self.gates * self.units, len(context.shape) == 3
        if per_step:
            s_star = ops.broadcast_to(s_star, (*ops.shape(x)[:2], u.shape[1]))
            projected = ops.concatenate([projected, s_star], axis=-1)

        def step(row: Tensor, states: list[Tensor]) -> list[Tensor]:
            row, scale = (row[:, :width], row[:, width:]) if per_step else (row, s_star)

            def recur(h: Tensor, columns: slice | None = None) -> Tensor:
                a = ((h if kept is None else h * kept) @ u) * scale
                if columns is not None:
                    return a @ vt[:, columns]
                return a @ vt if bias is None else a @ vt + bias

            return self.step(row, states, recur)

        loop = keras.layers.RNN(
            _Cell(step, [self.units] * self.state_count, dtype=self.dtype_policy),
            return_sequences=self.return_sequences,
            return_state=self.return_state,
            go_backwards=self.go_backwards,
            unroll=self.unroll,
            zero_output_for_mask=self.zero_output_for_mask,
            dtype=self.dtype_policy,
            name="loop",
        )
        return loop.call(projected, initial_state=self._checked_state(initial_state), mask=mask)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "activation": keras.activations.serialize(self.activation),
            "recurrent_activation": keras.activations.serialize(self.recurrent_activation),
            "recurrent_regularizer": keras.regularizers.serialize(self.recurrent_regularizer),
            "dropout": self.dropout,
            "recurrent_dropout": self.recurrent_dropout,
            "seed": self.seed,
            "return_sequences": self.return_sequences,
            "return_state": self.return_state,
            "go_backwards": self.go_backwards,
            "unroll": self.unroll,
            "zero_output_for_mask": self.zero_output_for_mask,
        }
