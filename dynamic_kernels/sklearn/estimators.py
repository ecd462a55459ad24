"""The two estimators. They differ in their targets and their loss."""

import contextlib
import random
import threading
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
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
from .network import Sizes, members_network
from .preparation import Preparation
from .training import Rows, train

MAX_CLASSES = 1000
# With fewer different rows than this, none can be spared for validation.
_FEWEST_TO_SPLIT = 100
_MOST_VALIDATION_ROWS = 20_000
_CHUNK, _PADDING = 4096, 64
_seeding = threading.Lock()


class _Estimator(BaseEstimator):
    """Both estimators, but for what `_targets`, `_objective` and `_losses` say of the target."""

    def __init__(
        self,
        context: str | int | Sequence[str | int] | None = None,
        *,
        members: int = 4,
        units: int = 128,
        depth: int = 2,
        bins: int = 32,
        learning_rate: float = 0.025,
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
        whole = {f.name: checks.whole_number(f.name, getattr(self, f.name)) for f in fields(Sizes)}
        rate = checks.positive("learning_rate", self.learning_rate)
        epochs = checks.whole_number("max_epochs", self.max_epochs)
        generator = check_random_state(self.random_state)
        # If this fit fails, the last one's model must not meet this one's columns.
        self.__dict__.pop("model_", None)
        training, validation = self._rows(X, y, sample_weight, generator)
        training, loss, outputs, activation = self._objective(training)

        counts = [len(feature.categories) for feature in self._preparation.ids]
        steering = self._preparation.steering()
        with _seeded(generator.randint(2**31 - 1)):
            members = members_network(training.inputs[0], counts, steering, Sizes(**whole), outputs)
        mean = ops.mean(keras.layers.Activation(activation)(members.output), axis=1)
        model = keras.Model(members.input, mean, name="ensemble")

        def validate() -> float:
            losses = self._losses(_run(model, validation.inputs), validation.targets)
            return float(np.average(losses, weights=validation.weights))

        check = validate if len(validation) else None
        self.validation_losses_ = train(members, loss, training, check, rate, epochs, generator)
        if not np.isfinite(_run(model, training[:_PADDING].inputs)).all():
            raise ValueError(f"Training diverged. Lower `learning_rate`. Received: {rate}")
        self.model_ = model
        return self

    def _rows(
        self, X: Any, y: Any, sample_weight: ArrayLike | None, generator: np.random.RandomState
    ) -> tuple[Rows, Rows]:
        """Split the rows, and fit the preparation to those for training."""
        fraction = checks.dropout_rate("validation_fraction", self.validation_fraction)
        table = self._table(X, y=y, reset=True)
        context = self._context_columns(table)
        # scikit-learn would turn pandas' own integers and booleans into floats.
        y = column_or_1d(y.to_numpy() if hasattr(y, "to_numpy") else y, warn=True)
        check_consistent_length(table, y)
        if (gaps := pd.isna(y)).any():
            raise ValueError(f"Input y contains NaN. Received: {gaps.sum()} missing value(s)")
        weights = _weights(sample_weight, len(y))
        kept = np.flatnonzero(weights)
        table, targets, weights = table.iloc[kept], self._targets(y)[kept], weights[kept]

        hashes = pd.util.hash_pandas_object(table.astype(str), index=False).to_numpy()
        hashes = hashes ^ pd.util.hash_array(targets)
        _, order, copies = np.unique(hashes, return_index=True, return_inverse=True)
        if len(order) < _FEWEST_TO_SPLIT:
            weights, held_out = np.bincount(copies, weights), 0
        else:
            order = generator.permutation(len(table))
            weights = weights[order]
            held_out = min(int(fraction * len(order)), _MOST_VALIDATION_ROWS)
        table = table.iloc[order]
        self._preparation = Preparation(table.iloc[held_out:], context)
        rows = Rows(self._preparation.transform(table), targets[order], weights / weights.mean())
        return rows[held_out:], rows[:held_out]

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
        given: Any = [] if self.context is None else self.context
        named, width = hasattr(self, "feature_names_in_"), table.shape[1]
        known: dict[object, str] = {i: table.columns[i] for i in range(-width, width)}
        known |= {name: name for name in table if named}
        for column in (columns := [given] if np.isscalar(given) else list(given)):
            if column not in known or isinstance(column, bool | np.bool_):
                raise ValueError(
                    "`context` must list columns by position or, for a data frame, by name. The "
                    f"columns are {checks.listed(list(table), 30)}. Received: {column!r}"
                )
        return [known[column] for column in columns]

    def prepare(self, X: Any) -> list[np.ndarray]:
        """Return what `model_` takes for these rows: the scaled numbers, and the ids."""
        check_is_fitted(self, "model_")
        prepared = self._preparation
        table = self._table(X, reset=False)
        warn_of_blanks([*prepared.numbers, *prepared.ids], prepared.read(table), stacklevel=4)
        return prepared.transform(table)

    def _outputs(self, X: Any) -> np.ndarray:
        inputs = self.prepare(X)
        return _run(self.model_, inputs)


class DynamicRegressor(RegressorMixin, _Estimator):
    """Predicts a number from a raw table, some of whose columns are a context.

    It trains an ensemble of small networks that share their kernels. The context, and each
    member's own code, change those kernels.

    Args:
        context: The context's columns, by name or position. Integers in it are ids.
        members: The size of the ensemble. The time grows with it.
        units: The width of each hidden layer.
        depth: The number of hidden layers.
        bins: Into how many pieces each column of numbers is cut, to learn a curve for it.
        learning_rate: AdamW's, at the start. It falls along a cosine.
        max_epochs: The most epochs. Training stops after eight that gain nothing on validation.
        validation_fraction: The share of the rows held out for that, up to 20,000. With 0, or
            under 100 different rows, all rows train for all the epochs.
        random_state: It decides the split, the first weights and the order of the rows.

    Attributes:
        model_: The Keras model. It takes `prepare(X)`, and gives the prediction less
            `target_mean_`, over `target_scale_`.
        validation_losses_: The mean squared error after each epoch.
    """

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, dtype="float64", ensure_2d=False, input_name="y")

    def _objective(self, rows: Rows) -> tuple[Rows, Any, int, str | None]:
        self.target_mean_ = np.average(rows.targets, weights=rows.weights)
        centered = rows.targets - self.target_mean_
        self.target_scale_ = np.average(centered**2, weights=rows.weights) ** 0.5
        return replace(rows, targets=centered / (self.target_scale_ or 1)), "mse", 1, None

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
    """Predicts a class from a raw table. It takes the arguments of `DynamicRegressor`.

    Attributes:
        classes_: The classes, sorted, in the type that `y` had.
        model_: The Keras model. It takes `prepare(X)`, and gives the classes' probabilities.
        validation_losses_: The cross-entropy after each epoch.
    """

    def _targets(self, y: np.ndarray) -> np.ndarray:
        y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
        check_classification_targets(y)
        self.classes_, positions = np.unique(y, return_inverse=True)
        if len(self.classes_) > MAX_CLASSES:
            raise ValueError(
                f"`y` must have at most {MAX_CLASSES} classes. Received: {len(self.classes_)}"
            )
        return positions

    def _objective(self, rows: Rows) -> tuple[Rows, Any, int, str | None]:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return rows, loss, len(self.classes_), "softmax"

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
