"""A generated task in which width pays: many clusters, each with a linear rule of its own."""

import functools
from typing import NamedTuple

import numpy as np

INPUTS, CLUSTERS, CLASSES = 128, 32, 4


class Part(NamedTuple):
    x: np.ndarray  # (rows, INPUTS), of mean 0 and variance 1
    y: np.ndarray  # (rows,)


class Task(NamedTuple):
    train: Part
    validation: Part
    test: Part


@functools.lru_cache(maxsize=1)
def generate(seed: int, training_rows: int, held_out_rows: int) -> Task:
    """A row is its cluster's centre plus an offset. The cluster's rule labels the offset."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((CLUSTERS, INPUTS), np.float32)
    rules = rng.standard_normal((CLUSTERS, INPUTS, CLASSES), np.float32)

    def draw(rows: int) -> Part:
        clusters = rng.integers(CLUSTERS, size=rows)
        offsets, y = rng.standard_normal((rows, INPUTS), np.float32), np.empty(rows, np.int32)
        for cluster, rule in enumerate(rules):
            y[clusters == cluster] = (offsets[clusters == cluster] @ rule).argmax(axis=1)
        return Part((centres[clusters] + offsets) / np.float32(np.sqrt(2)), y)

    return Task(draw(training_rows), draw(held_out_rows), draw(held_out_rows))
