"""Generalized backpropagation for the classifier: a sample at a time, a neuron per vector lane.

A set of groups is a bit mask, so one AND tells all the lanes whether they use an input. With so
few neurons that is quicker than skipping, whose branches cannot be predicted.
"""

from typing import NamedTuple

import numpy as np

from .jit import borrowed, entry_point, inlined
from .simd import LANES, Lanes, any_lane, load, magnitude, store, total, where, zeros

MAX_GROUPS = 32  # the bits in a lane


class Layer(NamedTuple):
    """A layer's state. `width` is the number of neurons, rounded up to whole vectors."""

    kernel: np.ndarray  # (inputs, width)
    bias: np.ndarray  # (width,)
    group_bits: np.ndarray  # (inputs, width): 1 << the input's group
    order: np.ndarray  # (groups, width)
    bounds: np.ndarray  # (steps, 2)
    exists: np.ndarray  # (width,): 1 for a neuron, 0 for padding
    random_state: np.ndarray  # (width,)
    outputs: np.ndarray  # (width,), for the latest sample, as are the next three
    errors: np.ndarray  # minus the loss's gradient at the outputs
    read_groups: np.ndarray
    final_groups: np.ndarray
    threshold: float
    signed: bool
    shuffles: bool
    use_bias: bool


@inlined
def _borrowed(layer: Layer) -> Layer:
    return Layer(
        borrowed(layer.kernel),
        borrowed(layer.bias),
        borrowed(layer.group_bits),
        borrowed(layer.order),
        borrowed(layer.bounds),
        borrowed(layer.exists),
        borrowed(layer.random_state),
        borrowed(layer.outputs),
        borrowed(layer.errors),
        borrowed(layer.read_groups),
        borrowed(layer.final_groups),
        *layer[-4:],
    )


@inlined
def _bipolar_sigmoid(x: Lanes) -> Lanes:
    """tanh(x / 2) to float32 precision: a Padé fraction for tanh(x / 4), then its double angle."""
    y = where(x >= 18.0, 4.5, where(x <= -18.0, -4.5, x * 0.25))  # NaN stays NaN
    square = y * y
    above = y * (135135.0 + square * (17325.0 + square * (378.0 + square)))
    below = 135135.0 + square * (62370.0 + square * (3150.0 + square * 28.0))
    return 2.0 * above * below / (above * above + below * below)


@inlined
def _next_random(state: Lanes) -> Lanes:
    """A linear congruential step modulo 2**32. Only its high bits are used."""
    return (state * 1664525 + 1013904223) & 0xFFFFFFFF


@inlined
def _shuffle_order(layer: Layer, lane: int) -> None:
    """Draws a permutation in each lane by insertion, which unlike swapping needs no indexing."""
    groups, width = layer.order.shape
    state = load(layer.random_state, lane)
    for place in range(groups):
        state = _next_random(state)
        drawn = ((state >> 16) * (place + 1)) >> 16
        for earlier in range(place):
            group = load(layer.order, earlier * width + lane)
            store(layer.order, earlier * width + lane, where(group >= drawn, group + 1, group))
        store(layer.order, place * width + lane, drawn)
    store(layer.random_state, lane, state)


@inlined
def _used_weights(layer: Layer, offset: int, groups: Lanes) -> Lanes:
    return where(load(layer.group_bits, offset) & groups == 0, 0.0, load(layer.kernel, offset))


@inlined
def _sum_over(layer: Layer, x: np.ndarray, lane: int, groups: Lanes) -> Lanes:
    inputs, width = layer.kernel.shape
    # Two running sums, so that one addition need not wait for the last.
    even = odd = zeros(x)
    for pair in range(inputs // 2):
        i = 2 * pair
        even = even + _used_weights(layer, i * width + lane, groups) * x[i]
        odd = odd + _used_weights(layer, (i + 1) * width + lane, groups) * x[i + 1]
    if inputs % 2:
        even = even + _used_weights(layer, (inputs - 1) * width + lane, groups) * x[inputs - 1]
    return even + odd


@inlined
def _forward(layer: Layer, x: np.ndarray) -> None:
    width = layer.kernel.shape[1]
    for lane in range(0, width, LANES):
        if layer.shuffles:
            _shuffle_order(layer, lane)
        scanning = load(layer.exists, lane) >= 1.0
        activation = zeros(x)
        read = final = zeros(layer.order)
        for step in range(len(layer.bounds)):
            groups = zeros(layer.order)
            for place in range(layer.bounds[step, 0], layer.bounds[step, 1]):
                groups = groups | (1 << load(layer.order, place * width + lane))
            activation = where(scanning, _sum_over(layer, x, lane, groups), activation)
            final = where(scanning, groups, final)
            read = read | final
            score = activation if layer.signed else magnitude(activation)
            scanning = where(score >= layer.threshold, False, scanning)
            if not any_lane(scanning):
                break
        store(layer.outputs, lane, _bipolar_sigmoid(activation + load(layer.bias, lane)))
        store(layer.read_groups, lane, read)
        store(layer.final_groups, lane, final)


@inlined
def _delta(layer: Layer, lane: int) -> Lanes:
    outputs = load(layer.outputs, lane)
    return load(layer.errors, lane) * (0.5 - 0.5 * outputs * outputs) * load(layer.exists, lane)


@inlined
def _pass_back(layer: Layer, errors: np.ndarray) -> None:
    inputs, width = layer.kernel.shape
    for lane in range(0, width, LANES):
        delta, groups = _delta(layer, lane), load(layer.final_groups, lane)
        for i in range(inputs):
            share = total(_used_weights(layer, i * width + lane, groups) * delta)
            errors[i] = errors[i] + share if lane else share


@inlined
def _learn(layer: Layer, x: np.ndarray, rate: float) -> None:
    inputs, width = layer.kernel.shape
    for lane in range(0, width, LANES):
        step, groups = _delta(layer, lane) * rate, load(layer.final_groups, lane)
        for i in range(inputs):
            offset = i * width + lane
            masked = where(load(layer.group_bits, offset) & groups == 0, 0.0, step)
            store(layer.kernel, offset, load(layer.kernel, offset) + masked * x[i])
        if layer.use_bias:
            store(layer.bias, lane, load(layer.bias, lane) + step)


@inlined
def _shuffle_rows(rows: np.ndarray, state: int) -> int:
    for last in range(len(rows) - 1, 0, -1):
        state = _next_random(state)
        other = (state * (last + 1)) >> 32
        rows[last], rows[other] = rows[other], rows[last]
    return state


@entry_point
def train(
    hidden: Layer,
    output: Layer,
    x: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    shuffle: bool,
    seed: int,
    rate: float,
    losses: np.ndarray,
) -> None:
    """Runs an epoch of SGD on half the squared error for each entry of `losses`, and fills it."""
    hidden, output, x = _borrowed(hidden), _borrowed(output), borrowed(x)
    width = targets.shape[1]
    for epoch in range(len(losses)):
        if shuffle:
            seed = _shuffle_rows(rows, seed)
        squares = zeros(x)
        for row in rows:
            _forward(hidden, x[row])
            _forward(output, hidden.outputs)
            for lane in range(0, width, LANES):
                error = load(targets, row * width + lane) - load(output.outputs, lane)
                store(output.errors, lane, error)
                squares = squares + error * error
            _pass_back(output, hidden.errors)
            _learn(output, hidden.outputs, rate)
            _learn(hidden, x[row], rate)
        losses[epoch] = total(squares) / (2 * len(rows))


@inlined
def _seed_from(layer: Layer, row_bits: np.ndarray, salt: int) -> None:
    """Seeds a sample's random orders from its values, so that its batch does not matter."""
    mixed = np.uint64(salt)
    for i in range(len(row_bits) + len(layer.random_state)):
        word = row_bits[i] if i < len(row_bits) else np.uint32(i)
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ word) * np.uint64(0x9E3779B97F4A7C15)
        if i >= len(row_bits):
            layer.random_state[i - len(row_bits)] = mixed >> np.uint64(32)


@inlined
def _count(layer: Layer, counts: np.ndarray) -> None:
    inputs, width = layer.kernel.shape
    for lane in range(0, width, LANES):
        read = final = zeros(layer.kernel)
        for i in range(inputs):
            bit = load(layer.group_bits, i * width + lane)
            read = where(bit & load(layer.read_groups, lane) == 0, read, read + 1.0)
            final = where(bit & load(layer.final_groups, lane) == 0, final, final + 1.0)
        counts[0] += total(read)
        counts[1] += total(final)


@entry_point
def evaluate(
    hidden: Layer,
    output: Layer,
    x: np.ndarray,
    x_bits: np.ndarray,
    salt: int,
    outputs: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fills `outputs`, and adds each layer's read and final connections to its row of `counts`."""
    hidden, output, x = _borrowed(hidden), _borrowed(output), borrowed(x)
    for row in range(len(x)):
        if hidden.shuffles:
            _seed_from(hidden, x_bits[row], salt)
            _seed_from(output, x_bits[row], salt + 1)
        _forward(hidden, x[row])
        _forward(output, hidden.outputs)
        _count(hidden, counts[0])
        _count(output, counts[1])
        for unit in range(outputs.shape[1]):
            outputs[row, unit] = output.outputs[unit]
