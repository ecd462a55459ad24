"""What the argument `layers` picks from a model."""

import re
from collections.abc import Iterable
from typing import TypeAlias

import keras

from .._utils.checks import listed
from .walking import paths

Pick: TypeAlias = str | re.Pattern[str] | keras.Layer
Picks: TypeAlias = Pick | Iterable[Pick] | None


def chosen(model: keras.Layer, picks: Picks, usable: list[keras.Layer]) -> list[keras.Layer]:
    """The layers of `usable` that `picks` selects, in order. Each pick must match a layer."""
    if picks is None:
        return usable
    where, found = paths(model), set()
    several = list(picks) if isinstance(picks, Iterable) and not isinstance(picks, str) else None
    # An empty list stays one pick, which matches nothing.
    for pick in several or [picks]:
        if not (matched := _matched(pick, where).intersection(usable)):
            names = list(dict.fromkeys(layer.name for layer in usable))
            raise ValueError(
                "`layers` must match a layer that can be steered. Their names are "
                f"{listed(names, 40)}. Their paths are "
                f"{listed([where[layer] for layer in usable])}. Received: {pick!r}"
            )
        found |= matched
    return [layer for layer in usable if layer in found]


def _matched(pick: object, where: dict[keras.Layer, str]) -> set[keras.Layer]:
    """The layers that one pick selects. A block selects all the layers inside it."""
    found = [layer for layer, path in where.items() if pick in (layer, layer.name, path)]
    if not found and isinstance(pick, str | re.Pattern):
        try:
            return {layer for layer, path in where.items() if re.search(pick, path)}
        except re.error:
            return set()
    return {inner for layer in found for inner in paths(layer)}
