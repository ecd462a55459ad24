"""The adapter: it owns the new weights, and calls the base with its layers intercepted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .._utils import checks
from .._utils.aliases import Config, Kwargs, Masks, Nested
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, to_numpy
from ..layers.base import starting_at
from ..layers.pair import mask_of_x
from .walking import weight_count
from . import contexts
from .choosing import Pick, candidates, chosen_places, named, refuse_unsupported
from .directions import leading_svd
from .sites import Site, site_of
from .steered import SteeredBase, differ, shape_of
from .steering import Steering

# Ids pass through float32, which holds every whole number up to this one.
_MOST_CONTEXTS = 2**24

_Part = TypeVar("_Part")


@dataclass
class _Choice:
    """The chosen layers, and what else a config knows. Names will not do: Keras renumbers them."""

    places: list[int]
    base_build_config: Config | None = None
    # Then U, s and V will be read, and need not be computed.
    in_a_file: bool = False
    # Its owner may have thawed it on purpose.
    base_frozen: bool = True


@register
class Adapter(keras.Model):
    """Any built layer or model, steered per sample by a context.

    Called on `[x, c]`, it returns what `base(x)` would if each steered layer computed

        y = activation(x W + ((x U) * s * (c Λ)) Vᵀ + bias)

    U, s and V are the leading part of the singular value decomposition of that layer's kernel W.
    Only Λ trains, which is the attribute `context_kernel`. It starts at zero, so the adapter starts
    out equal to the base. `print(adapter)` says what is steered.

    Args:
        base: A built layer or model, with its weights loaded. It is frozen and shared, not
            copied. Called by itself, it gives what it gave before.
        rank: The most singular values to steer in each kernel.
        layers: Layers, names or regular expressions, or one of these. An expression is sought
            in paths such as `"block_1/attention/query"`. A block stands for all its layers. The
            default is every `Dense`, `EinsumDense`, `Conv1D`, `Conv2D` and `Conv2DTranspose`.
        num_contexts: With this, c holds ids, and c Λ is the id's row of Λ. An id outside
            `range(num_contexts)` gets the base. Without it, c holds vectors.
        dynamic_bias: Whether a context also moves the bias of each steered layer that has one.

    Call arguments:
        - `inputs`: The pair `[x, c]`.
        - `training`, `mask` and any other keyword argument: Passed on to the base.

    Input shape:
        - x: What the base takes, which may be a list or a dict of tensors.
        - c: (batch,) or (batch, 1) for ids; (batch, D) or (batch, 1, D) for vectors. A single row
          serves every sample.

    Output shape:
        That of the base.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> base = keras.Sequential([keras.Input((20,)), keras.layers.Dense(9)], name="net")
        >>> adapter = dk.Adapter(base, rank=4, num_contexts=1000)
        >>> print(adapter)
        <Adapter of 'net': steers 1 layer, 100.0% of its weights, with 4 numbers per context>
        >>> adapter([keras.Input((20,)), keras.Input((), dtype="int32")]).shape
        (None, 9)
    """

    takes_context = True

    def __init__(
        self,
        base: keras.Layer,
        *,
        rank: int = 64,
        layers: Pick | Iterable[Pick] | None = None,
        num_contexts: int | None = None,
        dynamic_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        # Half precision would round ids and tokens. The base casts its own inputs.
        super().__init__(**kwargs, autocast=False)
        saved = layers if isinstance(layers, _Choice) else None
        if not isinstance(base, keras.Layer) or not (base.built or saved):
            raise ValueError(
                f"`base` must be a built Keras layer or model: call it once. Received: {base!r}"
            )
        self.rank = checks.whole_number("rank", rank)
        if num_contexts is not None:
            num_contexts = checks.whole_number("num_contexts", num_contexts)
            if num_contexts > _MOST_CONTEXTS:
                raise ValueError(
                    f"`num_contexts` must be at most {_MOST_CONTEXTS}. Received: {num_contexts=}"
                )
        self.num_contexts = num_contexts
        self.dynamic_bias = checks.one_of("dynamic_bias", dynamic_bias, (True, False))
        self.base = base
        self._choice = saved or _Choice(chosen_places(base, layers))
        self._steered = SteeredBase(base)
        if not saved:
            self._add_directions()
            if num_contexts:
                self._add_context_kernel(num_contexts)

    @property
    def trainable(self) -> bool:
        return super().trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        """Thawing an adapter, or a model around it, does not thaw the base."""
        keras.Model.trainable.fset(self, value)
        self.base.trainable = False

    def _add_directions(self) -> None:
        """Create U, s and V of each layer in turn. Their order is part of the saved format."""
        if self._steered.steerings:
            return
        if not self.base.built:
            # While a model loads, Keras may put off building the base.
            self.base.build_from_config(self._choice.base_build_config)
        everything = candidates(self.base)
        chosen = [everything[place] for place in self._choice.places]
        refuse_unsupported(self.base, chosen)
        for index, site in enumerate(map(site_of, chosen)):
            u, s, v = (
                self.add_weight(
                    name=f"{part}_{index}",
                    shape=value.shape,
                    initializer=starting_at(np.ascontiguousarray(value)),
                    trainable=False,
                    autocast=False,
                )
                for part, value in zip("usv", self._directions(site), strict=True)
            )
            biased = self.dynamic_bias and site.layer.bias is not None
            self._steered.steerings.append(Steering(site, u, s, v, biased))
        if self._choice.base_frozen:
            self.base.trainable = False

    def _directions(self, site: Site) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rank = min(self.rank, site.rows, site.columns)
        if self._choice.in_a_file:
            return np.zeros((site.rows, rank)), np.zeros(rank), np.zeros((site.columns, rank))
        matrix = site.matrix()
        if not np.isfinite(matrix).all():
            raise ValueError(
                "The base's kernels must be finite. "
                f"Received: NaN or infinity in {named(self.base, [site.layer])}"
            )
        return leading_svd(matrix, rank)

    def build(self, input_shape: Sequence[Shape]) -> None:
        context_shape = _pair(input_shape)[1]
        self._add_context_kernel(self.num_contexts or contexts.vector_width(context_shape))

    def _add_context_kernel(self, rows: int) -> None:
        """This completes the adapter. With ids, it needs no input shape to get there."""
        if hasattr(self, "context_kernel"):
            return
        self._add_directions()
        self.context_kernel = self.add_weight(
            name="context_kernel",
            shape=(rows, self._steered.width),
            initializer="zeros",
            autocast=False,
        )
        self.built = True

    def _numbers(self, context: Tensor) -> Tensor:
        lookup = contexts.numbers_of_ids if self.num_contexts else contexts.numbers_of_vectors
        return lookup(context, self.context_kernel)

    def call(
        self,
        inputs: Sequence[Tensor],
        training: bool | None = None,
        mask: Masks = None,
        **kwargs: Any,
    ) -> Nested[Tensor]:
        x, context = _pair(inputs)
        if self._steered.uncalled is None:
            # Keras skips this for a layer that is marked as built, but `export` needs the shapes.
            self.build(keras.tree.map_structure(shape_of, inputs))
        numbers, batch = self._numbers(context), keras.tree.flatten(x)[0].shape[0]
        if differ(batch, numbers.shape[0]):
            raise ValueError(
                f"The context must have one row per sample, here {batch}, or one for all. "
                f"Received: context of shape {tuple(context.shape)}"
            )
        kwargs = base_arguments(self.base, {**kwargs, "mask": mask})
        return self._steered.call(x, numbers, training=training, **kwargs)

    def compute_output_spec(
        self, inputs: Sequence[keras.KerasTensor], *args: Any, **kwargs: Any
    ) -> Nested[keras.KerasTensor]:
        x = _pair(inputs)[0]
        free = any(None in each.shape[1:] for each in keras.tree.flatten(x))
        if free and isinstance(self.base, keras.Function) and keras.backend.backend() == "jax":
            # JAX cannot trace a slice by a free length, as of position embeddings.
            return self.base.compute_output_spec(x)
        return super().compute_output_spec(inputs, *args, **kwargs)

    def compute_mask(self, inputs: Sequence[Tensor], previous_mask: Masks) -> None:
        """The outputs already carry the masks that the base gave them."""

    def merged(self, c: ArrayLike) -> keras.Layer:
        """Return a copy of the base, of its own class, that equals the adapter in one context.

        The copy is frozen, like the base, and needs nothing from this package.

        Args:
            c: An id, or a vector if the adapter has no `num_contexts`.

        Examples:
            >>> import keras, dynamic_kernels as dk
            >>> base = keras.Sequential([keras.Input((20,)), keras.layers.Dense(9)])
            >>> adapter = dk.Adapter(base, rank=4, num_contexts=1000)
            >>> type(adapter.merged(7)).__name__
            'Sequential'
        """
        row = contexts.one_row("c", c, 1 if self.num_contexts else None)
        self._add_context_kernel(self.num_contexts or row.size)
        return self._steered.merged(self._numbers(ops.convert_to_tensor(row, self.variable_dtype)))

    def context_weights(self, i: int) -> np.ndarray:
        """Return the numbers of id `i` as a flat array.

        They suit any adapter of the same base, `rank`, `layers` and `dynamic_bias`.

        Args:
            i: An id in `range(num_contexts)`.

        Examples:
            >>> import keras, dynamic_kernels as dk
            >>> base = keras.Sequential([keras.Input((20,)), keras.layers.Dense(9)])
            >>> adapter = dk.Adapter(base, rank=4, num_contexts=1000)
            >>> adapter.context_weights(7).tolist()
            [0.0, 0.0, 0.0, 0.0]
        """
        index = self._row(i)
        return to_numpy(self.context_kernel[index])

    def set_context_weights(self, i: int, w: ArrayLike) -> None:
        """Give id `i` the numbers `w`.

        Args:
            i: An id in `range(num_contexts)`.
            w: A flat array, as `context_weights` returns it. Zeros give the base.

        Examples:
            >>> import keras, dynamic_kernels as dk
            >>> base = keras.Sequential([keras.Input((20,)), keras.layers.Dense(9)])
            >>> adapter = dk.Adapter(base, rank=4, num_contexts=1000)
            >>> adapter.set_context_weights(7, [0.5, 0, 0, -1])
            >>> adapter.context_weights(7).tolist()
            [0.5, 0.0, 0.0, -1.0]
        """
        index = self._row(i)
        table = to_numpy(self.context_kernel)
        table[index] = contexts.one_row("w", w, table.shape[1])[0]
        self.context_kernel.assign(table)

    def _row(self, i: int) -> int:
        if not self.num_contexts:
            raise ValueError(
                "Only an adapter with `num_contexts` has numbers for each id. "
                "Received: one whose contexts are vectors"
            )
        if checks.whole_number("i", i, least=0) >= self.num_contexts:
            raise ValueError(
                f"`i` must be below `num_contexts`, {self.num_contexts}. For more ids, make a "
                f"larger adapter of the same base and copy the numbers over. Received: {i=}"
            )
        self._add_context_kernel(self.num_contexts)
        return int(i)

    def __repr__(self) -> str:
        if not hasattr(self, "_steered") or not self._steered.steerings:
            return super().__repr__()
        layers = self._steered.effective_layers()
        share = weight_count(*layers) / weight_count(self.base)
        return (
            f"<Adapter of '{self.base.name}': steers {len(layers)} "
            f"layer{'' if len(layers) == 1 else 's'}, {share:.1%} of its weights, with "
            f"{self._steered.width:,} numbers per context"
            f"{'' if self.num_contexts else ' feature'}>"
        )

    def get_config(self) -> Config:
        # While it writes a file, Keras marks what it has serialized before as shared. Without that
        # mark, a base that serves several adapters would be loaded once for each.
        keras.saving.serialize_keras_object(self.base)
        return {
            **keras.Layer.get_config(self),
            "base": keras.saving.serialize_keras_object(self.base),
            "base_frozen": not self.base.trainable_weights,
            "rank": self.rank,
            "layers": list(self._choice.places),
            "num_contexts": self.num_contexts,
            "dynamic_bias": self.dynamic_bias,
        }

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: dict[str, object] | None = None
    ) -> "Adapter":
        config = dict(config)
        base = config["base"]
        config["layers"] = _Choice(
            config["layers"],
            base.get("build_config"),
            in_a_file="shared_object_id" in base,
            base_frozen=config.pop("base_frozen"),
        )
        config["base"] = keras.saving.deserialize_keras_object(base, custom_objects)
        return cls(**config)

    def get_build_config(self) -> dict[str, int]:
        """Before its first call, an adapter of vectors has its directions, but no rows of Λ."""
        return {"rows": self.context_kernel.shape[0] if hasattr(self, "context_kernel") else 0}

    def build_from_config(self, config: dict[str, int]) -> None:
        self._add_directions()
        if config["rows"]:
            self._add_context_kernel(config["rows"])


def base_arguments(base: keras.Layer, kwargs: Kwargs) -> Kwargs:
    """The keyword arguments for the base: a mask goes along if x has one, and the base takes it."""
    kwargs = dict(kwargs)
    mask = mask_of_x(kwargs.pop("mask", None))
    masked = any(each is not None for each in keras.tree.flatten(mask))
    if masked and "mask" in base.call_signature_parameters:
        kwargs["mask"] = mask
    return kwargs


def _pair(inputs: Sequence[_Part]) -> tuple[_Part, _Part]:
    """Unpack `[x, context]`, as tensors or as shapes."""
    if not isinstance(inputs, list | tuple) or len(inputs) != 2 or inputs[1] is None:
        received = keras.tree.map_structure(lambda x: getattr(x, "shape", x), inputs)
        raise ValueError(f"Adapter must be called on a pair `[x, context]`. Received: {received}")
    return inputs[0], inputs[1]
