"""The classifier's two-layer network: its arrays, its regrouping and its training schedule."""

from dataclasses import dataclass

import numpy as np

from ..annotations import Stop
from ..attention import AttentionFunction, checked_bounds, checked_orders
from ..grouping import group_of_rank, group_sizes
from . import online
from .memory import aligned_zeros, whole_vectors

# The compiled loop returns this often, to check convergence and to let Ctrl-C through.
_EPOCHS_PER_CALL = 25


@dataclass
class OnlineLayer:
    """Weights of shape (inputs, units) with their grouping. It is dense until `regroup`."""

    kernel: np.ndarray
    bias: np.ndarray
    use_bias: bool
    sizes: np.ndarray
    orders: np.ndarray
    bounds: np.ndarray
    shuffles: bool
    threshold: float
    signed: bool
    ranks: np.ndarray | None = None

    def regroup(self, layer: online.Layer) -> online.Layer:
        """Groups by the weights of the packed `layer`, and returns it with that grouping."""
        strength = np.abs(layer.kernel[:, : self.kernel.shape[1]])
        self.ranks = (-strength).argsort(axis=0, kind="stable").argsort(axis=0)
        return self._with_grouping(layer)

    def _with_grouping(self, layer: online.Layer) -> online.Layer:
        if self.ranks is None:
            layer.group_bits[:, : self.kernel.shape[1]] = 1
            return layer._replace(bounds=np.array([[0, len(self.sizes)]], np.int32))
        layer.group_bits[:, : self.kernel.shape[1]] = 1 << group_of_rank(self.sizes)[self.ranks]
        return layer._replace(bounds=self.bounds)

    def pack(self) -> online.Layer:
        """Returns a padded copy for the compiled loops, with working space of its own."""
        inputs, units = self.kernel.shape
        groups, width = len(self.sizes), whole_vectors(units)
        floats = aligned_zeros((inputs + 4, width), np.float32)
        integers = aligned_zeros((inputs + groups + 3, width), np.uint32)
        layer = online.Layer(
            kernel=floats[:inputs],
            bias=floats[-1],
            exists=floats[-2],
            outputs=floats[-3],
            errors=floats[-4],
            group_bits=integers[:inputs],
            order=integers[inputs:-3],
            random_state=integers[-1],
            read_groups=integers[-2],
            final_groups=integers[-3],
            bounds=self.bounds,
            threshold=self.threshold,
            signed=self.signed,
            shuffles=self.shuffles,
            use_bias=self.use_bias,
        )
        layer.kernel[:, :units] = self.kernel
        layer.bias[:units] = self.bias
        layer.exists[:units] = 1
        layer.order[:, :units] = self.orders.T
        return self._with_grouping(layer)

    def unpack(self, layer: online.Layer) -> None:
        """Takes the trained weights back."""
        units = self.kernel.shape[1]
        self.kernel[:] = layer.kernel[:, :units]
        self.bias[:] = layer.bias[:units]


def new_layer(
    shape: tuple[int, int],
    function: AttentionFunction,
    num_groups: int,
    threshold: float,
    stop: Stop,
    use_bias: bool,
    rng: np.random.Generator,
    gain: float,
) -> OnlineLayer:
    """Returns a layer with `gain` times Glorot-uniform weights, and any biases within ±1."""
    inputs, units = shape
    sizes = group_sizes(inputs, num_groups)
    if len(sizes) > online.MAX_GROUPS:
        raise ValueError(
            f"The classifier takes at most {online.MAX_GROUPS} groups; ContextualDense has no "
            f"such limit. Received: num_groups={num_groups}"
        )
    limit = gain * np.sqrt(6 / (inputs + units))
    return OnlineLayer(
        kernel=rng.uniform(-limit, limit, shape).astype(np.float32),
        # With biases of 0 the network is an odd function, which cannot start to learn XOR.
        bias=(rng.uniform(-1, 1, units) if use_bias else np.zeros(units)).astype(np.float32),
        use_bias=use_bias,
        sizes=sizes,
        # A separate generator, so that the attention function does not affect the other draws.
        orders=checked_orders(function, len(sizes), units, rng.spawn(1)[0]),
        bounds=checked_bounds(function, len(sizes)),
        shuffles=bool(function.shuffles),
        threshold=threshold,
        signed=stop == "signed",
    )


@dataclass(frozen=True)
class Schedule:
    epochs: int
    regroup_every: int | None
    rate: float
    shuffle: bool
    tol: float | None
    patience: int


def train(
    layers: list[OnlineLayer],
    x: np.ndarray,
    labels: np.ndarray,
    schedule: Schedule,
    rng: np.random.Generator,
) -> np.ndarray:
    """Trains towards 1 at each row's label and -1 elsewhere. Returns each epoch's loss."""
    classes = layers[-1].kernel.shape[1]
    targets = np.zeros((len(x), whole_vectors(classes)), np.float32)
    targets[:, :classes] = np.where(labels[:, None] == np.arange(classes), 1, -1)
    rows, losses = np.arange(len(x)), np.zeros(schedule.epochs)
    row_seeds, order_seeds = rng.spawn(2)
    hidden, output = packed = [layer.pack() for layer in layers]
    for state in packed:
        state.random_state[:] = order_seeds.integers(2**32, size=len(state.random_state))

    # A short fit must reach its first regroup too, with time left to recover from it.
    every = schedule.regroup_every
    period = min(every, max(schedule.epochs // 2, 1)) if every else schedule.epochs
    contextual = [n for n, layer in enumerate(layers) if every and len(layer.sizes) > 1]
    # The loss jumps at the first regroup, so convergence is judged only from there on.
    settled = min(period, schedule.epochs - 1) if contextual else 0
    epoch = 0
    while epoch < schedule.epochs and not _converged(losses[settled:epoch], schedule):
        if epoch >= settled and epoch % period == 0:
            for number in contextual:
                packed[number] = layers[number].regroup(packed[number])
            hidden, output = packed
        stretch = losses[epoch : epoch + min(period - epoch % period, _EPOCHS_PER_CALL)]
        seed = int(row_seeds.integers(2**32))
        online.train(
            hidden, output, x, targets, rows, schedule.shuffle, seed, schedule.rate, stretch
        )
        epoch += len(stretch)
        if not all(np.isfinite(layer.kernel).all() for layer in packed):
            raise ValueError(
                "Training overflowed. Scale the inputs to about [-1, 1], or lower `learning_rate`."
            )
    for layer, state in zip(layers, packed, strict=True):
        layer.unpack(state)
    return losses[:epoch]


def _converged(losses: np.ndarray, schedule: Schedule) -> bool:
    if schedule.tol is None or len(losses) <= schedule.patience:
        return False
    earlier, recent = losses[: -schedule.patience], losses[-schedule.patience :]
    return bool(recent.min() > earlier.min() - schedule.tol)


def evaluate(layers: list[OnlineLayer], x: np.ndarray, salt: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the outputs, and each layer's shares of read and final connections."""
    outputs = np.empty((len(x), layers[-1].kernel.shape[1]), np.float32)
    counts = np.zeros((len(layers), 2))
    hidden, output = (layer.pack() for layer in layers)
    online.evaluate(hidden, output, x, x.view(np.uint32), salt, outputs, counts)
    return outputs, counts / [[len(x) * layer.kernel.size] for layer in layers]
