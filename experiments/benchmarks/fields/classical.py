"""The rivals with no network: a Gaussian process between the snapshots, or their main modes."""

from collections.abc import Callable

import numpy as np
from sklearn.decomposition import PCA

from dynamic_kernels._utils.scaling import varies
from dynamic_kernels.surrogate.design import distinct, merged
from dynamic_kernels.surrogate.process import KERNELS, Process, gap_filler
from dynamic_kernels.surrogate.runs import MOST_RUNS

from ..problem import Problem
from ..settings import TRAIN, VALIDATION

# Takes the row numbers of some snapshots, and returns their fields.
Predictor = Callable[[np.ndarray], np.ndarray]


def interpolation(problem: Problem, budget: int | None = None) -> tuple[Predictor, int]:
    """Return the predictor, and how many numbers it stores.

    With a `budget` this is POD: it keeps as many modes as fit in it, and at least one.
    """
    rows = np.sort(np.random.default_rng(0).permutation(problem.rows(TRAIN))[:MOST_RUNS])
    parameters = problem.parameters[:, varies(problem.parameters[rows])].astype("float64")
    first, which = distinct(parameters[rows])
    settings, counts = parameters[rows[first]], np.bincount(which)
    known = merged(problem.values[rows].reshape(len(rows), -1), which)
    known = gap_filler(settings, counts, known).filled(known)
    (count, size), stored, modes = known.shape, known.size, None
    if budget is not None:
        kept = int(np.clip((budget - size) // (count + size), 1, min(count, size)))
        modes, stored = PCA(kept, random_state=0).fit(known), size + kept * (count + size)
        known = modes.transform(known)

    def with_kernel(kernel: str) -> Predictor:
        process = Process.start(kernel, settings, counts).fitted(known)

        def predict(rows: np.ndarray) -> np.ndarray:
            flat = process.shares(parameters[rows]) @ known
            flat = modes.inverse_transform(flat) if modes else flat
            return flat.reshape(len(rows), *problem.values.shape[1:])

        return predict

    def error(predict: Predictor) -> float:
        return problem.error(predict(problem.rows(VALIDATION)), VALIDATION)

    return min(map(with_kernel, KERNELS), key=error), stored
