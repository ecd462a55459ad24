"""What an adapter costs in time. Weights are random, since their values do not matter here."""

import time
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np
from keras import ops

import dynamic_kernels as dk

from ..steps import compilers, forward, training_step
from ..timing import Contender, Effort, Row, race
from . import serving
from .data import LENGTH
from .encoder import DISTILBERT, LORA_RANK, MINILM, TINY, Size, encoder

BATCH = 32
CONTEXTS = 1000


def _keras_lora(size: Size) -> keras.Model:
    """Keras' own LoRA, which adds AB to the kernel on every call."""
    model = encoder(size, LENGTH)
    for layer in model.layers:
        if layer.name.endswith(("query", "value")):
            layer.trainable = True
            layer.enable_lora(LORA_RANK)
            layer.bias.trainable = False
    return model


def _trainable(model: keras.Model, contender: Contender) -> Contender:
    return replace(contender, weights=sum(int(np.prod(w.shape)) for w in model.trainable_weights))


def _swapped_per_row(size: Size, tokens: np.ndarray, xla: bool) -> Contender:
    """One LoRA at a time: before each row, its context's pairs are put in place."""
    model = encoder(size, LENGTH, 1)
    model.jit_compile = xla or keras.backend.backend() == "jax"
    stored = [[ops.convert_to_numpy(w).copy() for w in model.trainable_weights] for _ in tokens]

    def call() -> None:
        for row, values in zip(tokens, stored, strict=True):
            for variable, value in zip(model.trainable_weights, values, strict=True):
                variable.assign(value)
            model.predict_on_batch([row[None], np.zeros(1, "int32")])

    return Contender(call)


def _wrapping(size: Size) -> Iterator[Row]:
    """Once each, since it takes seconds and nothing is compiled."""
    base = encoder(size, LENGTH)
    kernels = [ops.convert_to_numpy(w) for w in base.weights if w.name == "kernel"]
    jobs = {
        "NumPy's SVD": lambda: [np.linalg.svd(kernel, full_matrices=False) for kernel in kernels],
        "Adapter": lambda: dk.Adapter(base, num_contexts=CONTEXTS),
    }
    times = []
    for name, job in jobs.items():
        start, cpu_start = time.perf_counter(), time.process_time()
        job()
        times.append(1000 * (time.perf_counter() - start))
        ratio, extras = times[-1] / times[0], {"cpu_seconds": time.process_time() - cpu_start}
        yield Row("wrapping DistilBERT", name, times[-1], ratio, ratio, ratio, extras=extras)


def suite(effort: Effort) -> Iterator[Row]:
    size, random = TINY if effort.quick else MINILM, np.random.default_rng(0)
    tokens = random.integers(1, size.vocabulary, (BATCH, LENGTH), "int32")
    targets = random.standard_normal((BATCH, size.width), "float32")
    same, tasks = np.zeros(BATCH, "int32"), np.arange(BATCH, dtype="int32") % 4
    mixed = random.permutation(CONTEXTS)[:BATCH].astype("int32")
    base, slow = encoder(size, LENGTH), effort.lighter(8)
    adapter = dk.Adapter(base, num_contexts=CONTEXTS)
    # One compiler is enough for cases this slow: XLA where there is a choice.
    label, xla = compilers(effort.quick)[-1]

    contenders = {
        "base": forward(base, tokens, xla=xla),
        "Adapter": forward(adapter, [tokens, same], xla=xla),
        "Adapter, upper half": forward(
            dk.Adapter(base, layers=size.upper_half, num_contexts=CONTEXTS), [tokens, same], xla=xla
        ),
    }
    yield from race(f"forward, {label}", _without_weights(contenders), slow)

    contenders = {
        "Adapter, 1 context": contenders["Adapter"],
        "Adapter, 32 contexts": forward(adapter, [tokens, mixed], xla=xla),
        "LoRA, gathered per row": forward(
            encoder(size, LENGTH, CONTEXTS), [tokens, mixed], xla=xla
        ),
        "LoRA, swapped per row": _swapped_per_row(size, tokens, xla),
    }
    yield from race(f"a mixed batch, {label}", _without_weights(contenders), slow)

    steps = {
        "LoRA": (encoder(size, LENGTH, 1), [tokens, same]),
        "LoRA, upper half": (encoder(size, LENGTH, 1, size.upper_half), [tokens, same]),
        "LoRA, Keras' own": (_keras_lora(size), tokens),
        "Adapter": (dk.Adapter(base, num_contexts=4), [tokens, tasks]),
        "Adapter, upper half": (
            dk.Adapter(base, layers=size.upper_half, num_contexts=4),
            [tokens, tasks],
        ),
    }
    contenders = {
        name: _trainable(
            model, training_step(model, [(x, targets)], keras.optimizers.Adam(), xla=xla)
        )
        for name, (model, x) in steps.items()
    }
    yield from race(f"training step, {label}", contenders, slow)
    yield from _wrapping(TINY if effort.quick else DISTILBERT)
    yield from serving.many_ids(effort)
    yield from serving.generation(effort)


def _without_weights(contenders: dict[str, Contender]) -> dict[str, Contender]:
    return {name: replace(contender, weights=None) for name, contender in contenders.items()}
