"""The small arrays that a scan needs at every step, as tensors."""

import functools

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .annotations import Tensor


def constant(values: ArrayLike, dtype: str) -> Tensor:
    """PyTorch compiles no step, so there each is copied to a device once, and then kept."""
    array = np.asarray(values)
    if keras.backend.backend() == "torch":
        import torch

        if not (torch.compiler.is_compiling() or torch.is_inference_mode_enabled()):
            return _kept(tuple(array.ravel().tolist()), array.shape, dtype, ops.ones(()).device)
    return ops.convert_to_tensor(array, dtype)


@functools.lru_cache(1024)
def _kept(values: tuple[float, ...], shape: tuple[int, ...], dtype: str, device: object) -> Tensor:
    return ops.convert_to_tensor(np.reshape(values, shape), dtype)
