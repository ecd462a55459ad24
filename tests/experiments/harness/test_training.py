import keras
import numpy as np
import pytest
from dynamic_kernels_experiments.common.harness import models, training
from dynamic_kernels_experiments.common.harness.options import Schedule
from dynamic_kernels_experiments.common.harness.training import Trainer

import dynamic_kernels as dk

RNG = np.random.default_rng(0)
X, CONTEXT = RNG.normal(size=(48, 5)), RNG.normal(size=(48, 3))
Y = X[:, :1] * CONTEXT[:, :1]


def builder(name, **options):
    return lambda: models.build(name, 5, 3, models.Architecture([6], 1, **options))


@pytest.fixture(scope="module")
def static():
    return Trainer(builder("concat"), "mse")


@pytest.mark.slow
def test_a_run_does_not_depend_on_the_runs_before_it():
    trainer = Trainer(builder("additive", input_dropout=0.2), "mse", dk.SVDAdam)

    def outputs(seed, rate=0.02):
        trainer.fit([X, CONTEXT], Y, Schedule(3, 16, rate, "cosine"), seed)
        return trainer.predict([X, CONTEXT])

    first = outputs(seed=1)
    assert dk.orthogonality_error(trainer.model) < 1e-3
    assert not np.allclose(outputs(seed=2), first)
    outputs(seed=3, rate=1e30)
    np.testing.assert_array_equal(outputs(seed=1), first)


@pytest.mark.slow
def test_training_equals_keras_own_steps(static, monkeypatch):
    monkeypatch.setattr(training, "CHUNK_STEPS", 2)  # three steps: a full chunk and a partial one
    static.fit([X, CONTEXT], Y, Schedule(2, 20, 0.01), seed=4)

    keras.utils.set_random_seed(4)
    reference = builder("concat")()
    reference.compile(keras.optimizers.Adam(0.01), "mse")
    rng = np.random.default_rng(4)
    for _ in range(2):
        order = rng.permutation(48)
        for rows in (order[:20], order[20:40], [*order[40:], *order[:12]]):
            reference.train_on_batch([X[rows], CONTEXT[rows]], Y[rows])
    for ours, theirs in zip(static.model.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_schedules():
    halving = Schedule(50, 1, 16, "halving")
    assert [halving.rate(epoch) for epoch in (0, 9, 10, 49)] == [16, 16, 8, 1]
    cosine = Schedule(3, 1, 4, "cosine")
    assert [cosine.rate(epoch) for epoch in range(3)] == pytest.approx([2 + 3**0.5, 2, 2 - 3**0.5])


@pytest.mark.slow
def test_float16_trains_with_loss_scaling():
    keras.config.set_dtype_policy("mixed_float16")
    trainer = Trainer(builder("additive"), "mse", dk.SVDAdam)
    assert isinstance(trainer.model.optimizer, keras.optimizers.LossScaleOptimizer)
    outputs = []
    for rate in (0.05, 0.0, 0.05):
        trainer.fit([X, CONTEXT], Y, Schedule(30, 16, rate), seed=0)
        outputs.append(trainer.predict([X, CONTEXT]))
    assert np.square(outputs[0] - Y).mean() < np.square(outputs[1] - Y).mean() / 4
    np.testing.assert_array_equal(outputs[2], outputs[0])
