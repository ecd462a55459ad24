"""Where training runs: the device, its precision, and `tf.distribute` strategies."""

import contextlib
import dataclasses
import json
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InputError
from .options import Options

T = TypeVar("T")
OptionsT = TypeVar("OptionsT", bound=Options)

# The strategy of the running command, if it has one.
_strategy: Any = None


def strategy() -> Any:
    """Return the running command's `tf.distribute` strategy, or None."""
    return _strategy


def scope() -> contextlib.AbstractContextManager[Any]:
    """Return the scope in which to create a model and its optimizer."""
    return contextlib.nullcontext() if _strategy is None else _strategy.scope()


def replicas() -> int:
    """Return how many copies of the model share each batch."""
    return 1 if _strategy is None else _strategy.num_replicas_in_sync


@contextlib.contextmanager
def session(options: OptionsT) -> Iterator[OptionsT]:
    """Apply `--strategy` and `--mixed-precision` while a command runs.

    A worker that is not the chief gets a temporary `out`, so only the chief's results stay.
    """
    global _strategy
    with contextlib.ExitStack() as stack:
        try:
            if options.strategy:
                _strategy = _create_strategy(options.strategy)
                if not _is_chief():
                    out = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                    options = dataclasses.replace(options, out=out)
            if options.mixed_precision:
                import keras

                stack.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
                keras.config.set_dtype_policy("mixed_float16" if _gpus() else "mixed_bfloat16")
            yield options
        finally:
            _strategy = None


def from_chief(content: bytes) -> bytes:
    """Return the chief's `content` on every worker. All workers must call this together."""
    if _strategy is None or _strategy.cluster_resolver is None:
        return content
    import numpy as np
    import tensorflow as tf

    def first_replicas(values: np.ndarray) -> np.ndarray:
        spread = _strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(values * (context.replica_id_in_sync_group == 0), tf.int64)
        )
        return _strategy.reduce("SUM", spread, axis=None).numpy()

    size = first_replicas(np.array([len(content)]))[0]
    padded = np.frombuffer(content[:size].ljust(size + 1), np.uint8)
    return first_replicas(padded)[:size].astype(np.uint8).tobytes()


def chiefs(value: T) -> T:
    """Return the chief's JSON value, so that workers whose rounding differs decide alike."""
    return json.loads(from_chief(json.dumps(value).encode()))


def describe_device(options: Options) -> str:
    """Name the hardware that a command trains on. Those with `--jobs` use no GPU."""
    gpus = [] if options.jobs else _gpus()
    name = f"GPU ({gpus[0]})" if gpus else f"CPU ({_processor()}, {os.cpu_count()} cores)"
    return name if _strategy is None else f"{name}, {options.strategy}, replicas: {replicas()}"


def _create_strategy(name: str) -> Any:
    if name == "multi-worker":
        _check_cluster()
    import keras

    if keras.backend.backend() != "tensorflow":
        raise InputError(f"--strategy needs the TensorFlow back end, got {keras.backend.backend()}")
    import tensorflow as tf

    if name == "multi-worker":
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices)


def _check_cluster() -> None:
    """Without a cluster TensorFlow trains alone, and every machine would write its own results."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        config["cluster"][config["task"]["type"]][config["task"]["index"]]
    except (ValueError, LookupError, TypeError):
        raise InputError(
            "--strategy multi-worker needs TF_CONFIG to name the cluster and this machine's place "
            'in it, as in {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", '
            f'"index": 0}}}}, got {os.environ.get("TF_CONFIG")!r}'
        ) from None


def _is_chief() -> bool:
    return _strategy.extended.should_checkpoint


def _gpus() -> list[str]:
    import keras

    if keras.backend.backend() == "jax":
        import jax

        return [device.device_kind for device in jax.devices() if device.platform == "gpu"]
    if keras.backend.backend() == "torch":
        import torch

        return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    import tensorflow as tf

    return [
        tf.config.experimental.get_device_details(device).get("device_name", device.name)
        for device in tf.config.get_visible_devices("GPU")
    ]


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1].strip()
    return platform.processor() or platform.machine()
