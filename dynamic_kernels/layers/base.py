"""What every layer with factored kernels shares: options, weights and inspection."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from .._utils import checks
from .._utils.aliases import Config, Constraint, Initializer, Kwargs, Rank, Regularizer
from .._utils.tensors import Tensor
from ..core.initial_values import initial_values
from ..core.kernel import FactoredKernel, Layout
from ..core.modulation import Mode, modulation_for
from ..core.rank import derived_rank
from ..core.updates import UPDATES, Update
from ..orthogonal.constraint import Orthonormal
from .migration import Store, note_older_file, with_zeros_for
from .pair import TakesContext

_Part = TypeVar("_Part")
_PACKAGE = "dynamic_kernels."

_PARTS = ("kernel", "u", "s", "v", "context_kernel", "gate_bias", "bias", "bias_kernel")
_CONTEXT_PARTS = ("context_kernel", "gate_bias", "bias_kernel")
_FACTORS = ("u", "v")
_WEIGHT_ARGUMENTS = ("shape", "initializer", "regularizer", "constraint")

# Beside `self` and `kwargs`, these are arguments that a layer accepts only at their defaults.
_NOT_SAVED = {"self", "kwargs", "use_cudnn", "sliding_window", "use_gate"}
_NOT_SAVED |= {"lora_rank", "lora_alpha", "quantization_config"}
# How to save an argument, by the last word of its name.
_SERIALIZERS = {
    "activation": keras.activations.serialize,
    "initializer": keras.initializers.serialize,
    "regularizer": keras.regularizers.serialize,
    "constraint": keras.constraints.serialize,
    "rank": lambda rank: dict(rank) if isinstance(rank, Mapping) else rank,
}


class FactoredLayer(keras.layers.Layer):
    """Holds a layer's factored kernels, by name, and the options that they share."""

    # The stock layer that this one equals in any one context.
    namesake: type[keras.Layer]
    kernel_names: tuple[str, ...] = ("kernel",)
    layout = Layout()
    has_residual_form = False
    # Beside an ordinary kernel the factors carry only the context's part, so they need less rank.
    halves_residual_rank = True
    # The groups of parts that a layer has by default, but a file of an older format can lack.
    later_parts: tuple[tuple[str, ...], ...] = (("bias_kernel",),)

    def __init__(
        self,
        *,
        rank: Rank,
        rank_factor: float | None,
        orthogonal: bool | None,
        use_bias: bool,
        bias_initializer: Initializer,
        kernel_regularizer: Regularizer,
        bias_regularizer: Regularizer,
        bias_constraint: Constraint,
        activity_regularizer: Regularizer,
        kernel_initializer: Initializer,
        kernel_constraint: Constraint,
        mode: Mode = "additive",
        residual: bool = False,
        dynamic_bias: bool | None = False,
        update: Update = "chain",
        context_regularizer: Regularizer = None,
        context_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activity_regularizer=keras.regularizers.get(activity_regularizer), **kwargs
        )
        self.residual = checks.flag("residual", residual)
        if not self.has_residual_form:
            reason = "only dense, recurrent and non-depthwise convolutional layers have it"
            checks.refuse(self, reason, residual=residual)
        self.require_residual_for(
            kernel_initializer=kernel_initializer, kernel_constraint=kernel_constraint
        )
        self.kernel_initializer = keras.initializers.get(kernel_initializer or "glorot_uniform")
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        checks.rank_or_factor(rank, rank_factor)
        self.rank = self._checked_rank(rank)
        self.rank_factor = checks.positive_or_none("rank_factor", rank_factor)
        self.modulation = modulation_for(mode)
        self.mode = self.modulation.mode
        self.update: Update = checks.one_of("update", update, UPDATES)
        self.orthogonal = None if orthogonal is None else checks.flag("orthogonal", orthogonal)
        self.manifold = None if self.orthogonal is False else Orthonormal()
        self.use_bias = bool(use_bias)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        if dynamic_bias is None:
            dynamic_bias = self.use_bias and self.bias_initializer is not None
        self.dynamic_bias = checks.flag("dynamic_bias", dynamic_bias)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.context_regularizer = keras.regularizers.get(context_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.context_dim = 0
        self.kernels: dict[str, FactoredKernel] = {}
        self._starts_context_only = context_only

    def require_residual_for(self, **arguments: object) -> None:
        if not self.residual:
            advice = ", unless residual=True" if self.has_residual_form else ""
            checks.refuse(self, f"the kernel exists only as its factors{advice}", **arguments)

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Raise the error on which a model's `quantize` skips this layer."""
        raise checks.UnsupportedError(
            f"{type(self).__name__} does not support Keras' quantization. Quantize the result of "
            "`dk.specialize`, or an exported TFLite file."
        )

    def refuse_for_factors(self, **arguments: object) -> None:
        checks.refuse(self, "it cannot apply to a kernel's factors", **arguments)

    def _checked_rank(self, rank: Rank) -> Rank:
        if not isinstance(rank, Mapping) or len(self.kernel_names) == 1:
            return None if rank is None else checks.whole_number("rank", rank)
        if set(rank) != set(self.kernel_names):
            raise ValueError(
                f"A dict `rank` must have the keys {self.kernel_names}. Received: rank={rank!r}"
            )
        return {name: checks.whole_number("rank", rank[name]) for name in self.kernel_names}

    def add_kernel(
        self,
        name: str,
        input_dim: int,
        units: int,
        gain: float | None = None,
        role: str = "kernel",
        biased: bool = True,
        bias_initializer: Callable[..., Tensor] | None = None,
    ) -> None:
        """Create one kernel's weights, as attributes such as `u` or `recurrent_u`.

        `role` selects the layer's arguments that apply, such as `recurrent_regularizer`. The
        layer's bias, and its dynamic part, go with a `biased` kernel. `bias_initializer` replaces
        the layer's own, or gives any other kernel a plain bias.
        """
        rank = self.rank[name] if isinstance(self.rank, Mapping) else self.rank
        halved = self.residual and self.halves_residual_rank
        rank = rank or derived_rank(
            input_dim, units, self.context_dim, self.mode, self.rank_factor, halved
        )
        values = initial_values(
            input_dim,
            units,
            self.context_dim,
            rank,
            gain=gain,
            modulation=self.modulation,
            residual=self.residual,
            dynamic_bias=biased and self.dynamic_bias,
            always_orthonormal=bool(self.orthogonal),
        )
        regularizer = getattr(self, f"{role}_regularizer")
        penalties = dict.fromkeys(("context_kernel", "bias_kernel"), self.context_regularizer)
        penalties["s"] = None if self.residual else regularizer
        # Each part's shape, initializer, regularizer and constraint.
        parts: dict[str, tuple[Any, ...]] = {}
        for part, value in values.items():
            constraint = self.manifold if self.orthogonal and part in _FACTORS else None
            parts[part] = value.shape, starting_at(value), penalties.get(part), constraint
        if self.residual:
            shape = self.layout.shape(input_dim, units)
            constraint = getattr(self, f"{role}_constraint")
            parts["kernel"] = shape, getattr(self, f"{role}_initializer"), regularizer, constraint
        if biased and bias_initializer is None:
            bias_initializer = self.bias_initializer
        if self.use_bias and bias_initializer is not None:
            parts["bias"] = (units,), bias_initializer, self.bias_regularizer, self.bias_constraint
        prefix, weights = name.removesuffix("kernel"), {}
        for part in _PARTS:  # this order is part of the saved format
            weight = None
            if part in parts:
                given = zip(_WEIGHT_ARGUMENTS, parts[part], strict=True)
                weight = self.add_weight(name=prefix + part, autocast=False, **dict(given))
                weight.manifold = self.manifold if part in _FACTORS else None
                # Created as trainable and frozen afterwards, so that `trainable = True` undoes it.
                if self._starts_context_only and part not in _CONTEXT_PARTS:
                    weight.trainable = False
            weights[part] = weight
            setattr(self, prefix + part, weight)
        self.kernels[name] = FactoredKernel(
            **weights, modulation=self.modulation, update=self.update, layout=self.layout
        )
        if len(self.kernels) == len(self.kernel_names):
            self.rank = self._per_kernel(lambda kernel: kernel.s.shape[0])
            self.rank_factor = None

    def _per_kernel(self, view: Callable[[FactoredKernel], _Part]) -> _Part | dict[str, _Part]:
        values = {name: view(self.kernels[name]) for name in self.kernel_names}
        return values if len(values) > 1 else values["kernel"]

    def _checked_context(self, context: Tensor | None) -> Tensor | None:
        if not self.built:
            raise ValueError(f"Layer '{self.name}' has no weights yet: call or build it first.")
        if (context is None) != (self.context_dim == 0):
            rule = f"a context of width {self.context_dim}" if self.context_dim else "no context"
            raise ValueError(f"Layer '{self.name}' takes {rule}. Received: context={context!r}")
        if context is None:
            return None
        context = ops.cast(ops.convert_to_tensor(context), self.variable_dtype)
        checks.known_width("context", context.shape, self.context_dim)
        return context

    def singular_values(self, context: Tensor | None = None) -> Tensor | dict[str, Tensor]:
        """Return s*, the singular values that each context gives the kernel.

        Args:
            context: Contexts of shape (batch, D). `SVDDense` takes none, and returns s.

        Returns:
            A tensor of shape (batch, R), or a dict of them by name if there are several kernels.

        Examples:
            >>> import numpy as np, dynamic_kernels as dk
            >>> layer = dk.DynamicDense(64, rank=5)
            >>> layer.build([(None, 14), (None, 8)])
            >>> tuple(layer.singular_values(np.ones((3, 8))).shape)
            (3, 5)
        """
        context = self._checked_context(context)
        return self._per_kernel(lambda kernel: kernel.singular_values(context))

    def kernel_for(self, context: Tensor | None = None) -> Tensor | dict[str, Tensor]:
        """Return `U diag(s*) Vᵀ` for each context, plus `kernel` with `residual=True`.

        This is for inspection. A call builds these kernels only if many points share a context.

        Args:
            context: Contexts of shape (batch, D). `SVDDense` takes none, and returns one matrix.

        Returns:
            A tensor of shape (batch, N, M), or a dict of them by name if there are several kernels.

        Examples:
            >>> import numpy as np, dynamic_kernels as dk
            >>> layer = dk.DynamicDense(64)
            >>> layer.build([(None, 14), (None, 8)])
            >>> tuple(layer.kernel_for(np.ones((3, 8))).shape)
            (3, 14, 64)
        """
        context = self._checked_context(context)
        return self._per_kernel(lambda kernel: kernel.assemble(context))

    def get_config(self) -> Config:
        """Save each argument in the layer's signature, from the attribute of the same name."""
        config = super().get_config()
        # A user's subclass saves its own arguments.
        ours: Any = next(c for c in type(self).__mro__ if c.__module__.startswith(_PACKAGE))
        for name in inspect.signature(ours.__init__).parameters:
            of_kernel = name.endswith(("initializer", "constraint")) and "bias" not in name
            if name in _NOT_SAVED or (of_kernel and not self.residual):
                continue
            value, serialize = self._saved_value(name), _SERIALIZERS.get(name.split("_")[-1])
            config[name] = serialize(value) if serialize else value
        return config

    def _saved_value(self, name: str) -> Any:
        if name != "context_only":
            return getattr(self, name)
        if self.kernels and self.trainable:
            return not any(kernel.s.trainable for kernel in self.kernels.values())
        return self._starts_context_only

    def load_own_variables(self, store: Store) -> None:
        for parts in self.later_parts:
            found = (getattr(kernel, part) for kernel in self.kernels.values() for part in parts)
            absent = [weight for weight in found if weight is not None]
            if (whole := with_zeros_for(absent, self.weights, store)) is not store:
                note_older_file(self, store, absent)
                store = whole
        super().load_own_variables(store)


def arguments_for(parent: type, scope: Kwargs) -> Kwargs:
    """Pick the arguments that `parent` takes out of a constructor's `locals()`."""
    return {name: scope[name] for name in _parameters(parent) & scope.keys()} | scope["kwargs"]


@functools.cache
def _parameters(kind: type) -> set[str]:
    ours = [each for each in kind.__mro__ if issubclass(each, FactoredLayer)]
    return {name for each in ours for name in inspect.signature(each).parameters} - {"kwargs"}


class WithoutLora(FactoredLayer):
    """The base of the layers whose namesakes have `enable_lora`, which these refuse."""

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: Initializer = "he_uniform",
        b_initializer: Initializer = "zeros",
    ) -> None:
        self.refuse_for_factors(enable_lora=rank)


class DynamicLayer(FactoredLayer, TakesContext):
    """A factored layer that takes a context."""


def starting_at(value: np.ndarray) -> Callable[..., Tensor]:
    return lambda shape, dtype: ops.convert_to_tensor(value.astype(dtype), dtype)
