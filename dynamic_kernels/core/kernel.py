"""One factored kernel: the weights that every layer builds on."""

import math
from dataclasses import dataclass

import keras
from keras import ops

from .._utils.tensors import Tensor, as_rows, on_rows, read, spread
from .modulation import Modulation
from .product import assembled, expanded, reduced
from .updates import Batch, Update, modulated

# A product per sample is slower than one for the whole batch, by about this factor.
ASSEMBLY_COST = 2


@dataclass(frozen=True)
class Layout:
    """Converts between a kernel as a matrix and the shape in which Keras stores it."""

    # A convolution's rows are its window's positions, and within each its input channels.
    window: tuple[int, ...] = ()
    # Whether the outputs come before the input channels, as in a transposed convolution.
    swapped: bool = False

    def shape(self, rows: int, columns: int) -> tuple[int, ...]:
        channels = rows // math.prod(self.window)
        return (*self.window, *((columns, channels) if self.swapped else (channels, columns)))

    def as_kernel(self, matrix: Tensor) -> Tensor:
        kernel = ops.reshape(matrix, (*self.window, -1, matrix.shape[-1]))
        return ops.swapaxes(kernel, -1, -2) if self.swapped else kernel

    def as_matrix(self, kernel: Tensor, rows: int) -> Tensor:
        return ops.reshape(ops.swapaxes(kernel, -1, -2) if self.swapped else kernel, (rows, -1))


@dataclass(eq=False)
class FactoredKernel:
    """W + U·diag(s*)·Vᵀ and its bias. The variables belong to the layer that made them."""

    kernel: keras.Variable | None  # W, in the residual form
    u: keras.Variable
    s: keras.Variable
    v: keras.Variable
    context_kernel: keras.Variable | None  # None only in a layer without a context
    gate_bias: keras.Variable | None
    bias: keras.Variable | None
    bias_kernel: keras.Variable | None
    modulation: Modulation
    update: Update
    layout: Layout

    def singular_values(self, context: Tensor | None, mask: Tensor | None = None) -> Tensor:
        """s* for each row of the context, in the variables' precision."""
        s = read(self.s)
        if context is None:
            return s
        context = ops.cast(context, s.dtype)
        present = _present_rows(context, mask)
        return on_rows(
            lambda c: modulated(self.modulation, self.update, s, Batch(self.z(c), c, present)),
            context,
        )

    def z(self, context: Tensor) -> Tensor:
        """cΛ for a matrix of contexts, plus β in multiplicative mode."""
        z = context @ read(self.context_kernel)
        return z if self.gate_bias is None else z + read(self.gate_bias)

    def offset(self, context: Tensor | None, dtype: str) -> Tensor | None:
        """The bias, which has a row per context if it is dynamic."""
        bias = None if self.bias is None else ops.cast(self.bias, dtype)
        if self.bias_kernel is None:
            return bias
        dynamic = reduced(ops.cast(context, dtype), self.bias_kernel)
        return dynamic if bias is None else dynamic + bias

    def expand(
        self, a: Tensor, context: Tensor | None, mask: Tensor | None = None, groups: int = 1
    ) -> Tensor:
        """(a ⊙ s*)Vᵀ + bias, for a = xU."""
        h = expanded(a, self.singular_values(context, mask), self.v, groups)
        return self.add_bias(h, context)

    def add_bias(self, h: Tensor, context: Tensor | None) -> Tensor:
        offset = self.offset(context, h.dtype)
        return h if offset is None else h + spread(offset, len(h.shape))

    def add_residual(self, h: Tensor, x: Tensor) -> Tensor:
        return h if self.kernel is None else h + reduced(x, self.kernel)

    def __call__(self, x: Tensor, context: Tensor | None, mask: Tensor | None = None) -> Tensor:
        """xW + ((xU) ⊙ s*)Vᵀ + bias."""
        if context is None or not self._is_cheaper_assembled(x, context):
            return self.add_residual(self.expand(reduced(x, self.u), context, mask), x)
        kernels = ops.cast(self.assemble(as_rows(context)), x.dtype)
        points = ops.reshape(x, (-1, math.prod(x.shape[1:-1]), x.shape[-1]))
        h = ops.reshape(points @ kernels, (-1, *x.shape[1:-1], self.v.shape[0]))
        return self.add_bias(h, context)

    def _is_cheaper_assembled(self, x: Tensor, context: Tensor) -> bool:
        """Whether so many points share each context that its kernel is worth building."""
        sizes = tuple(x.shape[1:-1])
        if self.update != "chain" or not all(isinstance(size, int) for size in sizes):
            return False
        if any(size != 1 for size in context.shape[1:-1]):
            return False
        (rows, rank), columns = self.u.shape, self.v.shape[0]
        saved = rank * (rows + columns) - rows * columns * (self.kernel is None)
        return math.prod(sizes) * saved > ASSEMBLY_COST * rows * rank * columns

    def assemble(self, context: Tensor | None) -> Tensor:
        """The kernel that each row of the context sees, as a matrix."""
        dynamic = assembled(self.u, self.singular_values(context), self.v)
        if self.kernel is None:
            return dynamic
        return dynamic + self.layout.as_matrix(read(self.kernel), self.u.shape[0])


def _present_rows(context: Tensor, mask: Tensor | None) -> Tensor | None:
    """A column with 1 for each row of the context that belongs to an unmasked step, else 0."""
    if mask is None or len(mask.shape) != len(context.shape) - 1:
        return None
    # Only a context per step has rows of padding. One of shape (B, 1, D) serves all.
    present = ops.cast(mask, context.dtype)
    for axis in range(len(mask.shape)):
        if context.shape[axis] == 1:
            present = ops.max(present, axis=axis, keepdims=True)
    return as_rows(ops.expand_dims(ops.broadcast_to(present, ops.shape(context)[:-1]), -1))
