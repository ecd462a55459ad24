"""The paper's step exactly as written, with a kernel per sample, against ours."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from .peers import PAPER_SIZE, QUICK_SIZE, batches, one_layer
from .steps import compiled, training_step
from .timing import Contender, Effort, Row, race

STEP_SIZE = 0.5


def _cayley(factor: Any, gradient: Any) -> Any:
    outer = gradient @ ops.transpose(factor)
    half = (STEP_SIZE / 2) * (outer - ops.transpose(outer))
    identity = ops.eye(factor.shape[0])
    return ops.solve(identity + half, (identity - half) @ factor)


def literal_step(weights: list[Any], x: Any, c: Any, y: Any) -> list[Any]:
    """Eq. 62 to 68 for the additive layer and the mean squared error."""
    u, s, v, context_kernel, bias = weights
    s_star = s + c @ context_kernel
    scaled_u, scaled_v = u * s_star[:, None, :], v * s_star[:, None, :]
    kernels = ops.einsum("bnr,mr->bnm", scaled_u, v)
    g = 2 * (ops.einsum("bn,bnm->bm", x, kernels) + bias - y) / y.shape[1]
    d_kernels = x[:, :, None] * g[:, None, :]

    def diagonals(u: Any, v: Any) -> Any:
        return ops.sum(ops.einsum("bnm,mr->bnr", d_kernels, v) * u, axis=1)

    new_context_kernel = (
        context_kernel - STEP_SIZE * ops.transpose(c) @ diagonals(u, v) / x.shape[0]
    )
    new_u = _cayley(u, ops.mean(d_kernels @ scaled_v, axis=0))
    new_v = _cayley(v, ops.mean(ops.einsum("bnm,bnr->bmr", d_kernels, scaled_u), axis=0))
    moved = s_star @ ((ops.transpose(u) @ new_u) * (ops.transpose(v) @ new_v))
    new_s = moved - STEP_SIZE * diagonals(new_u, new_v) - c @ new_context_kernel
    new_bias = bias - STEP_SIZE * ops.mean(g, axis=0)
    return [new_u, ops.mean(new_s, axis=0), new_v, new_context_kernel, new_bias]


def suite(effort: Effort) -> Iterator[Row]:
    """`difference` is how far the two steps land apart, relative to the length of the step."""
    size = QUICK_SIZE if effort.quick else PAPER_SIZE
    data = batches(size, 1)
    model = one_layer("additive", size, dynamic_bias=False, update="paper", step_size=STEP_SIZE)
    start = model.get_weights()
    ours = training_step(model, data, keras.optimizers.SGD(STEP_SIZE))
    (x, c), y = data[0]
    arguments = keras.tree.map_structure(ops.convert_to_tensor, (start, x, c, y))
    run = compiled(literal_step, xla=False)

    def literal() -> list[np.ndarray]:
        return [ops.convert_to_numpy(weight) for weight in run(*arguments)]

    ours.call()
    ours.extras()
    expected = literal()
    difference = max(
        np.linalg.norm(actual - wanted) / np.linalg.norm(wanted - before)
        for actual, wanted, before in zip(model.get_weights(), expected, start, strict=True)
    )
    theirs = Contender(literal, ours.weights, lambda: {"difference": float(difference)})
    contenders = {"DynamicDense": Contender(ours.call, ours.weights), "kernel per sample": theirs}
    yield from race(f"the paper's finite step, {size}", contenders, Effort(3, 3, effort.quick))
