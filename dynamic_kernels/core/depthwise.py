"""A depthwise convolution whose kernel differs by sample, on inputs with their channels last.

No back end has that operation, so this module builds it in two ways.
"""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import keras
from keras import ops

from .._utils.tensors import Tensor, moved_axis, spread


class Window(NamedTuple):
    """A convolution's geometry, as Keras names it."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str
    dilation_rate: tuple[int, ...]


def convolved(x: Tensor, kernels: Tensor, window: Window, training: bool) -> Tensor:
    """Convolve by the quicker method. `kernels` is (batch, ..., taps, output channels)."""
    shifts, as_channels = (
        functools.partial(way, x, kernels, window) for way in (_sum_of_shifts, _batch_as_channels)
    )
    # XLA fuses the shifts into one pass, and only they can take a kernel for each position.
    if keras.backend.backend() == "jax" or len(kernels.shape) > 3:
        return shifts()
    # An empty batch would leave a convolution no channels, on which TensorFlow crashes.
    if isinstance(batch := ops.shape(x)[0], int):
        return as_channels() if batch else shifts()
    # An exported convolution needs to know its channels, and so the batch size.
    return ops.cond(batch > 0, as_channels, shifts) if training else shifts()


def _batch_as_channels(x: Tensor, kernels: Tensor, window: Window) -> Tensor:
    """Stack all samples' channels into one image, and convolve that."""
    batch, *lengths, channels = ops.shape(x)
    outputs = kernels.shape[-1]
    image = ops.reshape(moved_axis(x, 0, -2), (1, *lengths, batch * channels))
    kernels = ops.broadcast_to(kernels, (batch, math.prod(window.size), outputs))
    kernel = ops.reshape(ops.swapaxes(kernels, 0, 1), (*window.size, -1, outputs // channels))
    y = ops.depthwise_conv(
        image, kernel, window.strides, window.padding, "channels_last", window.dilation_rate
    )
    return moved_axis(ops.reshape(y, (*ops.shape(y)[1:-1], batch, outputs)), -2, 0)


def _sum_of_shifts(x: Tensor, kernels: Tensor, window: Window) -> Tensor:
    """Multiply each shifted copy of x by its tap, and add up the products."""
    if (multiplier := kernels.shape[-1] // x.shape[-1]) > 1:
        x = ops.repeat(x, multiplier, axis=-1)
    reaches = [
        rate * (size - 1) for size, rate in zip(window.size, window.dilation_rate, strict=True)
    ]
    if window.padding == "same":
        x = _padded(x, reaches, window.strides)
    cuts = (
        [slice(start, start - reach or None, stride) for start in range(0, reach + 1, rate)]
        for reach, stride, rate in zip(reaches, window.strides, window.dilation_rate, strict=True)
    )
    taps = zip(itertools.product(*cuts), ops.unstack(kernels, axis=-2), strict=True)
    terms = (x[(slice(None), *cut)] * spread(tap, len(x.shape)) for cut, tap in taps)
    return functools.reduce(operator.add, terms)


def _padded(x: Tensor, reaches: list[int], strides: tuple[int, ...]) -> Tensor:
    """Pad like `padding="same"`: just enough for the last window, any odd zero at the end."""
    lengths = ops.shape(x)[1:-1]
    x = ops.pad(x, [(0, 0), *((reach // 2, reach - reach // 2) for reach in reaches), (0, 0)])
    for axis, (length, reach, stride) in enumerate(zip(lengths, reaches, strides, strict=True), 1):
        if stride > 1:
            # A stride needs fewer zeros. Their number depends on the length, so slice at run time.
            total = reach - (length - 1) % stride
            before = (total + abs(total)) // 4
            x = x[(*[slice(None)] * axis, slice(reach // 2 - before, None))]
    return x
