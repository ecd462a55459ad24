"""Sharing a call among threads, and keeping BLAS's threads out of their way.

The threads are Python's, since the loops release the GIL. numba's own usually come from OpenMP,
which kills a process that uses them after a fork.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

# With fewer connections than this to read, waking another thread costs more than it saves.
_CONNECTIONS_PER_THREAD = 2**23
# BLAS's thread limit is global, so two callers at once could restore the wrong value.
_limiting = threading.Lock()


def threads_for(connections: int) -> int:
    """Returns how many threads should share a call over so many connections, in all its rows."""
    useful = connections // _CONNECTIONS_PER_THREAD
    return min(useful, numba.get_num_threads()) if useful > 1 else 1


@functools.lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """Returns a pool per process id, since a fork does not copy threads."""
    return ThreadPoolExecutor(os.cpu_count(), "contextual_neurons")


def share(work: Callable[[int], None], parts: int) -> None:
    """Calls `work` on 0 to `parts - 1`. This thread takes the parts not yet started."""
    offered: dict[int, Future[None]] = {}
    for part in range(1, parts):
        try:
            offered[part] = _pool(os.getpid()).submit(work, part)
        except RuntimeError:  # the pool closes when the main thread ends, but a server may run on
            break
    for part in range(parts):
        if part not in offered or offered[part].cancel():
            work(part)
    for future in offered.values():
        if not future.cancelled():
            future.result()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def with_one_blas_thread(
    run: Callable[[np.ndarray], np.ndarray], connections: int, x: np.ndarray
) -> np.ndarray:
    """Returns `run(x)`, with BLAS held to one thread if a layer of `connections` gets several.

    After a product BLAS's threads spin for a while, on the cores that the compiled loops need.
    """
    rows = x.size // max(x.shape[-1], 1)
    if threads_for(rows * connections) == 1 or not _limiting.acquire(blocking=False):
        return run(x)
    try:
        with _blas().limit(limits=1):
            return run(x)
    finally:
        _limiting.release()
