"""What Keras' operations give when one operand is a weight that differs from sample to sample.

A method stands for the operation of its name. One that uses the weight gives the plain result plus
each sample's change of it. One that only rearranges the weight gives another view.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from .._utils.tensors import Tensor, read
from ..core.product import expanded, reduced
from .sites import Kernel, Site, subscripts, unused

OTHER_USE = "read in a way that an adapter cannot follow"
OTHER_AXIS = "used where the first axis is not the batch"


class Unsteerable(Exception):
    """Its argument is one of the two reasons above."""


def _require(condition: object, reason: str = OTHER_USE) -> None:
    if not condition:
        raise Unsteerable(reason)


def batch_sizes_clash(rows: object, context_rows: object) -> bool:
    """Whether both sizes are known, and the contexts cannot broadcast over the rows."""
    known = isinstance(rows, int) and isinstance(context_rows, int)
    return known and context_rows not in (1, rows)


@dataclass
class View:
    """The view of a bias, and the base class. `numbers` has the site's numbers for each sample."""

    site: Site
    plain: Tensor
    numbers: Tensor = None

    def _require_batch(self, x: Tensor, least_axes: int) -> None:
        _require(len(x.shape) >= least_axes, OTHER_AXIS)
        _require(not batch_sizes_clash(x.shape[0], self.numbers.shape[0]), OTHER_AXIS)

    def cast(self, dtype: str) -> Self:
        return replace(self, plain=ops.cast(self.plain, dtype))

    def convert_to_tensor(self, dtype: str | None = None, **_: Any) -> Self:
        return self.cast(dtype or self.plain.dtype)

    def reshape(self, shape: Sequence[int]) -> Self:
        _require(not isinstance(self.site, Kernel))
        return replace(self, plain=ops.reshape(self.plain, shape))

    def add(self, x: Tensor) -> Tensor:
        h, shape = ops.add(x, self.plain), tuple(self.plain.shape)
        shape = (1,) * (len(h.shape) - len(shape)) + shape
        _require(shape[0] == 1, OTHER_AXIS)
        self._require_batch(h, 2)
        return h + ops.reshape(ops.cast(self.numbers, h.dtype), (-1, *shape[1:]))


class Factor(NamedTuple):
    """U or V: which of the view's axes it spans, and its values, with the rank as last axis."""

    axes: tuple[int, ...]
    values: Tensor

    def matrix(self) -> Tensor:
        return _shaped(self.values, math.prod(self.values.shape[:-1]), self.values.shape[-1])


def _shaped(x: Tensor, *shape: int) -> Tensor:
    return x if tuple(x.shape) == shape else ops.reshape(x, shape)


@dataclass
class KernelView(View):
    """The view of a kernel. `factors` is empty until an operation rearranges the kernel."""

    site: Kernel
    factors: Sequence[Factor] = ()

    def _factors(self) -> Sequence[Factor]:
        site = self.site
        # The one-sided shortcut is valid only if every use of the kernel takes it.
        site.one_sided = False
        return self.factors or [
            Factor(axes, _shaped(variable, *sizes, site.width))
            for axes, sizes, variable in zip(site.axes, site.sizes, (site.u, site.v), strict=True)
        ]

    def _expanded(self, a: Tensor, far: Factor, groups: int = 1) -> Tensor:
        return expanded(a, read(self.site.s) * self.numbers, far.matrix(), groups)

    def add(self, x: Tensor) -> Self:
        plain = ops.add(self.plain, x)
        _require(tuple(plain.shape) == tuple(self.plain.shape))
        # The directions are those of the kernel with its LoRA update.
        own = getattr(self.site.layer, "lora_enabled", False)
        return replace(self, plain=plain, factors=self.factors if own else self._factors())

    def transpose(self, axes: Sequence[int] | None = None) -> Self:
        count = len(self.plain.shape)
        order = [axis % count for axis in (range(count)[::-1] if axes is None else axes)]
        moved = [Factor(tuple(map(order.index, f.axes)), f.values) for f in self._factors()]
        return replace(self, plain=ops.transpose(self.plain, order), factors=moved)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        order = list(range(len(self.plain.shape)))
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self.transpose(order)

    def __getitem__(self, index: object) -> Self:
        cuts = index if isinstance(index, tuple) else (index,)
        _require(all(isinstance(cut, slice) for cut in cuts))
        padded = cuts + (slice(None),) * len(self.plain.shape)
        cut = [Factor(a, values[tuple(padded[i] for i in a)]) for a, values in self._factors()]
        return replace(self, plain=self.plain[cuts], factors=cut)

    def split(self, sections: int | Sequence[int], axis: int = 0) -> list[Self]:
        size, before = self.plain.shape[axis], (slice(None),) * (axis % len(self.plain.shape))
        if isinstance(sections, int):
            sections = range(size // sections, size, size // sections)
        ends = zip((0, *sections), (*sections, size), strict=True)
        return [self[(*before, slice(*pair))] for pair in ends]

    def matmul(self, x: Tensor) -> Tensor:
        site, x = self.site, ops.convert_to_tensor(x, x.dtype, sparse=False)
        _require(len(self.plain.shape) == 2)
        self._require_batch(x, 2)
        if site.one_sided and site.rows < site.columns:
            return ops.matmul(self._stretched(x, site.u), self.plain)
        h = ops.matmul(x, self.plain)
        if site.one_sided:
            return self._stretched(h, site.v)
        near, far = sorted(self._factors(), key=lambda factor: factor.axes)
        _require(near.axes == (0,))
        return h + self._expanded(reduced(ops.cast(x, h.dtype), near.values), far)

    def _stretched(self, z: Tensor, factor: keras.Variable) -> Tensor:
        """z + ((zF) ⊙ numbers)Fᵀ."""
        z = z if keras.backend.is_float_dtype(z.dtype) else ops.cast(z, self.plain.dtype)
        return z + expanded(reduced(z, factor), self.numbers, factor)

    def einsum(self, equation: str, x: Tensor, **options: Any) -> Tensor:
        _require("->" in equation)
        given, kernel, output = subscripts(equation, len(x.shape))
        _require(len(set(kernel)) == len(kernel) == len(self.plain.shape))
        _require(given[:1] == output[:1] and given[0] not in kernel, OTHER_AXIS)
        self._require_batch(x, 1)
        factors = {"".join(kernel[axis] for axis in f.axes): f for f in self._factors()}
        inner, outer = sorted(factors, key=lambda axes: not set(axes) <= set(given))
        kept = "".join(axis for axis in given if axis in output)
        _require(set(inner) <= set(given) and sorted(kept + outer) == sorted(output))
        _require(not set(outer) & set(given))
        h = ops.einsum(equation, x, self.plain, **options)
        x, near, far = ops.cast(x, h.dtype), factors[inner], factors[outer]
        if given == kept + inner:
            a = reduced(ops.reshape(x, (-1, math.prod(near.values.shape[:-1]))), near.matrix())
            a = ops.reshape(a, (*ops.shape(x)[: len(kept)], self.site.width))
        else:
            rank = unused(given + output)[0]
            a = ops.einsum(
                f"{given},{inner}{rank}->{kept}{rank}", x, ops.cast(near.values, h.dtype)
            )
        # The sizes come from `a`: tf2onnx miscompiles a second reshape by a tensor's own shape.
        step = ops.reshape(self._expanded(a, far), (*ops.shape(a)[:-1], *far.values.shape[:-1]))
        if kept + outer != output:
            step = ops.transpose(step, [(kept + outer).index(axis) for axis in output])
        return h + step

    def take(self, indices: Tensor, axis: int | None = None) -> Tensor:
        near, far = sorted(self._factors(), key=lambda factor: factor.axes)
        _require(axis == 0 and (near.axes, far.axes) == ((0,), (1,)) and ops.is_tensor(indices))
        self._require_batch(indices, 1)
        h = ops.take(self.plain, indices, axis=0)
        return h + self._expanded(ops.cast(ops.take(near.values, indices, axis=0), h.dtype), far)

    def conv(self, x: Tensor, *options: Any) -> Tensor:
        near, far = self._factors()
        groups = x.shape[1 if "channels_first" in options else -1] // self.plain.shape[-2]
        _require(near.axes == tuple(range(len(x.shape) - 1)))
        u = near.values if groups == 1 else ops.tile(near.values, [*[1] * len(near.axes), groups])
        return self._convolved(ops.conv, x, u, far, groups, options)

    def depthwise_conv(self, x: Tensor, *options: Any) -> Tensor:
        (near, far), channels = self._factors(), self.plain.shape[-2]
        _require(near.axes + far.axes == tuple(range(len(x.shape))) and len(far.axes) == 2)
        u = ops.repeat(ops.expand_dims(near.values, -2), channels, axis=-2)
        return self._convolved(ops.depthwise_conv, x, u, far, channels, options)

    def conv_transpose(self, x: Tensor, *options: Any) -> Tensor:
        near, far = self._factors()
        _require(near.axes == (*range(len(x.shape) - 2), len(x.shape) - 1))
        u = ops.swapaxes(near.values, -1, -2)
        return self._convolved(ops.conv_transpose, x, u, far, 1, options)

    def _convolved(
        self, convolve: Any, x: Tensor, u: Tensor, far: Factor, groups: int, options: tuple
    ) -> Tensor:
        self._require_batch(x, 3)
        h = convolve(x, self.plain, *options)
        a = convolve(ops.cast(x, h.dtype), ops.cast(u, h.dtype), *options)
        if "channels_first" not in options:
            return h + self._expanded(a, far, groups)
        return h + ops.moveaxis(self._expanded(ops.moveaxis(a, 1, -1), far, groups), -1, 1)
