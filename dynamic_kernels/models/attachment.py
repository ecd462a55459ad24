"""Preparing an optimizer for our layers, which Keras gives no access to it."""

from collections.abc import Callable, Sequence

import keras

from .._utils.keras_private import extend, sublayers
from .._utils.tensors import Tensor
from ..layers.migration import accept_older_state
from ..layers.pair import Merging
from ..orthogonal.constraint import is_factor, retract_averages
from ..orthogonal.optimizers import Retracting


def attach(model: keras.Layer, optimizer: keras.Optimizer | None = None) -> None:
    """Prepare an optimizer for this package's layers in a model of your own.

    Call it after each `compile` or `load_model`. `Adapter`, `dk.Sequential` and `DynamicMLP` do
    so themselves. It changes that one optimizer object, in three ways:

    - A step moves only those ids of an `Adapter` that are in the batch, and `fit` ends with the
      checks of `AdapterCheck`. An adapter with ids refuses any other Keras optimizer.
    - With `use_ema=True`, the averages of orthonormal factors stay orthonormal.
    - `load_weights` restores its state from a file that lacks weights of a later release.

    Args:
        model: A model or layer.
        optimizer: By default the one that the model was compiled with. Name it in your own loop.

    Examples:
        >>> import keras, dynamic_kernels as dk
        >>> base = keras.Sequential([keras.Input((20,)), keras.layers.Dense(9)])
        >>> inputs = [keras.Input((20,)), keras.Input((), dtype="int64")]
        >>> model = keras.Model(inputs, dk.Adapter(base, num_contexts=100)(inputs))
        >>> model.compile("adam", "mse")
        >>> dk.attach(model)
    """
    layers = [model, *sublayers(model, recursive=True)]
    adapters = [layer for layer in layers if isinstance(layer, Merging)]
    if optimizer is None:
        optimizer = getattr(model, "optimizer", None)
        if optimizer and adapters and "training" not in model.call_signature_parameters:
            raise ValueError(
                "Keras tells an adapter that it trains only if the model's `call` takes "
                "`training`. Write `def call(self, inputs, training=None)`."
            )
    if not isinstance(optimizer, keras.Optimizer):
        raise ValueError(
            "`attach` needs a Keras optimizer: compile the model first, or pass one. "
            f"Received: optimizer={optimizer!r}"
        )
    optimizers = [optimizer]
    for each in optimizers:
        # A wrapper, such as the one for loss scaling, leaves the steps to those inside it.
        inner = getattr(each, "inner_optimizer", None)
        optimizers += [inner] if inner else getattr(each, "optimizers", [])
        accept_older_state(each, layers)
        if each.use_ema and not isinstance(each, Retracting):
            extend(each, "_backend_apply_gradients", _step_and_retract_averages)
        for adapter in adapters:
            adapter._attach(each)


class SelfAttaching(keras.Model):
    """A model that calls `attach` on each optimizer that it is given.

    It does not override `compile`, since Keras would then load no optimizer from a file.
    """

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "optimizer" and isinstance(value, keras.Optimizer):
            attach(self, value)


def _step_and_retract_averages(
    optimizer: keras.Optimizer,
    stock: Callable[..., None],
    grads: Sequence[Tensor],
    variables: Sequence[keras.Variable],
) -> None:
    stock(grads, variables)
    retract_averages(optimizer, [v for v in variables if is_factor(v) and v.constraint])
