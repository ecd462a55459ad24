"""Blocks of a base that the back end runs again later, or whose trace it reuses.

The adapter follows `keras.remat`. JAX can be made to trace any other such block anew. On TensorFlow
and PyTorch it would run without the context, so it is refused.
"""

import contextlib
import sys
import uuid
from typing import Any

import keras

from .._utils.keras_private import private
from .._utils.tensors import Tensor

COMPILED = (
    "An adapter cannot steer a layer inside the base's own `tf.function`. Remove that decorator, "
    "or add the line `tf.config.run_functions_eagerly(True)`"
)
RECOMPUTED = (
    "An adapter cannot train a layer in a block that is recomputed, or that has no gradient. Use "
    "`keras.RematScope`, or write `keras.remat(function)(x)` inside `call` itself"
)


def gradient_recording() -> object:
    """A value that describes how the back end records gradients now, or False if it does not."""
    if keras.backend.backend() == "tensorflow":
        return private("tensorflow.python.eager.record:could_possibly_record")()
    if keras.backend.backend() == "torch" and sys.modules["torch"].is_grad_enabled():
        return [private("torch._C._autograd:_top_saved_tensors_default_hooks")(True)]
    return False


def in_other_function(x: Tensor, outer: Tensor) -> bool:
    """Whether x is in a `tf.function` that `outer` is not in. Control flow does not count."""
    graph: Any = getattr(x, "graph", None)
    home = getattr(outer, "graph", None)
    while graph is not home and getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph is not home and graph is not None


def fresh_traces() -> contextlib.AbstractContextManager[object]:
    """In this block JAX reuses no earlier trace, since the metadata is part of each cache's key."""
    if keras.backend.backend() != "jax":
        return contextlib.nullcontext()
    return private("jax.experimental.xla_metadata:set_xla_metadata")(adapter=uuid.uuid4().hex)
