"""What many customers cost: writing one, training a few, and generating for a mixed batch."""

import functools
import importlib.util
import sys
from collections.abc import Iterator

import keras
import numpy as np

import dynamic_kernels as dk

from ..timing import Contender, Effort, Row, race

BATCH = 32
PROMPTS, PROMPT_LENGTH, LENGTH = 8, 16, 48
DISTILGPT2 = {"vocabulary_size": 50_257, "num_layers": 6, "num_heads": 12, "hidden_dim": 768}
TINY = {"vocabulary_size": 50, "num_layers": 1, "num_heads": 2, "hidden_dim": 16}


def many_ids(effort: Effort) -> Iterator[Row]:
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


def generation(effort: Effort) -> Iterator[Row]:
    if importlib.util.find_spec("keras_hub") is None:
        print("Generation is not timed: it needs keras-hub.", file=sys.stderr)
        return
    from keras_hub import models

    size, random = TINY if effort.quick else DISTILGPT2, np.random.default_rng(0)
    base = models.GPT2CausalLM(models.GPT2Backbone(**size, intermediate_dim=4 * size["hidden_dim"]))
    base.compile(sampler="greedy")
    adapter = dk.Adapter(base, num_contexts=1000)
    prompts = {
        "token_ids": random.integers(1, size["vocabulary_size"], (PROMPTS, LENGTH), "int32"),
        "padding_mask": np.tile(np.arange(LENGTH) < PROMPT_LENGTH, (PROMPTS, 1)),
    }
    contenders = {
        "base": Contender(lambda: base.generate(prompts, stop_token_ids=None)),
        "Adapter, new ids in each batch": Contender(
            lambda: adapter.generate(prompts, random.choice(1000, PROMPTS), stop_token_ids=None)
        ),
    }
    yield from race("greedy generation", contenders, effort.lighter(40))
