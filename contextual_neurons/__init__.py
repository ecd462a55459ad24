"""Contextual neurons for Keras: each reads its inputs a group at a time, and stops early."""

from importlib import metadata
from typing import TYPE_CHECKING

from . import activations as activations
from . import plot
from .attention import AttentionFunction
from .callbacks import Regroup
from .inference import compile_inference
from .layers.convolution import ContextualConv1D, ContextualConv2D
from .layers.dense import ContextualDense
from .measurement import activity

if TYPE_CHECKING:
    from .classifier import ContextualMLPClassifier

__version__ = metadata.version("dynamic-kernels")

__all__ = [
    "AttentionFunction",
    "ContextualConv1D",
    "ContextualConv2D",
    "ContextualDense",
    "ContextualMLPClassifier",
    "Regroup",
    "activity",
    "compile_inference",
    "plot",
]


def __getattr__(name: str) -> type:
    """Import the classifier on first use, since only it needs scikit-learn."""
    if name != "ContextualMLPClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .classifier import ContextualMLPClassifier

    return ContextualMLPClassifier
