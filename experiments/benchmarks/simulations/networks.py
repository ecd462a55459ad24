"""Networks that train on their own: a DeepONet, `DynamicMLP` and a concatenation."""

import functools
import math
from collections.abc import Callable

import keras
import numpy as np
from keras import layers, ops

import dynamic_kernels as dk
from dynamic_kernels._utils.scaling import Standard
from dynamic_kernels.surrogate.networks import WIDTH, Networks

from ...common.harness.training import Trainer, best_rate
from .data import Runs
from .settings import POINTS, RUNS

# The rate changes after this many steps, which also run in one go.
STAGE = 50
HIDDEN, BASIS = (64, 64, 64, 64), 64


def _concatenating(
    members: int, sizes: tuple[int, int, int], random: np.random.Generator
) -> Networks:
    # Wider, for as many weights in its kernels as the dynamic one has with its factors.
    first, *others = Networks.start(members, sizes, random, width=WIDTH * 5 // 4).layers
    later = [{"kernel": each["kernel"], "bias": each["bias"][:, -1:]} for each in others]
    return Networks([{"kernel": first["kernel"], "bias": first["bias"]}, *later])


class WithConcatenation(dk.Surrogate):
    """The same surrogate, but its networks take the parameters only beside the coordinates."""

    _start = _concatenating


def _dense(h: keras.KerasTensor, units: int) -> keras.KerasTensor:
    for width in HIDDEN:
        h = layers.Dense(width, "silu")(h)
    return layers.Dense(units)(h)


def build(name: str, axes: int, parameters: int, quantities: int) -> keras.Model:
    if name == "dynamic_mlp":
        return dk.DynamicMLP([32, 32, 32, quantities])
    x, c = keras.Input((None, axes)), keras.Input((parameters,))
    if name == "concat":
        repeated = ops.expand_dims(c, 1) + ops.zeros_like(x[:, :, :1])
        return keras.Model([x, c], _dense(ops.concatenate([x, repeated], axis=2), quantities))
    # Lu et al. (2021), unstacked and with a bias. The quantities share the trunk.
    trunk = ops.silu(_dense(x, BASIS))
    branch = layers.Reshape((BASIS, quantities))(_dense(c, BASIS * quantities))
    bias = layers.Dense(quantities)(ops.zeros_like(c[:, None, :1]))
    return keras.Model([x, c], ops.matmul(trunk, branch) + bias)


class Problem:
    """Runs as a network gets them. `DynamicMLP` takes the parameters in their own units."""

    def __init__(self, name: str, runs: Runs) -> None:
        self.quantities = Standard.of(runs.snapshots)
        self.axes = Standard.of(runs.coordinates)
        self.context: Callable[[np.ndarray], np.ndarray] = Standard.of(runs.parameters)
        if name == "dynamic_mlp":
            self.context = np.asarray
        sizes = (each.shape[-1] for each in (runs.coordinates, runs.parameters, runs.snapshots))
        self.build = functools.partial(build, name, *sizes)
        self.arrays = [*self.inputs(runs), self.quantities(runs.snapshots).astype("float32")]

    def inputs(self, runs: Runs) -> list[np.ndarray]:
        points = self.axes(runs.coordinates).astype("float32")
        points = np.broadcast_to(points, (len(runs.parameters), *points.shape[-2:]))
        return [points, self.context(runs.parameters).astype("float32")]

    def draw(self, rows: np.ndarray, steps: int, random: np.random.Generator) -> list[np.ndarray]:
        """As (steps, runs, ...)."""
        x, c, y = self.arrays
        runs = random.choice(rows, (steps, RUNS))
        points = runs[..., None], random.integers(y.shape[1], size=(*runs.shape, POINTS))
        return [x[points], c[runs], y[points]]

    def predict(self, model: keras.Model, runs: Runs) -> np.ndarray:
        batches = zip(*(np.array_split(a, len(a) // 8 + 1) for a in self.inputs(runs)), strict=True)
        values = [ops.convert_to_numpy(model(list(batch), training=False)) for batch in batches]
        return self.quantities.undo(np.concatenate(values))


def plain_fit(name: str, runs: Runs, test: Runs, steps: int, seed: int) -> np.ndarray:
    """With `optimizer="adam"`, and nothing tuned."""
    keras.utils.set_random_seed(seed)
    problem, rows = Problem(name, runs), np.arange(len(runs.parameters))
    drawn = problem.draw(rows, steps, np.random.default_rng(seed))
    *inputs, values = (each.reshape(-1, *each.shape[2:]) for each in drawn)
    model, compiled = problem.build(), keras.backend.backend() != "torch"
    at_once = STAGE if keras.backend.backend() == "tensorflow" else 1
    model.compile("adam", "mse", jit_compile=compiled, steps_per_execution=at_once)
    model.fit(inputs, values, batch_size=RUNS, verbose=0)
    return problem.predict(model, test)


class DeepONet:
    """Its rate is searched once, on an eighth of the first runs that it is given."""

    def __init__(self, steps: int) -> None:
        done = (np.arange(0, steps, STAGE) + STAGE / 2) / steps
        self.schedule = np.minimum(done / 0.05, 1) * (1 + np.cos(math.pi * done)) / 2
        self.trainer: Trainer | None = None

    def __call__(self, runs: Runs, test: Runs, seed: int) -> np.ndarray:
        problem, rows = (
            Problem("deeponet", runs),
            np.random.default_rng(0).permutation(len(runs[0])),
        )
        adam = functools.partial(keras.optimizers.Adam, beta_2=0.99)
        trainer = self.trainer or Trainer(problem.build, "mse", adam)

        def predicted(rate: float, seen: np.ndarray, asked: Runs) -> np.ndarray:
            draw = functools.partial(problem.draw, seen, STAGE)
            trainer.fit_on_draws(draw, rate * self.schedule, seed)
            return problem.predict(trainer.model, asked)

        if self.trainer is None:
            held, seen = np.split(rows, [max(len(rows) // 8, 3)])
            scale, held_out = problem.quantities.deviation, runs.take(held)
            self.trainer, self.rate = (
                trainer,
                best_rate(
                    lambda rate: np.std(
                        (predicted(rate, seen, held_out) - held_out.snapshots) / scale
                    )
                ),
            )
        return predicted(self.rate, rows, test)
