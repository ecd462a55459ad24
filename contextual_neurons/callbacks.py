"""The paper's regrouping schedule, in epochs."""

import warnings

import keras

from . import checks
from .layers.base import ContextualLayer, contextual_layers

# About as many steps as a network needs to recover from its first regroup.
_RECOVERY_STEPS = 100

# The layers' own schedules are postponed only a few steps at a time, since an interrupted fit runs
# no callback that could restore them. A shared layer counts each of its calls as a step.
_STEPS_BETWEEN_POSTPONEMENTS, _MOST_CALLS_PER_STEP = 8, 16

Logs = dict[str, float] | None


class Regroup(keras.callbacks.Callback):
    """Regroups the model's trainable contextual layers at the start of every so many epochs.

    For the length of the fit it replaces the layers' own `regroup_every`, so a new model trains
    as an ordinary one for the first `every` epochs. In a fit too short for that, the first regroup
    comes early enough to leave 100 steps for recovery, or else at the very start. After an
    interrupted fit, the layers' own schedule resumes within about 150 steps.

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
        self._next_postponement = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self._steps_per_epoch = self.params.get("steps") or 1

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        # The length of a generator is unknown in advance.
        self._steps_per_epoch = max(self._steps_per_epoch, batch + 1)
        if batch == 0 or batch >= self._next_postponement:
            self._next_postponement = batch + _STEPS_BETWEEN_POSTPONEMENTS
            steps = _STEPS_BETWEEN_POSTPONEMENTS + self.model.steps_per_execution
            for layer in self._trainable_layers():
                layer.postpone_regrouping(steps * _MOST_CALLS_PER_STEP)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        is_due = epoch > 0 and epoch % self.every == 0
        steps_after = (self.params["epochs"] - epoch - 1) * self._steps_per_epoch
        for layer in self._trainable_layers():
            if is_due or (steps_after < _RECOVERY_STEPS and layer.grouping is None):
                layer.regroup()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        for layer in self._trainable_layers():
            layer.postpone_regrouping(0)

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

    def _trainable_layers(self) -> list[ContextualLayer]:
        return [layer for layer in contextual_layers(self.model) if layer.trainable and layer.built]
