"""Notices the training steps in which no call said `training=True`.

A forward pass cannot tell training from a saliency map, and on TensorFlow and PyTorch neither can
the backward pass. The optimizer's step can, so there the last call is remembered until one comes.
On JAX an optimizer cannot reach a layer's state, but the forward pass knows what is differentiated.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import keras
from keras import ops

from ..annotations import Tensor

Batch: TypeAlias = tuple[Tensor, Tensor] | None  # the inputs and their mask


class _Call(NamedTuple):
    training: bool | None
    batch: Batch
    graph: Any  # the TensorFlow graph that it was traced into, or None


class Watch:
    """Calls `on_step(kernel, batch)` once for each such step, with the batch if it is in reach."""

    def __init__(self, kernel: keras.Variable, on_step: Callable[[Tensor, Batch], None]) -> None:
        self._kernel, self._on_step, self._constraint = kernel, on_step, kernel.constraint
        self._replica = threading.local()  # `tf.distribute` gives each replica a thread
        self._ever_announced = self._traced_apart = False
        if keras.backend.backend() != "jax":
            # Every Keras optimizer ends its step with the constraints.
            kernel.constraint = self._constrain
        if keras.backend.backend() == "torch":
            _watches_on_torch().add(self)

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
        last, graph = getattr(self._replica, "call", None), getattr(kernel, "graph", None)
        self._ever_announced |= bool(training)
        # An announced step must not count again because of another call before its end.
        if not (last and last.training and last.graph is graph):
            self._replica.call = _Call(training, batch, graph)

    def _constrain(self, kernel: Tensor) -> Tensor:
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


@functools.cache
def _watches_on_torch() -> weakref.WeakSet[Watch]:
    """Returns the watches that are told of each step of PyTorch's own optimizers."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    watches: weakref.WeakSet[Watch] = weakref.WeakSet()

    def after_step(optimizer: Any, *arguments: object) -> None:
        groups = optimizer.param_groups if watches else ()
        moved = {id(p) for group in groups for p in group["params"] if p.grad is not None}
        for watch in list(watches):
            if id(watch._kernel.value) in moved:
                watch._stepped(watch._kernel.value)

    register_optimizer_step_post_hook(after_step)
    return watches
