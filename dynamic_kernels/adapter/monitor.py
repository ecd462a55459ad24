"""Detecting a change in an adapter's base, and computing the base's fingerprint."""

import hashlib
from collections.abc import Sequence

import keras
import numpy as np

from .._utils.keras_private import stored, versions
from .._utils.tensors import to_numpy
from .steered import SteeredBase

_SAMPLES_PER_WEIGHT = 1024
# A quick check, made before work that may take only a millisecond, samples this many weights.
_QUICK_WEIGHTS = 8
_CALLS_PER_CHECK = 100
CHANGED = (
    "The base's weights have changed since the adapter took its directions from them, so its "
    "numbers no longer mean what they did. Put the weights back, or make a new adapter"
)


class BaseMonitor:
    """Remembers an even sample of each of the base's weights."""

    def __init__(self, steered: SteeredBase) -> None:
        self._steered = steered
        self._samples: dict[int, bytes] = {}
        self._digest: str | None = None
        # Whether the base is being trained through this adapter now, and whether it ever was.
        self.learning = self._drifted = False
        self._versions: list[tuple[int, int]] = []
        self._direct_calls = 0

    def is_due(self) -> bool:
        """Whether an eager call must check. PyTorch's write counters spare it most checks."""
        base, self._direct_calls = self._steered.base, self._direct_calls + 1
        if keras.backend.backend() != "torch" or self._direct_calls % _CALLS_PER_CHECK == 0:
            return True
        return not (self.learning and base.trainable_weights) and self._versions != versions(base)

    def _singular_values(self) -> list[keras.Variable]:
        return [kernel.s for kernel in self._steered.kernels]

    def accept(self, digest: str | None = None, drifted: bool = False) -> None:
        variables = [*self._steered.base.weights, *self._singular_values()]
        self._samples = {id(variable): _sample(variable) for variable in variables}
        self._digest, self._drifted = digest, drifted

    def changed(self, quick: bool = False) -> bool:
        """Whether the base has changed. It has not if `set_weights` replaced U, s and V too."""
        base = self._steered.base
        step = 1 + len(base.weights) // _QUICK_WEIGHTS if quick else 1
        if self.learning:
            self.learning = bool(base.trainable_weights)
            self.accept(drifted=True)
        elif self._differ(base.weights[::step]):
            if self._samples and not self._differ(self._singular_values()):
                self._versions = []
                return True
            self.accept()
        if not quick:
            self._versions = versions(base)
        return False

    def _differ(self, variables: Sequence[keras.Variable]) -> bool:
        # A weight that is new, such as LoRA's, is watched from now on.
        now = {id(variable): _sample(variable) for variable in variables}
        return not self._samples or any(self._samples.setdefault(k, v) != v for k, v in now.items())

    def digest(self) -> str:
        """Hash the base's weights, and the singular values if they no longer follow from them."""
        changed = self.changed()
        if self._digest and not changed:
            return self._digest
        extra = self._singular_values() if changed or self._drifted else []
        total = hashlib.sha256()
        for variable in [*self._steered.base.weights, *extra]:
            total.update(str(tuple(variable.shape)).encode())
            total.update(np.ascontiguousarray(to_numpy(stored(variable)[0]), "<f4").data)
        if not changed:
            self._digest = total.hexdigest()
        return total.hexdigest()


def _sample(variable: keras.Variable) -> bytes:
    index: list[slice] = []
    room = _SAMPLES_PER_WEIGHT
    for left, size in reversed(list(enumerate(variable.shape, 1))):
        count = max(1, min(size, round(room ** (1 / left))))
        index.insert(0, slice(None, None, -(-size // count) or 1))
        room //= count
    return to_numpy(stored(variable)[0][tuple(index)]).tobytes()
