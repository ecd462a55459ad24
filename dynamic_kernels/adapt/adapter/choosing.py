"""Which of a base's layers an adapter steers."""

import re
from collections.abc import Iterable
from typing import TypeAlias

import keras

from ..._utils.checks import listed
from ..._utils.keras_private import is_rematerialized
from ..nesting import all_layers, paths
from .sites import SITES, obstacle, stock_class

Pick: TypeAlias = str | re.Pattern[str] | keras.Layer


def candidates(base: keras.Layer) -> list[keras.Layer]:
    """The layers of a class that can be steered. A saved adapter records places in this list."""
    return [layer for layer in all_layers(base) if stock_class(layer)]


def chosen_places(base: keras.Layer, picks: Pick | Iterable[Pick] | None) -> list[int]:
    where, everything = paths(base), candidates(base)
    usable = [layer for layer in everything if not obstacle(layer)]
    if not usable:
        kinds = ", ".join(kind.__name__ for kind in SITES)
        raise ValueError(
            f"The base must have a layer that can be steered: one of {kinds}. "
            f"Received: {_obstacles(everything, where) or 'none of those'}"
        )
    chosen = set(usable) if picks is None else set()
    for pick in [] if picks is None else _each(picks):
        matched = _matched(pick, where)
        if not matched.intersection(usable):
            refused = _obstacles([layer for layer in everything if layer in matched], where)
            raise ValueError(
                "`layers` must match a layer that can be steered. Their names are "
                f"{listed(list(dict.fromkeys(layer.name for layer in usable)), 40)}. Their paths "
                f"are {listed([where[layer] for layer in usable])}. Received: {pick!r}"
                + (f", which matches only {refused}" if refused else "")
            )
        chosen |= matched.intersection(usable)
    return [place for place, layer in enumerate(everything) if layer in chosen]


def _each(picks: Pick | Iterable[Pick]) -> list[object]:
    """An empty list stays one pick, which matches nothing."""
    if isinstance(picks, str) or not isinstance(picks, Iterable):
        return [picks]
    return [*picks] or [picks]


def _matched(pick: object, where: dict[keras.Layer, str]) -> set[keras.Layer]:
    """A block stands for all the layers inside it."""
    found = [layer for layer, path in where.items() if pick in (layer, layer.name, path)]
    if not found and isinstance(pick, str | re.Pattern):
        try:
            return {layer for layer, path in where.items() if re.search(pick, path)}
        except re.error:
            return set()
    return {inner for layer in found for inner in all_layers(layer)}


def _obstacles(layers: list[keras.Layer], where: dict[keras.Layer, str]) -> str:
    return listed([f"{where[layer]} ({obstacle(layer)})" for layer in layers])


def named(base: keras.Layer, layers: Iterable[keras.Layer]) -> str:
    where = paths(base)
    return listed([where[layer] for layer in layers])


def refuse_unsupported(base: keras.Layer, chosen: list[keras.Layer]) -> None:
    """Keras would run these outside an adapter's reach, so they would be steered in name only."""
    if quantized := [layer for layer in chosen if layer.quantization_mode]:
        raise ValueError(
            "An adapter cannot steer a quantized layer. Adapt the float model, and quantize "
            f"`adapter.merged(c)`. Received: {quantized[0].quantization_mode} in "
            + named(base, quantized)
        )
    # Only JAX traces the repeated forward pass during the call.
    repeated = [layer for layer in chosen if is_rematerialized(layer)]
    if repeated and keras.backend.backend() != "jax":
        raise ValueError(
            "An adapter can steer layers that were made in a `RematScope` only on JAX. "
            f"Received: {named(base, repeated)} on {keras.backend.backend()}"
        )
