"""One setting of a surrogate, as a model of stock Keras layers."""

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from .._utils.scaling import Range
from .blend import Blend
from .mesh import TOUCHING, Neighbours
from .quantities import Quantities


def stock_model(
    blend: Blend, setting: np.ndarray, axes: Range, quantities: Quantities
) -> keras.Model:
    """The networks' mean, plus the nodes' corrections as `Neighbours.weights` spreads them."""
    inputs = keras.Input((None, len(axes.low)), dtype="float32", name="coordinates")
    centred = ops.subtract(inputs, _single((axes.low + axes.high) / 2))
    points = ops.multiply(centred, _single(2 / axes.width))
    terms = []
    if blend.networks is not None:
        plain = blend.networks.plain(blend.context(setting))
        for member in range(members := len(blend.contexts)):
            h = points
            for index, (kernel, bias) in enumerate(plain, 1):
                activation = "silu" if index < len(plain) else None
                dense = layers.Dense(kernel.shape[-1], activation, dtype="float32")
                h = dense(h)
                dense.set_weights([kernel[member], bias[member, 0]])
            terms.append(h / members)
    if blend.mesh.shared:
        nodes = blend.mesh.at(setting)
        ((values, _),) = blend(setting[None], [None], np.zeros(()))
        corrections = values - blend.network_mean(setting, nodes)
        terms.append(_spread(blend.neighbours(nodes), corrections, points))
    scaled = sum(terms[1:], terms[0])
    outputs = ops.add(ops.multiply(scaled, _single(quantities.deviation)), _single(quantities.mean))
    if quantities.is_logarithm.any():
        chosen = _single(quantities.is_logarithm)
        powers = ops.exp(ops.multiply(outputs, chosen))
        powers = ops.subtract(powers, _single(np.nan_to_num(quantities.shift)))
        outputs = ops.multiply(powers, chosen) + ops.multiply(outputs, 1 - chosen)
    for bound, within in ((quantities.low, ops.maximum), (quantities.high, ops.minimum)):
        if np.isfinite(bound).any():
            outputs = within(outputs, np.nan_to_num(_single(bound)))
    return keras.Model(inputs, outputs, name="surrogate")


def _spread(neighbours: Neighbours, values: np.ndarray, points: KerasTensor) -> KerasTensor:
    tree, axes = neighbours.tree.tree_, points.shape[-1]
    # A leaf leads to itself, so that all points take the same number of steps.
    left, right = (
        np.where(child < 0, np.arange(tree.node_count), child)
        for child in (tree.children_left, tree.children_right)
    )
    rules = _table(np.c_[np.eye(axes)[np.maximum(tree.feature, 0)], tree.threshold, left, right])
    place = ops.cast(ops.zeros_like(points[:, :, 0]), "int32")
    for _ in range(tree.max_depth):
        rule = rules(place)
        beyond = ops.greater(ops.sum(points * rule[:, :, :axes], axis=2), rule[:, :, axes])
        place = ops.cast(ops.where(beyond, rule[:, :, axes + 2], rule[:, :, axes + 1]), "int32")
    around = ops.cast(_table(neighbours.around(np.arange(tree.node_count)))(place), "int32")
    offsets = _table(neighbours.nodes)(around) - ops.expand_dims(points, 2)
    squared = ops.sum(offsets * offsets, axis=3, keepdims=True) + TOUCHING
    shares = ops.square(ops.min(squared, axis=2, keepdims=True) / squared)
    return ops.sum(shares * _table(values)(around), axis=2) / ops.sum(shares, axis=2)


def _table(rows: np.ndarray) -> layers.Embedding:
    return layers.Embedding(*rows.shape, weights=[_single(rows)], trainable=False, dtype="float32")


def _single(values: np.ndarray) -> np.ndarray:
    return values.astype("float32")
