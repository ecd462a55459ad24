"""What an adapter costs in time. Weights are random, since their values do not matter here."""

import functools
import time
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np
from keras import ops

import dynamic_kernels as dk

from ....common.harness.training import trainable_count
from ..steps import compilers, forward, training_step
from ..timing import Contender, Effort, Row, race
from .data import LENGTH
from .encoder import DISTILBERT, MINILM, TINY, Size, encoder

BATCH = 32
CONTEXTS = 1000


def _many_ids(effort: Effort) -> Iterator[Row]:
    """Writing one id and training a few must take no longer among a million ids."""
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    base = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10)])
    random, writes, steps = np.random.default_rng(0), {}, {}
    x, y = (random.standard_normal((BATCH, width), "float32") for width in (64, 10))
    for count in (1000, 2000 if effort.quick else 1_000_000):
        adapter = dk.Adapter(base, num_contexts=count)
        ids, numbers = random.choice(count, BATCH).astype("int32"), adapter.context_weights(0)

        def write(adapter: dk.Adapter = adapter, numbers: np.ndarray = numbers) -> None:
            adapter.set_context_weights(7, numbers)
            adapter.context_weights(7)  # waits for the device

        with adapter.subset(ids) as few:
            few.compile(keras.optimizers.Adam(), "mse")
        writes[f"{count:,} ids"] = Contender(write)
        steps[f"{count:,} ids"] = Contender(functools.partial(few.train_on_batch, [x, ids], y))
    yield from race("writing an id's numbers", writes, effort)
    yield from race("training step of a subset", steps, effort)


def _wrapping(size: Size) -> Iterator[Row]:
    """Time each job just once, since it takes seconds and nothing is compiled."""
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
        times.append(time.perf_counter() - start)
        extras = {"cpu_seconds": time.process_time() - cpu_start}
        yield Row.timed("wrapping DistilBERT", name, times[-1:], times[:1], extras=extras)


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

    def forward_pass(model: keras.Model, inputs: object) -> Contender:
        return replace(forward(model, inputs, xla=xla), weights=None)

    def step(model: keras.Model, ids: np.ndarray) -> Contender:
        timed = training_step(model, [([tokens, ids], targets)], keras.optimizers.Adam(), xla=xla)
        return replace(timed, weights=trainable_count(model))

    upper_half = functools.partial(dk.Adapter, base, layers=size.upper_half)
    contenders = {
        "base": forward_pass(base, tokens),
        "Adapter": forward_pass(adapter, [tokens, same]),
        "Adapter, upper half": forward_pass(upper_half(num_contexts=CONTEXTS), [tokens, same]),
    }
    yield from race(f"forward, {label}", contenders, slow)
    contenders = {
        "Adapter, 1 context": contenders["Adapter"],
        "Adapter, 32 contexts": forward_pass(adapter, [tokens, mixed]),
        "LoRA, gathered per row": forward_pass(encoder(size, LENGTH, CONTEXTS), [tokens, mixed]),
    }
    yield from race(f"a mixed batch, {label}", contenders, slow)
    contenders = {
        "LoRA": step(encoder(size, LENGTH, 1), same),
        "LoRA, upper half": step(encoder(size, LENGTH, 1, size.upper_half), same),
        "Adapter": step(dk.Adapter(base, num_contexts=4), tasks),
        "Adapter, upper half": step(upper_half(num_contexts=4), tasks),
    }
    yield from race(f"training step, {label}", contenders, slow)
    yield from _wrapping(TINY if effort.quick else DISTILBERT)
    yield from _many_ids(effort)
