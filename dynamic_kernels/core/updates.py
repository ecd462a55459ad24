"""The update rules: every sample updates its own copy of s, and the batch averages them."""

from typing import Literal, NamedTuple, TypeAlias, get_args

from keras import ops

from .._utils.tensors import Tensor, batch_mean, upstream_of
from .modulation import Modulation, divide_by_gate

Update: TypeAlias = Literal["chain", "weighted", "paper"]
UPDATES = get_args(Update)

# Keeps the weighted average finite when every gate in the batch is closed.
GATE_DAMPING = 0.01


class Batch(NamedTuple):
    """The inputs of an update rule, each with a row per sample."""

    z: Tensor
    context: Tensor
    present: Tensor | None = None  # (B, 1): 0 for a row of padding, which counts in no average


# A rule turns d, the gradient of each sample's copy, into the gradient of s. The loss is a batch
# mean, so sample i's own gradient is B·d[i], and the average of those is a sum over d.
def _weighted(modulation: Modulation, d: Tensor, s: Tensor, batch: Batch) -> Tensor:
    gate = modulation.gate(batch.z)
    return ops.sum(d, axis=0) / (batch_mean(gate * gate, batch.present) + GATE_DAMPING)


def _paper(modulation: Modulation, d: Tensor, s: Tensor, batch: Batch) -> Tensor:
    gate, leverage = modulation.gate(batch.z), modulation.leverage(s, batch.z)
    drift = leverage * modulation.slope_of_z(batch.context, d * leverage)
    own = divide_by_gate(divide_by_gate(d, gate), gate)
    return ops.sum(own, axis=0) - batch_mean(drift, batch.present)


def modulated(modulation: Modulation, update: Update, s: Tensor, batch: Batch) -> Tensor:
    """s* as (B, R), with the gradient of s given by the rule `update`.

    Only the gradient of s changes. Derivatives with respect to the context are the true ones.
    """
    # Without gates, all samples weigh the same.
    if update == "chain" or (update == "weighted" and not modulation.gated):
        return modulation(s, batch.z)
    rule = _paper if update == "paper" else _weighted

    @ops.custom_gradient
    def copies(s: Tensor, *inputs: Tensor) -> Tensor:
        batch = Batch(*inputs)

        def gradients(*args: Tensor, upstream: Tensor | None = None) -> tuple[Tensor, ...]:
            d = upstream_of(args, upstream)
            return rule(modulation, d, s, batch), *map(ops.zeros_like, inputs)

        return s + ops.zeros_like(batch.z), gradients

    inputs = (ops.stop_gradient(tensor) for tensor in batch if tensor is not None)
    return modulation(copies(s, *inputs), batch.z)
