"""The sizes at which one layer is timed against its peers, and batches to train it on."""

import functools
from typing import Any, NamedTuple

import keras
import numpy as np

from ...common.harness import models
from ...common.harness.names import DYNAMIC, RIVALS
from .steps import Batch

PEERS = (*RIVALS[1:], "mixture", "hypernetwork", *DYNAMIC)


class Size(NamedTuple):
    """A layer's inputs N, units M, context width D and rank R, and the batch size B."""

    n: int
    m: int
    d: int
    r: int
    b: int

    def __str__(self) -> str:
        return " ".join(f"{name.upper()}={size}" for name, size in self._asdict().items())

    @property
    def operations(self) -> int:
        """The multiplications of a dynamic layer's forward pass."""
        return self.b * (self.r * (self.n + self.m + self.d + 1) + self.d * self.m)


PAPER_SIZE = Size(2048, 2048, 300, 550, 32)
QUICK_SIZE = Size(256, 256, 32, 64, 32)


def one_layer(name: str, size: Size, **dynamic: Any) -> keras.Model:
    layer = functools.partial(models.layer, name, units=size.m, dynamic=dynamic | {"rank": size.r})
    return models.model_of(layer, (size.n,), size.d)


def batches(size: Size, count: int = 64) -> list[Batch]:
    """Distinct batches of a task that can be learned, so that the factors keep moving."""
    random = np.random.default_rng(0)

    def draw(rows: int, columns: int) -> np.ndarray:
        return random.standard_normal((rows, columns), dtype=np.float32)

    middle = min(size.n, size.m, 256)
    first, second = draw(size.n, middle) / size.n**0.5, draw(middle, size.m) / middle**0.5
    inputs = ([draw(size.b, size.n), draw(size.b, size.d)] for _ in range(count))
    return [(pair, pair[0] @ first @ second) for pair in inputs]
