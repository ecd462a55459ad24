import itertools

import pandas as pd
import pytest
from dynamic_kernels_experiments.papers.uci import findings
from dynamic_kernels_experiments.papers.uci.settings import DATASETS

# Accuracy and activity in a world where all of the paper's claims are true.
AS_CLAIMED = {
    "mlp": (80, 1.0),
    "pruned": (75, 0.1),
    "sigma_if": (82, 0.7),
    "cfa": (83, 0.25),
    "ocfa": (84, 0.2),
    "prdfa": (85, 0.5),
    "rdfa": (81, 0.26),
}


def results(**changes):
    rows = []
    models = AS_CLAIMED | changes
    for dataset, model, seed in itertools.product(DATASETS, models, range(2)):
        accuracy, read = models[model]
        stop = None if model in ("mlp", "pruned") else "absolute"
        rows.append(
            {"dataset": dataset, "stop": stop, "model": model, "seed": seed}
            | dict.fromkeys(["accuracy", "best_accuracy", "validation_accuracy"], accuracy + seed)
            | dict.fromkeys(["read", "final", "validation_read"], read)
        )
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    ("changes", "failing"),
    [
        ({}, set()),
        ({"rdfa": (79, 0.26)}, {1}),
        ({"cfa": (81, 0.25)}, {2}),
        ({"rdfa": (81, 0.4)}, {3}),
        ({"ocfa": (84, 0.65)}, {4, 5}),
        ({"prdfa": (85, 0.21)}, {5}),
    ],
)
def test_each_claim_can_hold_or_fail(changes, failing):
    table = findings.claims_table(results(**changes))
    assert set(table.claim[table.verdict == "fails"]) == failing
    assert set(table.claim[table.verdict == "holds"]) == {1, 2, 3, 4, 5} - failing


def test_a_claim_without_its_runs_is_not_tested():
    table = findings.claims_table(results().query("dataset == 'sonar'"))
    assert set(table.claim[table.verdict == "not tested"]) == {1, 4, 5}


def test_pruning_is_compared_with_sigma_if():
    assert "75.5 reading 10%" in findings.pruning_sentence(results())
    assert "a difference of +7.0" in findings.pruning_sentence(results())
    assert findings.pruning_sentence(results().query("model != 'pruned'")) is None
