"""How a context changes the singular values."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from keras import ops

from .._utils import checks
from .._utils.tensors import Tensor

Mode: TypeAlias = Literal["additive", "multiplicative"]


@dataclass(frozen=True)
class Modulation:
    """s* = s + z for z = cΛ (Eq. 39) or, if gated, s* = s ⊙ σ(z) for z = cΛ + β (Eq. 40)."""

    mode: Mode

    @property
    def gated(self) -> bool:
        return self.mode == "multiplicative"

    @property
    def resting_gate(self) -> float:
        """s*/s at z = 0."""
        return 0.5 if self.gated else 1.0

    def __call__(self, s: Tensor, z: Tensor) -> Tensor:
        """s*, with a row per row of z."""
        return s * ops.sigmoid(z) if self.gated else s + z

    def gate(self, z: Tensor) -> Tensor:
        """∂s*/∂s."""
        return ops.sigmoid(z) if self.gated else ops.ones_like(z)

    def leverage(self, s: Tensor, z: Tensor) -> Tensor:
        """∂s*/∂z over ∂s*/∂s: the change of s that moves s* as far as a unit change of z."""
        return s * ops.sigmoid(-z) if self.gated else ops.ones_like(z)

    def slope_of_z(self, context: Tensor, d_z: Tensor) -> Tensor:
        """c∇Λ + ∇β: how fast each sample's z falls as Λ and β descend, given z's gradient."""
        slope = context @ (ops.transpose(context) @ d_z)
        return slope + ops.sum(d_z, axis=0) if self.gated else slope


def modulation_for(mode: Mode) -> Modulation:
    return Modulation(checks.one_of("mode", mode, get_args(Mode)))


def divide_by_gate(values: Tensor, gate: Tensor) -> Tensor:
    """Divide, keeping the result and its square finite where the gate has underflowed."""
    return values / ops.where(gate > 1e-12, gate, ops.full_like(gate, 1e-12))
