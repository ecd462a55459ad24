"""The adapter's equation in float64, with a whole kernel per sample and loops for the rest."""

import itertools

import numpy as np


def steered_matrix(matrix, change):
    """W + Σ change[k] s[k] u[k] v[k]ᵀ over the leading singular triples."""
    u, s, vt = np.linalg.svd(matrix.astype("float64"))
    return matrix + sum(c * s[k] * np.outer(u[:, k], vt[k]) for k, c in enumerate(change))


def steered_kernel(kernel, change, column_axes):
    """The same for a kernel of any shape, whose other axes make the matrix's rows."""
    last = range(-len(column_axes), 0)
    moved = np.moveaxis(kernel, column_axes, last)
    columns = np.prod([kernel.shape[axis] for axis in column_axes], dtype=int)
    matrix = steered_matrix(moved.reshape(-1, columns), change)
    return np.moveaxis(matrix.reshape(moved.shape), last, column_axes)


def convolution(x, kernel, stride=1, dilation=1):
    """Of one sample with its channels last, without padding."""
    window = kernel.shape[:-2]
    lengths = [
        (n - dilation * (k - 1) - 1) // stride + 1 for n, k in zip(x.shape, window, strict=False)
    ]
    y = np.zeros((*lengths, kernel.shape[-1]))
    for place, tap in itertools.product(np.ndindex(*lengths), np.ndindex(*window)):
        source = tuple(stride * np.array(place) + dilation * np.array(tap))
        y[place] += x[source] @ kernel[tap]
    return y


def grouped(x, kernel, groups):
    parts = zip(np.split(x, groups, -1), np.split(kernel, groups, -1), strict=True)
    return np.concatenate([convolution(*part) for part in parts], -1)


def transposed_convolution(x, kernel, stride):
    rows, columns, filters, _ = kernel.shape
    y = np.zeros((stride * (len(x) - 1) + rows, stride * (x.shape[1] - 1) + columns, filters))
    for i, j in np.ndindex(*x.shape[:2]):
        y[stride * i : stride * i + rows, stride * j : stride * j + columns] += kernel @ x[i, j]
    return y
