import numpy as np
import pytest
from dynamic_kernels_experiments.common.reports.intervals import over_rows
from dynamic_kernels_experiments.comparison.verdict import Judge, Outcome
from scipy import stats

ROWS = np.arange(200)


def test_one_run_on_independent_rows_gives_the_t_interval():
    scores = np.random.default_rng(0).exponential(size=(1, 30))
    found = over_rows([scores], np.arange(30))
    expected = stats.ttest_1samp(scores[0], 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_models_that_differ_only_by_seed_give_welchs_interval():
    ours, theirs = np.array([1.0, 1.5, 3.0]), np.array([2.0, 2.1, 2.5, 4.0])
    gain = Judge("mae", ROWS).gain(ours[:, None] + ROWS, theirs[:, None] + ROWS)
    expected = stats.ttest_ind(theirs, ours, equal_var=False).confidence_interval()
    assert (gain.low, gain.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("sizes", "cluster_sd", "seed_sd"),
    [([1] * 100, 0, 0), ([1] * 100, 0, 0.15), ([20] * 5, 1, 0), ([5, 5, 10, 10, 20, 50], 1, 0.2)],
)
def test_intervals_cover_the_truth_19_times_in_20(sizes, cluster_sd, seed_sd):
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    covered = 0
    for _ in range(600):
        shared = rng.normal(0, cluster_sd, len(sizes))[clusters] + rng.normal(size=100)
        found = over_rows([shared + rng.normal(0, seed_sd, (3, 1))], clusters)
        covered += found.low < 0 < found.high
    assert 0.92 < covered / 600 < 0.985


@pytest.mark.parametrize("wins", range(9))
def test_a_few_more_right_answers_count_as_in_the_exact_sign_test(wins):
    gain = Judge("accuracy", ROWS).gain(100.0 * (ROWS[None] < wins), np.zeros((1, 200)))
    assert (gain.low > 0) == (2 * 0.5**wins < 0.05)


def test_a_perfect_score_is_not_certain():
    score = Judge("accuracy", ROWS).score(np.full((3, 200), 100.0))
    assert 98 < score.low < 99
    assert score.high == 100


def outcome(name, error, validation=None, shuffled=9.0):
    noise = np.random.default_rng(len(name)).normal(size=(2, 200))
    test = error + noise - noise.mean(axis=1, keepdims=True)
    return Outcome(name, validation or error, test, test - error + shuffled)


@pytest.mark.parametrize(
    ("others", "start"),
    [
        (
            [outcome("film", 4)],
            "Context helps: film, the best model with it, has an MAE 1.00 lower",
        ),
        ([outcome("film", 4.95)], "Context makes no clear difference"),
        ([outcome("film", 6)], "Context does not help here"),
        ([outcome("film", 4, shuffled=4)], "Context may not be what helps"),
        ([outcome("film", 4), outcome("boosting_x", 4)], "Context makes no clear difference"),
        # The model that is best on the test rows is not the one that validation picked.
        ([outcome("film", 3, validation=5), outcome("concat", 5, 4)], "Context makes no clear"),
        ([], "None: that takes"),
    ],
)
def test_the_verdict(others, start):
    assert Judge("mae", ROWS).on_context([outcome("x", 5), *others]).startswith(start)


def test_higher_accuracy_is_better_and_a_loss_is_printed():
    outcomes = [outcome("x", 70), outcome("additive", 80), outcome("boosting", 85)]
    judge = Judge("accuracy", ROWS)
    assert "boosting, the best model with it, is 15.0 points more" in judge.on_context(outcomes)
    assert judge.on_dynamic_kernels(outcomes).startswith(
        "Dynamic kernels lose: additive is 5.0 points less accurate (95% interval"
    )
