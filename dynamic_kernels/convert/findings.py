"""The warnings of `contextualize`."""

import warnings

import keras
import numpy as np

from .._utils.checks import listed
from ..core.kernel import FactoredKernel
from .counterparts import DYNAMIC_FOR
from .walking import weight_count

_SMALL_SHARE = 0.5
_MOST_NAMED = 3


class Findings:
    """What one conversion converted, left out, truncated or regularized differently."""

    def __init__(self) -> None:
        self.converted: list[keras.Layer] = []
        self.left: dict[keras.Layer, str] = {}
        self._kept_energy: list[tuple[float, str]] = []
        self._penalized: dict[str, None] = {}

    def note_kernel(self, name: str, factored: FactoredKernel, spectrum: np.ndarray) -> None:
        """`spectrum` holds all the singular values of the trained kernel."""
        energy, rank = spectrum**2, factored.s.shape[0]
        if energy[rank:].sum() > 1e-10 * energy.sum():
            self._kept_energy.append((energy[:rank].sum() / energy.sum(), name))
        penalty = factored.s.regularizer
        # Only an L2 penalty is the same on a kernel and on its singular values, and only without a
        # gate, which doubles s.
        same = not factored.modulation.gated and _is_pure_l2(penalty)
        if penalty is not None and factored.s.trainable and not same:
            self._penalized[name] = None

    def _largest_left(self) -> str:
        largest = sorted(self.left, key=weight_count, reverse=True)
        return listed([f"{layer.name} ({self.left[layer]})" for layer in largest], _MOST_NAMED)

    def require_a_conversion(self) -> None:
        if not self.converted:
            raise ValueError(
                "The model must have a layer that can be converted: one of "
                f"{', '.join(kind.__name__ for kind in DYNAMIC_FOR)}. `dk.Adapter` also reaches "
                "those inside other layers. "
                f"Received: {self._largest_left() or 'no layers with weights'}"
            )

    def report(self, model: keras.Model) -> None:
        messages = []
        if self.left:
            share = weight_count(*self.converted) / weight_count(model)
            advice = " `dk.Adapter` also reaches kernels inside other layers."
            messages.append(
                f"`contextualize` left some layers as they were, and converted {share:.1%} of the "
                f"model's weights. Left, largest first: {self._largest_left()}."
                + (advice if share < _SMALL_SHARE else "")
            )
        if self._kept_energy:
            energy, name = min(self._kept_energy)
            messages.append(
                f"`contextualize` cut {len(self._kept_energy)} of the trained kernels down to the "
                f"given rank, so the new model's outputs differ: '{name}' keeps {energy:.0%} of "
                "its squared norm. `dk.Adapter(model, rank=...)` steers that many directions and "
                "keeps the kernels whole."
            )
        if self._penalized:
            messages.append(
                "`contextualize` moved the kernel penalties of these layers to their singular "
                f"values, where they have another size: {listed([*self._penalized], _MOST_NAMED)}. "
                "Tune them again, or use `dk.Adapter`, which leaves the kernels as they are."
            )
        for message in messages:
            warnings.warn(message, stacklevel=3)


def _is_pure_l2(penalty: keras.Regularizer | None) -> bool:
    if isinstance(penalty, keras.regularizers.L1L2):
        return not penalty.l1
    return isinstance(penalty, keras.regularizers.L2)
