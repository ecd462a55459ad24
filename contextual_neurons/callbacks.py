"""The paper's regrouping schedule, in epochs."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import keras

from . import checks
from .layers.base import ContextualLayer, contextual_layers

# About as many steps as a network needs to recover from its first regroup.
_RECOVERY_STEPS = 100

Logs = dict[str, float] | None


def _new_train_function(model: keras.Model) -> Callable:
    """Returns one that shares no trace. JAX would find the old one by the `train_step` it runs."""
    step, is_assigned = model.train_step, "train_step" in vars(model)
    model.train_step = functools.partial(step)
    try:
        model.make_train_function(force=True)
    finally:
        if is_assigned:
            model.train_step = step
        else:
            del model.train_step
    return model.train_function


class Regroup(keras.callbacks.Callback):
    """Regroups the model's trainable contextual layers at the start of every so many epochs.

    For the length of the fit it replaces the layers' own `regroup_every`, so a new model trains
    as an ordinary one for the first `every` epochs. In a fit too short for that, the first regroup
    comes early enough to leave 100 steps for recovery, or else at the very start.

    Args:
        every: Epochs between regroups.

    Example:
        ```python
        import keras
        import numpy as np
        import contextual_neurons as cn

        x = np.random.default_rng(0).normal(size=(400, 14))
        model = keras.Sequential([cn.ContextualDense(8, "tanh"), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(x, x[:, 0], batch_size=8, epochs=4, callbacks=[cn.Regroup(every=2)], verbose=0)
        ```
    """

    def __init__(self, every: int = 25) -> None:
        super().__init__()
        self.every = checks.positive_integer("every", every)
        self._steps_per_epoch = 1
        self._models_step: Callable | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self._steps_per_epoch = self.params.get("steps") or 1
        self._models_step = None

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        # A generator does not tell its length.
        self._steps_per_epoch = max(self._steps_per_epoch, batch + 1)
        # An interrupted fit never calls `on_train_end`, so the model is changed for one step only.
        if self.model.train_function is not self._models_step:
            self._models_step = self.model.train_function
            self._layers = contextual_layers(self.model)
            # A traced step has the layers' schedule built in, so ours is traced apart.
            self._our_step = _new_train_function(self.model)
        self.model.train_function = functools.partial(self._step_without_schedule, self.model)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        is_due = epoch > 0 and epoch % self.every == 0
        steps_after = (self.params["epochs"] - epoch - 1) * self._steps_per_epoch
        for layer in self._trainable_layers():
            if is_due or (steps_after < _RECOVERY_STEPS and layer.grouping is None):
                layer.regroup()

    def on_train_end(self, logs: Logs = None) -> None:
        if not contextual_layers(self.model):
            warnings.warn("Regroup found no contextual layer in the model.", stacklevel=2)
        if names := [layer.name for layer in self._trainable_layers() if layer.grouping is None]:
            warnings.warn(
                f"The fit was stopped, or its weights restored, before the first regroup, so "
                f"{', '.join(names)} will read every input. Give `EarlyStopping` a "
                f"`start_from_epoch` of at least {self.every}.",
                stacklevel=2,
            )

    def _step_without_schedule(self, model: keras.Model, *arguments: Any) -> Any:
        # On JAX, reading `self.model` during a step would put the previous step's weights back.
        model.train_function = self._models_step
        try:
            for layer in self._layers:
                layer._keeps_own_schedule = False
            return self._our_step(*arguments)
        finally:
            for layer in self._layers:
                layer._keeps_own_schedule = True

    def _trainable_layers(self) -> list[ContextualLayer]:
        return [layer for layer in contextual_layers(self.model) if layer.trainable and layer.built]
