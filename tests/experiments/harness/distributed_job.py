"""What test_distribute.py runs in processes of their own, since devices are fixed at start-up."""

import dataclasses
import functools
import json
import multiprocessing.connection
import os
import socket
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from dynamic_kernels_experiments import cli
from dynamic_kernels_experiments.common.harness import distribute
from dynamic_kernels_experiments.common.harness.options import Options, Schedule
from dynamic_kernels_experiments.common.harness.runner import Run, run_grid
from dynamic_kernels_experiments.common.harness.training import Trainer
from dynamic_kernels_experiments.papers.geo100 import (
    experiment,  # noqa: F401 (once, for every fork)
    tuning,
)
from dynamic_kernels_experiments.papers.geo100.settings import RECIPES

import contextual_neurons as cn
import dynamic_kernels as dk

RNG = np.random.default_rng(0)
X, CONTEXT = RNG.normal(size=(64, 5)), RNG.normal(size=(64, 3))
Y = X[:, :1] * CONTEXT[:, :1] + X[:, 1:2]


def network(update, contextual, orthogonal):
    x, context = keras.Input((5,)), keras.Input((3,))
    h = cn.ContextualDense(8, "tanh", num_groups=3, regroup_every=4)(x) if contextual else x
    y = dk.DynamicDense(1, mode="multiplicative", rank=4, update=update, orthogonal=orthogonal)(
        [h, context]
    )
    return keras.Model([x, context], y)


CASES = {
    # Unlike Adam, SGD would show a gradient that is summed over replicas and not averaged.
    "chain": ("chain", True, functools.partial(dk.SVDSGD, retraction="cayley")),
    "svd_adam": ("weighted", False, dk.SVDAdam),
    "adam": ("weighted", False, keras.optimizers.Adam),
}


def train(case):
    """Return the trained model, and its error as a share of the untrained one's."""
    update, contextual, optimizer = CASES[case]
    build = functools.partial(network, update, contextual, case == "adam" or None)
    trainer = Trainer(build, "mse", optimizer, jit_compile=False)
    errors = []
    for schedule in (Schedule(1, 16, 0.0), Schedule(10, 16, 0.05)):
        trainer.fit([X, CONTEXT], Y, schedule, seed=0)
        errors.append(np.square(trainer.predict([X, CONTEXT]) - Y).mean())
    return trainer.model, errors[1] / errors[0]


def disagree(strategy):
    """Return what a worker goes by when only the chief sees a score of 1."""
    is_chief = json.loads(os.environ["TF_CONFIG"]).get("task", {}).get("index", 0) == 0
    with tempfile.TemporaryDirectory() as folder:
        args = Options(command="trial", out=Path(folder), strategy=strategy)
        rows = run_grid(args, [Run({}, "x", 0)], lambda run: {"score": int(is_chief)})
    return {"scores": rows.score}


def overflow_on_the_second_replica():
    """Return a float16 network's weights after a step in which only the last sample overflows."""
    keras.config.set_dtype_policy("mixed_float16")
    trainer = Trainer(lambda: keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)]), "mse")
    last = np.random.default_rng(0).permutation(16)[-1]
    targets = np.where(np.arange(16) == last, 1e4, 0.0)[:, None]
    trainer.fit([X[:16] / 100], targets, Schedule(1, 16, 0.01), seed=0)
    keras.config.set_dtype_policy("float32")
    return flat(trainer.model.get_weights())


def flat(weights):
    return np.concatenate([np.ravel(weight) for weight in weights])


def machine(name, line, cluster):
    """Train each case and run the command, saving to `name`.npz and the folder `name`."""
    import tensorflow as tf

    os.environ["TF_CONFIG"] = json.dumps(cluster)
    line = [*line, "--out", name]
    command = cli.COMMANDS[line[0]]
    args = command.Options.from_flags(vars(cli.build_parser().parse_args(line)))
    if args.strategy == "mirrored":
        tf.config.set_visible_devices([], "GPU")
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
    # A search of one value, for a narrow network, is enough.
    RECIPES["tuned"] = dataclasses.replace(RECIPES["tuned"], width=256, context_scale=25.0)
    tuning.SEARCHED = ("learning_rate",)
    saved = {}
    with distribute.session(args) as args:
        for case in CASES:
            model, saved[f"{case} error"] = train(case)
            saved[f"{case} orthogonality"] = dk.orthogonality_error(model)
            local = distribute.strategy().experimental_local_results
            copies = [local(weight.value) for weight in model.weights]
            saved[case] = [flat(replica) for replica in zip(*copies, strict=True)]
        saved["overflowed"] = overflow_on_the_second_replica()
        if args.strategy == "multi-worker":
            saved |= disagree(args.strategy)
            # Workers must then skip the run that only the chief has on disk.
            command.run(args)
        command.run(dataclasses.replace(args, runs=2))
    np.savez(name, **saved)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_machines(strategy, line):
    """Run a process per machine. Forks share this one's imports, which outweigh the training."""
    clusters = [{}]
    if strategy == "multi-worker":
        workers = {"worker": [free_address(), free_address()]}
        clusters = [{"cluster": workers, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    running = {}
    for index, cluster in enumerate(clusters):
        arguments = f"{strategy}-{index}", [*line, "--strategy", strategy], cluster
        process = context.Process(target=machine, args=arguments, daemon=True)
        process.start()
        running[process.sentinel] = process
    # A worker waits for ever for one that has failed. As a daemon, it ends with this process.
    while running:
        ended = multiprocessing.connection.wait(running, timeout=600)
        assert ended, f"{strategy} hangs"
        process = running.pop(ended[0])
        process.join()
        assert process.exitcode == 0, f"{strategy} failed"


STRATEGIES = ("mirrored", "multi-worker")

if __name__ == "__main__":
    for strategy in STRATEGIES:
        run_machines(strategy, sys.argv[1:])
