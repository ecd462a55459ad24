"""Multi-head attention with four factored projections."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Args, Constraint, Initializer, Kwargs, Masks, Rank, Regularizer, Sizes
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor
from ..core.attention import Positions, attend, attention_scores, pair_mask_of, visible_pairs
from ..core.modulation import Mode
from ..core.updates import Update
from .base import DynamicLayer, arguments_for
from .pair import operand

_Context = TypeVar("_Context")


@register
class DynamicMultiHeadAttention(DynamicLayer):
    """Multi-head attention whose four projections are assembled from a context.

    Called on `(query, value, context=c)`, with D features in c, it computes

        q, k, v = W_query(query), W_key(key), W_value(value)    # each split into heads
        heads = softmax(q kᵀ / sqrt(key_dim)) v
        y = W_output(concatenate(heads))

    Each `W(x)` stands for `((x U) * s*) Vᵀ + bias`, with `s* = s + c Λ`. Its weights are attributes
    with the projection's name in front, such as `query_u`, `key_s` and `output_context_kernel`.

    The positional arguments are those of `keras.layers.MultiHeadAttention`. `kernel_regularizer`
    applies to each s. `sliding_window`, `use_gate`, `kernel_initializer` and `kernel_constraint`
    are refused. The keyword-only arguments are as in `DynamicDense`, for each projection.

    Args:
        num_heads: The number of heads.
        key_dim: The width of each head's queries and keys.
        attention_axes: The axes to attend over. By default all but the first and the last, so that
            each pixel of an image sees every other.
        flash_attention: Whether to use flash attention. By default the back end uses it where it
            can, unless `keras.config.disable_flash_attention()` came before this layer was made.
            On PyTorch that default holds only in half precision, since it rules out `torch.func`.
        rank: The number of singular values: one for all kernels, or a dict with the keys
            `"query_kernel"`, `"key_kernel"`, `"value_kernel"` and `"output_kernel"`. For a
            projection from N features to M, all heads together, the default is
            `max(8, min(N, M, max(32, N * M // (N + M + 1) // 2)))`.

    Call arguments:
        - `query`, `value`, `key`: The sequences. `key` is `value` by default.
        - `query_mask`, `value_mask`, `key_mask`: Which steps of each are real, as booleans of
          shape (batch, steps). Keras passes the sequences' own masks by default.
        - `attention_mask`: Which values each query may see, as booleans of shape (batch, T, S).
        - `return_attention_scores`: Whether to return the softmax's result too.
        - `training`: Whether to apply `dropout` to the scores.
        - `use_causal_mask`: Whether to hide later steps from each query. It needs a single
          attention axis.
        - `context`: c. It is required.

    Input shape:
        - query: (batch, T, features).
        - value and key: (batch, S, features), each with its own number of features.
        - c: (batch, D) for a context per sequence, or (batch, T, D) for one per step, which
          needs T = S.
        - T and S can each stand for several axes, such as an image's height and width.

    Output shape:
        The query's shape, or (batch, T, *output_shape) if that is given. With
        `return_attention_scores=True`, scores of shape (batch, num_heads, T, S) follow it.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> x, c = keras.Input((10, 32)), keras.Input((8,))
        >>> dk.DynamicMultiHeadAttention(4, 8)(x, x, context=c).shape
        (None, 10, 32)
        >>> image = keras.Input((7, 7, 32))
        >>> dk.DynamicMultiHeadAttention(4, 8)(image, image, context=c).shape
        (None, 7, 7, 32)
    """

    namesake = keras.layers.MultiHeadAttention
    kernel_names = ("query_kernel", "key_kernel", "value_kernel", "output_kernel")

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: Sizes | None = None,
        attention_axes: Sizes | None = None,
        sliding_window: None = None,
        flash_attention: bool | None = None,
        kernel_initializer: None = None,
        bias_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        activity_regularizer: Regularizer = None,
        kernel_constraint: None = None,
        bias_constraint: Constraint = None,
        use_gate: bool = False,
        seed: int | None = None,
        *,
        rank: Rank = None,
        rank_factor: float | None = None,
        mode: Mode = "additive",
        dynamic_bias: bool | None = None,
        orthogonal: bool | None = None,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**arguments_for(DynamicLayer, locals()))
        checks.refuse(self, "pass an `attention_mask`", sliding_window=sliding_window)
        checks.refuse(self, "it has no output gate", use_gate=bool(use_gate))
        self.num_heads = checks.whole_number("num_heads", num_heads)
        self.key_dim = checks.whole_number("key_dim", key_dim)
        self.value_dim = checks.whole_number(
            "value_dim", key_dim if value_dim is None else value_dim
        )
        self.dropout = checks.fraction("dropout", dropout)
        self.output_dims = None
        if output_shape is not None:
            self.output_dims = checks.whole_numbers("output_shape", output_shape) or None
        self.attention_axes = None
        if attention_axes is not None:
            self.attention_axes = checks.whole_numbers("attention_axes", attention_axes, least=None)
        self.flash_attention = flash_attention
        # Separate from the argument, so that Keras' global setting is not saved with the model.
        self._flash_setting = keras.config.is_flash_attention_enabled()
        self.seed = seed
        if self.dropout:
            checks.refuse(self, "it cannot apply dropout", flash_attention=bool(flash_attention))
            self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def _axes(self, query: Shape) -> tuple[int, ...]:
        """The attention axes, counted from the front."""
        inner, given = range(1, len(query) - 1), self.attention_axes
        axes = tuple(inner if given is None else (a + len(query) * (a < 0) for a in given))
        if not axes or len(set(axes) & set(inner)) < len(axes):
            raise ValueError(
                "`attention_axes` must be different axes between the batch and the features. "
                f"Received: attention_axes={given} and query of shape {tuple(query)}"
            )
        return axes

    def _widths(
        self, query: Shape, value: Shape, key: Shape | None, context: Shape | None
    ) -> list[int]:
        """Check the inputs' shapes, and return the widths of the query, key and value."""
        widths = []
        for name, shape in (("query", query), ("key", key or value), ("value", value)):
            if len(shape) != max(len(query), 3):
                raise ValueError(
                    "The query, key and value must each have the shape (batch, steps, features), "
                    "with as many axes of steps as the others. "
                    f"Received: {name} of shape {tuple(shape)}"
                )
            built_with = self.kernels[f"{name}_kernel"].u.shape[0] if self.kernels else None
            widths.append(checks.known_width(name, shape, built_with))
            if context is not None:
                self.check_context(context, shape)
        steps = range(1, len(query) - 1)
        if key and _differ(key, value, steps):
            raise ValueError(
                "The key and the value must have the same number of steps. "
                f"Received: key of shape {tuple(key)} and value of shape {tuple(value)}"
            )
        if _differ(query, value, set(steps) - set(self._axes(query))):
            raise ValueError(
                "The query and the value must agree outside the `attention_axes`. "
                f"Received: query of shape {tuple(query)} and value of shape {tuple(value)}"
            )
        return widths

    def _check_call(self, args: Args, kwargs: Kwargs) -> None:
        self._required(args[10] if len(args) > 10 else kwargs.get("context"))

    def _required(self, context: _Context | None) -> _Context:
        if context is None:
            raise ValueError(
                f"{type(self).__name__} must be called with `context=c`, as in "
                "`layer(query, value, context=c)`. Received: no context"
            )
        return context

    def build(
        self,
        query_shape: Shape,
        value_shape: Shape,
        key_shape: Shape | None = None,
        context_shape: Shape | None = None,
    ) -> None:
        query, key, value = self._widths(query_shape, value_shape, key_shape, context_shape)
        self.context_dim = checks.known_width("context", self._required(context_shape))
        self.attention_axes = self._axes(query_shape)
        keys, values = self.num_heads * self.key_dim, self.num_heads * self.value_dim
        output = math.prod(self.output_dims or (query,))
        sizes = ((query, keys), (key, keys), (value, values), (values, output))
        for name, (input_dim, units) in zip(self.kernel_names, sizes, strict=True):
            self.add_kernel(name, input_dim, units, gain=1.0)

    def compute_output_shape(
        self,
        query_shape: Shape,
        value_shape: Shape,
        key_shape: Shape | None = None,
        context_shape: Shape | None = None,
    ) -> Shape:
        self._widths(query_shape, value_shape, key_shape, context_shape)
        return (*query_shape[:-1], *(self.output_dims or query_shape[-1:]))

    def _checked_output_shape(
        self, query: Tensor, value: Tensor, key: Tensor | None, context: Tensor | None
    ) -> Shape:
        key_shape = None if key is None else tuple(key.shape)
        shapes = tuple(query.shape), tuple(value.shape), key_shape
        return self.compute_output_shape(*shapes, tuple(self._required(context).shape))

    def compute_output_spec(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        context: Tensor | None = None,
    ) -> keras.KerasTensor | tuple[keras.KerasTensor, keras.KerasTensor]:
        shape = self._checked_output_shape(query, value, key, context)
        output = keras.KerasTensor(shape, self.compute_dtype)
        if not return_attention_scores:
            return output
        axes = self._axes(query.shape)
        batch = [size for axis, size in enumerate(query.shape[:-1]) if axis not in axes]
        scores = (*batch, self.num_heads, *(x.shape[axis] for x in (query, value) for axis in axes))
        return output, keras.KerasTensor(scores, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Masks:
        # The second entry is for the scores, where they are returned.
        return [previous_mask, None]

    def call(
        self,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
        context: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        self._checked_output_shape(query, value, key, context)
        axes = self._axes(query.shape)
        if use_causal_mask and len(axes) > 1:
            raise ValueError(f"`use_causal_mask` needs one attention axis. Received: axes {axes}")
        queries, values = Positions(query, axes), Positions(value, axes)
        source_mask = key_mask if value_mask is None else value_mask

        def heads(name: str, x: Tensor, mask: Tensor | None, size: int) -> Tensor:
            h = self.kernels[name](operand(self, x), context, mask)
            return Positions(x, axes).as_sequences(h, self.num_heads, size)

        q = heads("query_kernel", query, query_mask, self.key_dim)
        k = heads("key_kernel", value if key is None else key, source_mask, self.key_dim)
        v = heads("value_kernel", value, source_mask, self.value_dim)
        rows = queries.as_sequences(query_mask)
        columns = [values.as_sequences(mask) for mask in (value_mask, key_mask)]
        pair_mask = pair_mask_of(attention_mask, queries, values)
        visible = visible_pairs(q, v, rows, columns, pair_mask, use_causal_mask)
        if self.dropout or return_attention_scores or self.key_dim != self.value_dim:
            weights = scores = attention_scores(q, k, visible)
            if training and self.dropout:
                weights = keras.random.dropout(scores, self.dropout, seed=self.seed_generator)
            mixed = ops.einsum("bhts,bshv->bthv", weights, v)
        else:
            flash = self._flash_setting if self.flash_attention is None else self.flash_attention
            mixed = attend(q, k, v, visible, flash)
        mixed = queries.from_sequences(mixed, self.num_heads * self.value_dim)
        output = self.kernels["output_kernel"](mixed, context, query_mask)
        if self.output_dims is not None:
            output = ops.reshape(output, (*ops.shape(query)[:-1], *self.output_dims))
        if not return_attention_scores:
            return output
        pairs = (*queries.batch, self.num_heads, *queries.steps, *values.steps)
        return output, ops.reshape(scores, pairs)

    def _saved_value(self, name: str) -> Any:
        return self.output_dims if name == "output_shape" else super()._saved_value(name)


def _differ(first: Shape, second: Shape, axes: Iterable[int]) -> bool:
    sizes = ((first[axis], second[axis]) for axis in axes)
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
