"""Saving an adapter's numbers, with a fingerprint of the base and options they belong to."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np

from .._utils.files import FilePath, replacing
from ..layers.migration import Store, note_older_file, widened
from .monitor import BaseMonitor
from .sites import Kernel, in_format_2
from .steered import SteeredBase

Fingerprint: TypeAlias = Mapping[str, str]

_MEANINGS = {
    "base": "a base with other weights",
    "layers": "other `layers`",
    "rank": "another `rank`",
    "dynamic_bias": "another `dynamic_bias`",
    "ids": "another subset of ids",
}


def _refuse_mismatch(saved: Fingerprint, own: Fingerprint, what: str, advice: str = "") -> None:
    if wrong := [key for key in own if saved.get(key) != own[key]]:
        raise ValueError(
            f"{what} must come from an adapter like this one. {advice if 'base' in wrong else ''}"
            f"Received: those of one with {' and '.join(_MEANINGS[key] for key in wrong)}"
        )


def save_numbers(path: FilePath, numbers: np.ndarray, own: Fingerprint) -> None:
    from safetensors.numpy import save

    with replacing(path) as partial:
        partial.write_bytes(save({"numbers": numbers}, dict(own)))


def load_numbers(path: FilePath, own: Fingerprint) -> np.ndarray:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            saved, numbers = file.metadata() or {}, file.get_tensor("numbers")
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"The file must be one that `save_context` wrote. Received: {path} ({error})"
        ) from None
    _refuse_mismatch(saved, own, f"The numbers in {path}")
    return numbers


def stamp(store: dict[str, Any], own: Fingerprint) -> None:
    store["fingerprint"] = np.frombuffer(json.dumps(own).encode(), "uint8")


class Loader(keras.Operation):
    """Loads an adapter's part of a weights file, which holds the base's weights too.

    Keras loads the base after the adapter, even after an error, and private attributes last. As a
    private attribute, this object runs after the base has loaded, to finish the load or undo it.
    """

    def __init__(self, steered: SteeredBase, monitor: BaseMonitor) -> None:
        super().__init__(name="loader")
        self._steered, self._monitor = steered, monitor
        self._finish: Callable[[], None] | None = None

    def load(self, adapter: keras.Layer, store: Store, own: Fingerprint) -> None:
        base, arrays = self._steered.base, {key: store[key] for key in list(store.keys())}
        stamped = "fingerprint" in arrays
        saved = json.loads(np.asarray(arrays.pop("fingerprint")).tobytes()) if stamped else {}
        try:
            if stamped:
                advice = "To take the file's base, set `adapter.base.trainable = True` first. "
                _refuse_mismatch(saved, own, "The weights", advice)
            added = [] if stamped else self._migrate(arrays, adapter)
            if added:
                note_older_file(adapter, store, ())
            keras.Layer.load_own_variables(adapter, arrays)
        except ValueError:
            weights = base.get_weights()
            self._finish = lambda: base.set_weights(weights)
            raise

        def finish() -> None:
            for kernel in added:
                for part, value in zip(kernel.parts(), kernel.directions(), strict=True):
                    part.assign(np.ascontiguousarray(value, part.dtype))
            self._monitor.accept(saved.get("base"))

        self._finish = finish

    def _migrate(self, arrays: dict[str, Any], adapter: keras.Layer) -> list[Kernel]:
        """Give a file of format 2 zeros for the kernels that it lacks, and return those."""
        kernels = self._steered.kernels
        added = [kernel for kernel in kernels if not in_format_2(kernel.layer)]
        if not added or len(arrays) != 1 + 3 * (len(kernels) - len(added)):
            return []
        arrays["0"] = widened(arrays["0"], adapter.context_kernel.shape)
        adapter.context_kernel.was_narrower = True
        for part in self._steered.directions[len(arrays) - 1 :]:
            arrays[str(len(arrays))] = np.zeros(part.shape, part.dtype)
        return added

    def load_own_variables(self, store: Store) -> None:
        finish, self._finish = self._finish, None
        if finish:
            finish()
