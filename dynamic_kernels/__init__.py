"""Layers whose weight matrix is assembled per sample from a context."""

from importlib import metadata
from typing import TYPE_CHECKING

from . import plot
from .adapter.adapter import Adapter
from .adapter.checking import AdapterCheck
from .convert.contextualize import contextualize
from .convert.specialize import specialize
from .core.rank import rank_bound
from .layers import (
    Bidirectional,
    DynamicConv1D,
    DynamicConv1DTranspose,
    DynamicConv2D,
    DynamicConv2DTranspose,
    DynamicConv3D,
    DynamicDense,
    DynamicDepthwiseConv1D,
    DynamicDepthwiseConv2D,
    DynamicGRU,
    DynamicLSTM,
    DynamicMultiHeadAttention,
    DynamicSeparableConv1D,
    DynamicSeparableConv2D,
    SVDDense,
)
from .layers.film import FiLM
from .models.attachment import attach
from .models.encoder import ContextEncoder
from .models.mlp import DynamicMLP
from .models.sequential import Sequential
from .orthogonal.inspection import orthogonality_error, orthonormalize
from .orthogonal.optimizers import SVDSGD, SVDAdam
from .soap import SOAP

if TYPE_CHECKING:
    from .surrogate.surrogate import Surrogate

__version__ = metadata.version("dynamic-kernels")

__all__ = [
    "SOAP",
    "SVDSGD",
    "Adapter",
    "AdapterCheck",
    "Bidirectional",
    "ContextEncoder",
    "DynamicConv1D",
    "DynamicConv1DTranspose",
    "DynamicConv2D",
    "DynamicConv2DTranspose",
    "DynamicConv3D",
    "DynamicDense",
    "DynamicDepthwiseConv1D",
    "DynamicDepthwiseConv2D",
    "DynamicGRU",
    "DynamicLSTM",
    "DynamicMLP",
    "DynamicMultiHeadAttention",
    "DynamicSeparableConv1D",
    "DynamicSeparableConv2D",
    "FiLM",
    "SVDAdam",
    "SVDDense",
    "Sequential",
    "Surrogate",
    "attach",
    "contextualize",
    "orthogonality_error",
    "orthonormalize",
    "plot",
    "rank_bound",
    "specialize",
]


def __getattr__(name: str) -> type:
    """`Surrogate` is imported on first use, since the layers need nothing but Keras."""
    if name != "Surrogate":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .surrogate.surrogate import Surrogate

    return Surrogate
