"""scikit-learn's own checks. Of the back ends, only PyTorch fits so many models quickly."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dynamic_kernels.sklearn import DynamicClassifier, DynamicRegressor

SMALL = {
    "context": [0],
    "members": 2,
    "units": 16,
    "depth": 1,
    "bins": 2,
    "max_epochs": 1,
    "learning_rate": 0.05,
}


@pytest.mark.slow
@pytest.mark.backend("torch")
@pytest.mark.filterwarnings("ignore:You are using a softmax", "ignore:invalid value.*in cast")
@parametrize_with_checks([DynamicRegressor(**SMALL), DynamicClassifier(**SMALL)])
def test_scikit_learns_check(estimator, check):
    check(estimator)
