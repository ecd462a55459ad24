"""What one context's numbers do to one layer."""

import math
from dataclasses import dataclass
from typing import Literal

import keras
import numpy as np
from keras import ops

from ..._utils.tensors import Tensor, read, to_numpy
from ...core.product import assembled, expanded, reduced
from .interception import Terms
from .sites import Site, bias_shape, kernel_variable


@dataclass(eq=False)
class Steering:
    """A site with its frozen directions. The variables belong to the adapter.

    The numbers come in two parts: a relative change of each singular value, and perhaps a change
    of the bias.
    """

    site: Site
    u: keras.Variable
    s: keras.Variable
    v: keras.Variable
    biased: bool

    def widths(self) -> list[int]:
        """The size of each part."""
        return [self.s.shape[0], *([math.prod(self.site.layer.bias.shape)] if self.biased else [])]

    def _narrow_side(self) -> Literal["input", "output"] | None:
        """Where an oblong `Dense` is steered with one factor alone, which is far less work.

        U·diag(s ⊙ change)·Vᵀ equals both U·diag(change)·Uᵀ·W and W·V·diag(change)·Vᵀ.
        """
        site = self.site
        if not isinstance(site.layer, keras.layers.Dense) or site.rows == site.columns:
            return None
        return "input" if site.rows < site.columns else "output"

    def terms(
        self, unsteered: Terms, x: Tensor, change: Tensor, offset: Tensor | None = None
    ) -> list[Tensor]:
        """xW + ((xU) ⊙ s ⊙ change)Vᵀ, then the biases. Each part has a row per sample."""
        x, side = ops.convert_to_tensor(x, x.dtype, sparse=False), self._narrow_side()
        h, *biases = unsteered(_stretched(x, self.u, change) if side == "input" else x)
        if side == "output":
            h = _stretched(h, self.v, change)
        elif side is None:
            a = self.site.reduce(ops.cast(x, h.dtype), ops.cast(self.u, h.dtype))
            step = expanded(a, read(self.s) * change, self.v)
            h = h + self.site.as_output(step, a)
        if offset is not None:
            shape = bias_shape(self.site.layer)
            between = [1] * (len(h.shape) - 1 - len(shape))
            biases.append(ops.reshape(ops.cast(offset, h.dtype), (-1, *between, *shape)))
        return [h, *biases]

    def fold_into(self, copy: keras.Layer, change: Tensor, offset: Tensor | None = None) -> None:
        """Make a copy of the layer compute the same for one row of numbers."""
        side = self._narrow_side()
        if side is None:
            step = assembled(self.u, read(self.s) * change, self.v)
        else:
            # From the kernel as it is now, like `terms`, in case the base has been trained since.
            w = ops.convert_to_tensor(self.site.matrix().astype(self.s.dtype))
            u, v = read(self.u), read(self.v)
            u, v = (u, ops.transpose(w) @ u) if side == "input" else (w @ v, v)
            step = assembled(u, change, v)
        _add(kernel_variable(copy), self.site.as_kernel(to_numpy(step)))
        if offset is not None:
            _add(copy.bias, to_numpy(offset).reshape(copy.bias.shape))


def _stretched(z: Tensor, factor: keras.Variable, change: Tensor) -> Tensor:
    """z + ((zF) ⊙ change)Fᵀ."""
    if not keras.backend.is_float_dtype(z.dtype):
        z = ops.cast(z, factor.dtype)
    a = reduced(z, factor)
    return z + expanded(a, change, factor)


def _add(variable: keras.Variable, step: np.ndarray) -> None:
    variable.assign(to_numpy(variable).astype(step.dtype) + step)
