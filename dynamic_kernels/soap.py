"""SOAP (Vyas et al. 2024): Adam along the main directions of each matrix's gradients."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from ._utils import checks
from ._utils.aliases import Config, Rate
from ._utils.registration import register
from ._utils.tensors import Tensor, read

# One tensor for each side of a matrix that is rotated, by axis: -2 for rows and -1 for columns.
Sides: TypeAlias = dict[int, Tensor]


@dataclass
class _Slots:
    """One weight's state. The two moments are in the coordinates of the bases."""

    momentum: keras.Variable
    velocity: keras.Variable
    covariances: Sides
    bases: Sides


@register
class SOAP(keras.optimizers.Optimizer):
    """Adam, run in the eigenvectors of each weight matrix's gradients (Vyas et al. 2024).

    For a matrix with the gradient G, it averages G Gᵀ and Gᵀ G over the steps, and takes Adam's
    step in their eigenvectors. That costs a few matrix products per weight. In return, a small
    network often reaches a much lower error in the same number of steps.

    A weight with more axes counts as a matrix whose columns are its last axis. Vectors, and the
    numbers of an `Adapter`'s ids, get Adam's own step. A rotated step moves every row of a
    matrix, even the rows of an `Embedding` that training never looks up.

    Args:
        learning_rate: A number, a schedule, or a function of no arguments. A rate that decays to
            zero can start several times higher than the default.
        beta_1: The decay of the gradients' running mean.
        beta_2: The decay of their running squares, and of G Gᵀ and Gᵀ G. Keep it at least as
            high as `beta_1`.
        epsilon: Added to the root of the running squares, to avoid a division by zero.
        precondition_frequency: The number of steps between two updates of the eigenvectors.
        max_precondition_dim: A side of a matrix that is longer than this is not rotated. A
            rotated side of length n needs memory for 2n² numbers.
        name: The optimizer's name.
        **kwargs: The arguments of every Keras optimizer, such as `weight_decay`,
            `global_clipnorm` and `use_ema`.

    Examples:
        >>> import keras, numpy as np, dynamic_kernels as dk
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
        >>> model.compile(dk.SOAP(global_clipnorm=1.0), "mse")
        >>> _ = model.fit(np.ones((8, 3)), np.ones((8, 2)), verbose=0)
    """

    def __init__(
        self,
        learning_rate: Rate = 0.003,
        beta_1: float = 0.95,
        beta_2: float = 0.95,
        epsilon: float = 1e-8,
        *,
        precondition_frequency: int = 10,
        max_precondition_dim: int = 512,
        name: str = "soap",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)
        self.beta_1 = checks.fraction("beta_1", beta_1)
        self.beta_2 = checks.fraction("beta_2", beta_2)
        self.epsilon = checks.positive("epsilon", epsilon)
        self.precondition_frequency = checks.whole_number(
            "precondition_frequency", precondition_frequency
        )
        self.max_precondition_dim = checks.whole_number(
            "max_precondition_dim", max_precondition_dim, least=0
        )

    def _matrix_shape(self, weight: keras.Variable) -> tuple[int, ...]:
        """The weight's shape as a matrix. Any axes before the last two make a stack of them."""
        shape = tuple(weight.shape)
        return shape if len(shape) <= 2 else (math.prod(shape[:-1]), shape[-1])

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._slots = [self._add_slots(weight) for weight in variables]

    def _add_slots(self, weight: keras.Variable) -> _Slots:
        """Create a weight's state. The order of the variables is part of the saved format."""
        shape, prefix = self._matrix_shape(weight), weight.path.replace("/", "_")
        # Half precision can hold neither the squares nor their eigenvectors.
        dtype = "float64" if weight.dtype == "float64" else "float32"

        def slot(name: str, shape: tuple[int, ...], initializer: Any = "zeros") -> keras.Variable:
            return self.add_variable(shape, initializer, dtype, name=f"{prefix}_{name}")

        slots = _Slots(slot("momentum", shape), slot("velocity", shape), {}, {})
        rotates = len(shape) > 1 and not getattr(weight, "has_independent_rows", False)
        for axis in (-2, -1) if rotates else ():
            if 1 < shape[axis] <= self.max_precondition_dim:
                square = (*shape[:-2], shape[axis], shape[axis])
                slots.covariances[axis] = slot(f"covariance{axis}", square)
                slots.bases[axis] = slot(f"basis{axis}", square, _identities)
        return slots

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        slots = self._slots[self._get_variable_index(variable)]
        bases, dtype = _values(slots.bases), slots.momentum.dtype
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), dtype)
        gradient = ops.reshape(gradient, slots.momentum.shape)
        for axis, covariance in slots.covariances.items():
            self.assign(covariance, self.beta_2 * read(covariance) + _gram(gradient, axis))

        rotated = _to_bases(bases, gradient)
        mean = self.beta_1 * read(slots.momentum) + (1 - self.beta_1) * rotated
        square = self.beta_2 * read(slots.velocity) + (1 - self.beta_2) * rotated * rotated
        self.assign(slots.momentum, mean)
        self.assign(slots.velocity, square)

        # Both moments start at zero, and Adam corrects for that.
        steps = ops.cast(self.iterations + 1, dtype)
        correction = ops.sqrt(1 - self.beta_2**steps) / (1 - self.beta_1**steps)
        step = _from_bases(bases, mean / (ops.sqrt(square) + self.epsilon))
        step = ops.reshape(step * (ops.cast(learning_rate, dtype) * correction), variable.shape)
        self.assign_sub(variable, ops.cast(step, variable.dtype))

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        super().apply(grads, trainable_variables)
        if self.built:
            self._rebase(self._is_due())

    def _is_due(self) -> Tensor | bool:
        return ops.equal(ops.mod(self.iterations, self.precondition_frequency), 0)

    def _rebase(self, due: Tensor | bool) -> None:
        """Take the covariances' eigenvectors as the bases, and carry the moments over to them."""
        rotated = [slots for slots in self._slots if slots.bases]
        variables = [v for s in rotated for v in (s.momentum, s.velocity, *s.bases.values())]
        if due is False or not variables:
            return
        if due is True:  # JAX would compile a condition anew at each call
            values = _rebased(rotated)
        else:
            # Only the computation is conditional: XLA and JAX cannot assign inside a branch.
            values = ops.cond(due, lambda: _rebased(rotated), lambda: list(map(read, variables)))
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "epsilon": self.epsilon,
            "precondition_frequency": self.precondition_frequency,
            "max_precondition_dim": self.max_precondition_dim,
        }


def _identities(shape: tuple[int, ...], dtype: str) -> Tensor:
    return ops.convert_to_tensor(np.tile(np.eye(shape[-1], dtype=dtype), (*shape[:-2], 1, 1)))


def _transposed(matrix: Tensor) -> Tensor:
    return ops.swapaxes(matrix, -1, -2)


def _gram(gradient: Tensor, axis: int) -> Tensor:
    """G Gᵀ for the rows, or Gᵀ G for the columns."""
    return gradient @ _transposed(gradient) if axis == -2 else _transposed(gradient) @ gradient


def _to_bases(bases: Sides, matrix: Tensor) -> Tensor:
    """Lᵀ M R, for the bases L of the rows and R of the columns."""
    for axis, basis in bases.items():
        matrix = _transposed(basis) @ matrix if axis == -2 else matrix @ basis
    return matrix


def _from_bases(bases: Sides, matrix: Tensor) -> Tensor:
    """L M Rᵀ."""
    for axis, basis in bases.items():
        matrix = basis @ matrix if axis == -2 else matrix @ _transposed(basis)
    return matrix


def _values(variables: Sides) -> Sides:
    return {axis: read(variable) for axis, variable in variables.items()}


def _rebased(weights: list[_Slots]) -> list[Tensor]:
    """Each weight's new momentum, velocity and bases, in one list."""
    # One call for each size, since compiling an eigenvector solver takes XLA about a second.
    by_size = collections.defaultdict(list)
    for covariance in (each for slots in weights for each in slots.covariances.values()):
        by_size[covariance.shape[-1], covariance.dtype].append(covariance)
    found, vectors = {}, None
    for (size, _), covariances in by_size.items():
        stacks = [ops.reshape(read(each), (-1, size, size)) for each in covariances]
        joined = ops.concatenate(stacks)
        if vectors is not None:
            # Make each solver wait for the last. Run in parallel on a CPU, JAX's can deadlock.
            joined = joined + 0 * ops.cast(vectors[0, 0, 0], joined.dtype)
        vectors, start = _eigenvectors(joined), 0
        for covariance, stack in zip(covariances, stacks, strict=True):
            own, start = vectors[start : start + stack.shape[0]], start + stack.shape[0]
            found[id(covariance)] = ops.reshape(own, covariance.shape)
    values = []
    for slots in weights:
        bases = {axis: found[id(each)] for axis, each in slots.covariances.items()}
        changes = {axis: _transposed(read(slots.bases[axis])) @ bases[axis] for axis in bases}
        squared = {axis: change * change for axis, change in changes.items()}
        momentum = _to_bases(changes, read(slots.momentum))
        values += [momentum, _to_bases(squared, read(slots.velocity)), *bases.values()]
    return values


def _eigenvectors(covariance: Tensor) -> Tensor:
    # Some solvers raise on a matrix that is not finite, or is too small to square.
    covariance = ops.where(ops.isfinite(covariance), covariance, ops.zeros_like(covariance))
    largest = ops.max(covariance, axis=(-2, -1), keepdims=True)
    identity = ops.eye(covariance.shape[-1], dtype=largest.dtype)
    return ops.eigh(covariance / (largest + 1e-30) + 1e-7 * identity)[1]
