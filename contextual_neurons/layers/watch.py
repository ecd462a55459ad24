"""Notices the training steps in which no call said `training=True`.

A forward pass cannot tell training from a saliency map, and on TensorFlow and PyTorch neither can
the backward pass. The optimizer's step can, so there the last call is remembered until one comes.
PyTorch's own optimizers run no constraint, but the next backward pass finds the kernel changed.
On JAX an optimizer cannot reach a layer's state, but the forward pass knows what is differentiated.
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


class Watch:
    """Calls `on_step(kernel, batch)` once for each such step, with the batch if it is in reach."""

    def __init__(self, kernel: keras.Variable, on_step: Callable[[Tensor, Batch], None]) -> None:
        self._kernel, self._on_step, self._constraint = kernel, on_step, kernel.constraint
        # `tf.distribute` gives each replica a thread, and PyTorch may give a backward pass one.
        shared = keras.backend.backend() == "torch"
        self._replica: Any = types.SimpleNamespace() if shared else threading.local()
        self._hook: object = None
        self._writes: int | None = None
        self._ever_announced = self._traced_apart = False
        if keras.backend.backend() != "jax":
            # Every Keras optimizer ends its step with the constraints.
            kernel.constraint = self._constrain

    def note(self, training: bool | None, kernel: Tensor, batch: Batch) -> None:
        """Takes note of a call, which used the tensor `kernel`."""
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
        self._ever_announced |= bool(training)
        # An announced step must not count again because of another call before its end.
        if not (last and last.training and last.graph is graph):
            self._replica.call = _Call(training, batch, graph)

    def _after_backward(self, weight: Tensor) -> None:
        before, self._writes = self._writes, write_count(weight)
        if before not in (None, self._writes):
            self._stepped(weight)

    def _constrain(self, kernel: Tensor) -> Tensor:
        self._writes = None
        kernel = self._constraint(kernel) if self._constraint else kernel
        self._stepped(kernel)
        return kernel

    def _stepped(self, kernel: Tensor) -> None:
        call, self._replica.call = getattr(self._replica, "call", None), None
        if not (self._traced_apart or (call and call.training is None)):
            return
        kernel = ops.reshape(kernel, (-1, kernel.shape[-1]))  # a variable would have no graph
        if call and _reaches(getattr(kernel, "graph", None), call.graph):
            if call.training is None:
                self._on_step(kernel, call.batch)
            return
        # A pass in a `tf.function` of its own runs again and again, unseen by Python.
        self._traced_apart = True
        if not self._ever_announced and (call is None or call.training is None):
            self._on_step(kernel, None)


def _reaches(graph: Any, source: Any) -> bool:
    """Whether code in `graph` gets each step's own values of the tensors made in `source`."""
    if graph is None or source is None:
        return graph is source
    return graph is source or _reaches(getattr(graph, "outer_graph", None), source)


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
