"""What the contextual layers hold: their arguments, weights and grouping, and how it is saved."""

import math
import random
from collections.abc import MutableMapping
from typing import Any, NoReturn, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from .. import budget, checks
from ..annotations import Config, Tensor
from ..attention import checked_bounds, checked_orders, mean_sizes_by_place, resolve
from ..constants import constant
from ..grouping import group_of_rank, group_sizes, rank_inputs

_DEFAULT_THRESHOLD, _DEFAULT_GROUPS = 0.6, 7


class GroupedLayer(keras.layers.Layer):
    """Neurons whose inputs are sorted into groups. `ContextualLayer` adds the scan over them.

    A subclass declares the public signature, and passes its `locals()` as `given`.
    """

    lora_rank = lora_alpha = None

    def __init__(self, num_neurons: int, given: Config) -> None:
        super().__init__(**given["kwargs"])
        self.activation = keras.activations.get(given["activation"])
        self.use_bias = given["use_bias"]
        self.kernel_initializer = keras.initializers.get(given["kernel_initializer"])
        self.bias_initializer = keras.initializers.get(given["bias_initializer"])
        self.kernel_regularizer = keras.regularizers.get(given["kernel_regularizer"])
        self.bias_regularizer = keras.regularizers.get(given["bias_regularizer"])
        self.activity_regularizer = keras.regularizers.get(given["activity_regularizer"])
        self.kernel_constraint = keras.constraints.get(given["kernel_constraint"])
        self.bias_constraint = keras.constraints.get(given["bias_constraint"])
        self.attention = given["attention"]
        self._function = resolve(self.attention, given["window"])
        self.window = int(given["window"])
        groups = checks.optional_positive_integer("num_groups", given["num_groups"])
        self.num_groups, self._groups_given = groups or _DEFAULT_GROUPS, groups is not None
        threshold = given["threshold"]
        self.target_read = checks.target_read(given["target_read"], threshold)
        threshold = _DEFAULT_THRESHOLD if threshold is None else threshold
        self.stop, self._fixed_threshold = checks.stop_rule(given["stop"], threshold)
        if self.stop == "relu" and self.activation is not keras.activations.relu:
            raise ValueError(
                f"stop='relu' needs activation='relu'. Received: activation={given['activation']!r}"
            )
        self.contribution = checks.contribution(given["contribution"], self.num_groups)
        self.block = checks.positive_integer("block", given["block"])
        every = given["regroup_every"]
        self.regroup_every = checks.optional_positive_integer("regroup_every", every)
        self.seed = checks.seed(given["seed"])
        if self._function.shuffles:
            self.seed_generator = keras.random.SeedGenerator(self.seed)
        self._num_neurons = num_neurons
        self._block = min(self.block, num_neurons)
        self._widths = np.diff([*range(0, num_neurons, self._block), num_neurons])

    def _add_weights(self, input_shape: tuple[int, ...]) -> None:
        """Builds a kernel of shape (*input_shape, neurons), the bias and the state."""
        num_inputs, blocks = math.prod(input_shape), len(self._widths)
        self._sizes = group_sizes(num_inputs, self.num_groups)
        groups = len(self._sizes)
        self._bounds = checked_bounds(self._function, groups)
        rng = np.random.default_rng(random.getrandbits(32) if self.seed is None else self.seed)
        orders = checked_orders(self._function, groups, blocks, rng)
        if self.target_read is not None:
            sizes_by_place = mean_sizes_by_place(self._function, self._sizes)
            budget.check_reachable(self.target_read, self._bounds, sizes_by_place)

        self.kernel = self.add_weight(
            name="kernel",
            shape=(*input_shape, self._num_neurons),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,  # inputs are ranked by their full-precision weights
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self._num_neurons,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )
        if self.contribution == "trainable":
            self.contribution_weights = self.add_weight(
                name="contribution", shape=(groups,), initializer="ones"
            )
        self.ranks = self._add_state("ranks", np.tile(np.arange(num_inputs), (blocks, 1)))
        self.orders = self._add_state("orders", orders)
        self.grouped = self._add_state("grouped", 0)
        self.steps = self._add_state("steps", 0)
        self.next_regroup = self._add_state("next_regroup", 1)
        if self.target_read is not None:
            # Replicas see different samples, so these two are averaged.
            self.steered_threshold = self._add_state("threshold", self._fixed_threshold, "mean")
            self.recent_levels = self._add_state("recent_levels", np.zeros(budget.BINS), "mean")

    def _add_state(
        self, name: str, value: ArrayLike, across_replicas: str = "none"
    ) -> keras.Variable:
        # Whole numbers too are held as floats: TensorFlow keeps int32 variables off the GPU.
        return self.add_weight(
            name=name,
            shape=np.shape(value),
            initializer=lambda shape, dtype: ops.convert_to_tensor(np.asarray(value, dtype)),
            dtype="float32",
            trainable=False,
            autocast=False,
            aggregation=across_replicas,
        )

    @property
    def threshold(self) -> float:
        """The threshold in force. With `target_read` it is the one that training has found."""
        if self.target_read is None or not self.built:
            return self._fixed_threshold
        return float(ops.convert_to_numpy(self.steered_threshold))

    @threshold.setter
    def threshold(self, value: float) -> None:
        if self.target_read is None or not self.built:
            self._fixed_threshold = value
        else:
            self.steered_threshold.assign(value)

    def _flat_kernel(self) -> Tensor:
        return ops.reshape(self.kernel, (-1, self._num_neurons))

    def _contribution(self) -> Tensor:
        if self.contribution == "trainable":
            return ops.cast(self.contribution_weights, self.compute_dtype)
        values = (self.contribution or (1.0,) * len(self._sizes))[: len(self._sizes)]
        return constant(values, self.compute_dtype)

    def _count_step(self, kernel: Tensor) -> None:
        """Regroups at the start of steps 1, 2, 4, 8, … below `every`, then of its multiples.

        A late first regroup would remove connections that the network already relies on, and a
        short fit would never reach it.
        """
        every = self.regroup_every
        if not (every and self.trainable):
            return
        scan = self.attention, self.stop, self._fixed_threshold, self.target_read
        by_default = scan == ("sigma_if", "absolute", _DEFAULT_THRESHOLD, None)
        if self._sizes[0] == 1 and by_default and not self._groups_given:
            return  # with one input per group, a neuron that stops early could not learn XOR
        steps, planned, ranks, grouped = map(
            ops.convert_to_tensor, (self.steps, self.next_regroup, self.ranks, self.grouped)
        )
        kernel = ops.stop_gradient(kernel)
        due = steps >= ops.minimum(planned, every)
        wraps = steps >= every

        def regrouped() -> Tensor:
            return ops.cast(rank_inputs(kernel, self._block), "float32")

        # A GPU or TPU would have to wait for the host to decide a branch, so it always sorts.
        if any(not device.startswith("cpu") for device in keras.distribution.list_devices()):
            self.ranks.assign(ops.where(due, regrouped(), ranks))
        else:
            # Only the sort is conditional: XLA and JAX cannot assign inside a branch.
            self.ranks.assign(ops.cond(due, regrouped, lambda: ranks))
        self.grouped.assign(ops.where(due, 1.0, grouped))
        self.next_regroup.assign(ops.where(due, ops.minimum(2 * steps, every), planned))
        self.steps.assign(ops.where(wraps, 0.0, steps) + 1)

    def postpone_regrouping(self, steps: int) -> None:
        """Keeps the layer's own schedule from regrouping it in the next `steps` steps."""
        self.steps.assign(1.0 - steps)

    def regroup(self) -> None:
        """Groups the inputs by the present weights, now.

        The first regroup of a trained layer costs accuracy, which further training wins back.
        """
        self._require_built("regroup")
        self._set_ranks(rank_inputs(ops.stop_gradient(self._flat_kernel()), self._block))

    def _set_ranks(self, ranks: Tensor) -> None:
        self.ranks.assign(ops.cast(ranks, "float32"))
        self.grouped.assign(1.0)
        self.next_regroup.assign(float(self.regroup_every or 1))

    @property
    def grouping(self) -> np.ndarray | None:
        """Each connection's group, in the kernel's shape; `None` before the first regroup."""
        self._require_built("grouping")
        if not ops.convert_to_numpy(self.grouped):
            return None
        groups = group_of_rank(self._sizes)[ops.convert_to_numpy(self.ranks).astype(int)]
        return np.repeat(groups.T, self._widths, axis=1).reshape(self.kernel.shape)

    def enable_lora(self, *args: object, **kwargs: object) -> NoReturn:
        """Raises an error, since the grouping follows the kernel, which LoRA would freeze."""
        raise ValueError(f"{type(self).__name__} does not support LoRA.")

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Raises an error, on which a model's `quantize` skips this layer."""
        raise checks.UnsupportedError(f"{type(self).__name__} does not support quantization.")

    def _require_built(self, what: str) -> None:
        if not self.built:
            raise ValueError(f"`{what}` needs a built layer, but {self.name!r} has no weights yet.")

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        for number, variable in enumerate(self._saved_variables()):
            store[str(number)] = variable

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        variables = self._saved_variables()
        if len(store.keys()) != len(variables):
            raise ValueError(
                f"Layer {self.name!r} has {len(variables)} variables, but the file has "
                f"{len(store.keys())} for it. It was saved from a layer with other arguments."
            )
        for number, variable in enumerate(variables):
            variable.assign(np.asarray(store[str(number)]).astype(variable.dtype))

    def _saved_variables(self) -> list[keras.Variable]:
        # Keras does not save a seed generator, so resumed training would repeat its first orders.
        return self.weights + ([self.seed_generator.state] if self._function.shuffles else [])

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "activity_regularizer": keras.regularizers.serialize(self.activity_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
            "attention": keras.saving.serialize_keras_object(self.attention),
            "num_groups": self.num_groups if self._groups_given else None,
            "window": self.window,
            "threshold": self._fixed_threshold if self.target_read is None else None,
            "target_read": self.target_read,
            "stop": self.stop,
            "contribution": self.contribution,
            "block": self.block,
            "regroup_every": self.regroup_every,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> Self:
        config = dict(config)
        if isinstance(config.get("attention"), dict):
            config["attention"] = keras.saving.deserialize_keras_object(config["attention"])
        return cls(**config)
