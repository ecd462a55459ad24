"""The outside baseline: scikit-learn's gradient boosting, with or without the context."""

import time

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.preprocessing import TargetEncoder
from threadpoolctl import threadpool_limits

from .data import Problem

MAX_TREES = 1_000
PATIENCE = 20
# scikit-learn's trees split on at most this many categories; wider columns are target-encoded.
MAX_NATIVE_CATEGORIES = 255


class Boosting:
    """Sees the networks' features unscaled, and stops on the same validation rows."""

    def __init__(self, problem: Problem, with_context: bool) -> None:
        self.problem = problem
        fitted = problem.preprocessing
        self.features = [*fitted.x, *(fitted.context if with_context else [])]
        table = fitted.labelled(problem.table)
        self.values = np.column_stack([feature.values(table) for feature in self.features])

    def fit(self, seed: int) -> dict[str, float]:
        start = time.perf_counter()
        y, split = self.problem.y, self.problem.split
        train, validation = split.train, split.validation
        classifies = self.problem.metric == "accuracy"
        if classifies:
            validation = validation[y[validation] >= 0]
        counts = np.array([len(feature.categories) for feature in self.features])
        wide = counts > MAX_NATIVE_CATEGORIES
        np.random.seed(seed)  # the encoder's folds
        self.encoder = make_column_transformer(
            ("passthrough", ~wide),
            (TargetEncoder(target_type="auto" if classifies else "continuous"), wide),
        )
        inputs = self.encoder.fit_transform(self.values[train], y[train])
        kind = HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor
        self.model = kind(
            loss="log_loss" if classifies else "absolute_error",
            max_iter=MAX_TREES,
            min_samples_leaf=min(20, max(len(train) // 20, 2)),
            categorical_features=np.isin(range(inputs.shape[1]), np.flatnonzero(counts[~wide])),
            early_stopping=True,
            n_iter_no_change=PATIENCE,
            tol=0,
            random_state=seed,
        )
        held_out = self.encoder.transform(self.values[validation])
        # OpenMP's threads wait for each other at every node. On a busy machine that made a fit
        # of one second take minutes.
        with threadpool_limits(1, "openmp"):
            self.model.fit(inputs, y[train], X_val=held_out, y_val=y[validation])
        return {"trees": self.model.n_iter_, "seconds": round(time.perf_counter() - start, 2)}

    def predict(self, rows: np.ndarray, context_rows: np.ndarray) -> np.ndarray:
        own = len(self.problem.preprocessing.x)
        values = np.hstack([self.values[rows, :own], self.values[context_rows, own:]])
        with threadpool_limits(1, "openmp"):
            return self.model.predict(self.encoder.transform(values))
