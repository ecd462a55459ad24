"""What every layer that is called on `[x, context]` checks."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, TypeVar

import keras
from keras import ops

from .._utils import checks
from .._utils.aliases import Args, Kwargs, Masks
from .._utils.tensors import Shape, Tensor

_Part = TypeVar("_Part")


def is_pair(inputs: object) -> bool:
    return isinstance(inputs, list | tuple) and len(inputs) == 2


def split(layer: keras.Layer, pair: Sequence[_Part]) -> tuple[_Part, _Part]:
    """Unpack `[x, context]`, as tensors or as shapes."""
    if not is_pair(pair) or any(part is None or isinstance(part, Number) for part in pair):
        raise ValueError(
            f"{type(layer).__name__} must be called on a pair `[x, context]`. Received: "
            f"{keras.tree.map_structure(lambda x: getattr(x, 'shape', x), pair)}"
        )
    return pair[0], pair[1]


def require_a_pair(layer: keras.Layer, args: Args, kwargs: Kwargs) -> None:
    """Catch `layer(x, context)`, for which Keras would give a misleading error about `mask`."""
    x = args[0] if args else kwargs.get("inputs")
    if not is_pair(x) and (len(args) > 1 or "context" in kwargs):
        raise ValueError(
            f"{type(layer).__name__} must be called on a pair, as in `layer([x, context])`. "
            "Received: the context as an argument of its own"
        )


class TakesContext(keras.layers.Layer):
    """A layer that takes a numeric context beside its input."""

    takes_context = True
    # Known once the layer is built.
    context_dim = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._check_call(args, kwargs)
        return super().__call__(*args, **kwargs)

    def _check_call(self, args: Args, kwargs: Kwargs) -> None:
        require_a_pair(self, args, kwargs)

    def operands(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Check x and the context, and return them as dense tensors of the compute dtype."""
        x, context = split(self, inputs)
        self.compute_output_shape([tuple(x.shape), tuple(context.shape)])
        while len(context.shape) > len(x.shape):
            context = ops.squeeze(context, -2)
        return operand(self, x), operand(self, context)

    def check_context(self, context_shape: Shape, steered_shape: Shape) -> None:
        checks.known_width("context", context_shape, self.context_dim or None)
        checks.context_fits(context_shape, steered_shape)


class Merging(keras.Model):
    """The base class of `Adapter`, for the modules that need to know one but cannot import it."""

    takes_context = True

    def _attach(self, optimizer: keras.Optimizer) -> None:
        raise NotImplementedError

    def _for_base(self, kwargs: Kwargs) -> Kwargs:
        """The keyword arguments for the base, with x's mask if it has one and the base takes it."""
        kwargs = dict(kwargs)
        mask = mask_of_x(kwargs.pop("mask", None))
        masked = any(each is not None for each in keras.tree.flatten(mask))
        if masked and "mask" in self.base.call_signature_parameters:
            kwargs["mask"] = mask
        return kwargs


def operand(layer: keras.Layer, x: Tensor) -> Tensor:
    return ops.convert_to_tensor(x, layer.compute_dtype, sparse=False)


def mask_of_x(*masks: Masks) -> Tensor | None:
    """x's mask, from the first argument that has one.

    Keras passes a mask per input of `[x, context]`; a user may pass x's alone.
    """
    of_x = (mask[0] if isinstance(mask, list | tuple) else mask for mask in masks)
    return next((mask for mask in of_x if mask is not None), None)
