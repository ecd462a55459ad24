"""Four tasks on one frozen encoder: heads alone, one LoRA, a LoRA per task, and the adapter."""

import functools
import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace

import keras
import numpy as np
from keras import layers, ops

import dynamic_kernels as dk

from ....common.files import replacing
from ....common.harness.training import trainable_count
from ...search import best_rate
from ..timing import Effort, Row
from . import data
from .data import LENGTH, MOST_CLASSES, TASKS, Sentences
from .encoder import MINILM, TINY, LowRank, checkpoint_of, encoder, loaded

BATCH = 32
EPOCHS = 2
# Heads alone train on stored features, which is cheap enough to let them converge.
HEAD_EPOCHS = 20
# Where each search starts. It goes on by factors of 2 until the best rate is not at an edge.
HEAD_RATE, LORA_RATE, ADAPTER_RATE = 0.004, 0.004, 0.04
MOST_DOUBLINGS = 8
# Training, validation and test sentences per task.
SIZES, QUICK_SIZES = (320, 256, 400), (8, 8, 8)
SEEDS = 3


class Learner:
    """A linear head per task on top of `body([x, task])`. It is compiled once, and run often."""

    def __init__(self, body: Callable[..., keras.KerasTensor], x: keras.KerasTensor) -> None:
        task, gain = keras.Input((), dtype="int32"), keras.Input((1,))
        heads = layers.Dense(len(TASKS) * MOST_CLASSES, kernel_initializer="zeros")
        logits = ops.reshape(heads(body([x, task])), (-1, len(TASKS), MOST_CLASSES))
        own = ops.sum(logits * ops.one_hot(task, len(TASKS))[:, :, None], axis=1)
        # Adam ignores a gradient's scale, so the gain gives the heads a learning rate of their own.
        self.model = keras.Model([x, task, gain], own * gain)
        self.model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        dk.attach(self.model)
        self.numbers = trainable_count(self.model) - heads.count_params()
        self.gain = 1.0

    def _inputs(self, rows: Sentences) -> list[np.ndarray]:
        return [rows.x, rows.tasks, np.full((len(rows.x), 1), self.gain, "float32")]

    def _restart(self, random: np.random.Generator) -> None:
        optimizer = self.model.optimizer
        for variable in [*self.model.trainable_weights, *optimizer.variables]:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        for layer in self.model._flatten_layers():
            if isinstance(layer, LowRank):
                layer.a.assign(random.uniform(-1, 1, layer.a.shape) / layer.a.shape[1] ** 0.5)

    def train(
        self, rows: Sentences, rate: float, head_rate: float, epochs: int, seed: int
    ) -> float:
        """Train from the start with Adam and cosine decay, and return the seconds taken."""
        self._restart(np.random.default_rng([seed, 1]))
        self.gain, random = head_rate / rate, np.random.default_rng(seed)
        order = np.concatenate([random.permutation(len(rows.x)) for _ in range(epochs)])
        batches, start = order.reshape(-1, BATCH), time.perf_counter()
        for step, batch in enumerate(batches):
            decay = (1 + math.cos(math.pi * step / len(batches))) / 2
            self.model.optimizer.learning_rate.assign(rate * decay)
            self.model.train_on_batch(self._inputs(rows[batch]), rows.labels[batch])
        return time.perf_counter() - start

    def accuracies(self, rows: Sentences) -> np.ndarray:
        """Per task, in percent."""
        right = self.model.predict(self._inputs(rows), BATCH, verbose=0).argmax(1) == rows.labels
        return np.array([100 * right[rows.tasks == task].mean() for task in range(len(TASKS))])


@dataclass
class Result:
    """One method's rate, and for each seed its seconds of training and its test accuracies."""

    rate: float
    seconds: list[float]
    accuracies: list[list[float]]


def _measured(
    learner: Learner,
    by_seed: list[list[Sentences]],
    start: float,
    head_rate: float | None,
    epochs: int,
) -> Result:
    """The rate that does best on all seeds' validation sentences, and its test results."""
    runs: dict[float, list[tuple[float, list[np.ndarray]]]] = {}

    def error(rate: float) -> float:
        scores = []
        for seed, (train, validation, _) in enumerate(by_seed):
            seconds = learner.train(train, rate, head_rate or rate, epochs, seed)
            weights = [ops.convert_to_numpy(w).copy() for w in learner.model.trainable_weights]
            runs.setdefault(rate, []).append((seconds, weights))
            scores.append(learner.accuracies(validation).mean())
        print(f"  rate {rate}: {np.mean(scores):.2f}% on validation", file=sys.stderr)
        return 100 - float(np.mean(scores))

    result = Result(rate := best_rate(error, start, MOST_DOUBLINGS), [], [])
    if not min(runs) < rate < max(runs):
        raise RuntimeError(f"The best learning rate, {rate}, is still at the edge of the search.")
    learner.gain = (head_rate or rate) / rate
    for (seconds, weights), (*_, test) in zip(runs[rate], by_seed, strict=True):
        for variable, value in zip(learner.model.trainable_weights, weights, strict=True):
            variable.assign(value)
        result.seconds.append(seconds)
        result.accuracies.append(learner.accuracies(test).tolist())
    return result


def _as_features(base: keras.Model, by_seed: list[list[Sentences]]) -> list[list[Sentences]]:
    tokens = np.concatenate([rows.x for splits in by_seed for rows in splits])
    distinct = np.unique(tokens, axis=0)
    features = dict(zip(map(bytes, distinct), base.predict(distinct, BATCH, 0), strict=True))
    return [
        [replace(rows, x=np.array([features[bytes(row)] for row in rows.x])) for rows in splits]
        for splits in by_seed
    ]


def suite(effort: Effort) -> Iterator[Row]:
    size, sizes, seeds = (TINY, QUICK_SIZES, 2) if effort.quick else (MINILM, SIZES, SEEDS)
    base = encoder(size, LENGTH)
    if effort.quick:
        checkpoint, rows = checkpoint_of(base), data.made_up_sentences(size.vocabulary, sum(sizes))
    else:
        rows, checkpoint = data.sentences(effort.options.data), data.pretrained_checkpoint()
    by_seed = [data.split(rows, sizes, seed) for seed in range(seeds)]
    features = _as_features(loaded(base, checkpoint), by_seed)

    print("heads alone", file=sys.stderr)
    heads = Learner(lambda pair: pair[0], keras.Input((size.width,)))
    head_rate = _measured(heads, features, HEAD_RATE, None, EPOCHS).rate
    results = {"heads alone": (0, _measured(heads, features, HEAD_RATE, None, HEAD_EPOCHS))}

    def lora(contexts: int, layers: str = "") -> tuple[keras.Model, float]:
        return loaded(encoder(size, LENGTH, contexts, layers), checkpoint), LORA_RATE

    adapter = functools.partial(dk.Adapter, base, num_contexts=len(TASKS))
    methods = {
        "a LoRA per task": lora(len(TASKS)),
        "Adapter": (adapter(), ADAPTER_RATE),
        "a LoRA per task, upper half": lora(len(TASKS), size.upper_half),
        "Adapter, upper half": (adapter(layers=size.upper_half), ADAPTER_RATE),
        "one LoRA for all": lora(1),
    }
    folder = effort.options.out / f"adapters-{keras.backend.backend()}"
    for name, (body, start) in methods.items():
        print(name, file=sys.stderr)
        learner = Learner(body, keras.Input((LENGTH,), dtype="int32"))
        # Each method takes minutes, so its result is kept for a later command to resume from.
        if not (path := folder / f"{name}.json").exists():
            result = _measured(learner, by_seed, start, head_rate, EPOCHS)
            with replacing(path) as draft:
                draft.write_text(json.dumps(asdict(result)))
        results[name] = learner.numbers, Result(**json.loads(path.read_text()))

    peer = results["a LoRA per task"][1]
    for name in (*methods, "heads alone"):
        numbers, result = results[name]
        yield _row(f"four tasks, {seeds} seeds", name, numbers, result, peer)


def _row(case: str, name: str, numbers: int, result: Result, peer: Result) -> Row:
    means = np.mean(result.accuracies, axis=1)
    gaps = means - np.mean(peer.accuracies, axis=1)
    extras = dict(zip(TASKS, np.mean(result.accuracies, axis=0), strict=True))
    extras |= {"accuracy": means.mean(), "deviation": means.std(ddof=1), "rate": result.rate}
    extras |= {"gap": gaps.mean(), "gap_low": gaps.min(), "gap_high": gaps.max()}
    return Row.timed(case, name, result.seconds, peer.seconds, weights=numbers, extras=extras)
