"""Names for the kinds of value that Keras' arguments take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import keras

from .tensors import Tensor

Config: TypeAlias = dict[str, Any]

# Each is a name, the object itself, or the config that Keras saved for it.
Activation: TypeAlias = str | Callable[[Tensor], Tensor] | Config | None
Constraint: TypeAlias = str | Callable[[Tensor], Tensor] | Config | None
Initializer: TypeAlias = str | Callable[..., Tensor] | Config | None
Regularizer: TypeAlias = str | Callable[[Tensor], Tensor] | Config | None
Rate: TypeAlias = float | keras.optimizers.schedules.LearningRateSchedule | Callable[[], Tensor]

# One number for every axis, or one for each.
Sizes: TypeAlias = int | Iterable[int]
# One number for every kernel, or one for each by name.
Rank: TypeAlias = int | Mapping[str, int] | None

Padding: TypeAlias = Literal["valid", "same", "causal"]
DataFormat: TypeAlias = Literal["channels_last", "channels_first"]
MergeMode: TypeAlias = Literal["concat", "sum", "mul", "ave"] | None

_Leaf = TypeVar("_Leaf")
# What `keras.tree` walks: a leaf, or lists, tuples and dicts of leaves at any depth.
Nested: TypeAlias = _Leaf | Sequence["Nested[_Leaf]"] | Mapping[str, "Nested[_Leaf]"]
# One tensor's mask, or a mask for each of `[x, context]`.
Masks: TypeAlias = Tensor | Sequence[Tensor | None] | None

# The arguments of a layer's call, by position and by name.
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
