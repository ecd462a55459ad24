"""Running a KerasHub language model's `generate` with a context for each prompt."""

from collections.abc import Callable
from typing import Any

from keras import ops

from .._utils.keras_private import alias
from .._utils.tensors import Tensor
from .interception import intercepted
from .steered import SteeredBase


class Generator:
    """Compiles once for each sampler. The numbers are an input, so new ones need no compilation."""

    def __init__(self, steered: SteeredBase) -> None:
        self.steered, self.sampler = steered, steered.base.sampler
        # The base caches its compiled function, which must stay unsteered.
        self.model = alias(
            steered.base, steered.directions, generate_function=None, generate_step=self._step
        )

    def _step(self, inputs: dict[str, Tensor], stop_token_ids: object = None) -> Any:
        inputs = dict(inputs)
        numbers = inputs.pop("context_numbers")

        def sample(next: Callable[..., Any], **arguments: Any) -> Tensor:
            def steered_next(prompt: Tensor, *state: Tensor) -> Any:
                # Beam search repeats each row once for each beam.
                beams = ops.shape(prompt)[0] // ops.shape(numbers)[0]
                once = isinstance(beams, int) and beams == 1
                with self.steered.steering(numbers if once else ops.repeat(numbers, beams, axis=0)):
                    return next(prompt, *state)

            with intercepted(None):
                return self.sampler(next=steered_next, **arguments)

        model = alias(self.model, sampler=sample)
        with self.steered.steering(numbers):
            return type(model).generate_step(model, inputs, stop_token_ids)

    def generate(self, prompts: object, numbers: Tensor, *args: Any, **kwargs: Any) -> Any:
        compiled, rows, done = self.model.make_generate_function(), numbers.shape[0], 0

        def batch(inputs: dict[str, Tensor], stop_token_ids: object) -> Any:
            nonlocal done
            size = len(next(value for key, value in inputs.items() if key.endswith("token_ids")))
            own = ops.repeat(numbers, size, axis=0) if rows == 1 else numbers[done : done + size]
            done += size
            if own.shape[0] < size:
                raise _miscounted(rows, f"{done} or more")
            return compiled({**inputs, "context_numbers": own}, stop_token_ids=stop_token_ids)

        model = alias(self.steered.base, make_generate_function=lambda: batch)
        outputs = model.generate(prompts, *args, **kwargs)
        if rows not in (1, done):
            raise _miscounted(rows, done)
        return outputs


def _miscounted(rows: int, prompts: object) -> ValueError:
    return ValueError(
        f"`ids` must have one row per prompt, or one for all. Received: {rows} for {prompts}"
    )
