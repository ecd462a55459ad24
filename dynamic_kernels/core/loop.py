"""Running a step function over a sequence."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
from keras import ops

from .._utils.tensors import Tensor

# Maps one step's input and the states to the next states. The first state is the output.
Step: TypeAlias = Callable[[Tensor, list[Tensor]], list[Tensor]]


class _Cell:
    """Wraps a step function as a cell, since `keras.layers.RNN` cannot take constants."""

    def __init__(self, step: Step, states: list[Tensor], dtype: str) -> None:
        self.step, self.compute_dtype = step, dtype
        self.state_size = [int(state.shape[-1]) for state in states]

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        states = self.step(inputs, list(states))
        return states[0], states

    __call__ = call


def over_steps(
    step: Step,
    sequences: Tensor,
    states: list[Tensor],
    mask: Tensor | None,
    dtype: str,
    *,
    return_sequences: bool,
    **options: bool,
) -> Sequence[Tensor]:
    """Return the output and then the last states. `options` are those of `keras.layers.RNN`."""
    if mask is not None or keras.backend.backend() != "torch":
        cell = _Cell(step, states, dtype)
        loop = keras.layers.RNN(cell, return_sequences, True, **options, dtype=dtype, name="loop")
        return loop.call(sequences, states, mask)
    # On PyTorch, Keras' loop costs more than a small step does, and `torch.compile` refuses it.
    states, outputs = [ops.convert_to_tensor(state, dtype) for state in states], []
    for row in ops.unstack(sequences, axis=1):
        states = step(row, states)
        outputs.append(states[0])
    return [ops.stack(outputs, axis=1) if return_sequences else outputs[-1], *states]
