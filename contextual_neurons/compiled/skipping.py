"""The inference loops. They touch a group's weights only for the samples that still need them.

Weights are packed group by group, so the strong groups of all blocks lie together in the cache.
Within a group they run (block, vector of neurons, input, lane), and `inputs` runs (block, input).

The inner loops use pointers and flat offsets: a group can be read in less time than it takes to
slice an array.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from .jit import borrowed, entry_point, inlined
from .simd import LANES, Lanes, Pointer, load, magnitude, pointer, store, total, where, zeros

# The rows that pass over a block's weights together hold about this many inputs in all, so that
# they stay in the cache.
_TILE_INPUTS = 48 * 1024
_MOST_TILE_ROWS, _FEWEST_TILE_ROWS = 128, 16


class Plan(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray  # (blocks * width,)
    inputs: np.ndarray
    edges: np.ndarray  # (groups + 1,): where each group starts among a block's inputs
    orders: np.ndarray  # (blocks, groups)
    bounds: np.ndarray  # (steps, 2)
    limits: np.ndarray  # (blocks,): the threshold times the block's neurons
    width: int  # a block's columns in the output: 1, or whole vectors
    signed: bool  # whether the score is φ itself, rather than |φ|
    gates: bool  # the relu stop: the score is -φ, and a block that stops early outputs 0
    shuffles: bool
    rectifies: bool  # whether the activation is relu


class Tile(NamedTuple):
    """The rows that are scanned together, and their working memory."""

    x: Pointer  # (rows, inputs)
    outputs: Pointer  # (rows, blocks * width)
    sums: Pointer  # (groups, rows, width), by place in the order
    scanning: Pointer  # the rows that have not stopped
    rows: int
    inputs: int


@inlined
def _four_rows(
    weights: Pointer, inputs: Pointer, size: int, x: tuple[Pointer, ...]
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Returns the sums of four rows, loading each vector of weights once."""
    a = b = c = d = zeros(weights)
    for n in range(size):
        w, i = load(weights, n * LANES), inputs[n]
        a, b, c, d = a + w * x[0][i], b + w * x[1][i], c + w * x[2][i], d + w * x[3][i]
    return a, b, c, d


@inlined
def _one_row(weights: Pointer, inputs: Pointer, size: int, x: Pointer) -> Lanes:
    """Returns one row's sums. Four accumulators let the additions overlap."""
    a = b = c = d = zeros(weights)
    for quarter in range(size >> 2):
        n = 4 * quarter
        a = a + load(weights, n * LANES) * x[inputs[n]]
        b = b + load(weights, (n + 1) * LANES) * x[inputs[n + 1]]
        c = c + load(weights, (n + 2) * LANES) * x[inputs[n + 2]]
        d = d + load(weights, (n + 3) * LANES) * x[inputs[n + 3]]
    for n in range(size & ~3, size):
        a = a + load(weights, n * LANES) * x[inputs[n]]
    return (a + b) + (c + d)


@njit(fastmath={"reassoc", "contract"})
def _one_neuron(weights: Pointer, inputs: Pointer, size: int, x: Pointer) -> float:
    result = weights[0] * x[inputs[0]]
    for n in range(1, size):
        result += weights[n] * x[inputs[n]]
    return result


@inlined
def _row(tile: Tile, row: int) -> Pointer:
    return pointer(tile.x, row * tile.inputs)


@inlined
def _read_group(plan: Plan, tile: Tile, block: int, group: int, place: int, count: int) -> None:
    """Fills in the sums of one group for the first `count` scanning rows."""
    width, rows, size = plan.width, tile.scanning, plan.edges[group + 1] - plan.edges[group]
    start = plan.edges[group] * len(plan.limits) + block * size
    inputs, sums = pointer(plan.inputs, start), pointer(tile.sums, place * tile.rows * width)
    if width == 1:
        weights = pointer(plan.weights, start)
        for n in range(count):
            sums[rows[n]] = _one_neuron(weights, inputs, size, _row(tile, rows[n]))
        return
    for lane in range(0, width, LANES):
        weights, last = pointer(plan.weights, start * width + lane * size), count - 1
        # Two or three rows left over are quicker as four, with the last repeated.
        for n in range(0, last, 4):
            a, b, c, d = rows[n], rows[n + 1], rows[min(n + 2, last)], rows[min(n + 3, last)]
            x = _row(tile, a), _row(tile, b), _row(tile, c), _row(tile, d)
            vectors = _four_rows(weights, inputs, size, x)
            store(sums, a * width + lane, vectors[0])
            store(sums, b * width + lane, vectors[1])
            store(sums, c * width + lane, vectors[2])
            store(sums, d * width + lane, vectors[3])
        if count % 4 == 1:
            vector = _one_row(weights, inputs, size, _row(tile, rows[last]))
            store(sums, rows[last] * width + lane, vector)


@inlined
def _phi(sums: Pointer, stride: int, lower: int, upper: int) -> float:
    """Adds up one neuron's sums over a step's places, which lie `stride` apart."""
    phi = sums[lower * stride]
    for place in range(lower + 1, upper):
        phi += sums[place * stride]
    return phi


@inlined
def _phis(sums: Pointer, stride: int, lower: int, upper: int) -> Lanes:
    """Does the same for a vector of neurons."""
    phis = load(sums, lower * stride)
    for place in range(lower + 1, upper):
        phis = phis + load(sums, place * stride)
    return phis


@inlined
def _finish_step(plan: Plan, tile: Tile, block: int, step: int, count: int) -> int:
    """Writes the block's outputs for the scanning rows. Keeps and counts those that read on."""
    lower, upper, width = plan.bounds[step, 0], plan.bounds[step, 1], plan.width
    bias, limit, stride = pointer(plan.bias, block * width), plan.limits[block], tile.rows * width
    kept = 0
    for n in range(count):
        row = tile.scanning[n]
        sums = pointer(tile.sums, row * width)
        outputs = pointer(tile.outputs, row * len(plan.bias) + block * width)
        if width == 1:
            phi = _phi(sums, stride, lower, upper)
            outputs[0] = 0 if plan.rectifies and phi + bias[0] <= 0 else phi + bias[0]
            score = phi if plan.signed else abs(phi)
        else:
            scores = zeros(sums)
            for lane in range(0, width, LANES):
                phis = _phis(pointer(sums, lane), stride, lower, upper)
                values = phis + load(bias, lane)
                store(outputs, lane, where(values <= 0, 0, values) if plan.rectifies else values)
                scores = scores + (phis if plan.signed else magnitude(phis))
            score = total(scores)
        tile.scanning[kept] = row
        kept += not score >= limit
    return kept


@inlined
def _gate_step(plan: Plan, tile: Tile, block: int, step: int, count: int) -> int:
    """Keeps and counts the scanning rows whose sums have not fallen too far."""
    lower, upper, width = plan.bounds[step, 0], plan.bounds[step, 1], plan.width
    floor, stride = -plan.limits[block], tile.rows * width
    kept = 0
    for n in range(count):
        row = tile.scanning[n]
        sums = pointer(tile.sums, row * width)
        if width == 1:
            phi = _phi(sums, stride, lower, upper)
        else:
            phis = _phis(sums, stride, lower, upper)
            for lane in range(LANES, width, LANES):
                phis = phis + _phis(pointer(sums, lane), stride, lower, upper)
            phi = total(phis)
        tile.scanning[kept] = row
        kept += not phi <= floor
    return kept


@inlined
def _scan_block(plan: Plan, tile: Tile, block: int, order: Pointer, summed: Pointer) -> None:
    count = tile.rows
    for row in range(count):
        tile.scanning[row] = row
    for place in range(plan.orders.shape[1]):
        summed[place] = 0
    for step in range(len(plan.bounds)):
        for place in range(plan.bounds[step, 0], plan.bounds[step, 1]):
            if not summed[place]:
                _read_group(plan, tile, block, order[place], place, count)
                summed[place] = 1
        if plan.gates and step < len(plan.bounds) - 1:
            count = _gate_step(plan, tile, block, step, count)
        else:
            count = _finish_step(plan, tile, block, step, count)
        if count == 0:
            break


@inlined
def _is_finite(values: Pointer, count: int) -> bool:
    finite = True
    for i in range(count):
        finite &= np.isfinite(values[i])
    return finite


@inlined
def _fill(plan: Plan, tile: Tile, row: int, blocks: range, value: float) -> None:
    outputs = pointer(tile.outputs, row * len(plan.bias))
    for column in range(blocks.start * plan.width, blocks.stop * plan.width):
        outputs[column] = value


@inlined
def _borrowed(fields: tuple[Any, ...]) -> Plan:
    """Returns the plan with borrowed arrays, which avoids atomic reference counts in loops."""
    a, b, c, d, e, f, g = fields[:7]
    arrays = borrowed(a), borrowed(b), borrowed(c), borrowed(d), borrowed(e), borrowed(f)
    return Plan(*(arrays + (borrowed(g),) + fields[7:]))


@entry_point
def scan_part(part: int, parts: int, x: np.ndarray, outputs: np.ndarray, *fields: Any) -> None:
    """Does one of `parts` shares of the work. Python passes a `Plan` quicker as its fields.

    Args:
        part: Which share, from 0.
        parts: How many threads share the call.
        x: (rows, inputs), with at least one row.
        outputs: (rows, blocks * width), to be filled.
        fields: Those of a `Plan`.
    """
    plan = _borrowed(fields)
    (rows, inputs), (blocks, groups) = x.shape, plan.orders.shape
    size = min(max(_TILE_INPUTS // inputs, _FEWEST_TILE_ROWS), _MOST_TILE_ROWS)
    # Rows with orders of their own cannot share a pass over the weights.
    size = 1 if plan.shuffles else min(size, -(-rows // parts) if blocks == 1 else rows)
    sums, scanning = np.empty(groups * size * plan.width, x.dtype), np.empty(size, np.int64)
    order, summed = np.arange(groups), np.zeros(groups, np.int64)
    for first in range(0, rows, size):
        # A thread keeps to the same blocks, and so to the same weights, if there are enough.
        share = part if blocks >= 2 * parts else (part + first // size) % parts
        own = range(share * blocks // parts, (share + 1) * blocks // parts)
        # numba frees an array after its last mention, so take the pointers inside this loop.
        tile = Tile(
            pointer(x, first * inputs),
            pointer(outputs, first * len(plan.bias)),
            pointer(sums, 0),
            pointer(scanning, 0),
            min(size, rows - first),
            inputs,
        )
        for row in range(tile.rows if plan.gates else 0):
            _fill(plan, tile, row, own, 0.0)
        for block in own:
            for place in range(groups):
                order[place] = plan.orders[block, place]
            if plan.shuffles:
                np.random.shuffle(order)
            _scan_block(plan, tile, block, pointer(order, 0), pointer(summed, 0))
        for row in range(tile.rows if len(own) else 0):
            if not _is_finite(_row(tile, row), inputs):
                _fill(plan, tile, row, own, np.nan)
