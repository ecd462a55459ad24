"""Layers whose weight matrix is assembled per sample from a context."""

from . import plot
from .adapter.model import Adapter
from .convert.contextualize import contextualize
from .convert.specialize import specialize
from .layers.attention import DynamicMultiHeadAttention
from .layers.bidirectional import Bidirectional
from .layers.convolution import DynamicConv1D, DynamicConv2D
from .layers.dense import DynamicDense, SVDDense
from .layers.recurrent import DynamicGRU, DynamicLSTM
from .optimizers import SVDSGD, SVDAdam
from .orthogonality import orthogonality_error, orthonormalize
from .rank import rank_bound

__all__ = [
    "SVDSGD",
    "Adapter",
    "Bidirectional",
    "DynamicConv1D",
    "DynamicConv2D",
    "DynamicDense",
    "DynamicGRU",
    "DynamicLSTM",
    "DynamicMultiHeadAttention",
    "SVDAdam",
    "SVDDense",
    "contextualize",
    "orthogonality_error",
    "orthonormalize",
    "plot",
    "rank_bound",
    "specialize",
]
