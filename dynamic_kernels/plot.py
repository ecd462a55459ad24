"""Pictures of what a context does to a model. They need matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from ._utils import checks
from .convert.fixing import Contexts, contexts_by_layer
from .convert.walking import required_graph
from .core.kernel import FactoredKernel
from .layers.base import DynamicLayer
from .layers.bidirectional import Bidirectional

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["context_dependence", "singular_values"]

_MOST_LINES = 200


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib: pip install "dynamic-kernels[experiments]"'
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def _kernels(layer: DynamicLayer | Bidirectional) -> dict[str, FactoredKernel]:
    """A layer's kernels, under labels that matplotlib will not read as mathematics."""
    if isinstance(layer, Bidirectional):
        return _kernels(layer.forward_layer) | _kernels(layer.backward_layer)
    label = layer.name.replace("$", r"\$")
    return {
        label if len(layer.kernels) == 1 else f"{label}: {name}": layer.kernels[name]
        for name in layer.kernel_names
    }


def _rows(kernel: FactoredKernel, contexts: ArrayLike) -> np.ndarray:
    assert kernel.context_kernel is not None
    tensor = ops.convert_to_tensor(contexts)
    checks.known_width("context", tensor.shape, kernel.context_kernel.shape[0])
    values = ops.convert_to_numpy(kernel.singular_values(tensor))
    return values.reshape(-1, values.shape[-1]).astype("float64")


def singular_values(
    layer: keras.layers.Layer, contexts: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Draw s* as a line per context, the components ordered by their mean size.

    Args:
        layer: A built dynamic layer. Each of its kernels gets a colour.
        contexts: (B, D), as the layer receives them. At most 200, evenly spaced, are drawn.
        ax: The matplotlib axes to draw on and return; by default new ones.

    Examples:
        >>> import keras, numpy as np, dynamic_kernels as dk
        >>> x, c = keras.Input((14,)), keras.Input((8,))
        >>> layer = dk.DynamicDense(64)
        >>> y = layer([x, c])
        >>> ax = dk.plot.singular_values(layer, np.eye(8))
        >>> len(ax.lines)
        8
    """
    if not isinstance(layer, DynamicLayer | Bidirectional) or not layer.built:
        raise ValueError(f"`layer` must be a built dynamic layer. Received: {layer!r}")
    ax = _axes(ax)
    for index, (label, kernel) in enumerate(_kernels(layer).items()):
        values = _rows(kernel, contexts)
        values = values[:, np.argsort(-np.abs(values).mean(axis=0))]
        values = values[:: -(-len(values) // _MOST_LINES)]
        opacity = max(0.15, 1 / np.sqrt(len(values)))
        ax.plot(values.T, color=f"C{index}", alpha=opacity, marker=".")[0].set_label(label)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="component", ylabel="singular value s*")
    ax.legend()
    return ax


def context_dependence(model: keras.Model, contexts: Contexts, *, ax: Axes | None = None) -> Axes:
    """Draw a bar per kernel: how far it moves over the contexts, relative to its size.

    The figure is the root mean square of ‖W(c) − mean W‖ over that of ‖W(c)‖, in the Frobenius
    norm. It is 0 for a kernel that ignores the context, and at most 1.

    Args:
        model: A functional model with dynamic layers.
        contexts: A batch of values for the model's last input, or a dict of batches by input
            name. They pass through any encoder in front of the layers.
        ax: The matplotlib axes to draw on and return; by default new ones.

    Examples:
        >>> import keras, numpy as np, dynamic_kernels as dk
        >>> x, c = keras.Input((20, 3)), keras.Input((8,))
        >>> model = keras.Model([x, c], dk.DynamicLSTM(4)([x, c]))
        >>> ax = dk.plot.context_dependence(model, np.eye(8))
        >>> len(ax.patches)  # the input kernel and the recurrent one
        2
    """
    graph = required_graph(model, "context_dependence")
    shares = {}
    for layer, seen in contexts_by_layer(graph, contexts):
        for label, kernel in _kernels(layer).items():
            values = _rows(kernel, seen)
            u, v = (ops.convert_to_numpy(factor) for factor in (kernel.u, kernel.v))
            # The inner products of the kernel's rank-one terms, which are not always orthogonal.
            metric = (u.T @ u) * (v.T @ v)
            moved = values - values.mean(axis=0)
            variance = max(((moved @ metric) * moved).sum(axis=1).mean(), 0)
            mean = (u * values.mean(axis=0)) @ v.T
            if kernel.kernel is not None:
                mean += ops.convert_to_numpy(kernel.layout.as_matrix(kernel.kernel, len(mean)))
            shares[label] = np.sqrt(variance / (variance + np.square(mean).sum() or 1))
    if not shares:
        raise ValueError(f"The model must have a dynamic layer. Received: {model!r}")
    ax = _axes(ax)
    ax.barh(list(shares), list(shares.values()))
    ax.set(
        xlabel="share of the kernel that varies with the context", ylim=(len(shares) - 0.5, -0.5)
    )
    return ax
