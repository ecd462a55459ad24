"""When the compiled loops use several threads, and keeping BLAS's threads out of their way."""

import threading
from collections.abc import Callable

import numpy as np
from threadpoolctl import ThreadpoolController

# Below this many connections in a call, waking another thread costs more than it saves.
_THREADS_FROM = 2**22
# The limit is the whole process's, so two callers at once would restore each other's value.
_limiting = threading.Lock()


def worth_threads(rows: int, connections: int) -> bool:
    return rows * connections >= _THREADS_FROM


def with_one_blas_thread(
    run: Callable[[np.ndarray], np.ndarray], connections: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Holds BLAS to one thread in the calls that give so many contextual connections threads.

    After a product BLAS's threads spin for a while, on the cores that the compiled loops need.
    """
    blas = ThreadpoolController().select(user_api="blas")

    def limited(x: np.ndarray) -> np.ndarray:
        rows = x.size // max(x.shape[-1], 1)
        if not (worth_threads(rows, connections) and _limiting.acquire(blocking=False)):
            return run(x)
        try:
            with blas.limit(limits=1):
                return run(x)
        finally:
            _limiting.release()

    return limited
