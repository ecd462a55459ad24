"""Detects training steps in which the layer was not called with `training=True`.

A gradient alone does not mean training: it may be for a saliency map. On TensorFlow and PyTorch
the last call is therefore kept until an optimizer applies the kernel's constraint. PyTorch's own
optimizers apply no constraint, so there the next backward pass checks whether the kernel changed.
On JAX an optimizer cannot write a layer's state, so a call counts if its kernel is differentiated.
"""

import threading
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import keras
from keras import ops

from ..annotations import Tensor
from ..keras_private import write_count

Batch: TypeAlias = tuple[Tensor, Tensor] | None  # the inputs and their mask


class _Call(NamedTuple):
    training: bool | None
    batch: Batch
    graph: Any  # the TensorFlow graph that it was traced into, or None


class StepDetector:
    """Calls `on_step(kernel, batch)` once per such step. `batch` is None if unavailable."""

    def __init__(self, kernel: keras.Variable, on_step: Callable[[Tensor, Batch], None]) -> None:
        self._kernel, self._on_step, self._constraint = kernel, on_step, kernel.constraint
        # `tf.distribute` gives each replica a thread, and PyTorch may give a backward pass one.
        shared = keras.backend.backend() == "torch"
        self._replica: Any = types.SimpleNamespace() if shared else threading.local()
        self._hook: object = None
        self._writes: int | None = None
        self._saw_training_flag = self._in_separate_graph = False
        if keras.backend.backend() != "jax":
            # Every Keras optimizer ends its step with the constraints.
            kernel.constraint = self._constrain

    def record_call(self, training: bool | None, kernel: Tensor, batch: Batch) -> None:
        """Records a call of the layer that used the tensor `kernel`."""
        if keras.backend.backend() == "jax":
            if training is None and _is_differentiated(kernel):
                self._on_step(kernel, batch)
            return
        if keras.backend.backend() == "torch":
            import torch

            if not torch.is_grad_enabled():
                return
            weight = self._kernel.value
            if not self._hook and isinstance(weight, torch.nn.Parameter) and weight.requires_grad:
                self._hook = weight.register_post_accumulate_grad_hook(self._after_backward)
        last, graph = getattr(self._replica, "call", None), getattr(kernel, "graph", None)
        self._saw_training_flag |= bool(training)
        # A step with `training=True` is already counted, so a later call must not replace it.
        if not (last and last.training and last.graph is graph):
            self._replica.call = _Call(training, batch, graph)

    def _after_backward(self, weight: Tensor) -> None:
        before, self._writes = self._writes, write_count(weight)
        if before not in (None, self._writes):
            self._after_step(weight)

    def _constrain(self, kernel: Tensor) -> Tensor:
        self._writes = None
        kernel = self._constraint(kernel) if self._constraint else kernel
        self._after_step(kernel)
        return kernel

    def _after_step(self, kernel: Tensor) -> None:
        call, self._replica.call = getattr(self._replica, "call", None), None
        if not (self._in_separate_graph or (call and call.training is None)):
            return
        kernel = ops.reshape(kernel, (-1, kernel.shape[-1]))  # a variable would have no graph
        if call and _is_within(getattr(kernel, "graph", None), call.graph):
            if call.training is None:
                self._on_step(kernel, call.batch)
            return
        # The forward pass is in another `tf.function`, whose later runs skip this Python code.
        self._in_separate_graph = True
        if not self._saw_training_flag and (call is None or call.training is None):
            self._on_step(kernel, None)


def _is_within(graph: Any, source: Any) -> bool:
    """Whether `graph` is `source` or is nested in it, and so can use its tensors."""
    if graph is None or source is None:
        return graph is source
    return graph is source or _is_within(getattr(graph, "outer_graph", None), source)


def _is_differentiated(kernel: Tensor) -> bool:
    import jax

    found = []

    def rule(primals: tuple[Tensor], tangents: tuple[Tensor]) -> tuple[Tensor, Tensor]:
        found.append(True)
        return primals[0], tangents[0]

    if isinstance(kernel, jax.core.Tracer):
        probe = jax.custom_jvp(lambda kernel: kernel)
        probe.defjvp(rule)
        probe(kernel)
    return bool(found)
