"""scikit-learn estimators: from a data frame to a context-aware network."""

from .estimators import DynamicClassifier, DynamicRegressor

__all__ = ["DynamicClassifier", "DynamicRegressor"]
