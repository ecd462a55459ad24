"""The small arrays that a scan needs at every step, as tensors."""

import functools

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .annotations import Tensor


def constant(values: ArrayLike, dtype: str) -> Tensor:
    """Returns a tensor, cached on PyTorch to avoid a copy to the device at every step."""
    array = np.asarray(values)
    if keras.backend.backend() == "torch":
        import torch

        if not (torch.compiler.is_compiling() or torch.is_inference_mode_enabled()):
            return _cached(tuple(array.ravel().tolist()), array.shape, dtype, ops.ones(()).device)
    return ops.convert_to_tensor(array, dtype)


@functools.lru_cache(1024)
def _cached(flat: tuple[float, ...], shape: tuple[int, ...], dtype: str, device: object) -> Tensor:
    return ops.convert_to_tensor(np.reshape(flat, shape), dtype)
