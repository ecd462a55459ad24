"""Tiny KerasHub models with random weights, so that nothing is downloaded."""

import keras
import numpy as np
import pytest

import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close, stirred
from .helpers import IDS, assert_merges, steered

keras_hub = pytest.importorskip("keras_hub")
models = keras_hub.models

SIZE = {"vocabulary_size": 12, "num_layers": 1, "hidden_dim": 8, "intermediate_dim": 16}
TOKENS = np.array([[1, 2, 3, 4, 5], [5, 6, 7, 0, 0], [7, 3, 0, 0, 0], [8, 1, 2, 9, 0]], "int32")
X = {"token_ids": TOKENS, "padding_mask": (TOKENS > 0).astype("int32")}
BACKBONES = {
    "DistilBERT": lambda: models.DistilBertBackbone(num_heads=2, **SIZE),
    "Gemma": lambda: models.GemmaBackbone(
        num_query_heads=2, num_key_value_heads=1, head_dim=4, **SIZE
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_trains_saves_and_merges(name, tmp_path):
    base = stirred(BACKBONES[name]())
    adapter = dk.Adapter(base, rank=4, num_contexts=3, dynamic_bias=True)
    assert_close(adapter([X, IDS]), base(X), 0)
    inputs = [base.input, keras.Input((), dtype="int32", name="customer")]
    model = keras.Model(inputs, keras.layers.Dense(1)(adapter(inputs)[:, 0]))
    model.compile(keras.optimizers.Adam(0.03), "mse")
    dk.attach(model)
    losses = model.fit([X, IDS], np.arange(4.0), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert_merges(adapter, X)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == 3
    assert_close(loaded([X, IDS]), model([X, IDS]))
    assert_close(dk.specialize(loaded, 2)(X), model([X, np.full(4, 2)]), 1e-4)


def test_a_backbone_with_its_own_lora_merges():
    base = BACKBONES["DistilBERT"]()
    base.enable_lora(2)
    assert_merges(steered(dk.Adapter(stirred(base), num_contexts=3), 5), X)


WORDS = ["!", "<|endoftext|>", *"abcdefghi", "ab"]


def gpt2():
    tokenizer = models.GPT2Tokenizer({word: i for i, word in enumerate(WORDS)}, ["a b"])
    preprocessor = models.GPT2CausalLMPreprocessor(tokenizer, sequence_length=6)
    return models.GPT2CausalLM(stirred(models.GPT2Backbone(num_heads=2, **SIZE)), preprocessor)


@pytest.mark.slow
def test_text_is_generated_as_the_adapter_predicts_it():
    base = gpt2()
    base.compile(sampler="greedy")
    adapter = steered(dk.Adapter(base, num_contexts=3), 2)

    def continued(context):
        tokens = [1, 4]
        while len(tokens) < 6:
            x = {"token_ids": np.array([tokens]), "padding_mask": np.ones((1, len(tokens)))}
            tokens.append(int(keras.ops.argmax(adapter([x, np.array([context])])[0, -1])))
        return "".join(WORDS[token] for token in tokens if token > 1)

    merged = adapter.merged(1)
    assert type(merged) is models.GPT2CausalLM
    assert merged.generate("c", stop_token_ids=None) == continued(1) != continued(-1)
    texts = adapter.generate(["c"] * 3, [1, -1, 2], stop_token_ids=None)
    assert texts == [continued(context) for context in (1, -1, 2)]
    assert adapter.generate("c", 1, stop_token_ids=None) == continued(1)
    assert base.generate("c", stop_token_ids=None) == continued(-1)
    for ids in ([0, 1], [0, 1, 2, 0]):
        with pytest.raises(ValueError, match="one row per prompt"):
            adapter.generate(["c"] * 3, ids, stop_token_ids=None)


SAMPLERS = {
    "greedy": lambda: keras_hub.samplers.GreedySampler(),
    "sampling": lambda: keras_hub.samplers.TopKSampler(4, seed=1),
    "beams": lambda: keras_hub.samplers.BeamSampler(2),
}


@pytest.mark.slow
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_generated_row_is_its_merged_models_and_new_ids_compile_nothing(sampler, monkeypatch):
    if sampler == "sampling" and keras.backend.backend() == "jax":
        pytest.skip("this KerasHub cannot sample on this JAX, with or without an adapter")
    base = models.GemmaCausalLM(stirred(BACKBONES["Gemma"]()))
    adapter, traces = steered(dk.Adapter(base, num_contexts=3), 2), []
    prompts = {"token_ids": TOKENS, "padding_mask": np.tile(np.arange(5) < 2, (4, 1))}

    def generated(model, *ids):
        return model.generate(prompts, *ids, stop_token_ids=None)["token_ids"]

    base.compile(sampler=SAMPLERS[sampler]())
    mixed = generated(adapter, IDS)
    step = type(base).generate_step
    with monkeypatch.context() as patch:
        patch.setattr(type(base), "generate_step", lambda *a: traces.append(1) or step(*a))
        assert (generated(adapter, IDS[::-1] - 1) != mixed).any()
    assert not traces or keras.backend.backend() == "torch"
    for context in (0, 2):
        merged = adapter.merged(context)
        merged.compile(sampler=SAMPLERS[sampler]())
        assert (generated(merged)[context == IDS] == mixed[context == IDS]).all()
