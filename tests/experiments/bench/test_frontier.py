import keras
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.benchmarks.bench import report
from dynamic_kernels_experiments.benchmarks.bench.contextual import (
    frontier,
    networks,
    task,
    training,
)
from dynamic_kernels_experiments.benchmarks.bench.contextual.networks import Network
from dynamic_kernels_experiments.benchmarks.bench.settings import Options


@pytest.mark.slow
@pytest.mark.parametrize("network", [Network("Dense", 32), Network("pruned", 32, 0.25)], ids=str)
def test_each_runtime_of_a_rival_computes_the_trained_network(network):
    data = task.generate(0, 512, 8)
    model = networks.train(network, data.train, epochs=1, rate=0.01, stretches=2)
    runtimes = networks.runtimes(network, model)
    assert set(runtimes) == ({"loops", "BLAS"} if network.kind == "Dense" else {"loops"})
    for predict in runtimes.values():
        np.testing.assert_allclose(
            predict(data.test.x), model.predict_on_batch(data.test.x), atol=1e-5
        )


@pytest.mark.slow
def test_the_rate_follows_validation_and_training_resumes(monkeypatch, tmp_path):
    calls = []

    def train(network, data, epochs, rate, stretches):
        calls.append(rate)
        return networks.build(network)

    def accuracy(scores, labels):
        np.testing.assert_array_equal(labels, recipe.task(1).validation.y)
        return -abs(calls[-1] - 0.04)

    monkeypatch.setattr(networks, "train", train)
    monkeypatch.setattr(training, "accuracy", accuracy)
    recipe = training.QUICK._replace(networks=(Network("Dense", 16),), tunes=True)
    first, again = (list(training.trained(recipe, Options(out=tmp_path))) for _ in range(2))
    assert calls == [0.02, 0.01, 0.04, 0.08]
    kernels = (keras.ops.convert_to_numpy(run[0].model.weights[0]) for run in (first, again))
    np.testing.assert_array_equal(*kernels)


@pytest.mark.parametrize(("accuracy", "ms"), [(50, 1), (70, 2), (80, 4), (99, 4)])
def test_the_time_at_equal_accuracy_ignores_rivals_that_others_beat(accuracy, ms):
    rivals = pd.DataFrame({"accuracy": [80.0, 60, 55, 79], "ms": [4, 1, 3, 9]})
    assert frontier.time_to_reach(accuracy, rivals) == pytest.approx(ms)


def test_a_rival_gets_its_quickest_runtime_and_seeds_are_paired(tmp_path):
    columns = ["network", "runtime", "seed", "rival", "accuracy", "ms"]
    records = [
        ("Dense 8", "loops", 1, True, 60.0, 9),
        ("Dense 8", "BLAS", 1, True, 60, 4),
        ("relu stop 16 at 25%", "loops", 1, False, 60, 2),
        ("Dense 8", "loops", 2, True, 70, 9),
        ("Dense 8", "BLAS", 2, True, 70, 8),
        ("relu stop 16 at 25%", "loops", 2, False, 70, 2),
    ]
    results = pd.DataFrame(records, columns=columns).assign(read=1, training_seconds=1)
    rival, ours = rows = list(frontier.summarize("frontier, batch 1", results))
    assert (rival.contender, rival.ms) == ("Dense 8 (BLAS)", 6)
    assert (ours.extras["against_rivals_low"], ours.extras["against_rivals_high"]) == pytest.approx(
        (0.25, 0.5)
    )
    table = pd.DataFrame(
        {"case": row.case, "model": row.contender, "ms": row.ms, **row.extras} for row in rows
    )
    curves = report._frontier_plot(table).axes[0].get_legend_handles_labels()[1]
    assert curves == ["Dense", "relu stop"]
