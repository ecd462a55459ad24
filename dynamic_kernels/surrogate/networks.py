"""The dynamic networks, one for each fold. They train side by side, as stacks of matrices."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from .._utils.tensors import Tensor, to_numpy
from ..soap import SOAP

WIDTH, DEPTH, RANK = 32, 6, 8
RATE, WARM_UP, REBASE_EVERY = 0.015, 0.05, 40
# The first layer starts steep and spread out, so that it tells nearby points apart.
FIRST_GAIN, FIRST_SHIFT = 5.0, 0.2
POINTS_AT_ONCE = 1024

# A layer's matrices by name, with the members on the first axis.
Matrices = dict[str, Any]


def folded(layer: Matrices, context: Tensor) -> tuple[Tensor, Tensor]:
    """W + U·diag(cΛ)·Vᵀ and the bias, for contexts (members, runs, D) that end in a 1.

    This is `DynamicDense(residual=True)`, for tensors and for NumPy's arrays.
    """
    # A bias may follow only the context's last columns.
    shift = context[:, :, -layer["bias"].shape[1] :] @ layer["bias"]
    kernel, bias = layer["kernel"][:, None], shift[:, :, None]
    if "u" not in layer:
        return kernel, bias
    scaled = layer["u"][:, None] * (context @ layer["s"])[:, :, None]
    return kernel + scaled @ layer["vt"][:, None], bias


def _silu(h: np.ndarray) -> np.ndarray:
    h *= 0.5
    h += h * np.tanh(h)
    return h


@dataclass(frozen=True, eq=False)
class Networks:
    layers: list[dict[str, np.ndarray]]

    @classmethod
    def start(
        cls,
        members: int,
        sizes: tuple[int, int, int],
        random: np.random.Generator,
        width: int = WIDTH,
    ) -> Self:
        """`sizes` counts the axes, the contexts' columns and the quantities."""

        def orthonormal(rows: int, columns: int) -> np.ndarray:
            shape = members, max(rows, columns), min(rows, columns)
            q = np.linalg.qr(random.standard_normal(shape))[0]
            return q if rows >= columns else q.swapaxes(1, 2)

        axes, steering, quantities = sizes
        layers = []
        for rows, columns in itertools.pairwise([axes, *[width] * DEPTH, quantities]):
            limit = (6 / (rows + columns)) ** 0.5
            layer = {
                "kernel": random.uniform(-limit, limit, (members, rows, columns)),
                "bias": np.zeros((members, steering, columns)),
                "u": orthonormal(rows, RANK),
                "s": np.pad(orthonormal(steering - 1, RANK), [(0, 0), (0, 1), (0, 0)]),
                "vt": orthonormal(RANK, columns),
            }
            layers.append(layer)
        layers[0]["kernel"] *= FIRST_GAIN
        layers[0]["bias"][:, :-1] = random.normal(0, FIRST_SHIFT, (members, steering - 1, width))
        layers[0]["bias"][:, -1] = random.uniform(-1, 1, (members, width))
        return cls([{k: v.astype("float32") for k, v in layer.items()} for layer in layers])

    def member(self, index: int) -> Self:
        return type(self)([{k: v[index, None] for k, v in layer.items()} for layer in self.layers])

    def plain(self, context: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's kernels and biases, for one context per member."""
        pairs = (folded(layer, context[:, None]) for layer in self.layers)
        return [(kernel[:, 0], bias[:, 0]) for kernel, bias in pairs]

    def __call__(self, context: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Each member's values, as (members, points, quantities), in the context's precision."""
        (*hidden, last), parts = self.plain(context), []
        for start in range(0, len(points), POINTS_AT_ONCE):
            h = points[start : start + POINTS_AT_ONCE].astype(context.dtype)
            for kernel, bias in hidden:
                h = h @ kernel
                h += bias
                h = _silu(h)
            parts.append(h @ last[0] + last[1])
        return np.concatenate(parts, axis=1)

    def trained(
        self, batches: Iterable[list[np.ndarray]], steps: int, progress: Callable[[int], None]
    ) -> Self:
        """A batch holds points, contexts and values, each with axes for the members and runs."""
        model = _Stacked(self.layers)
        rate = _Triangle(math.ceil(WARM_UP * steps), steps)
        optimizer = _PerMember(rate, epsilon=1e-10)
        compiled = keras.backend.backend() != "torch"
        model.compile(optimizer, present_squared_error, jit_compile=compiled)
        for step, (*inputs, values) in enumerate(itertools.islice(batches, steps), 1):
            model.train_on_batch(inputs, values)
            if step % REBASE_EVERY == 0 or step == steps:
                optimizer._rebase(True)
                progress(step)
        return type(self)(keras.tree.map_structure(to_numpy, model.matrices()))


class _PerMember(SOAP):
    """Each matrix of a stack has its own bases, so that no member learns from another's runs."""

    def _matrix_shape(self, weight: keras.Variable) -> tuple[int, ...]:
        return tuple(weight.shape)

    def _is_due(self) -> bool:
        """Never within a step: LAPACK is 20 times as quick as the solver in TensorFlow's XLA."""
        return False


class _Triangle(keras.optimizers.schedules.LearningRateSchedule):
    """The rate rises in a straight line, and falls to zero in another."""

    def __init__(self, warm: int, steps: int) -> None:
        self.warm, self.steps = warm, steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        return RATE * ops.minimum((step + 1) / self.warm, 1.0) * (1 - step / self.steps)


def present_squared_error(values: Tensor, predicted: Tensor) -> Tensor:
    """A loss to which a NaN among the values adds nothing."""
    gaps = predicted - ops.where(ops.isnan(values), ops.stop_gradient(predicted), values)
    return ops.mean(gaps * gaps, axis=-1)


class _Stacked(keras.Model):
    """Matrices of one shape are one weight, since the optimizer's time goes by their number."""

    def __init__(self, layers: list[Matrices]) -> None:
        super().__init__(dtype="float32", name="networks")
        self.shapes = [{name: str(each.shape) for name, each in layer.items()} for layer in layers]
        alike = collections.defaultdict(list)
        for layer in layers:
            for value in layer.values():
                alike[str(value.shape)].append(value)
        self.counts = [(shape, len(values)) for shape, values in alike.items()]
        for value in map(np.concatenate, alike.values()):
            self.add_weight(value.shape, "zeros").assign(value)
        self.built = True

    def matrices(self) -> list[Matrices]:
        parts = {
            shape: iter(ops.unstack(ops.reshape(weight, (count, -1, *weight.shape[1:]))))
            for (shape, count), weight in zip(self.counts, self.weights, strict=True)
        }
        return [{name: next(parts[shape]) for name, shape in each.items()} for each in self.shapes]

    def call(self, inputs: list[Tensor]) -> Tensor:
        h, context = inputs
        for index, layer in enumerate(self.matrices()):
            kernel, bias = folded(layer, context)
            h = (ops.silu(h) if index else h) @ kernel + bias
        return h
