"""A kernel's leading singular values and vectors."""

import numpy as np


def leading_svd(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s and V, largest first, from the leading eigenvectors of the smaller Gram matrix.

    A randomized method would be as quick, but inexact on the flat spectra of trained kernels. A
    context's numbers must mean the same to every adapter that is made from the same base.
    """
    from scipy import linalg

    if matrix.shape[0] < matrix.shape[1]:
        v, s, u = leading_svd(matrix.T, rank)
        return u, s, v
    matrix, size = matrix.astype("float64"), matrix.shape[1]
    v = linalg.eigh(matrix.T @ matrix, subset_by_index=(size - rank, size - 1))[1][:, ::-1]
    scaled = matrix @ v
    s = np.linalg.norm(scaled, axis=0)
    return scaled / np.where(s > 0, s, 1), s, v
