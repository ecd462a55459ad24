"""The layers. `contextualize` converts to each dynamic one that is listed here."""

from .attention import DynamicMultiHeadAttention
from .bidirectional import Bidirectional
from .convolution import (
    DynamicConv1D,
    DynamicConv1DTranspose,
    DynamicConv2D,
    DynamicConv2DTranspose,
    DynamicConv3D,
)
from .dense import DynamicDense, SVDDense
from .depthwise import (
    DynamicDepthwiseConv1D,
    DynamicDepthwiseConv2D,
    DynamicSeparableConv1D,
    DynamicSeparableConv2D,
)
from .recurrent import DynamicGRU, DynamicLSTM

__all__ = [
    "Bidirectional",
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
    "DynamicMultiHeadAttention",
    "DynamicSeparableConv1D",
    "DynamicSeparableConv2D",
    "SVDDense",
]
