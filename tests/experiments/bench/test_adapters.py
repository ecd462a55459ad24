import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from dynamic_kernels_experiments.benchmarks.bench.adapters import accuracy, data
from dynamic_kernels_experiments.benchmarks.bench.adapters.encoder import (
    TINY,
    LowRank,
    checkpoint_of,
    encoder,
    loaded,
)
from dynamic_kernels_experiments.benchmarks.bench.settings import Options
from dynamic_kernels_experiments.benchmarks.bench.timing import Effort
from dynamic_kernels_experiments.common.errors import InputError
from safetensors.numpy import save_file

from ...dynamic_kernels.helpers import assert_close, normal, stirred


@pytest.mark.slow
def test_the_encoder_reads_a_checkpoint_as_keras_hub_does(tmp_path):
    keras_hub = pytest.importorskip("keras_hub")
    shapes = {name: value.shape for name, value in checkpoint_of(encoder(TINY, 5)).items()}
    shapes |= {"pooler.dense.weight": (16, 16), "pooler.dense.bias": (16,)}
    checkpoint = {name: 0.3 * normal(*shapes[name], seed=i) for i, name in enumerate(shapes)}
    old_names = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in checkpoint.items()
    }
    save_file(old_names, tmp_path / "model.safetensors")
    config = {"model_type": "bert", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 64}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    reference = keras_hub.models.Backbone.from_preset(str(tmp_path), max_sequence_length=32)

    tokens = np.array([[4, 9, 31, 0, 0]])
    x = {"token_ids": tokens, "segment_ids": 0 * tokens, "padding_mask": tokens > 0}
    expected = np.mean(reference.predict_on_batch(x)["sequence_output"][:, :3], axis=1)
    # KerasHub approximates the GELU.
    assert_close(loaded(encoder(TINY, 5), checkpoint)(tokens), expected, 1e-3)


def test_each_row_gets_its_own_lora():
    layer, x, ids = LowRank(3, "lora"), normal(2, 4, 6), np.array([2, 0])
    layer(x, ids)
    a, b = stirred(layer).get_weights()
    assert_close(layer(x, ids), np.array([x[0] @ a[2] @ b[2], x[1] @ a[0] @ b[0]]))


def test_the_published_files_give_each_sentence_once(shared_data):
    found = data.labelled(shared_data / "sentences")
    assert [len(sentences) for sentences in found] == [5381, 10_000, 3765, 6911]
    assert [len(set(sentences.values())) for sentences in found] == [6, 2, 2, 2]


def test_each_file_is_read_in_its_own_encoding(tmp_path):
    for source in data.TASKS.values():
        (tmp_path / source.name).write_bytes("1 café\n0\n".encode())
    assert data.labelled(tmp_path) == [{"cafÃ©": 1}] * 3 + [{"café": 1}]
    (tmp_path / "stsa.binary.train").write_bytes("1 café\n".encode("latin-1"))
    with pytest.raises(InputError, match="stsa.binary.train must be utf-8"):
        data.labelled(tmp_path)


def test_the_suite_looks_for_its_files_in_the_data_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "MINILM", TINY)
    with pytest.raises(InputError, match="lacks TREC.train.all, subj.all"):
        next(accuracy.suite(Effort(options=Options(data=tmp_path))))


def test_no_seed_trains_or_validates_on_a_test_sentence():
    rows = data.Sentences(np.arange(80), np.arange(80) % 4, np.zeros(80))
    first, second = (data.split(rows, (6, 3, 5), seed) for seed in (0, 1))
    assert first[2].x.tolist() == second[2].x.tolist()
    assert first[0].x.tolist() != second[0].x.tolist()
    for parts in (first, second):
        assert len({row for part in parts for row in part.x}) == 4 * 14
        assert [np.bincount(part.tasks).tolist() for part in parts] == [[6] * 4, [3] * 4, [5] * 4]


@pytest.mark.slow
def test_a_learner_starts_afresh_and_its_heads_keep_their_own_rate():
    x, tasks = normal(128, 4), np.arange(128) % 4
    rows = data.Sentences(x, tasks, (x[np.arange(128), tasks] > 0).astype(int))
    learner, logits = accuracy.Learner(lambda pair: pair[0], keras.Input((4,))), []
    for rate in (0.1, 0.01):
        learner.train(rows, rate, head_rate=0.1, epochs=5, seed=0)
        logits.append(learner.gain * learner.model.get_weights()[0])
        assert learner.accuracies(rows).min() > 80
    assert_close(*logits, 1e-2)


@pytest.mark.parametrize("peak", [0.25, 1, 8])
def test_the_search_for_a_rate_goes_on_until_it_has_passed_the_best(peak):
    tried = []

    def best_rate(accuracy_at):
        learner = SimpleNamespace(
            train=lambda rows, rate, *_: tried.append(rate),
            accuracies=lambda rows: np.array([accuracy_at(tried[-1])]),
            model=SimpleNamespace(trainable_weights=[]),
        )
        return accuracy._measured(learner, [[None] * 3], 1, None, 1).rate

    assert best_rate(lambda rate: -abs(np.log(rate / peak))) == peak
    assert {peak / 2, peak * 2} <= set(tried)
    with pytest.raises(RuntimeError, match="at the edge"):
        best_rate(lambda rate: rate)


@pytest.mark.slow
@pytest.mark.backend("torch")
def test_the_suite_counts_the_numbers_that_each_method_trains(monkeypatch, tmp_path):
    monkeypatch.setattr(accuracy, "HEAD_EPOCHS", 2)
    rows = {
        row.contender: row
        for row in accuracy.suite(Effort(quick=True, options=Options(out=tmp_path)))
    }
    # One block of width 16: LoRA has two pairs of rank 8, and the adapter six kernels of rank 16.
    # By default it also has the embeddings of words, places and two kinds of token.
    assert {name: row.weights for name, row in rows.items()} == {
        "a LoRA per task": 4 * 512,
        "Adapter": 4 * (96 + 16 + 16 + 2),
        "a LoRA per task, upper half": 4 * 512,
        "Adapter, upper half": 4 * 96,
        "one LoRA for all": 512,
        "heads alone": 0,
    }
    ours, theirs = (rows[name].extras for name in ("Adapter", "a LoRA per task"))
    assert ours["gap"] == pytest.approx(ours["accuracy"] - theirs["accuracy"])
