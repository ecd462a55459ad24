"""Activity: the share of its connections that a layer uses."""

import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, cast

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from . import budget, checks
from .annotations import Inputs, Tensor
from .layers import hooks
from .layers.base import ContextualLayer, contextual_layers
from .layers.hooks import Scan

if TYPE_CHECKING:
    import pandas as pd

    from .classifier import ContextualMLPClassifier


def activity(
    model: "keras.Layer | ContextualMLPClassifier", x: Inputs, *, batch_size: int = 256
) -> "pd.DataFrame":
    """Measures the share of each contextual layer's connections that is in use on `x`.

    Args:
        model: A Keras model or layer, or a fitted `ContextualMLPClassifier`.
        x: Its input: an array or data frame, or a list or dict of them.
        batch_size: The samples per call. It changes only the memory needed.

    Returns:
        A row per contextual layer, indexed by name, with two shares from 0 to 1 averaged over
        samples, positions and neurons. `read` counts every connection touched up to the stop,
        which is the real cost. `final` counts those of the last step alone. Positions that a
        mask marks as padding are left out.

    Examples:
        >>> import numpy as np, contextual_neurons as cn
        >>> layer = cn.ContextualDense(4, num_groups=4, threshold=0, name="first_group")
        >>> layer.build((None, 8))
        >>> layer.regroup()
        >>> cn.activity(layer, np.ones((5, 8))).loc["first_group"].to_dict()
        {'read': 0.25, 'final': 0.25}
    """
    import pandas as pd

    if not isinstance(model, keras.Layer) and hasattr(model, "activity"):
        return model.activity(cast(ArrayLike, x))
    if not isinstance(model, keras.Layer) or not contextual_layers(model):
        raise ValueError(f"`model` must contain a contextual layer. Received: model={model!r}")
    batch_size = checks.positive_integer("batch_size", batch_size)
    arrays = as_arrays(x)
    lengths = {len(array) for array in keras.tree.flatten(arrays)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "`x` must hold at least one sample, and as many in each input. "
            f"Received: inputs of lengths {sorted(lengths)}"
        )

    totals: dict[ContextualLayer, np.ndarray] = {}

    def count(layer: ContextualLayer, scan: Scan, counted: Tensor) -> None:
        totals[layer] = totals.get(layer, 0) + _connections(layer, scan, counted)

    with hooks.installed(hooks.observer, count):
        for start in range(0, lengths.pop(), batch_size):
            batch = [array[start : start + batch_size] for array in keras.tree.flatten(arrays)]
            model(keras.tree.pack_sequence_as(arrays, batch), training=False)
    for layer in warn_if_ungrouped(totals):
        totals[layer][:] = 1
    return pd.DataFrame(
        [total[:2] / total[2] for total in totals.values()],
        pd.Index([layer.name for layer in totals], name="layer"),
        ["read", "final"],
    )


def as_arrays(x: Inputs) -> Any:
    """Turns each input into a NumPy array. A nested list of numbers is one input."""
    if isinstance(x, dict):
        return {name: as_arrays(value) for name, value in x.items()}
    if isinstance(x, list | tuple) and x and all(getattr(part, "shape", ()) for part in x):
        return [as_arrays(part) for part in x]
    array = ops.convert_to_numpy(x) if ops.is_tensor(x) else np.asarray(x)
    if array.ndim == 0:
        raise ValueError(f"An input must be an array with a batch axis. Received: {x!r}")
    return array


def warn_if_ungrouped(layers: Collection[ContextualLayer]) -> list[ContextualLayer]:
    ungrouped = [layer for layer in layers if layer.grouping is None]
    for layer in ungrouped:
        warnings.warn(
            f"Layer {layer.name!r} has never been regrouped, so it reads every input. "
            "Train it, or call its `regroup()`.",
            stacklevel=3,
        )
    for layer in layers:
        untrained = layer.target_read and not ops.convert_to_numpy(layer.recent_levels).any()
        if untrained and layer not in ungrouped:
            warnings.warn(
                f"Layer {layer.name!r} has not been trained since its first regroup, so its "
                f"threshold does not follow target_read={layer.target_read} yet.",
                stacklevel=3,
            )
    return ungrouped


def _connections(layer: ContextualLayer, scan: Scan, counted: Tensor) -> np.ndarray:
    """Counts the connections that were read, those of the final steps, and all of them."""
    stops, places, counted = map(ops.convert_to_numpy, (scan.stops[:, None], scan.places, counted))
    read = budget.first_steps(layer._bounds, len(layer._sizes))[places] <= stops
    final = (layer._bounds[stops, 0] <= places) & (places < layer._bounds[stops, 1])
    per_group, is_real = np.outer(layer._widths, layer._sizes), counted > 0
    used = [(table.sum(axis=2, where=is_real) * per_group).sum() for table in (read, final)]
    return np.array([*used, per_group.sum() * is_real.sum()])
