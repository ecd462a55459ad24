"""How a context changes the singular values, through z = cΛ or, behind a gate, z = cΛ + β."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

from keras import ops

from .._utils import checks
from .._utils.tensors import Tensor

Mode: TypeAlias = Literal["additive", "multiplicative"]


class Modulation(ABC):
    """A way to make s* from s and z, with all that the rest of the package asks of it."""

    mode: Mode
    # Whether z has a bias β.
    gated: bool
    # s*/s at z = 0.
    resting_gate: float

    @abstractmethod
    def __call__(self, s: Tensor, z: Tensor) -> Tensor:
        """s*, with a row per row of z."""

    @abstractmethod
    def gate(self, z: Tensor) -> Tensor:
        """∂s*/∂s."""

    @abstractmethod
    def leverage(self, s: Tensor, z: Tensor) -> Tensor:
        """The change of s that moves s* as far as a unit of z does."""

    @abstractmethod
    def peer_outputs(self, units: int, context_dim: int) -> int:
        """The width of the ordinary layer that the paper compares this one with."""

    def slope_of_z(self, context: Tensor, d_z: Tensor) -> Tensor:
        """c∇Λ + ∇β: how fast each sample's z falls as Λ and β descend, given z's gradient."""
        slope = context @ (ops.transpose(context) @ d_z)
        return slope + ops.sum(d_z, axis=0) if self.gated else slope


class _Additive(Modulation):
    """s* = s + z (Eq. 39)."""

    mode, gated, resting_gate = "additive", False, 1.0

    def __call__(self, s: Tensor, z: Tensor) -> Tensor:
        return s + z

    def gate(self, z: Tensor) -> Tensor:
        return ops.ones_like(z)

    def leverage(self, s: Tensor, z: Tensor) -> Tensor:
        return ops.ones_like(z)

    def peer_outputs(self, units: int, context_dim: int) -> int:
        return units + context_dim


class _Multiplicative(Modulation):
    """s* = s ⊙ σ(z) (Eq. 40)."""

    mode, gated, resting_gate = "multiplicative", True, 0.5

    def __call__(self, s: Tensor, z: Tensor) -> Tensor:
        return s * ops.sigmoid(z)

    def gate(self, z: Tensor) -> Tensor:
        return ops.sigmoid(z)

    def leverage(self, s: Tensor, z: Tensor) -> Tensor:
        return s * ops.sigmoid(-z)

    def peer_outputs(self, units: int, context_dim: int) -> int:
        return units


_MODULATIONS = {each.mode: each for each in (_Additive(), _Multiplicative())}


def modulation_for(mode: Mode) -> Modulation:
    return _MODULATIONS[checks.one_of("mode", mode, list(_MODULATIONS))]


def divide_by_gate(values: Tensor, gate: Tensor) -> Tensor:
    """Divide, keeping the result and its square finite where the gate has underflowed."""
    return values / ops.where(gate > 1e-12, gate, ops.full_like(gate, 1e-12))
