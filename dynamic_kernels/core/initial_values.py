"""Initial values. The factors start orthonormal, so that any optimizer can take them."""

import keras
import numpy as np

from .modulation import Modulation

# The mean squared singular value of a kernel. More fits real tables worse, and less lets the
# signal fade in a stack of ten relu layers.
GAIN = 1.6
# The gain where the factors stay orthonormal under any optimizer, and so cannot grow.
ORTHONORMAL_GAIN = 1.25
# Λ starts so small that even a context of mean 100 has little effect. It is not zero, so that an
# encoder in front of the layer has a gradient from the first step.
CONTEXT_SCALE = 0.01
# In the residual form s starts at zero, so s* is the product of Λ and an embedding. The gradient of
# each is proportional to the other, so they must not both be small.
RESIDUAL_CONTEXT_SCALE = 1.0
# An orthonormal factor cannot grow, and Adam moves s by only the learning rate per step. Where the
# rank exceeds the units, s therefore starts spread out and V favours its small end: V can then
# change the kernel's scale by turning, as fast as `Dense` does. Much more would unsettle SGD.
SPREAD = 8.0


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[0] < matrix.shape[1]:
        return _orthonormal(matrix.T).T
    q, r = np.linalg.qr(matrix)
    return q * np.where(np.diag(r) < 0, -1, 1)


def initial_values(
    input_dim: int,
    units: int,
    context_dim: int,
    rank: int,
    *,
    gain: float | None,
    modulation: Modulation,
    residual: bool,
    dynamic_bias: bool,
    always_orthonormal: bool,
) -> dict[str, np.ndarray]:
    """Draw the factors and the context's weights, by name.

    `gain` is the mean squared norm of the kernel's columns. By default it follows from `GAIN`.
    """
    # A fresh initializer takes its seed from `keras.utils.set_random_seed`.
    seed = keras.initializers.RandomNormal().seed
    random = np.random.default_rng(seed)
    s = np.geomspace(SPREAD ** max(0, 1 - units / rank), 1, rank)
    u = _orthonormal(random.standard_normal((input_dim, rank)))
    v = _orthonormal(random.standard_normal((units, rank)) / s)
    # Free factors soon grow. So a layer of very few units, usually the last, can start near zero,
    # which fits real tables better.
    free_gain = GAIN * min(1, units / min(rank, input_dim)) ** 2
    default = ORTHONORMAL_GAIN if always_orthonormal else free_gain
    squared_norm = default * min(input_dim, units) if gain is None else gain * units
    s *= np.sqrt(squared_norm / (s @ ((u.T @ u) * (v.T @ v)) @ s)) / modulation.resting_gate
    values = {"u": u, "s": np.zeros(rank) if residual else s, "v": v}
    if context_dim:
        draw = _orthonormal(random.standard_normal((context_dim, rank)))
        values["context_kernel"] = (RESIDUAL_CONTEXT_SCALE if residual else CONTEXT_SCALE) * draw
    if modulation.gated:
        values["gate_bias"] = np.zeros(rank)
    if dynamic_bias:
        values["bias_kernel"] = np.zeros((context_dim, units))
    return values
