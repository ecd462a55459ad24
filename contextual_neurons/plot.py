"""Plots of a layer's grouping, and of accuracy against activity. They need matplotlib."""

from typing import TYPE_CHECKING

from . import checks
from .layers.base import ContextualLayer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

__all__ = ["accuracy_against_activity", "grouping"]

_MARKERS = "osD^vP*X"


def grouping(layer: ContextualLayer, *, ax: "Axes | None" = None) -> "Axes":
    """Draws the group of each connection: a row per neuron, and a column per input.

    Args:
        layer: A contextual layer that has been regrouped. A convolution's inputs are its taps,
            with the channels of one tap side by side.
        ax: Where to draw; by default, in a new figure.

    Returns:
        The axes.
    """
    if not isinstance(layer, ContextualLayer):
        raise ValueError(f"`layer` must be a contextual layer. Received: layer={layer!r}")
    groups = layer.grouping
    if groups is None:
        raise ValueError(
            f"Layer {layer.name!r} has no grouping yet: train it, or call `regroup()`."
        )
    ax = _axes(ax)
    from matplotlib import colormaps
    from matplotlib.ticker import MaxNLocator

    count = groups.max() + 1
    image = ax.imshow(
        groups.reshape(-1, groups.shape[-1]).T,
        cmap=colormaps["YlGnBu_r"].resampled(count),
        vmin=-0.5,
        vmax=count - 0.5,
        aspect="auto",
        interpolation="nearest",
    )
    ax.set(xlabel="input", ylabel="neuron")
    bar = ax.figure.colorbar(image, ax=ax, label="group (0 has the largest weights)")
    for axis in (ax.xaxis, ax.yaxis, bar.ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def accuracy_against_activity(
    results: "pd.DataFrame", *, by: str = "model", count: str = "read", ax: "Axes | None" = None
) -> "Axes":
    """Draws a point per row of `results`: its accuracy against its share of connections in use.

    Args:
        results: A table with the columns `accuracy` and `count`, the latter from 0 to 1.
        by: The column that gives each point its colour and its name in the legend. The default
            column is optional.
        count: The column of activity, such as `"read"` or `"final"`.
        ax: Where to draw; by default, in a new figure.

    Returns:
        The axes.
    """
    import pandas as pd

    results = pd.DataFrame(results)
    for name in ("accuracy", count, *([by] if by != "model" else [])):
        if name not in results:
            raise ValueError(f"`results` needs a column {name!r}. Received: {list(results)}")
    ax = _axes(ax)
    from matplotlib.ticker import PercentFormatter

    series = [*results.groupby(by, sort=False, dropna=False)] if by in results else [("", results)]
    points = [
        ax.scatter(rows[count], rows["accuracy"], marker=_MARKERS[number % len(_MARKERS)])
        for number, (_, rows) in enumerate(series)
    ]
    ax.set(xlim=(0, 1.04), ylabel="accuracy")
    ax.set_xlabel(f"connections {count}" if count == "read" else count, parse_math=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
    if by in results:
        for text in ax.legend(points, [str(name) for name, _ in series]).get_texts():
            text.set_parse_math(False)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    checks.require_extra("matplotlib", "experiments", "Plotting")
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
