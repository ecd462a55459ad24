"""`DynamicDense` against `Dense` on the concatenation, and against its other peers."""

from collections.abc import Iterator
from dataclasses import replace

import keras

import dynamic_kernels as dk

from ...common.harness import models
from .peers import PAPER_SIZE, PEERS, QUICK_SIZE, Size, batches, one_layer
from .steps import Batch, compilers, forward, training_step
from .timing import Contender, Effort, Row, race

# Untimed steps after the timed ones, each followed by a look at the orthogonality error.
WATCHED_STEPS = 20
# At `PAPER_SIZE`: the rank of the paper's best model, and the one that a layer takes by itself.
BEST_RANK, DEFAULT_RANK = 940, 511
# The samples of the paper's photo experiment that train, 80% of 15,157.
PHOTO_EPOCH = 12_126


def _checked_step(
    model: keras.Model, data: list[Batch], optimizer: keras.Optimizer, xla: bool
) -> Contender:
    """A training step that also reports the worst orthogonality error."""
    step = training_step(model, data, optimizer, xla=xla)
    write_back = step.extras

    def worst_error() -> dict[str, float]:
        errors = []
        for _ in range(WATCHED_STEPS):
            step.call()
            write_back()
            errors.append(dk.orthogonality_error(model))
        return {"orthogonality_error": max(errors)}

    step.extras = worst_error
    return step


def _against_dense(size: Size, effort: Effort) -> Iterator[Row]:
    data = batches(size)
    for label, xla in compilers(effort.quick):
        concat, held = one_layer("concat", size), one_layer("additive", size, orthogonal=True)
        ours, stock = one_layer("additive", size), one_layer("additive", size)
        passes = {
            "concat": forward(concat, data[0][0], xla=xla),
            "additive": forward(ours, data[0][0], xla=xla),
        }
        yield from race(f"forward, {label}, {size}", passes, effort)
        adam = keras.optimizers.Adam
        steps = {
            "concat": training_step(concat, data, adam(), xla=xla),
            "stock Adam": training_step(stock, data, adam(), xla=xla),
            "SVDAdam": _checked_step(ours, data, dk.SVDAdam(), xla),
            "orthogonal=True": _checked_step(held, data, adam(), xla),
        }
        yield from race(f"step, {label}, {size}", steps, effort)


def headline(effort: Effort) -> Iterator[Row]:
    """The paper's layer at two ranks, and one so small that the overhead dominates."""
    if effort.quick:
        yield from _against_dense(QUICK_SIZE, effort)
        return
    for rank in (DEFAULT_RANK, BEST_RANK):
        yield from _against_dense(PAPER_SIZE._replace(r=rank), effort)
    yield from _against_dense(Size(64, 64, 8, 32, 64), replace(effort, calls=10 * effort.calls))


def first_step(effort: Effort) -> Iterator[Row]:
    """The wait for the first step of `fit` in a deep, narrow model: tracing and compiling."""
    size, depth = Size(64, 64, 8, 32, 32), 1 if effort.quick else 7
    inputs, targets = batches(size, 1)[0]

    def starting(name: str, xla: bool, **dynamic: bool) -> Contender:
        def stack(h: keras.KerasTensor, c: keras.KerasTensor) -> keras.KerasTensor:
            for index in range(depth):
                kind = "x" if name == "concat" and index else name
                h = keras.layers.ReLU()(models.layer(kind, h, c, size.m, dynamic))
            return h

        model = models.model_of(stack, (size.n,), size.d)

        def start() -> None:
            model.compile("adam", "mse", jit_compile=xla or "auto")
            model.fit(inputs, targets, verbose=0)

        return Contender(start, model.count_params())

    turns = 1 if effort.quick else effort.repeats
    for label, xla in compilers(effort.quick):
        contenders = {
            "concat": starting("concat", xla),
            "additive": starting("additive", xla),
            "orthogonal=True": starting("additive", xla, orthogonal=True),
        }
        case = f"first step, {label}, {depth} × {size.m} units"
        yield from race(case, contenders, Effort(turns, turns, effort.quick))


def peers(effort: Effort) -> Iterator[Row]:
    """Every way to take a context, each under stock Adam."""
    size = QUICK_SIZE if effort.quick else PAPER_SIZE
    data = batches(size)
    models = {name: one_layer(name, size) for name in PEERS}
    passes = {name: forward(model, data[0][0]) for name, model in models.items()}
    yield from race(f"forward, {size}", passes, effort.lighter(4))
    adam = keras.optimizers.Adam
    steps = {name: training_step(model, data, adam()) for name, model in models.items()}
    yield from race(f"step, {size}", steps, effort.lighter(4))


def growth(effort: Effort) -> Iterator[Row]:
    """Ten times the batch, the width, the context and the rank, beside the operation count."""
    base = Size(16, 16, 2, 1, 2) if effort.quick else Size(1024, 1024, 100, 64, 32)
    sizes = {
        "base": base,
        "10 × batch": base._replace(b=10 * base.b),
        "10 × width": base._replace(n=10 * base.n, m=10 * base.m),
        "10 × context": base._replace(d=10 * base.d),
        "10 × rank": base._replace(r=10 * base.r),
    }
    passes, steps = {}, {}
    for name, size in sizes.items():
        model, data = one_layer("additive", size), batches(size, 16)
        passes[name] = forward(model, data[0][0])
        steps[name] = training_step(model, data, keras.optimizers.Adam())
    for kind, contenders in (("forward", passes), ("step", steps)):
        for row in race(f"{kind}, from {base}", contenders, effort):
            row.extras = {"operations_ratio": sizes[row.contender].operations / base.operations}
            yield row


def epoch(effort: Effort) -> Iterator[Row]:
    """Seconds per epoch at the size of the paper's photo experiment, from the time of a step."""
    size = QUICK_SIZE if effort.quick else PAPER_SIZE
    data = batches(size)
    steps = {"concat": training_step(one_layer("concat", size), data, keras.optimizers.Adam())}
    for factor in (0.25, 0.75, 1.25):
        rank = int(factor * dk.rank_bound(size.n, size.m, size.d))
        model = one_layer("additive", size._replace(r=rank), dynamic_bias=False)
        steps[f"rank factor {factor}"] = training_step(model, data, dk.SVDAdam(1e-6))
    case = f"step at the paper's rate of 1e-6, N=M={size.n} D={size.d} B={size.b}"
    for row in race(case, steps, effort.lighter(4)):
        row.extras = {"epoch_seconds": row.ms / 1000 * PHOTO_EPOCH / size.b}
        yield row
