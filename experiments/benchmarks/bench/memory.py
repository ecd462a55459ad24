"""The extra memory that a call needs, beyond the weights and optimizer state already held."""

import contextlib
import ctypes
import math
import platform
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras


def peak_megabytes(call: Callable[[], object], calls: int) -> float:
    """The peak over some calls: in a GPU's memory or TensorFlow's pool, or resident on Linux."""

    def work() -> None:
        for _ in range(calls):
            call()

    backend = keras.backend.backend()
    if backend == "torch" and (cuda := sys.modules["torch"].cuda).is_available():
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        work()
        return (cuda.max_memory_allocated() - before) / 1e6
    if backend == "jax" and (device := sys.modules["jax"].devices()[0]).memory_stats():
        return _sampled_peak(device.memory_stats, work)
    if backend == "tensorflow":
        # On a GPU, and under oneDNN, tensors come from a pool that stays resident. Only then
        # does TensorFlow count them.
        with contextlib.suppress(ValueError):
            return _pooled_peak(work)
    if platform.libc_ver()[0] != "glibc":
        return math.nan
    # Memory that the allocator has freed but kept would be reused unseen.
    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    except OSError:
        return math.nan
    before = _status("VmRSS")
    work()
    return max(_status("VmHWM") - before, 0) / 1e6


def _sampled_peak(stats: Callable[[], dict[str, int]], work: Callable[[], None]) -> float:
    """JAX cannot reset a device's peak. Unless the calls raise it, it is sampled as they run."""
    before, seen = stats(), 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            seen = max(seen, stats()["bytes_in_use"])
        running.result()
    if (peak := stats()["peak_bytes_in_use"]) > before["peak_bytes_in_use"]:
        seen = peak
    return max(seen - before["bytes_in_use"], 0) / 1e6


def _pooled_peak(work: Callable[[], None]) -> float:
    import tensorflow as tf

    device = "GPU:0" if tf.config.list_logical_devices("GPU") else "CPU:0"
    tf.config.experimental.reset_memory_stats(device)
    before = tf.config.experimental.get_memory_info(device)["current"]
    work()
    return (tf.config.experimental.get_memory_info(device)["peak"] - before) / 1e6


def _status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
