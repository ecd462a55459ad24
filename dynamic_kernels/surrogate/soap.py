"""SOAP (Vyas et al. 2024): Adam along the main directions of each matrix's gradients."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from .._utils.tensors import Tensor, read

MOMENTUM = MEMORY = 0.95


class Soap(keras.optimizers.Optimizer):
    """For weights that are stacks of matrices. Call `turn` between steps now and then.

    It has no correction for starting at zero: with equal decays that is a warm-up.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.states = []
        for weight in variables:
            stack, *sides = weight.shape
            moments = [self.add_variable(weight.shape) for _ in range(2)]
            products, bases = ([self.add_variable((stack, n, n)) for n in sides] for _ in range(2))
            for basis, size in zip(bases, sides, strict=True):
                basis.assign(np.tile(np.eye(size, dtype="float32"), (stack, 1, 1)))
            self.states.append((*moments, *products, *bases))

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        state = self.states[self._get_variable_index(variable)]
        first, second, rows, columns, left, right = map(read, state)
        flipped, left_t, right_t = (ops.swapaxes(each, 1, 2) for each in (gradient, left, right))
        turned = left_t @ gradient @ right
        first = MOMENTUM * first + (1 - MOMENTUM) * turned
        second = MEMORY * second + (1 - MEMORY) * turned * turned
        products = MEMORY * rows + gradient @ flipped, MEMORY * columns + flipped @ gradient
        for slot, value in zip(state, (first, second, *products), strict=False):
            self.assign(slot, value)
        step = left @ (first / (ops.sqrt(second) + 1e-10)) @ right_t
        self.assign_sub(variable, learning_rate * step)

    def turn(self) -> None:
        """Find the main directions anew, and carry the moments over to them."""
        for first, second, *products, left, right in self.states:
            turns = []
            for product, basis in zip(products, (left, right), strict=True):
                directions = np.linalg.eigh(product.numpy())[1]
                turns.append(basis.numpy().swapaxes(1, 2) @ directions)
                basis.assign(directions)
            back, forth = turns[0].swapaxes(1, 2), turns[1]
            first.assign(back @ first.numpy() @ forth)
            second.assign(back**2 @ second.numpy() @ forth**2)
