"""The scan that the contextual layers share: where each neuron stops, and what it outputs."""

import keras
import numpy as np
from keras import ops

from .. import aggregation, budget, gating
from ..annotations import Tensor
from ..constants import constant
from ..keras_private import all_layers
from . import hooks
from .hooks import Scan
from .state import GroupedLayer
from .step_detector import Batch, StepDetector

register = keras.saving.register_keras_serializable("contextual_neurons")


def contextual_layers(model: keras.Layer) -> list["ContextualLayer"]:
    """Returns the contextual layers at any depth."""
    return [layer for layer in all_layers(model) if isinstance(layer, ContextualLayer)]


class ContextualLayer(GroupedLayer):
    """Neurons that scan groups of inputs. A subclass says how the partial sums are made."""

    def _partial_sums(self, inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the partial sums, and the shape that was flattened into their last axis."""
        raise NotImplementedError

    def _count_unmasked(self, mask: Tensor) -> Tensor:
        """Counts the unmasked inputs at each output position. `mask` has the inputs' shape."""
        raise NotImplementedError

    def _in_data_format(self, outputs: Tensor) -> Tensor:
        """Moves the neurons from the last axis to where the layer's output has them."""
        return outputs

    def _add_weights(self, input_shape: tuple[int, ...]) -> None:
        super()._add_weights(input_shape)
        self._step_detector = StepDetector(self.kernel, self._after_detected_step)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if (interceptor := hooks.interceptor.get()) is not None:
            return interceptor(self, inputs)
        kernel, dtype = self._flat_kernel(), self.compute_dtype
        follows_budget = self.trainable and self.target_read is not None
        if training:
            self._count_step(kernel)

        sums, leading_shape, places, scores = self._scan(inputs, kernel)
        samples = ops.shape(sums)[-1]
        if training and follows_budget:
            self._update_threshold(
                scores, places, self._counted(mask, inputs, samples), leading_shape[0]
            )
        scan = Scan(aggregation.stopping_step(scores, self._threshold()), places)
        if (observer := hooks.observer.get()) is not None:
            observer(self, scan, self._counted(mask, inputs, samples))

        if self.stop == "relu":
            last = len(self._bounds) - 1
            gates = ops.cast(ops.equal(scan.stops, last), scores.dtype)
            if training and last:
                counted = self._counted(mask, inputs, samples)
                gates = gates + gating.surrogate(scores, self._threshold(), counted)
            outputs = self._gated_outputs(sums, ops.cast(gates, dtype), places, leading_shape)
        else:
            outputs = self._outputs_at_the_stop(sums, scan, leading_shape)

        if self.trainable:
            needs_batch = follows_budget and training is None
            batch = (ops.stop_gradient(inputs), mask) if needs_batch else None
            self._step_detector.record_call(training, kernel, batch)
        return outputs

    def _after_detected_step(self, kernel: Tensor, batch: Batch) -> None:
        """Regroups and updates the threshold after a training step without `training=True`."""
        kernel = ops.stop_gradient(kernel)
        if self.target_read is None or not self.trainable:
            self._count_step(kernel)
            return
        if batch is None:
            raise ValueError(
                f"Layer {self.name!r} needs each batch to follow its `target_read`, but it runs in "
                "another `tf.function` or loop body than the optimizer's step. Call it with "
                "`training=True` when you train it."
            )
        self._count_step(kernel)
        inputs, mask = batch
        sums, leading_shape, places, scores = self._scan(inputs, kernel)
        counted = self._counted(mask, inputs, ops.shape(sums)[-1])
        self._update_threshold(scores, places, counted, leading_shape[0])

    def _scan(self, inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the partial sums, the shape of their samples, the places and the scores."""
        dtype = self.compute_dtype
        sums, leading_shape = self._partial_sums(ops.cast(inputs, dtype), ops.cast(kernel, dtype))
        places = self._places(ops.shape(sums)[-1])
        scores = self._scores(sums, places, self._contribution())
        places = ops.expand_dims(places, 2) if len(places.shape) == 2 else places
        return sums, leading_shape, places, scores

    def _scores(self, sums: Tensor, places: Tensor, z: Tensor) -> Tensor:
        """Returns what each step compares with the threshold, (blocks, steps, samples)."""
        if self.stop == "relu":
            return gating.scores(sums, places, self._bounds, z, self._widths)
        sums, z = ops.stop_gradient(sums), ops.stop_gradient(z)
        phi = aggregation.step_activations(sums, places, self._bounds, z)
        return aggregation.scores(phi, self._widths, self.stop)

    def _gated_outputs(self, sums: Tensor, gates: Tensor, places: Tensor, shape: Tensor) -> Tensor:
        """Returns the outputs of the last step, times each block's gate."""
        gates = ops.tile(self._once_grouped(ops.expand_dims(gates, 1)), (1, self._block, 1))
        last = ops.full((len(self._widths), 1), len(self._bounds) - 1, "int32")
        outputs = self._outputs_at_the_stop(sums, Scan(last, places), shape)
        return outputs * self._in_data_format(self._neurons_last(gates, shape))

    def _outputs_at_the_stop(self, sums: Tensor, scan: Scan, shape: Tensor) -> Tensor:
        """Returns f(φ + b), with the φ of the step at which each block stopped."""
        # Rows of a matrix are the one kind of `take` that PyTorch exports to ONNX.
        bounds = ops.take(constant(self._bounds, "int32"), ops.expand_dims(scan.stops, 1), axis=0)
        lower, upper, z = bounds[..., 0], bounds[..., 1], self._contribution()
        used = aggregation.in_range(scan.places, lower, upper, sums.dtype) * ops.expand_dims(z, 1)
        phi = self._neurons_last(aggregation.weighted_sum(sums, self._once_grouped(used)), shape)
        return self.activation(self._in_data_format(phi if self.bias is None else phi + self.bias))

    def _once_grouped(self, factors: Tensor) -> Tensor:
        """Returns ones until the first regroup, so that the layer starts as an ordinary one."""
        grouped = ops.cast(self.grouped, self.compute_dtype)
        return grouped * factors + (1 - grouped)

    def _neurons_last(self, values: Tensor, shape: Tensor) -> Tensor:
        """Turns (blocks, block, samples) into (*shape, neurons), less the last block's padding."""
        padded = len(self._widths) * self._block
        values = ops.reshape(values, (padded, -1))
        values = values[: self._num_neurons] if padded > self._num_neurons else values
        return ops.reshape(ops.transpose(values), (*shape, self._num_neurons))

    def _counted(self, mask: Tensor, inputs: Tensor, samples: Tensor) -> Tensor:
        """Returns 0 for each sample that is only padding, and 1 for the others."""
        if mask is None:
            return ops.ones((samples,), "float32")
        while len(mask.shape) < len(inputs.shape):
            mask = ops.expand_dims(mask, -1)
        mask = ops.cast(mask, "float32") * ops.ones_like(inputs, "float32")
        return ops.cast(ops.reshape(self._count_unmasked(mask), (-1,)) > 0.5, "float32")

    def _threshold(self) -> float | Tensor:
        if self.target_read is None:
            return self._fixed_threshold
        return ops.cast(self.steered_threshold, "float32")

    def _update_threshold(
        self, scores: Tensor, places: Tensor, counted: Tensor, rows: Tensor
    ) -> None:
        """Sets the threshold that would have met the budget on this batch and the recent ones."""
        assert self.target_read is not None
        first_steps = constant(budget.first_steps(self._bounds, len(self._sizes)), "int32")
        step_of_group = ops.take(first_steps, places)
        # Skip the scores from before the first regroup, which have another distribution.
        counted = counted * ops.cast(self.grouped, "float32")
        batch = budget.histogram(
            ops.stop_gradient(scores), step_of_group, np.outer(self._widths, self._sizes), counted
        )
        recent = ops.cast(self.recent_levels, "float32")
        recent = budget.moving_histogram(recent, batch, ops.cast(rows, "float32"))
        threshold = budget.quantile(recent, self.target_read)
        if self.stop == "absolute":
            threshold = ops.maximum(threshold, 0.0)
        self.recent_levels.assign(recent)
        self.steered_threshold.assign(ops.where(ops.sum(batch) > 0, threshold, self._threshold()))

    def _places(self, samples: Tensor) -> Tensor:
        """Returns each group's position in the scan order."""
        if not self._function.shuffles:
            return aggregation.places_in(self.orders)
        blocks, groups = self.orders.shape
        shape = (blocks, samples, groups)
        keys = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        return ops.transpose(ops.cast(ops.argsort(keys, axis=-1), "int32"), (0, 2, 1))
