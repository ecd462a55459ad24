"""A contextual layer's sums as a function on NumPy arrays, with its weights packed for skipping."""

import threading

import numba
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from ..layers.base import ContextualLayer
from ..layers.convolution import ContextualConv
from . import skipping
from .memory import aligned_zeros, whole_vectors
from .simd import LANES
from .threads import worth_threads

# numba's fallback thread pool aborts the process if two callers enter it at once.
_pool = threading.Lock()


class SkippingSums:
    """Maps rows (samples, inputs) to φ at the stop, (samples, neurons)."""

    def __init__(self, layer: ContextualLayer, dtype: np.dtype) -> None:
        kernel = ops.convert_to_numpy(layer._flat_kernel()).astype(dtype)
        widths, sizes = layer._widths, layer._sizes
        blocks, block = len(widths), int(widths[0])
        width = 1 if block == 1 else whole_vectors(block)
        neurons = np.arange(kernel.shape[1])
        columns = neurons // block * width + neurons % block
        padded = np.zeros((len(kernel), blocks * width), dtype)
        padded[:, columns] = kernel
        by_block = padded.reshape(len(kernel), blocks, width)

        ranking = ops.convert_to_numpy(layer.ranks).argsort(axis=1)
        edges = np.concatenate([[0], np.cumsum(sizes)])
        weights = aligned_zeros((padded.size,), dtype)
        inputs = np.empty(ranking.size, np.uint32)
        contribution = ops.convert_to_numpy(layer._contribution()).astype(dtype)
        for start, end, factor in zip(edges, edges[1:], contribution, strict=False):
            members = np.sort(ranking[:, start:end], axis=1)  # so that x is read front to back
            values = by_block[members, np.arange(blocks)[:, None]] * factor
            vectors = values.reshape(blocks, end - start, -1, min(width, LANES)).swapaxes(1, 2)
            weights[start * blocks * width : end * blocks * width] = vectors.ravel()
            inputs[start * blocks : end * blocks] = members.ravel()

        self._plan = skipping.Plan(
            weights,
            inputs,
            edges,
            orders=ops.convert_to_numpy(layer.orders).astype(np.int64),
            bounds=layer._bounds.astype(np.int64),
            limits=(dtype.type(layer.threshold) * widths).astype(dtype),
            width=width,
            signed=layer.stop == "signed",
            shuffles=bool(layer._function.shuffles),
        )
        self._padded_units, self._connections = blocks * width, kernel.size
        self._columns = slice(len(neurons)) if columns[-1] == neurons[-1] else columns

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """`rows` must have the layer's width and dtype: the loops check neither."""
        if not (rows.flags.c_contiguous and rows.flags.writeable):
            rows = rows.copy()
        outputs = np.empty((len(rows), self._padded_units), rows.dtype)
        threads = numba.get_num_threads() if worth_threads(len(rows), self._connections) else 1
        if threads > 1 and _pool.acquire(blocking=False):
            try:
                skipping.scan_in_threads(threads, rows, outputs, *self._plan)
            finally:
                _pool.release()
        elif len(rows):
            skipping.scan_part(0, 1, rows, outputs, *self._plan)
        return outputs[:, self._columns]


def patches(layer: ContextualConv, x: np.ndarray) -> np.ndarray:
    """Returns each position's inputs in the kernel's order: (batch, *positions, inputs)."""
    reach = [
        (size - 1) * rate for size, rate in zip(layer.kernel_size, layer.dilation_rate, strict=True)
    ]
    padding = []
    for length, extra, stride in zip(x.shape[1:-1], reach, layer.strides, strict=True):
        same = max((length - 1) // stride * stride + extra + 1 - length, 0)
        choices = {"valid": (0, 0), "causal": (extra, 0), "same": (same // 2, same - same // 2)}
        padding.append(choices[layer.padding])
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    axes = tuple(range(1, x.ndim - 1))
    windows = sliding_window_view(x, tuple(extra + 1 for extra in reach), axes)
    windows = np.moveaxis(windows, x.ndim - 1, -1)
    steps = (1, *layer.strides, *layer.dilation_rate)
    windows = windows[tuple(slice(None, None, step) for step in steps)]
    return windows.reshape(*windows.shape[: x.ndim - 1], np.prod(layer.kernel.shape[:-1]))
