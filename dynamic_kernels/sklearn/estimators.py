"""The two estimators. They differ in their targets and their loss."""

import contextlib
import random
import threading
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .._utils import checks
from .features import warn_of_blanks
from .network import Shape, members_network
from .preparation import Preparation
from .training import Rows, train

MAX_CLASSES = 1000
# With fewer different rows than this, none can be spared for validation.
_FEWEST_TO_SPLIT = 100
_MOST_VALIDATION_ROWS = 20_000
_CHUNK, _PADDING = 4096, 64
_seeding = threading.Lock()


class _Estimator(BaseEstimator):
    def __init__(
        self,
        context: str | int | Sequence[str | int] | None = None,
        *,
        members: int = 8,
        units: int = 128,
        depth: int = 2,
        bins: int = 16,
        learning_rate: float = 0.005,
        max_epochs: int = 30,
        validation_fraction: float = 0.1,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.context = context
        self.members = members
        self.units = units
        self.depth = depth
        self.bins = bins
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Prepare the columns, and train until the validation loss stops falling.

        Args:
            X: A data frame or a 2D array.
            y: The target, with no missing values.
            sample_weight: How much each row counts. A row of weight 0 is left out.
        """
        sizes = {
            n: checks.whole_number(n, getattr(self, n))
            for n in ("members", "units", "depth", "bins")
        }
        rate = checks.positive("learning_rate", self.learning_rate)
        epochs = checks.whole_number("max_epochs", self.max_epochs)
        fraction = checks.dropout_rate("validation_fraction", self.validation_fraction)
        table = self._table(X, y=y, reset=True)
        context = self._context_columns(table)
        y = column_or_1d(y, warn=True)
        check_consistent_length(table, y)
        if (gaps := pd.isna(y)).any():
            raise ValueError(f"Input y contains NaN. Received: {gaps.sum()} missing value(s)")
        weights = _weights(sample_weight, len(y))
        table, targets, weights = (
            table[weights > 0],
            self._targets(y)[weights > 0],
            weights[weights > 0],
        )

        generator, held_out = check_random_state(self.random_state), 0
        rows = pd.util.hash_pandas_object(table.astype(str).assign(**{"": targets}), index=False)
        _, first, copies = np.unique(rows, return_index=True, return_inverse=True)
        if len(first) < _FEWEST_TO_SPLIT:
            order, weights = first, np.bincount(copies, weights)
        else:
            order = generator.permutation(len(table))
            weights, held_out = (
                weights[order],
                min(round(fraction * len(order)), _MOST_VALIDATION_ROWS),
            )
        table, targets = table.iloc[order], targets[order]
        self.preparation_ = Preparation(table.iloc[held_out:], context)
        everything = Rows(self.preparation_.transform(table), targets, weights / weights.mean())
        validation, training = (
            everything[np.arange(held_out)],
            everything[np.arange(held_out, len(table))],
        )

        counts = [len(feature.categories) for feature in self.preparation_.ids]
        with _seeded(generator.randint(2**31 - 1)):
            shape = Shape(**sizes, outputs=len(getattr(self, "classes_", [None])))
            members = members_network(training.inputs, counts, self.preparation_.steering(), shape)
        outputs, training, loss = self._ends(members.output, training)
        model = keras.Model(members.input, ops.mean(outputs, axis=1), name="ensemble")

        def validate() -> float:
            losses = self._losses(_run(model, validation.inputs), validation.targets)
            return float(np.average(losses, weights=validation.weights))

        self.validation_losses_ = train(
            members, loss, training, validate if held_out else None, rate, epochs, generator
        )
        if not np.isfinite(
            _run(model, training[np.arange(min(len(training), _PADDING))].inputs)
        ).all():
            raise ValueError(f"Training diverged. Lower `learning_rate`. Received: {rate}")
        self.model_ = model
        return self

    def _table(self, X: Any, reset: bool, **y: Any) -> pd.DataFrame:
        """With a name for every column, and rows that are numbered from 0."""
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if not isinstance(X, pd.DataFrame):
            # NumPy would turn a list's numbers to text if it has any text.
            given = np.array(X, object) if isinstance(X, list) else X
            X = check_array(given, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True, **y)
        table = pd.DataFrame(X).infer_objects().reset_index(drop=True)
        if table.empty:
            raise ValueError(f"`X` must have rows and columns. Received: shape {table.shape}")
        names = getattr(self, "feature_names_in_", range(table.shape[1]))
        if len(set(names)) < len(names):
            raise ValueError(f"Each column must have a name of its own. Received: {list(names)}")
        return table.set_axis(list(map(str, names)), axis=1)

    def _context_columns(self, table: pd.DataFrame) -> list[str]:
        given = self.context
        names = []
        for column in [] if given is None else [given] if np.isscalar(given) else list(given):
            position = isinstance(column, Integral) and not isinstance(column, bool)
            if position and -table.shape[1] <= int(column) < table.shape[1]:
                column = table.columns[column]
            elif not hasattr(self, "feature_names_in_") or column not in table:
                raise ValueError(
                    "`context` must list columns by position or, for a data frame, by name. The "
                    f"columns are {checks.listed(list(table), 30)}. Received: {column!r}"
                )
            names.append(column)
        return names

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        table = self._table(X, reset=False)
        prepared = self.preparation_
        warn_of_blanks([*prepared.numbers, *prepared.ids], prepared.read(table), stacklevel=4)
        return _run(self.model_, prepared.transform(table))


class DynamicRegressor(RegressorMixin, _Estimator):
    """DOC"""

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, dtype="float64", ensure_2d=False, input_name="y")

    def _ends(self, outputs: keras.KerasTensor, rows: Rows) -> tuple[keras.KerasTensor, Rows, Any]:
        self.target_mean_ = np.average(rows.targets, weights=rows.weights)
        spread = np.average((rows.targets - self.target_mean_) ** 2, weights=rows.weights) ** 0.5
        self.target_scale_ = spread
        scaled = (rows.targets - self.target_mean_) / (spread or 1)
        return outputs, Rows(rows.inputs, scaled.astype("float32"), rows.weights), "mse"

    def _in_units(self, outputs: np.ndarray) -> np.ndarray:
        """In float64, which a target such as a time stamp needs."""
        return outputs[:, 0] * self.target_scale_ + self.target_mean_

    def _losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (self._in_units(outputs) - targets) ** 2

    def predict(self, X: Any) -> np.ndarray:
        """Return the members' mean prediction, in the target's units."""
        outputs = self._outputs(X)
        return self._in_units(outputs)


class DynamicClassifier(ClassifierMixin, _Estimator):
    """DOC"""

    def _targets(self, y: np.ndarray) -> np.ndarray:
        y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
        check_classification_targets(y)
        self.classes_, positions = np.unique(y, return_inverse=True)
        if len(self.classes_) > MAX_CLASSES:
            raise ValueError(
                f"`y` must have at most {MAX_CLASSES} classes. Received: {len(self.classes_)}"
            )
        return positions

    def _ends(self, outputs: keras.KerasTensor, rows: Rows) -> tuple[keras.KerasTensor, Rows, Any]:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return ops.softmax(outputs), rows, loss

    def _losses(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(outputs[np.arange(len(targets)), targets], 1e-12))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, in the order of `classes_`."""
        outputs = self._outputs(X)
        return outputs / outputs.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class, as it was given in `y`."""
        outputs = self._outputs(X)
        return self.classes_[outputs.argmax(axis=1)]


def _weights(given: ArrayLike | None, rows: int) -> np.ndarray:
    weights = np.ones(rows) if given is None else np.asarray(given, "float64")
    if weights.shape != (rows,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(
            f"`sample_weight` must be {rows} finite numbers, none negative. Received: {weights}"
        )
    if not weights.any():
        raise ValueError("`sample_weight` must have a weight above zero. Received: all zero")
    return weights


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """New layers draw their seeds from Python's generator, which is left as it was."""
    with _seeding:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def _run(model: keras.Model, inputs: list[np.ndarray]) -> np.ndarray:
    """Padded, since a few rows alone would take another route and be rounded differently."""
    outputs = []
    for start in range(0, len(inputs[0]), _CHUNK):
        chunk = [side[start : start + _CHUNK] for side in inputs]
        padded = [np.pad(side, ((0, -len(side) % _PADDING), (0, 0))) for side in chunk]
        outputs.append(ops.convert_to_numpy(model(padded, training=False))[: len(chunk[0])])
    return np.concatenate(outputs, dtype="float64")
