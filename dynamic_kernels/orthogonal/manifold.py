"""Geometry of matrices that are orthonormal along their shorter side."""

from keras import ops

from .._utils.tensors import Tensor


def is_wide(factor: Tensor) -> bool:
    return bool(factor.shape[0] < factor.shape[1])


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """The inner products of two factors' vectors: XᵀY, or XYᵀ for wide ones."""
    return first @ ops.transpose(second) if is_wide(first) else ops.transpose(first) @ second


def along_shorter_side(factor: Tensor, symmetric: Tensor) -> Tensor:
    return symmetric @ factor if is_wide(factor) else factor @ symmetric


def project(factor: Tensor, gradient: Tensor) -> Tensor:
    """Project a gradient on the tangent space: G − X·sym(XᵀG)."""
    inner = overlaps(factor, gradient)
    return gradient - along_shorter_side(factor, 0.5 * (inner + ops.transpose(inner)))


def rotation(factor: Tensor, p: Tensor, q: Tensor, nu: float) -> Tensor:
    """(I + ν/2·A)⁻¹(I − ν/2·A)·X − X for A = pᵀq − qᵀp, by the Woodbury identity."""
    left, right = ops.transpose(ops.concatenate([p, q])), ops.concatenate([q, -p])
    small = (nu / 2) * (right @ left)
    system = small + ops.eye(ops.shape(small)[0], dtype=small.dtype)
    return -nu * (left @ ops.solve(system, right @ factor))


def cayley_change(factor: Tensor, gradient: Tensor, nu: float) -> Tensor:
    """What a Cayley step of size ν adds, through a system of twice the shorter side."""
    if is_wide(factor):
        return ops.transpose(rotation(ops.transpose(factor), gradient, factor, nu))
    return rotation(factor, ops.transpose(gradient), ops.transpose(factor), nu)
