"""The adapter: it owns the new weights, and calls the base with its layers intercepted."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .._utils import checks
from .._utils.aliases import Config, Masks, Nested, Regularizer
from .._utils.keras_private import is_eager, stored
from .._utils.registration import register
from .._utils.tensors import Shape, Tensor, to_numpy
from ..convert.choosing import Picks
from ..convert.walking import paths, weight_count
from ..layers.base import starting_at
from ..layers.migration import Store, widened
from ..layers.pair import Merging, is_pair, require_a_pair, split
from ..models.attachment import SelfAttaching
from . import files, table
from .checking import checked, exclusive
from .generation import Generator
from .isolation import Table
from .monitor import CHANGED, BaseMonitor
from .sites import candidates, chosen_places, in_format_2, sites_of
from .steered import SteeredBase, as_tensors
from .views import batch_sizes_clash


@dataclass
class _Choice:
    """The chosen layers, and the state that a config or another adapter hands to a new adapter."""

    places: list[int]
    subset: list[int] | None = None
    # False leaves the base as it is, since the user may have made it trainable on purpose.
    base_frozen: bool = True
    base_build_config: Config | None = None
    # Whether U, s and V will be loaded or copied, and so need not be computed.
    directions_follow: bool = False


@register
class Adapter(Merging, SelfAttaching):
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
            default is every dense, convolutional, recurrent and embedding layer of Keras.
        num_contexts: The number of ids. If it is given, c holds integer ids, and c Λ is the id's
            row of Λ. Otherwise c holds vectors. Training an id changes no other. An id outside
            `range(num_contexts)` gets the base's output, and training refuses any such id but -1.
            To train inside your own model, call `attach`.
        dynamic_bias: Whether a context also moves the bias of each steered layer that has one,
            recurrent layers aside.
        context_regularizer: A regularizer for Λ. With ids it is the mean over the batch of each
            sample's penalty on its own row.
        **kwargs: The arguments of every Keras model, such as `name` and `dtype`.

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
        >>> adapter([keras.Input((20,)), keras.Input((), dtype="int64")]).shape
        (None, 9)
    """

    def __init__(
        self,
        base: keras.Layer,
        *,
        rank: int = 64,
        layers: Picks = None,
        num_contexts: int | None = None,
        dynamic_bias: bool = False,
        context_regularizer: Regularizer = None,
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
            if num_contexts > (most := table.MOST_CONTEXTS):
                raise ValueError(f"`num_contexts` must be at most {most}. Received: {num_contexts}")
        self.num_contexts = num_contexts
        self.dynamic_bias = checks.flag("dynamic_bias", dynamic_bias)
        self.context_regularizer = keras.regularizers.get(context_regularizer)
        # Half precision would lose an optimizer's small steps.
        self._precision = "float64" if self.variable_dtype == "float64" else "float32"
        self.base = base
        self._choice = saved or _Choice(chosen_places(base, layers))
        self._steered = SteeredBase(base)
        self._monitor = BaseMonitor(self._steered)
        self._generator: Generator | None = None
        self._loader = files.Loader(self._steered, self._monitor)
        if num_contexts:
            self._ids = table.Ids(num_contexts, self._choice.subset)
            # Compiled code cannot raise, so it records unknown ids. A seed generator's state is a
            # variable that Keras does not save.
            self._unknown = keras.random.SeedGenerator(0)
        if not saved:
            self._add_weights()

    @property
    def trainable(self) -> bool:
        return super().trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        """Making an adapter trainable, or a model around it, leaves the base frozen."""
        keras.Model.trainable.fset(self, value)
        self.base.trainable = False

    def _add_weights(self, rows: int = 0) -> None:
        """U, s and V of each kernel in turn, then Λ. That order is part of the saved format."""
        if not self._steered.sites:
            self._add_directions()
        rows = self._ids.size if self.num_contexts else rows
        if rows and not hasattr(self, "context_kernel"):
            kind = Table if self.num_contexts else keras.Variable
            shape = rows, self._steered.width
            with keras.name_scope(self.name):
                self.context_kernel = kind(
                    "zeros", shape, self._precision, autocast=False, name="context_kernel"
                )
            if self.num_contexts:
                self.context_kernel.check = self._check
            else:
                self.context_kernel.regularizer = self.context_regularizer
            self.built = True

    def _add_directions(self) -> None:
        if not self.base.built:
            # While a model loads, Keras may put off building the base.
            self.base.build_from_config(self._choice.base_build_config)
        everything = candidates(self.base)
        chosen = [everything[place] for place in self._choice.places]
        self._steered.refuse_quantized(chosen)
        for layer in chosen:
            self._steered.sites += sites_of(layer, self.rank, self.dynamic_bias)
        for index, kernel in enumerate(self._steered.kernels):
            shapes = (kernel.rows, kernel.width), (kernel.width,), (kernel.columns, kernel.width)
            values = [None] * 3 if self._choice.directions_follow else kernel.directions()
            kernel.u, kernel.s, kernel.v = (
                self._direction(f"{part}_{index}", shape, value)
                for part, shape, value in zip("usv", shapes, values, strict=True)
            )
        if self._choice.base_frozen:
            self.base.trainable = False
        if is_eager() and not self._choice.directions_follow:
            self._monitor.accept()

    def _direction(self, name: str, shape: Shape, value: np.ndarray | None) -> keras.Variable:
        start = "zeros" if value is None else starting_at(np.ascontiguousarray(value))
        return self.add_weight(
            shape, start, self._precision, trainable=False, autocast=False, name=name
        )

    def build(self, input_shape: Sequence[Shape]) -> None:
        context_shape = split(self, input_shape)[1]
        self._add_weights(0 if self.num_contexts else table.vector_width(context_shape))

    def _with_exact_ids(self, inputs: Any) -> Any:
        if self.num_contexts and is_pair(inputs):
            return [inputs[0], table.exact_ids(inputs[1], self.num_contexts)]
        return inputs

    def __call__(self, *args: Any, **kwargs: Any) -> Nested[Tensor]:
        require_a_pair(self, args, kwargs)
        inputs = list(split(self, args[0] if args else kwargs.pop("inputs", None)))
        return super().__call__(self._with_exact_ids(inputs), *args[1:], **kwargs)

    fit = checked(keras.Model.fit)
    evaluate = checked(keras.Model.evaluate)
    predict = checked(keras.Model.predict)
    train_on_batch = checked(keras.Model.train_on_batch)
    test_on_batch = checked(keras.Model.test_on_batch)
    predict_on_batch = checked(keras.Model.predict_on_batch)

    def _attach(self, optimizer: keras.Optimizer) -> None:
        if self.num_contexts:
            self._add_weights()
            self.context_kernel.attach(optimizer)

    def call(
        self,
        inputs: Sequence[Tensor],
        training: bool | None = None,
        mask: Masks = None,
        **kwargs: Any,
    ) -> Nested[Tensor]:
        x, context = split(self, inputs)
        trains, batch = bool(training), keras.tree.flatten(x)[0].shape[0]
        numbers = self._numbers(context, trains)
        if batch_sizes_clash(batch, numbers.shape[0]):
            raise ValueError(
                f"The context must have one row per sample, here {batch}, or one for all. "
                f"Received: context of shape {tuple(context.shape)}"
            )
        if self.num_contexts and self.context_regularizer and self.context_kernel.trainable:
            rows = ops.cast(ops.shape(numbers)[0], numbers.dtype)
            self.add_loss(self.context_regularizer(numbers) / rows)
        if trains and self.base.trainable_weights:
            self._monitor.learning = True
        self._steered.refuse_quantized([site.layer for site in self._steered.sites])
        if is_eager() and self._monitor.is_due():
            self._check()
        kwargs = {**self._for_base({**kwargs, "mask": mask}), "training": training}
        self._steered.survey(x, kwargs)
        with self._steered.steering(numbers, trains):
            return as_tensors(self.base(x, **kwargs))

    def _numbers(self, context: Tensor, training: bool = False) -> Tensor:
        if not self.num_contexts:
            # Keras calls no `build` on an adapter that was loaded before its first call.
            self._add_weights(table.vector_width(tuple(context.shape)))
            return table.numbers_of_vectors(context, self.context_kernel)
        numbers, unknown = self._ids.numbers(context, self.context_kernel, training)
        if training and self.context_kernel.trainable:
            noted = self._unknown.state
            noted.assign(ops.maximum(noted, ops.cast(unknown, noted.dtype)))
        return numbers

    def _check(self, quick: bool = False) -> None:
        self._steered.refuse_quantized([site.layer for site in self._steered.sites])
        if self._monitor.changed(quick):
            raise ValueError(f"{CHANGED}. Received: the base '{self.base.name}'")
        if self.num_contexts:
            unknown = np.max([to_numpy(each) for each in stored(self._unknown.state)], axis=0)
            if unknown.any():
                self._unknown.state.assign(np.zeros_like(unknown))
                self._ids.refuse_unknown(unknown)

    def compute_output_spec(
        self, inputs: Sequence[keras.KerasTensor], *args: Any, **kwargs: Any
    ) -> Nested[keras.KerasTensor]:
        x = split(self, inputs)[0]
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
            c: An id in `range(num_contexts)`, or a vector if the adapter has no ids.
        """
        with exclusive(self):
            if self.num_contexts:
                numbers = table.rows_of(self.context_kernel, [self._row("c", c)])
            else:
                row = table.one_row("c", c)
                numbers = to_numpy(self._numbers(ops.convert_to_tensor(row, "float64")))
            self._check()
            copy = self._steered.merged(numbers[0])
        for inner in paths(copy):
            if isinstance(inner, Adapter):
                inner._monitor.accept(drifted=True)
        return copy

    def generate(self, prompts: object, ids: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        """Return what a KerasHub language model generates, with each row in its own context.

        It uses the base's preprocessor and sampler. New ids cause no compilation.

        Args:
            prompts: What the base's `generate` takes.
            ids: An id for each prompt, or one for all. Vectors if the adapter has no ids.
            *args: Passed on to the base's `generate`.
            **kwargs: Passed on too, such as `max_length`.
        """
        if not hasattr(self.base, "generate_step"):
            raise ValueError(
                "`generate` needs a whole KerasHub language model as the base, such as a "
                f"`GPT2CausalLM`. Received: {self.base!r}"
            )
        if self.num_contexts:
            context = ops.convert_to_tensor(table.exact_ids(ids, self.num_contexts))
        else:
            context = ops.convert_to_tensor(ids if ops.is_tensor(ids) else np.atleast_2d(ids))
        with exclusive(self):
            self._check(quick=True)
            self._steered.survey()
            if self._generator is None or self._generator.sampler is not self.base.sampler:
                self._generator = Generator(self._steered)
            numbers = ops.stop_gradient(self._numbers(context))
            return self._generator.generate(prompts, numbers, *args, **kwargs)

    def context_weights(self, i: int) -> np.ndarray:
        """Return the numbers of id `i` as a flat array.

        They suit any adapter of the same base, `rank`, `layers` and `dynamic_bias`. Only
        `save_context` records those.

        Args:
            i: An id in `range(num_contexts)`.
        """
        with exclusive(self):
            row = self._row("i", i)
            return table.rows_of(self.context_kernel, [row])[0]

    def set_context_weights(self, i: int, w: ArrayLike) -> None:
        """Give id `i` the numbers `w`. Other threads may predict or write meanwhile.

        Args:
            i: An id in `range(num_contexts)`.
            w: A flat array, as `context_weights` returns it. Zeros give the base.
        """
        row, width = self._row("i", i), self._steered.width
        earlier = sum(site.width for site in self._steered.sites if in_format_2(site.layer))
        numbers = table.one_row("w", w, width, earlier or width)
        with exclusive(self):
            table.write(self.context_kernel, [row], widened(numbers, (1, width)))

    def save_context(self, i: int, path: files.FilePath) -> None:
        """Write id `i`'s numbers to a safetensors file, with a fingerprint of this adapter.

        Args:
            i: An id in `range(num_contexts)`.
            path: The file, such as `"acme.safetensors"`.
        """
        with exclusive(self):
            numbers = self.context_weights(i)
            self._check()
            files.save_numbers(path, numbers, self._fingerprint())

    def load_context(self, i: int, path: files.FilePath) -> None:
        """Give id `i` the numbers in a file, if its fingerprint matches this adapter.

        Args:
            i: An id in `range(num_contexts)`. It need not be the id that was saved.
            path: A file that `save_context` wrote.
        """
        with exclusive(self):
            self._row("i", i)
            self._check()
            self.set_context_weights(i, files.load_numbers(path, self._fingerprint()))

    @contextlib.contextmanager
    def subset(self, ids: Iterable[int]) -> Iterator["Adapter"]:
        """Yield a small adapter with only these ids, and copy their numbers back at the end.

        The time of its training step does not depend on `num_contexts`. If the block raises an
        error, this adapter stays as it was.

        Args:
            ids: The ids, which may repeat. They keep their numbers in the small adapter.
        """
        given = np.unique(to_numpy(ids) if ops.is_tensor(ids) else list(ids)).tolist()
        rows = [self._row("ids", i) for i in given or [[]]]
        few = self._sibling(self.num_contexts, [int(i) for i in given])
        with exclusive(self):
            few.context_kernel.assign(table.rows_of(self.context_kernel, rows))
        yield few
        with exclusive(self):
            few._check()
            table.write(self.context_kernel, rows, to_numpy(few.context_kernel))

    def grown(self, num_contexts: int) -> "Adapter":
        """Return an adapter of the same base with more ids, and a copy of this one's numbers.

        Args:
            num_contexts: How many ids it has. The new ones start out as the base.
        """
        held = self._choice.subset or range(self.num_contexts or 1)
        self._row("i", held[0])
        larger = self._sibling(checks.whole_number("num_contexts", num_contexts, self.num_contexts))
        with exclusive(self):
            table.write(larger.context_kernel, np.asarray(held), to_numpy(self.context_kernel))
        return larger

    def _sibling(self, num_contexts: int | None, subset: list[int] | None = None) -> "Adapter":
        choice = replace(self._choice, subset=subset, base_frozen=False, directions_follow=True)
        shared = ("rank", "dynamic_bias", "context_regularizer")
        options = {name: getattr(self, name) for name in shared} | {"dtype": self.dtype_policy}
        sibling = Adapter(self.base, layers=choice, num_contexts=num_contexts, **options)
        sibling._add_weights()
        with exclusive(self):
            self._check()
            pairs = zip(self._steered.directions, sibling._steered.directions, strict=True)
            for ours, theirs in pairs:
                theirs.assign(to_numpy(ours))
            sibling._monitor.accept(self._monitor.digest())
        sibling._choice.directions_follow = False
        return sibling

    def _row(self, name: str, given: object) -> int:
        if not self.num_contexts:
            raise ValueError(
                "Only an adapter with `num_contexts` has numbers for each id. "
                "Received: one whose contexts are vectors"
            )
        self._add_weights()
        return self._ids.row(name, given)

    def _fingerprint(self) -> files.Fingerprint:
        return {
            "base": self._monitor.digest(),
            "layers": str(self._choice.places),
            # A rank above every kernel's own gives the same directions.
            "rank": str(max(kernel.width for kernel in self._steered.kernels)),
            "dynamic_bias": str(self.dynamic_bias),
        }

    def export(
        self, filepath: Any, format: str = "tf_saved_model", *args: Any, **kwargs: Any
    ) -> None:
        """Export as Keras does, with named inputs: the base's or `"x"`, then `"context"`.

        Ids are int32, of shape (batch,).
        """
        self._check()
        if len(args) > 1 or kwargs.get("input_signature"):
            return super().export(filepath, format, *args, **kwargs)
        x = self._steered.named_inputs()
        shape = () if self.num_contexts else (self.context_kernel.shape[0],)
        pair = [x, keras.Input(shape, dtype="int32" if self.num_contexts else None, name="context")]
        return keras.Model(pair, self(pair)).export(filepath, format, *args, **kwargs)

    def __repr__(self) -> str:
        if not hasattr(self, "_steered") or not self._steered.sites:
            return super().__repr__()
        layers = {k.layer for k in self._steered.kernels if k not in self._steered.left_out}
        share = weight_count(*layers) / weight_count(self.base)
        return (
            f"<Adapter of '{self.base.name}': steers {len(layers)} "
            f"layer{'' if len(layers) == 1 else 's'}, {share:.1%} of its weights, with "
            f"{self._steered.width:,} numbers per context"
            f"{'' if self.num_contexts else ' feature'}>"
        )

    def save_own_variables(self, store: dict[str, Any]) -> None:
        super().save_own_variables(store)
        if self._monitor.changed():
            # An error would leave half a file in the place of a good one.
            warnings.warn(f"{CHANGED}. It is saved as it is.", stacklevel=2)
        if self._steered.sites:
            files.stamp(store, {**self._fingerprint(), "ids": str(self._choice.subset)})

    def load_own_variables(self, store: Store) -> None:
        own = {}
        if not self._choice.directions_follow and self._steered.sites:
            own = {**self._fingerprint(), "ids": str(self._choice.subset)}
            if self.base.trainable_weights:
                del own["base"]
        self._choice.directions_follow = False
        self._loader.load(self, store, own)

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
            "subset": self._choice.subset,
            "dynamic_bias": self.dynamic_bias,
            "context_regularizer": keras.regularizers.serialize(self.context_regularizer),
        }

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: dict[str, object] | None = None
    ) -> "Adapter":
        config = dict(config)
        base = config["base"]
        config["layers"] = _Choice(
            config["layers"],
            config.pop("subset", None),
            config.pop("base_frozen"),
            base.get("build_config"),
            directions_follow="shared_object_id" in base,
        )
        config["base"] = keras.saving.deserialize_keras_object(base, custom_objects)
        return cls(**config)

    def get_build_config(self) -> dict[str, int]:
        """Before its first call, an adapter of vectors has its directions, but no rows of Λ."""
        return {"rows": self.context_kernel.shape[0] if hasattr(self, "context_kernel") else 0}

    def build_from_config(self, config: dict[str, int]) -> None:
        self._add_weights(config["rows"])
