"""The paper's network as a scikit-learn estimator."""

import functools
import math
from numbers import Real
from typing import TYPE_CHECKING, Self

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from . import checks
from .activations import bipolar_sigmoid
from .annotations import Stop
from .attention import Attention, SigmaIf, resolve
from .layers.dense import ContextualDense

if TYPE_CHECKING:
    from .compiled.network import OnlineLayer

# The default takes the first of these that raises the training error by at most 0.05.
_GROUPS_TO_TRY, _TOLERATED_ERROR = (7, 3), 0.05
# A loss above this share of a constant prediction's means that the network learned nothing.
_STUCK = 0.95
_LAYER_NAMES = pd.Index(["hidden", "output"], name="layer")
_COUNTS = pd.Index(["read", "final"])


def _is_clean_array(x: object) -> bool:
    """Whether `x` can skip scikit-learn's checks, which take longer than a small prediction."""
    if type(x) is not np.ndarray:
        return False
    return bool(x.dtype == np.float32 and x.ndim == 2 and x.size and np.isfinite(x).all())


class ContextualMLPClassifier(ClassifierMixin, BaseEstimator):
    """One hidden layer of contextual neurons, trained by online generalized backpropagation.

    Every neuron has the bipolar sigmoid, tanh(x / 2). There is an output per class, trained
    towards ±1 by squared error. Scale the inputs to about [-1, 1]. Needs the `fast` extra.

    `fit` takes `X` of shape (samples, features) and a label per sample. `ContextualDense` gives
    the formula of a neuron.

    Args:
        hidden_units: The number of hidden neurons.
        attention: Which groups each step uses: `"sigma_if"`, `"cfa"`, `"ocfa"`, `"prdfa"`,
            `"rdfa"` or an `AttentionFunction`.
        num_groups: The groups of inputs per neuron, at most 32. With 1 the network is ordinary.
            By default 7, but 3 or 1 where more would cost five points of training accuracy: a
            neuron that stops after one input cannot learn a rule that needs two.
        window: The groups per step. `"sigma_if"` ignores it.
        threshold: The sum φ at which a neuron stops. A lower one reads less.
        stop: `"absolute"` compares |φ| with the threshold, and `"signed"` φ itself.
        contextual_output: Whether the output neurons are contextual too.
        use_bias: Whether the neurons have a bias. The paper's have none.
        learning_rate: The constant step size.
        max_iter: The largest number of epochs.
        regroup_every: Epochs between regroups, but at most half of `max_iter`. The network is an
            ordinary one until the first, and for ever with `None`.
        tol: Training ends once the best loss has fallen by less than this in `n_iter_no_change`
            epochs, checked at least every 25. With `None` it runs for `max_iter` epochs.
        n_iter_no_change: See `tol`.
        shuffle: Whether each epoch visits the rows in a new random order.
        random_state: Seeds the weights, the order of the rows and the random orders of groups.
            At prediction `"rdfa"` draws a row's orders from this and the row's values.

    Attributes:
        classes_: The class labels.
        num_groups_: The number of groups that was used.
        coefs_: The hidden and the output layer's weights, each of shape (inputs, units).
        intercepts_: Their biases, which are 0 without `use_bias`.
        loss_curve_: Each epoch's mean of half the squared error.
        n_iter_: The number of epochs that were run.

    Example:
        ```python
        from sklearn.datasets import load_wine
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import MinMaxScaler

        import contextual_neurons as cn

        model = make_pipeline(MinMaxScaler((-1, 1)), cn.ContextualMLPClassifier(attention="cfa"))
        model.fit(*load_wine(return_X_y=True))
        ```
    """

    def __init__(
        self,
        hidden_units: int = 10,
        *,
        attention: Attention = "sigma_if",
        num_groups: int | None = None,
        window: int = 1,
        threshold: float = 0.6,
        stop: Stop = "absolute",
        contextual_output: bool = False,
        use_bias: bool = True,
        learning_rate: float = 0.05,
        max_iter: int = 500,
        regroup_every: int | None = 25,
        tol: float | None = 1e-3,
        n_iter_no_change: int = 50,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_units = hidden_units
        self.attention = attention
        self.num_groups = num_groups
        self.window = window
        self.threshold = threshold
        self.stop = stop
        self.contextual_output = contextual_output
        self.use_bias = use_bias
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.regroup_every = regroup_every
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.shuffle = shuffle
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Trains a new network on rows `X` with labels `y`."""
        self.__dict__.pop("classes_", None)
        checks.require_extra("numba", "fast", "ContextualMLPClassifier")
        from .compiled import network

        function = resolve(self.attention, self.window)
        stop, threshold = checks.stop_rule(self.stop, self.threshold)
        if stop == "relu":
            raise ValueError("stop='relu' needs relu neurons, and this network has sigmoids.")
        self._check_schedule()
        clean = _is_clean_array(X) and isinstance(y, np.ndarray) and y.dtype.kind == "i"
        clean = clean and np.shape(y) == np.shape(X)[:1]
        x, y = validate_data(self, X, y, skip_check_array=clean, dtype=np.float32)
        if not clean:
            check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("The classifier needs at least two classes, but y has one class.")

        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        schedule = network.Schedule(
            epochs=self.max_iter,
            regroup_every=self.regroup_every,
            rate=float(self.learning_rate),
            shuffle=bool(self.shuffle),
            tol=self.tol,
            patience=self.n_iter_no_change,
        )
        x = np.require(x, requirements=["C", "W"])

        def attempt(groups: int, gain: float) -> tuple[list["OnlineLayer"], np.ndarray]:
            rng, units = np.random.default_rng(seed), self.hidden_units
            contextual = function, groups, threshold, stop
            start = bool(self.use_bias), rng, gain
            last = contextual if self.contextual_output else (SigmaIf(), 1, threshold, stop)
            layers = [
                network.new_layer((x.shape[1], units), *contextual, *start),
                network.new_layer((units, len(classes)), *last, *start),
            ]
            return layers, network.train(layers, x, labels, schedule, rng)

        @functools.cache
        def trained(groups: int) -> tuple[list["OnlineLayer"], np.ndarray]:
            """Retries with larger initial weights if the network only learns the class priors."""
            shares, first = np.bincount(labels) / len(labels), attempt(groups, 1)
            if not self.use_bias or first[1][-1] < _STUCK * 2 * shares @ (1 - shares):
                return first
            return min(first, attempt(groups, 2), attempt(groups, 4), key=lambda a: a[1][-1])

        def error(groups: int) -> float:
            """Returns the balanced error rate, so that a rare class counts."""
            wrong = network.evaluate(trained(groups)[0], x, seed)[0].argmax(axis=1) != labels
            return float(np.mean(np.bincount(labels, wrong) / np.bincount(labels)))

        acceptable = (
            groups
            for groups in _GROUPS_TO_TRY
            if error(groups) <= _TOLERATED_ERROR or error(groups) <= error(1) + _TOLERATED_ERROR
        )
        # A custom attention function may not work with fewer groups, so it gets no search.
        given = self.num_groups or (None if isinstance(self.attention, str) else _GROUPS_TO_TRY[0])
        self.num_groups_ = given or next(acceptable, 1)
        layers, losses = trained(self.num_groups_)
        self.classes_, self._layers, self._seed = classes, layers, seed
        self.coefs_ = [layer.kernel for layer in layers]
        self.intercepts_ = [layer.bias for layer in layers]
        self.loss_curve_, self.n_iter_ = losses.tolist(), len(losses)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Returns each class's output, from -1 to 1; for two classes, half their difference."""
        outputs = np.clip(self._evaluate(X)[0], -1, 1).astype(np.float64)
        return (outputs[:, 1] - outputs[:, 0]) / 2 if len(self.classes_) == 2 else outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns each row's class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns the outputs, moved from [-1, 1] to [0, 1] and scaled to a sum of 1."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        shares = np.maximum(scores + 1, np.finfo(scores.dtype).tiny)
        return shares / shares.sum(axis=1, keepdims=True)

    def activity(self, X: ArrayLike) -> pd.DataFrame:
        """Returns the shares of connections in use, as `contextual_neurons.activity` does."""
        count = 2 if self.contextual_output else 1
        return pd.DataFrame(self._evaluate(X)[1][:count], _LAYER_NAMES[:count], _COUNTS.copy())

    def to_keras(self) -> keras.Model:
        """Returns a Keras model with the same weights, grouping and orders: an output per class."""
        check_is_fitted(self)
        model = keras.Sequential([keras.Input((self.n_features_in_,))])
        for name, trained in zip(_LAYER_NAMES, self._layers, strict=True):
            arguments = len(trained.bias), bipolar_sigmoid, trained.use_bias
            if name == "hidden" or self.contextual_output:
                scan = {k: getattr(self, k) for k in ("attention", "window", "threshold", "stop")}
                scan["num_groups"] = self.num_groups_
                model.add(layer := ContextualDense(*arguments, **scan, seed=self._seed, name=name))
                layer.orders.assign(trained.orders)
                if trained.ranks is not None:
                    layer._set_ranks(trained.ranks.T)
            else:
                model.add(layer := keras.layers.Dense(*arguments, name=name))
            layer.kernel.assign(trained.kernel)
            if layer.bias is not None:
                layer.bias.assign(trained.bias)
        return model

    def _evaluate(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        checks.require_extra("numba", "fast", "ContextualMLPClassifier")
        from .compiled import network

        clean = _is_clean_array(X)
        x = validate_data(self, X, reset=False, skip_check_array=clean, dtype=np.float32)
        # A read-only array has another numba type, which would trigger a new compilation.
        return network.evaluate(self._layers, np.require(x, requirements=["C", "W"]), self._seed)

    def _check_schedule(self) -> None:
        for name in ("hidden_units", "max_iter", "n_iter_no_change"):
            checks.positive_integer(name, getattr(self, name))
        rate, tol = self.learning_rate, self.tol
        if not (isinstance(rate, Real) and 0 < rate < math.inf):
            raise ValueError(f"`learning_rate` must be positive. Received: learning_rate={rate!r}")
        if tol is not None and not (isinstance(tol, Real) and tol >= 0):
            raise ValueError(f"`tol` must be None or at least 0. Received: tol={tol!r}")
        for name in ("num_groups", "regroup_every"):
            checks.optional_positive_integer(name, getattr(self, name))
