"""What engineers use without a network: interpolation, of the snapshots or of their main modes."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.decomposition import PCA

from .problem import TRAIN, VALIDATION, Problem

KERNELS = ("linear", "thin_plate_spline", "cubic", "quintic")
# With more training snapshots than this, each prediction uses only its nearest ones.
MOST_CENTRES, NEAREST = 2000, 100

# From the numbers of some snapshots to their fields.
Predictor = Callable[[np.ndarray], np.ndarray]


def interpolation(problem: Problem) -> tuple[Predictor, int]:
    """Return the predictor, and how many numbers it stores."""
    seen = problem.values[problem.rows(TRAIN)]
    return _interpolated(problem, seen.reshape(len(seen), -1), lambda flat: flat), seen.size


def pod(problem: Problem, budget: int) -> tuple[Predictor, int]:
    """Proper orthogonal decomposition, with the modes that fit in `budget` numbers, or one."""
    seen = problem.values[problem.rows(TRAIN)].reshape(-1, problem.values[0].size)
    count, size = seen.shape
    modes = int(np.clip((budget - size) // (count + size), 1, min(count, size)))
    found = PCA(modes, random_state=0).fit(seen)
    predictor = _interpolated(problem, found.transform(seen), found.inverse_transform)
    return predictor, size + modes * (count + size)


def _interpolated(problem: Problem, known: np.ndarray, expand: Predictor) -> Predictor:
    """With the radial basis function that is best on the validation snapshots."""
    seen = problem.parameters[problem.rows(TRAIN)]
    varying = np.ptp(seen, axis=0) > 0
    centres, first = np.unique(seen[:, varying], axis=0, return_index=True)
    nearest = NEAREST if len(centres) > MOST_CENTRES else None
    validation = problem.rows(VALIDATION)

    def with_kernel(kernel: str) -> Predictor:
        fitted = RBFInterpolator(centres, known[first], nearest, kernel=kernel)
        return lambda rows: expand(fitted(problem.parameters[rows][:, varying])).reshape(
            len(rows), *problem.values.shape[1:]
        )

    def error(kernel: str) -> float:
        try:
            return problem.error(with_kernel(kernel)(validation), VALIDATION)
        except ValueError:  # too few snapshots, or all on one line, for this kernel's polynomial
            return np.inf

    return with_kernel(min(KERNELS, key=error))
