"""A contextual layer as a function on NumPy arrays, with its weights packed for skipping."""

from typing import Any

import numpy as np
from keras import ops

from ..layers.base import ContextualLayer
from . import skipping, threads
from .memory import aligned_copy, whole_vectors
from .simd import LANES


class SkippingProduct:
    """Maps rows (samples, inputs) to φ at the stop plus the bias, (samples, neurons).

    With `rectifies` it applies relu too. A row that is not finite gives NaN, whatever is read.
    """

    def __init__(self, layer: ContextualLayer, dtype: np.dtype, rectifies: bool) -> None:
        kernel = ops.convert_to_numpy(layer._flat_kernel()).astype(dtype)
        kernel[:, ~np.isfinite(kernel).all(axis=0)] = np.nan  # skipping must not hide divergence
        bias = np.zeros(kernel.shape[1]) if layer.bias is None else ops.convert_to_numpy(layer.bias)
        widths, sizes = layer._widths, layer._sizes
        ranking = ops.convert_to_numpy(layer.ranks).argsort(axis=1)
        contribution = ops.convert_to_numpy(layer._contribution()).astype(dtype)
        orders, bounds = ops.convert_to_numpy(layer.orders), layer._bounds
        if layer.grouping is None:  # one step over one group, for all the neurons together
            widths, sizes = widths.sum(keepdims=True), sizes.sum(keepdims=True)
            ranking = ranking[:1]
            contribution, orders, bounds = np.ones(1, dtype), np.zeros((1, 1)), np.array([[0, 1]])

        blocks, block = len(widths), int(widths[0])
        width = 1 if block == 1 else whole_vectors(block)
        neurons = np.arange(kernel.shape[1])
        columns = neurons // block * width + neurons % block
        padded = np.zeros((len(kernel) + 1, blocks * width), dtype)
        padded[:, columns] = np.vstack([kernel, bias])
        by_block = padded[:-1].reshape(len(kernel), blocks, width)

        edges = np.concatenate([[0], np.cumsum(sizes)])
        weights, inputs = [], []
        for start, end, factor in zip(edges, edges[1:], contribution, strict=False):
            members = np.sort(ranking[:, start:end], axis=1)  # so that x is read front to back
            values = by_block[members, np.arange(blocks)[:, None]] * factor
            vectors = values.reshape(blocks, end - start, -1, min(width, LANES)).swapaxes(1, 2)
            weights.append(vectors.ravel())
            inputs.append(members.ravel())

        plan = skipping.Plan(
            np.concatenate(weights),
            padded[-1],
            np.concatenate(inputs).astype(np.uint32),
            edges,
            orders=orders.astype(np.int64),
            bounds=bounds.astype(np.int64),
            limits=(dtype.type(layer.threshold) * widths).astype(dtype),
            width=width,
            signed=layer.stop == "signed",
            gates=layer.stop == "relu",
            shuffles=bool(layer._function.shuffles),
            rectifies=rectifies,
        )
        self.__setstate__((plan, slice(len(neurons)) if columns[-1] == neurons[-1] else columns))

    def __getstate__(self) -> tuple[skipping.Plan, slice | np.ndarray]:
        return self._plan, self._columns

    def __setstate__(self, state: tuple[skipping.Plan, slice | np.ndarray]) -> None:
        # Unpickled arrays are unaligned, and joblib's read-only ones would make numba recompile.
        plan, self._columns = state
        fields: list[Any] = [aligned_copy(f) if isinstance(f, np.ndarray) else f for f in plan]
        self._plan = skipping.Plan(*fields)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """`rows` must have the layer's width and dtype: the loops check neither."""
        if not (rows.flags.c_contiguous and rows.flags.writeable):
            rows = rows.copy()
        plan = self._plan
        outputs = np.empty((len(rows), len(plan.bias)), rows.dtype)
        parts = threads.threads_for(len(rows) * len(plan.weights))
        if parts > 1:
            threads.share(lambda part: skipping.scan_part(part, parts, rows, outputs, *plan), parts)
        elif len(rows):
            skipping.scan_part(0, 1, rows, outputs, *plan)
        return outputs[:, self._columns]
