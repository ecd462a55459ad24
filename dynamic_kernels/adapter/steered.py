"""A base with its steered weights: calling it on a batch of numbers, or folding one row in."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from .._utils.aliases import Kwargs
from .._utils.checks import listed
from .._utils.tensors import Tensor, to_numpy
from ..convert.copying import Copies, rebuilt
from ..convert.walking import Values, fresh_input, paths
from . import recomputing
from .interception import Record, Scope, intercepted
from .sites import Kernel, Site


class SteeredBase:
    """A base and its steered weights.

    `survey` traces the base. It sets `left_out` to the reason for each site that can be neither
    steered nor merged, and `example` to the shapes of the base's arguments.
    """

    def __init__(self, base: keras.Layer) -> None:
        self.base = base
        self.sites: list[Site] = []
        self.left_out: dict[Site, str] = {}
        self.example: tuple[Values, Kwargs] | None = None
        # Whether a block of the base may run from a cached trace, as under `jax.checkpoint`.
        # The key is `training`, since many models recompute only in training.
        self._reuses_traces: dict[bool, bool] = {}

    @property
    def width(self) -> int:
        return sum(site.width for site in self.sites)

    @property
    def kernels(self) -> list[Kernel]:
        return [site for site in self.sites if isinstance(site, Kernel)]

    @property
    def directions(self) -> list[keras.Variable]:
        return [part for kernel in self.kernels for part in kernel.parts()]

    def _scope(self, numbers: Tensor, record: Record) -> Scope:
        for site in self.sites:
            if site not in self.left_out:
                record.hold(site)
        return Scope(self.sites, numbers, record)

    @contextlib.contextmanager
    def steering(self, numbers: Tensor, training: bool = False) -> Iterator[None]:
        record = Record()
        if training and not self.base.trainable_weights:
            record.frozen = {id(w) for w in self.base.weights if w.name != "rnn_state"}
        reused = self._may_reuse_traces(training)
        traces = recomputing.fresh_traces() if reused else contextlib.nullcontext()
        with traces, intercepted(self._scope(numbers, record)):
            yield
        if record.left_out:
            raise ValueError(
                "An adapter must be able to follow every use of a weight that it steers. Choose "
                f"`layers` without these. Received: {self._described(record.left_out)}"
            )

    def _may_reuse_traces(self, training: bool) -> bool:
        if (
            keras.backend.backend() == "jax"
            and self.example
            and training not in self._reuses_traces
        ):
            x, kwargs = self.example
            record = self._traced(self.base, (x, {**kwargs, "training": training}))
            self._reuses_traces[training] = record is None or record.reuses_traces
        return self._reuses_traces.get(training, True)

    def _described(self, reasons: dict[Site, str]) -> str:
        where = paths(self.base)
        return listed([f"{where[s.layer]}/{s.variable.name} ({why})" for s, why in reasons.items()])

    def refuse_quantized(self, layers: list[keras.Layer]) -> None:
        if quantized := list(dict.fromkeys(each for each in layers if each.quantization_mode)):
            raise ValueError(
                "An adapter cannot steer a quantized layer. Adapt the float model, and quantize "
                f"`adapter.merged(c)`. Received: {quantized[0].quantization_mode} in "
                + listed([paths(self.base)[layer] for layer in quantized])
            )

    def survey(self, x: Values = None, kwargs: Kwargs | None = None) -> None:
        """Find `left_out`, once. Without x, that takes a base that knows its inputs."""
        if x is None and (inputs := getattr(self.base, "inputs", None)):
            x = self.base.input if isinstance(self.base, keras.Function) else inputs[0]
        if self.example is not None or x is None:
            return
        example = keras.tree.map_structure(_symbolic, (x, kwargs or {}))
        if (record := self._traced(self.base, example)) is not None:
            unread = dict.fromkeys(set(self.sites) - set(record.used), "never used")
            reasons = unread | record.left_out
            left_out = {site: reasons[site] for site in self.sites if site in reasons}
            if len(left_out) == len(self.sites):
                raise ValueError(
                    "The base must use a weight in a way that can be steered. "
                    f"Received: {self._described(left_out)}"
                )
            if left_out:
                message = f"The adapter leaves these weights out: {self._described(left_out)}"
                warnings.warn(message, stacklevel=2)
            self.left_out = left_out
            self._reuses_traces[bool(example[1].get("training"))] = record.reuses_traces
        self.example = example

    def _traced(self, model: keras.Layer, example: tuple[Values, Kwargs]) -> Record | None:
        """Trace a call and record its uses of the weights. Return None if it cannot be traced.

        The batch size is one that no other axis has: the real one may be unknown, or match by luck.
        """
        tensors = [x for x in keras.tree.flatten(example) if isinstance(x, keras.KerasTensor)]
        sizes = {size for x in (*tensors, *model.weights) for size in x.shape}
        unique = next((size for size in (13, 17, 19, 23, 29, 31) if size not in sizes), 37)
        given = tensors[0].shape[0] if tensors else None
        # Code may fail on another batch size, on a short input, or on a view of a weight.
        batches, lengths = (unique, *filter(None, [given])), (8, 64) if None in sizes else (8,)
        for batch, length, rearranging in itertools.product(batches, lengths, (True, False)):
            record = Record(rearranging=rearranging)

            def run(x: Values, kwargs: Kwargs, batch: int = batch, record: Record = record) -> Any:
                numbers = ops.zeros((batch, self.width), self.kernels[0].s.dtype)
                with intercepted(self._scope(numbers, record)):
                    outputs = as_tensors(model(x, **kwargs))
                    if keras.backend.backend() == "jax":
                        # A cached trace hides some uses of the weights from a second call.
                        uses = record.used.total()
                        model(x, **kwargs)
                        record.reuses_traces = record.used.total() < 2 * uses
                return outputs

            def sized(x: Any, batch: int = batch, length: int = length) -> Any:
                if not isinstance(x, keras.KerasTensor) or not x.shape:
                    return x
                first = batch if x.shape[0] in (given, None) else x.shape[0]
                return keras.KerasTensor((first, *(n or length for n in x.shape[1:])), x.dtype)

            # An error of the base's own will be raised again by the real call.
            with contextlib.suppress(Exception), recomputing.fresh_traces(), intercepted(None):
                _Traced(run).compute_output_spec(*keras.tree.map_structure(sized, example))
                return record
            if record.in_tf_function:
                raise ValueError(f"{recomputing.COMPILED}. Received: {model!r}")
        return None

    def named_inputs(self) -> Values:
        """New inputs for the base, with the names of its own or else of their places in x."""
        self.survey()
        if self.example is None:
            raise ValueError(f"Call the adapter once first. Received: one of {self.base!r}")
        x, own = self.example[0], getattr(self.base, "inputs", None) or []
        places = keras.tree.flatten_with_path(x)
        inputs = (
            list(map(fresh_input, own))
            if len(own) == len(places)
            else [
                keras.Input(
                    each.shape[1:], dtype=each.dtype, name="_".join(map(str, ("x", *place)))
                )
                for place, each in places
            ]
        )
        return keras.tree.pack_sequence_as(x, inputs)

    def merged(self, numbers: np.ndarray) -> keras.Layer:
        self.survey()
        copies = Copies(trainable=False)
        try:
            copy = rebuilt(self.base, lambda: copies.of(self.base))
            stale = self._traced(copy, self.example) if self.example else None
            if stale and (tied := [*stale.used, *stale.left_out]):
                raise ValueError(self._described(dict.fromkeys(tied, "a function holds it")))
        except (NotImplementedError, TypeError, ValueError) as error:
            raise ValueError(
                "`merged` must copy the base. Give each custom layer a `get_config` and a `build` "
                "that Keras can save and load it with, and let it hold the layers whose weights "
                f"it reads. Received: {self.base!r}, where: {error}"
            ) from error
        cuts = np.cumsum([site.width for site in self.sites])[:-1]
        for site, part in zip(self.sites, np.split(numbers, cuts), strict=True):
            if site not in self.left_out:
                value = to_numpy(site.variable).astype(part.dtype) + site.step(part)
                for variable in copies.weights[id(site.variable)].values():
                    variable.assign(value.astype(variable.dtype))
        return copy


class _Traced(keras.Operation):
    """A function, for Keras to trace without computing anything."""

    def __init__(self, function: Callable[..., Values]) -> None:
        super().__init__(name="probe")
        self.call = function


def _symbolic(x: Any) -> Any:
    if isinstance(x, keras.KerasTensor) or not (ops.is_tensor(x) or isinstance(x, np.ndarray)):
        return x
    return keras.KerasTensor([n if isinstance(n, int) else None for n in x.shape], x.dtype)


def as_tensors(outputs: Values) -> Values:
    """Read each variable among the outputs, so that returning a weight counts as a use of it."""
    return keras.tree.map_structure(
        lambda y: y.value if isinstance(y, keras.Variable) else y, outputs
    )
