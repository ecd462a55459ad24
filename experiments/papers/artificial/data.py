"""The paper's artificial task: a linear rule that depends on the cluster of the context."""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_blobs

SAMPLES = 8_000
TRAINING_SHARE = 0.8
WIDTH = 32
CLUSTERS = 4
CLUSTER_DEVIATION = 0.05
NOISE_DEVIATION = 0.1


class Samples(NamedTuple):
    """Noisy features, contexts, labels, and the true rule's labels for the noisy features."""

    x: np.ndarray
    context: np.ndarray
    labels: np.ndarray
    rule: np.ndarray


def generate(alpha: float, seed: int) -> Samples:
    """Draw a data set. At `alpha` 0 all clusters share one rule; at 1 each has its own."""
    rng = np.random.default_rng(seed)
    context, cluster = make_blobs(
        SAMPLES,
        WIDTH,
        centers=CLUSTERS,
        cluster_std=CLUSTER_DEVIATION,
        center_box=(-1, 1),
        random_state=seed,
    )
    shared, *own = rng.uniform(-1, 1, (1 + CLUSTERS, WIDTH)) / np.sqrt(WIDTH)
    coefficients = (1 - alpha) * shared + alpha * np.array(own)[cluster]
    clean = rng.normal(size=(SAMPLES, WIDTH))
    noisy = clean + rng.normal(0, NOISE_DEVIATION, clean.shape)
    labels, rule = (((coefficients * x).sum(axis=1) < 0).astype(int) for x in (clean, noisy))
    return Samples(noisy, context, labels, rule)


def split(samples: Samples, validation: bool) -> tuple[Samples, Samples]:
    """Return the training and test samples, or split the training samples in the same shares."""
    end = int(TRAINING_SHARE * SAMPLES) if validation else SAMPLES
    boundary = int(TRAINING_SHARE * end)
    train = Samples(*(array[:boundary] for array in samples))
    return train, Samples(*(array[boundary:end] for array in samples))
