"""The two estimators. They differ in their targets and their loss."""

import functools
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .._utils import checks
from . import frames
from .calibration import Target
from .features import fit_features, network_inputs, warn_of_blanks
from .network import Sizes, members_network
from .training import Rows, Trainer, outputs_of

MAX_CLASSES = 1000
# A table is small if it has fewer rows than this, or under a tenth as many outside its commonest
# class. One validation set would then be too noisy, so it is cross-validated.
_SMALL, _FOLDS = 2000, 5
_MOST_VALIDATION_ROWS = 20_000
_ROWS_PER_BIN = 50
# With fewer rows than this, integer weights are applied by repeating rows, which is exact.
_TINY = 30


class _Estimator(BaseEstimator):
    """What the two estimators share. Each defines `_targets` and `_objective`."""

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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Prepare the columns, and train until the validation loss stops falling.

        Args:
            X: A data frame or a 2D array.
            y: The target, with no missing values.
            sample_weight: How much each row counts. A row of weight 0 is left out.
        """
        # If this fit fails, the previous model must not be used with the new columns.
        self.__dict__.pop("model_", None)
        whole = {f.name: checks.whole_number(f.name, getattr(self, f.name)) for f in fields(Sizes)}
        rate = checks.positive("learning_rate", self.learning_rate)
        epochs = checks.whole_number("max_epochs", self.max_epochs)
        fraction = checks.fraction("validation_fraction", self.validation_fraction)
        generator = check_random_state(self.random_state)
        table = self._table(X, y=y, reset=True)
        context = self._context_columns(table)
        kinds = {str(name): frames.kind_of(cells) for name, cells in table.items()}
        table, targets, weights = self._shuffled(
            frames.read(table, kinds), y, sample_weight, generator
        )
        target, targets = self._objective(targets, weights)

        numeric, effective_rows = targets, len(targets)
        if target.shares is not None:
            numeric = targets == target.shares.argmax()
            effective_rows = min(effective_rows, 10 * int(np.sum(~numeric)))
        held_out = _held_out(targets, effective_rows, fraction)
        seen = np.setdiff1d(np.arange(len(table)), held_out[0] if len(held_out) == 1 else [])
        self._features = fit_features(table.iloc[seen], kinds, numeric[seen], context)
        self._kinds = {feature.column: kinds[feature.column] for feature in self._features}
        rows = Rows(network_inputs(self._features, table), targets, weights)

        whole["bins"] = min(whole["bins"], max(effective_rows // _ROWS_PER_BIN, 1))
        sizes = Sizes(**whole)
        build = functools.partial(
            members_network, self._features, context, rows.inputs[0][seen], sizes, target.resting
        )
        trainer = Trainer(build, target, rows, held_out, rate, epochs)
        model, losses = trainer.fit(generator.randint(2**31 - 1))
        if not np.isfinite(outputs_of(model, rows[:64].inputs)).all():
            raise ValueError(f"Training diverged. Lower `learning_rate`. Received: {rate}")
        self.validation_losses_ = [loss * getattr(self, "target_scale_", 1) ** 2 for loss in losses]
        self.model_ = model
        return self

    def _shuffled(
        self, table: pd.DataFrame, y: Any, given: ArrayLike | None, generator: np.random.RandomState
    ) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """Shuffle the rows whose weight is above 0. Return them, their targets and weights."""
        # scikit-learn would turn pandas' own integers and booleans into floats.
        y = column_or_1d(y.to_numpy() if hasattr(y, "to_numpy") else y, warn=True)
        check_consistent_length(table, y)
        if (gaps := pd.isna(y)).any():
            raise ValueError(f"Input y contains NaN. Received: {gaps.sum()} missing value(s)")
        targets, weights = self._targets(y), _weights(given, len(y))
        kept = np.flatnonzero(weights)
        if len(kept) < _TINY and np.ptp(weights) and np.isin(weights, range(_TINY)).all():
            kept, weights = np.repeat(kept, weights[kept].astype(int)), np.ones(len(y))
        if len(kept) < _SMALL:
            hashes = pd.util.hash_pandas_object(table.astype(str), index=False).to_numpy()
            kept = kept[np.lexsort([targets[kept], hashes[kept]])]
        kept = generator.permutation(kept)
        table = table.iloc[kept].reset_index(drop=True)
        return table, targets[kept], weights[kept] / weights[kept].mean()

    def _table(self, X: Any, reset: bool, **y: Any) -> pd.DataFrame:
        """Return X as a data frame with text column names, and rows numbered from 0."""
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
        check_is_fitted(self)
        table = frames.read(self._table(X, reset=False), self._kinds)
        warn_of_blanks(self._features, table, stacklevel=4)
        return network_inputs(self._features, table)

    def _outputs(self, X: Any) -> np.ndarray:
        """The model's outputs in float64, which a target such as a time stamp needs."""
        inputs = self.prepare(X)
        return outputs_of(self.model_, inputs).astype("float64")


class DynamicRegressor(RegressorMixin, _Estimator):
    """Predicts a number from a raw table, some of whose columns are a context.

    It trains an ensemble of small networks that share their kernels, as TabM does (Gorishniy et al.
    2025). The context, and each member's own code, steer a `FiLM` layer and then residual
    `DynamicDense` layers.

    A table is small if it has under 2,000 rows, or up to 20,000 of which under 200 are outside the
    commonest class. Five folds then choose the epoch and calibrate the outputs, and all rows train.

    Args:
        context: The context's columns, by name or position. Integers that recur in it are ids.
        members: The size of the ensemble. The time grows with it.
        units: The width of each hidden layer.
        depth: The number of hidden layers.
        bins: Into how many pieces each column of numbers is cut, to learn a curve for it. A
            small table gets fewer.
        learning_rate: AdamW's initial learning rate. It falls along a cosine.
        max_epochs: The most epochs. Training stops after eight that gain nothing on validation.
        validation_fraction: The share of the rows held out for that, up to 20,000. In a small
            table every row validates in turn. With 0, all rows train for all the epochs, and
            nothing is calibrated.
        random_state: The seed for the split, the initial weights and the order of the rows.

    Attributes:
        model_: The Keras model. It takes `prepare(X)`, and gives the prediction less
            `target_mean_`, over `target_scale_`.
        validation_losses_: The mean squared error after each epoch.
    """

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, dtype="float64", ensure_2d=False, input_name="y")

    def _objective(self, y: np.ndarray, weights: np.ndarray) -> tuple[Target, np.ndarray]:
        self.target_mean_ = np.average(y, weights=weights)
        self.target_scale_ = np.average((y - self.target_mean_) ** 2, weights=weights) ** 0.5
        return Target(), (y - self.target_mean_) / (self.target_scale_ or 1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the members' mean prediction, in the target's units."""
        return self._outputs(X)[:, 0] * self.target_scale_ + self.target_mean_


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

    def _objective(self, y: np.ndarray, weights: np.ndarray) -> tuple[Target, np.ndarray]:
        return Target.of_classes(y, weights, len(self.classes_)), y

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, in the order of `classes_`."""
        outputs = self._outputs(X)
        return outputs / outputs.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class, as it was given in `y`."""
        outputs = self._outputs(X)
        return self.classes_[outputs.argmax(axis=1)]


def _weights(given: ArrayLike | None, rows: int) -> np.ndarray:
    weights = np.asarray(1 if given is None else given, "float64")
    weights = weights if weights.ndim else np.full(rows, weights)
    if weights.shape != (rows,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(
            f"`sample_weight` must be {rows} finite numbers, none negative. Received: {weights}"
        )
    if not weights.any():
        raise ValueError("`sample_weight` must have a weight above zero. Received: all zero")
    return weights


def _held_out(targets: np.ndarray, effective_rows: int, fraction: float) -> list[np.ndarray]:
    """The places of the validation rows, spread evenly over the targets."""
    order, count = np.argsort(targets, kind="stable"), len(targets)
    if not fraction or count < _FOLDS:
        return []
    if effective_rows < _SMALL and count <= _MOST_VALIDATION_ROWS:
        return [order[fold::_FOLDS] for fold in range(_FOLDS)]
    wanted = min(math.ceil(fraction * count), _MOST_VALIDATION_ROWS, count - 1)
    return [order[((np.arange(wanted) + 0.5) * count / wanted).astype(int)]]
