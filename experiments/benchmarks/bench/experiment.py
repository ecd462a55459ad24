"""Run the chosen suites, keep their rows, and write the report."""

import importlib
import logging
import sys
from collections.abc import Iterator
from dataclasses import asdict

import keras

from ...common.harness import distribute
from ...common.harness.store import ResultStore
from . import report
from .settings import ON_REQUEST, SUITES, Options
from .timing import Effort, Row


def run(options: Options) -> None:
    # Every contender is traced anew, which TensorFlow would take for a mistake.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    calls = options.calls or (20 if options.quick else 200)
    effort = Effort(calls, quick=options.quick, options=options)
    usual = ["headline"] if options.quick else [name for name in SUITES if name not in ON_REQUEST]
    backend = keras.backend.backend()
    with ResultStore(options, {"calls": effort.calls}) as store:
        for suite in options.suites or usual:
            identity = {"suite": suite, "backend": backend}
            if store.holds(identity):
                print(f"{suite}: kept from an earlier run in this folder", file=sys.stderr)
                continue
            print(f"{suite}: measuring", file=sys.stderr)
            device = distribute.describe_device(options)
            # A suite is kept whole or not at all, since its times belong together.
            for row in [asdict(row) for row in _measured(suite, effort)]:
                named = {"case": row.pop("case"), "model": row.pop("contender"), "seed": 0}
                extras = row.pop("extras")
                store.add({**identity, **named, **row, **extras, "device": device})
        report.write(store.frame(), options.out)


def _measured(suite: str, effort: Effort) -> Iterator[Row]:
    for module, function in (place.rsplit(".", 1) for place in SUITES[suite]):
        keras.utils.set_random_seed(0)
        yield from getattr(importlib.import_module(f".{module}", __package__), function)(effort)
