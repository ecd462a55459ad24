"""The paper's finite step (Eq. 62 to 68) as a custom gradient.

Each weight's change is computed directly, never as a difference of two products. A GPU rounds a
product's operands to three digits (TF32), and a step is often smaller than that.
"""

from keras import ops

from .._utils import checks
from .._utils.tensors import Tensor, as_rows, batch_mean, read, spread, upstream_of
from ..core.kernel import FactoredKernel
from ..core.modulation import Modulation, divide_by_gate
from ..core.product import reduced
from ..orthogonal.manifold import is_wide
from .cayley import batch_cayley_change

# Where a gate shuts by more than this in one step, the quotient of the two gates is capped.
_LARGEST_EXPONENT = 27.0


def checked_step_sizes(
    step_size: object, nu: object, update: str, orthogonal: bool | None, dtype: str
) -> tuple[float | None, float | None]:
    """Check that a layer with these options can take the step, and return `step_size` and `nu`."""
    step_size = checks.positive_or_none("step_size", step_size)
    nu = checks.positive_or_none("nu", nu)
    if step_size is None:
        if nu is not None:
            raise ValueError(f"`nu` needs a `step_size`. Received: {nu=} alone")
    elif update != "paper" or orthogonal is False:
        raise ValueError(
            "`step_size` needs update='paper' and orthonormal factors. "
            f"Received: {update=}, {orthogonal=}"
        )
    elif dtype not in ("float32", "float64"):
        raise ValueError(
            "`step_size` needs float32 or float64: the finite step is not linear in the loss, "
            f"so it cannot be used with mixed precision or loss scaling. Received: {dtype=}"
        )
    return step_size, nu


def with_finite_step(
    kernel: FactoredKernel, x: Tensor, context: Tensor, step_size: float, nu: float
) -> Tensor:
    """What `kernel(x, context)` gives, with (θ − θ')/`step_size` as each weight's gradient."""
    while len(context.shape) > 2 and context.shape[-2] == 1:
        context = ops.squeeze(context, -2)
    samples = ops.shape(x)[: len(context.shape) - 1]
    context = ops.broadcast_to(context, (*samples, context.shape[-1]))
    h = _product(x, context, kernel, step_size, nu)
    return kernel.add_residual(kernel.add_bias(h, context), x)


def _product(
    x: Tensor, context: Tensor, kernel: FactoredKernel, step_size: float, nu: float
) -> Tensor:
    """((xU) ⊙ s*)Vᵀ. The context must have exactly x's leading axes, or the first few of them."""
    modulation, sample_axes = kernel.modulation, len(context.shape) - 1

    def per_sample(values: Tensor) -> Tensor:
        middle = tuple(range(sample_axes, len(x.shape) - 1))
        return as_rows(ops.sum(values, axis=middle) if middle else values)

    @ops.custom_gradient
    def product(x: Tensor, c: Tensor, z: Tensor, u: Tensor, s: Tensor, v: Tensor) -> Tensor:
        def forward() -> tuple[Tensor, Tensor, Tensor]:
            s_star = modulation(s, z)
            scale = spread(ops.reshape(s_star, (*ops.shape(c)[:-1], s.shape[0])), len(x.shape))
            return s_star, scale, reduced(x, u)

        def gradients(*args: Tensor, upstream: Tensor | None = None) -> tuple[Tensor, ...]:
            # Recomputed, since PyTorch would hold the first pass constant in a second derivative.
            s_star, scale, a = forward()
            g = upstream_of(args, upstream)
            b = reduced(g, v)
            e = per_sample(a * b)
            d_z = e * modulation.gate(z) * modulation.leverage(s, z)

            delta_u = batch_cayley_change(u, as_rows(x), as_rows(b * scale), nu)
            delta_v = batch_cayley_change(v, as_rows(g), as_rows(a * scale), nu)
            new_e = per_sample((a + reduced(x, delta_u)) * (b + reduced(g, delta_v)))
            delta_s_star = -step_size * ops.cast(ops.shape(z)[0], s.dtype) * new_e
            if not (is_wide(u) or is_wide(v)):
                delta_s_star = delta_s_star + _by_rotation(s_star, u, delta_u, v, delta_v)
            delta_z = -step_size * modulation.slope_of_z(as_rows(c), d_z)
            delta_s = batch_mean(_change_of_s(modulation, s, z, delta_s_star, delta_z))

            changes = (delta / -step_size for delta in (delta_u, delta_s, delta_v))
            return reduced(b * scale, ops.transpose(u)), ops.zeros_like(c), d_z, *changes

        _, scale, a = forward()
        return reduced(a * scale, ops.transpose(v)), gradients

    z = kernel.z(as_rows(context))
    return product(x, context, z, read(kernel.u), read(kernel.s), read(kernel.v))


def _by_rotation(s_star: Tensor, u: Tensor, delta_u: Tensor, v: Tensor, delta_v: Tensor) -> Tensor:
    """diag(U'ᵀU·S*·VᵀV') − s*: how rotating the factors changes the singular values."""
    turn_u, turn_v = ops.transpose(u) @ delta_u, ops.transpose(v) @ delta_v
    return s_star * ops.diagonal(turn_u + turn_v) + s_star @ (turn_u * turn_v)


def _change_of_s(
    modulation: Modulation, s: Tensor, z: Tensor, delta_s_star: Tensor, delta_z: Tensor
) -> Tensor:
    """Each sample's change of s, once its new z is taken out of its new s* (Eq. 65 and 66)."""
    if not modulation.gated:
        return delta_s_star - delta_z
    # σ(z)/σ(z + Δ) − 1 = σ(−z)·(exp(−Δ) − 1)
    widening = ops.sigmoid(-z) * ops.expm1(ops.minimum(-delta_z, _LARGEST_EXPONENT))
    return divide_by_gate(delta_s_star, ops.sigmoid(z + delta_z)) + s * widening
