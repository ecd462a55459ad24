"""A stack of layers that share one context."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np

from .._utils.aliases import Config, Masks
from .._utils.keras_private import mask_of, sublayers
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor
from ..layers.attention import DynamicMultiHeadAttention
from ..layers.pair import is_pair, require_a_pair, split
from .attachment import SelfAttaching
from .encoder import ContextEncoder
from .ranges import unpadded_rows

_ROWS_AT_ONCE = 256
_READ_IDS = (
    keras.layers.CategoryEncoding,
    keras.layers.Embedding,
    keras.layers.Hashing,
    keras.layers.IntegerLookup,
    keras.layers.Lambda,
)


def _on_floats(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def with_floats(model: "Sequential", x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return method(model, model._with_floats(x), *args, **kwargs)

    return with_floats


@register
class Sequential(SelfAttaching):
    """A stack of layers, called on `[x, c]`, that hands the context to each layer that takes one.

    Those are this package's dynamic layers, `FiLM`, `Adapter` and `Sequential` itself, and any
    model with two inputs. A layer of your own gets `[h, c]` if it has `takes_context = True`.
    Attention is called as self-attention. Every other layer gets h alone. In place of the pair,
    the model also takes a dict with the keys `"x"` and `"context"`.

    Args:
        layers: The layers, in order. At least one must take the context. A `keras.Input` in front
            gives x's shape, as in `keras.Sequential`.
        encoder: A layer or model, such as a `ContextEncoder` or an `Embedding`. It runs once per
            call, and the layers get its output in place of c. By default they get c itself.
        **kwargs: The arguments of every Keras model, such as `name` and `dtype`.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> layers = [dk.DynamicDense(32, "relu"), keras.layers.Dropout(0.1), dk.DynamicDense(1)]
        >>> model = dk.Sequential(layers, encoder=dk.ContextEncoder())
        >>> model([keras.Input((14,)), keras.Input((3,))]).shape
        (None, 1)
    """

    takes_context = True

    def __init__(
        self,
        layers: Iterable[keras.Layer | keras.KerasTensor] | None = None,
        encoder: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        # Each layer casts for itself, so an id or a year reaches the encoder unrounded.
        super().__init__(**kwargs, autocast=False)
        if not isinstance(encoder, keras.Layer | None):
            raise ValueError(f"`encoder` must be a Keras layer. Received: encoder={encoder!r}")
        self.encoder = encoder
        self.stack: list[keras.Layer] = []
        self._x_shape: Shape | None = None
        self._context_shape: Shape | None = None
        self._dtypes = (self.variable_dtype,) * 2
        self.supports_masking = True
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: keras.Layer | keras.KerasTensor) -> None:
        """Put a layer on top, before the model is first called or built."""
        if self.built:
            raise ValueError(
                "A built model takes no more layers: nest it, as in `dk.Sequential([model, "
                f"layer])`. Received: layer={layer!r}"
            )
        if isinstance(layer, keras.KerasTensor) and not self.stack and not self._x_shape:
            self._x_shape, self._dtypes = layer.shape, (layer.dtype, self._dtypes[1])
        elif isinstance(layer, keras.Layer):
            self.stack.append(layer)
        else:
            raise ValueError(f"`layers` must be Keras layers. Received: {layer!r}")

    def __call__(self, inputs: Sequence[Tensor], *args: Any, **kwargs: Any) -> Tensor:
        require_a_pair(self, (inputs, *args), kwargs)
        inputs = self._with_floats(inputs)
        if not self.built:
            # Keras tells `build` only the shapes, and ids or text must stay what they are.
            x, context = split(self, inputs)
            self._dtypes = self._dtype_for(x), self._dtype_for(context)
        return super().__call__(inputs, *args, **kwargs)

    def _with_floats(self, inputs: Any) -> Any:
        """Make an encoder's integer context float: on JAX, Keras would cut it to 32 bits."""
        inputs = _as_pair(inputs)
        if self._encoders() and is_pair(inputs):
            x, context = inputs
            if isinstance(context, np.ndarray) or hasattr(context, "iloc"):
                values = np.asarray(context)
                return [x, values.astype("float64")] if values.dtype.kind in "iu" else inputs
        return inputs

    evaluate = _on_floats(keras.Model.evaluate)
    predict = _on_floats(keras.Model.predict)
    predict_on_batch = _on_floats(keras.Model.predict_on_batch)
    test_on_batch = _on_floats(keras.Model.test_on_batch)
    train_on_batch = _on_floats(keras.Model.train_on_batch)

    @functools.wraps(keras.Model.fit)
    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        x = self._with_floats(x)
        if isinstance(held_out := kwargs.get("validation_data"), list | tuple):
            kwargs["validation_data"] = self._with_floats(held_out[0]), *held_out[1:]
        batches = [(x,)] if is_pair(x) else x
        can_read = is_pair(x) or _is_finite_dataset(x)
        for encoder in self._encoders():
            encoder.before_fit(self._context_rows(batches) if can_read else None)
        return super().fit(x, *args, **kwargs)

    def _encoders(self) -> list[ContextEncoder]:
        """The encoders, here or in nested stacks, that receive this model's raw context."""
        if self.encoder is not None:
            return [self.encoder] if isinstance(self.encoder, ContextEncoder) else []
        return [
            e for inner in self.stack if isinstance(inner, Sequential) for e in inner._encoders()
        ]

    def _context_rows(self, batches: Iterable[Any]) -> Iterator[np.ndarray]:
        """The contexts of these batches, without the steps where x is padding."""
        masked = True
        for batch in batches:
            x, context = split(self, _as_pair(batch[0]))
            if not masked or np.ndim(context) < 3 or np.shape(context)[1] == 1:
                yield unpadded_rows(context)
                continue
            for start in range(0, len(context), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                mask = self._padding_mask(x[rows]) if masked and hasattr(x, "shape") else None
                masked = mask is not None and tuple(mask.shape) == np.shape(context[rows])[:-1]
                yield unpadded_rows(context[rows], mask if masked else None)

    def _padding_mask(self, h: Tensor) -> Tensor | None:
        """The first mask that a layer makes, before any layer takes the context."""
        for layer in self.stack:
            if isinstance(layer, Sequential):
                return layer._padding_mask(h)
            if _takes_context(layer) or getattr(layer, "stateful", False):
                break
            if (mask := mask_of(h := layer(h))) is not None:
                return mask
        return None

    def _dtype_for(self, given: Tensor) -> str:
        if getattr(given.dtype, "kind", None) in ("U", "S", "O"):
            return "string"
        dtype = keras.backend.standardize_dtype(given.dtype)
        return self.variable_dtype if keras.backend.is_float_dtype(dtype) else dtype

    def build(self, input_shape: Sequence[Shape]) -> None:
        shapes = split(self, _as_pair(input_shape))
        # Only a stateful layer ties the model to one batch size.
        batch_size = shapes[0][0] if self._stateful_layers() else None
        x_shape, self._context_shape = (batch_size, *shapes[0][1:]), (None, *shapes[1][1:])
        if not any(map(_takes_context, self.stack)):
            raise ValueError(
                "At least one of `layers` must take the context, or it would be ignored. "
                f"Received: {[type(layer).__name__ for layer in self.stack]}"
            )
        self._x_shape = self._x_shape or x_shape
        self.call(self.symbolic_inputs())

    def _stateful_layers(self) -> list[keras.Layer]:
        return [x for x in sublayers(self, recursive=True) if getattr(x, "stateful", False)]

    def reset_state(self) -> None:
        """Set the state of every stateful layer to zeros, as at the start of new sequences."""
        for layer in self._stateful_layers():
            layer.reset_state()

    def symbolic_inputs(self) -> list[keras.KerasTensor]:
        """New inputs for x and the context, like those that the model was built for."""
        shapes = {"x": self._x_shape, "context": self._context_shape}
        steered = [layer for layer in self.stack if _takes_context(layer)]
        first = next((index for index, each in enumerate(self.stack) if each.weights), 0)
        readers = self.stack[: first + 1], steered if self.encoder is None else [self.encoder]
        # Integers in the first call may be floats later, unless a layer reads them as ids.
        dtypes = [
            dtype if dtype == "string" or any(map(_may_read_ids, layers)) else self.variable_dtype
            for dtype, layers in zip(self._dtypes, readers, strict=True)
        ]
        return [
            keras.Input(batch_shape=shape, dtype=dtype, name=name)
            for (name, shape), dtype in zip(shapes.items(), dtypes, strict=True)
        ]

    def call(self, inputs: Sequence[Tensor], training: bool | None = None) -> Tensor:
        h, context = split(self, _as_pair(inputs))
        if self.encoder is not None:
            context = self.encoder(context)
        for layer in self.stack:
            if isinstance(layer, DynamicMultiHeadAttention):
                h = layer(h, h, context=context)
            else:
                h = layer([h, context] if _takes_context(layer) else h)
        return h

    def compute_output_spec(
        self, inputs: Sequence[keras.KerasTensor], training: bool | None = None
    ) -> keras.KerasTensor:
        given = [keras.KerasTensor(each.shape, each.dtype) for each in split(self, inputs)]
        return keras.tree.map_structure(
            lambda y: keras.KerasTensor(y.shape, y.dtype), self.call(given)
        )

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: Masks) -> None:
        """The last layer has already put its mask, if any, on the output."""

    def export(
        self, filepath: Any, format: str = "tf_saved_model", *args: Any, **kwargs: Any
    ) -> None:
        """Export as Keras does, with inputs named `"x"` and `"context"` and free sizes kept."""
        if self.built and len(args) < 2 and not kwargs.get("input_signature"):
            specs = [keras.InputSpec(x.dtype, x.shape, name=x.name) for x in self.symbolic_inputs()]
            kwargs["input_signature"] = [specs]
        super().export(filepath, format, *args, **kwargs)

    def get_config(self) -> Config:
        serialize = keras.saving.serialize_keras_object
        return {
            **keras.Layer.get_config(self),
            "layers": [serialize(layer) for layer in self.stack],
            "encoder": serialize(self.encoder),
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> Self:
        parts = {
            name: keras.saving.deserialize_keras_object(config[name], custom_objects)
            for name in ("layers", "encoder")
            if name in config
        }
        return cls(**config | parts)

    def get_build_config(self) -> Config | None:
        shapes = [self._x_shape, self._context_shape]
        return {"input_shape": shapes, "dtypes": self._dtypes} if self.built else None

    def build_from_config(self, config: Config) -> None:
        self._dtypes = tuple(config["dtypes"])
        self.build(config["input_shape"])


def _as_pair(inputs: Any) -> Any:
    """`[x, context]` from a dict with the names that `export` gives them."""
    if not isinstance(inputs, Mapping):
        return inputs
    if set(inputs) != {"x", "context"}:
        raise ValueError(
            'A dict of inputs must have the keys "x" and "context", and no others. '
            f"Received: the keys {list(inputs)}"
        )
    return [inputs["x"], inputs["context"]]


def _is_finite_dataset(data: Any) -> bool:
    """Whether these are batches that end, and that can be read twice."""
    with contextlib.suppress(TypeError, NotImplementedError):
        is_arrays = hasattr(data, "shape") or isinstance(data, list | tuple | dict)
        return len(data) > 0 and not is_arrays
    return False


def _may_read_ids(layer: keras.Layer) -> bool:
    """Whether the layer may need integer inputs. Any class of the user's own may."""
    return any(
        isinstance(each, _READ_IDS)
        or getattr(each, "num_contexts", None)
        or not type(each).__module__.startswith(("keras.", "dynamic_kernels."))
        for each in (layer, *sublayers(layer, recursive=True))
    )


def _takes_context(layer: keras.Layer) -> bool:
    two_inputs = isinstance(layer, keras.Function) and len(layer.inputs) == 2
    return getattr(layer, "takes_context", two_inputs)
