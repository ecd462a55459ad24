import numpy as np
import pytest
from dynamic_kernels_experiments.papers.uci import data as uci
from dynamic_kernels_experiments.papers.uci import experiment
from dynamic_kernels_experiments.papers.uci.experiment import Candidate, Protocol, Scores
from dynamic_kernels_experiments.papers.uci.settings import PAPER_GRID
from numpy.testing import assert_allclose
from sklearn.model_selection import StratifiedKFold

PAPER = Protocol(*PAPER_GRID, epochs=40, contextual_output=False)


@pytest.mark.parametrize(
    ("model", "count"),
    [("mlp", 1), ("pruned", 7), ("sigma_if", 21), ("cfa", 67), ("ocfa", 67), ("rdfa", 67)],
)
def test_the_grid_has_each_network_once(model, count):
    assert len(experiment.candidates(model, "signed", PAPER, inputs=13)) == count


def test_scaling_uses_the_training_rows_alone():
    x = np.array([[0, 10], [4, np.nan], [2, 30], [8, np.nan]])
    scaled = experiment.scale(x, np.array([True, True, True, False]))
    assert_allclose(scaled, [[-1, -1], [1, 0], [0, 1], [3, 0]])


@pytest.mark.slow
def test_a_test_fold_has_no_part_in_its_own_validation():
    data, candidate = uci.load("wine", None), Candidate("cfa", 5, 2, 0.6)
    _, rows = list(StratifiedKFold(4, shuffle=True, random_state=0).split(data.x, data.y))[2]
    x = data.x.copy()
    x[rows] = 3 * x[rows[::-1]]
    clean = experiment.score(data, candidate, 0, PAPER)
    spoiled = experiment.score(uci.Dataset(x, data.y, "spoiled"), candidate, 0, PAPER)
    assert (clean.validation == spoiled.validation).all(axis=1).tolist() == [0, 0, 1, 0]
    assert clean.test[2, 0] > 85 > spoiled.test[2, 0]
    assert (clean.validation[:, 0] > 85).all()


def test_validation_chooses_and_only_the_papers_measure_looks_at_the_test_folds(monkeypatch):
    # Accuracy, read and final on the test folds, then on validation.
    scores = {
        2: ([99, 0.1, 0.1], [80.0, 0.1, 0.1]),
        3: ([70, 0.3, 0.2], [89.5, 0.4, 0.4]),
        5: ([60, 0.5, 0.5], [90.0, 0.5, 0.5]),
    }

    def score(data, candidate, seed, protocol):
        return Scores(*(np.tile(row, (4, 1)) for row in scores[candidate.num_groups]))

    monkeypatch.setattr(experiment, "score", score)
    protocol = Protocol((0.6,), (2, 3, 5), (1,), 40, False)
    found = experiment.cross_validate(uci.load("wine", None), "cfa", "absolute", 0, protocol)
    assert [found[name] for name in ("accuracy", "read", "final")] == pytest.approx([70, 0.3, 0.2])
    assert (found["validation_accuracy"], found["best_accuracy"]) == (89.5, 99)
    assert found["chosen"].count("K=3 ") == 4
