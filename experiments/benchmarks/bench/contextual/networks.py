"""Networks of one hidden layer: how each kind is trained, and how it can be run."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import keras
import numpy as np
from keras import ops

import contextual_neurons as cn

from .task import CLASSES, INPUTS, Part

BLOCK, GROUPS, BATCH = 16, 8, 256
Kind = Literal["Dense", "pruned", "absolute stop", "relu stop"]
Predict = Callable[[np.ndarray], np.ndarray]


class Network(NamedTuple):
    kind: Kind
    units: int
    read: float = 1.0  # the share of the hidden layer's connections
    longer: int = 1  # how many times the common number of epochs it trains for

    @property
    def is_contextual(self) -> bool:
        return self.kind not in ("Dense", "pruned")

    def __str__(self) -> str:
        name = f"{self.kind} {self.units}" + (f" at {self.read:.0%}" if self.read < 1 else "")
        return name + (f", {self.longer}× the epochs" if self.longer > 1 else "")


class _Prunable(keras.layers.Layer):
    """A dense relu layer in which each block of neurons keeps the same inputs."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.kernel = self.add_weight(shape=(INPUTS, units), initializer="glorot_uniform")
        self.bias = self.add_weight(shape=(units,), initializer="zeros")
        self.kept = self.add_weight(shape=(INPUTS, units), initializer="ones", trainable=False)

    def call(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return ops.relu(ops.matmul(inputs, self.kernel * self.kept) + self.bias)

    def prune(self, share: float) -> None:
        """Keep this share of each block's inputs: those of the largest summed |w|."""
        kernel = ops.convert_to_numpy(self.kernel * self.kept)
        strength = np.abs(kernel).reshape(len(kernel), -1, BLOCK).sum(axis=2)
        kept = (-strength).argsort(axis=0).argsort(axis=0) < round(share * len(kernel))
        self.kept.assign(np.repeat(kept, BLOCK, axis=1).astype("float32"))


def build(network: Network) -> keras.Model:
    kind, units, read, _ = network
    if not network.is_contextual:
        return _around(keras.layers.Dense(units, "relu") if kind == "Dense" else _Prunable(units))
    stop: Literal["relu", "absolute"] = "relu" if kind == "relu stop" else "absolute"
    layer = cn.ContextualDense(
        units, "relu", num_groups=GROUPS, block=BLOCK, target_read=read, stop=stop
    )
    return _around(layer)


def _around(hidden: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((INPUTS,)), hidden, keras.layers.Dense(CLASSES)])


def train(network: Network, data: Part, epochs: int, rate: float, stretches: int) -> keras.Model:
    """Train with Adam at a rate that falls as a cosine. Every kind sees the same batches.

    The training is cut into `stretches`, and pruning acts between those of the first half.
    """
    model, epochs = build(network), epochs * network.longer
    orders = [np.random.default_rng(epoch).permutation(len(data.y)) for epoch in range(epochs)]
    order = np.concatenate(orders)
    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, len(order) // BATCH)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        steps_per_execution=min(len(order) // BATCH // stretches, 25),
    )
    for done, rows in enumerate(np.split(order, stretches)):
        if network.kind == "pruned":
            # Quickly at first and then slowly, which leaves the second half for fine-tuning.
            remaining = max(1 - 2 * done / stretches, 0) ** 3
            model.layers[0].prune(network.read + (1 - network.read) * remaining)
        model.fit(data.x[rows], data.y[rows], BATCH, shuffle=False, verbose=0)
    return model


def runtimes(network: Network, model: keras.Model) -> dict[str, Predict]:
    """Return each way to run a trained network, by name.

    A rival gets the contextual layers' loops too, as a layer that always stops after one group.
    """
    if network.is_contextual:
        return {"loops": cn.compile_inference(model)}
    hidden, last = model.layers
    kernel, bias = hidden.get_weights()[:2]
    if network.kind == "pruned":
        kernel = kernel * ops.convert_to_numpy(hidden.kept)

    def compiled(layer: keras.Layer) -> Predict:
        twin = _around(layer)
        layer.kernel.assign(kernel)
        layer.bias.assign(bias)
        twin.layers[1].set_weights(last.get_weights())
        if isinstance(layer, cn.ContextualDense):
            layer.regroup()
        return cn.compile_inference(twin)

    block = BLOCK if network.kind == "pruned" else network.units
    groups = round(1 / network.read)
    loops = cn.ContextualDense(network.units, "relu", num_groups=groups, block=block, threshold=0)
    return {"loops": compiled(loops)} | (
        {"BLAS": compiled(keras.layers.Dense(network.units, "relu"))} if groups == 1 else {}
    )
