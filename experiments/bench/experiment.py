"""Run the chosen suites, keep their rows, and write the report."""

import importlib
import logging
import sys
from dataclasses import asdict

import keras

from ..common.harness import distribute
from ..common.harness.store import ResultStore
from . import report
from .settings import ON_REQUEST, SUITES, Options
from .timing import Effort


def run(options: Options) -> None:
    # Every contender is traced anew, which TensorFlow would take for a mistake.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    effort = Effort(
        options.calls or (20 if options.quick else 200), quick=options.quick, options=options
    )
    usual = ["headline"] if options.quick else [name for name in SUITES if name not in ON_REQUEST]
    backend = keras.backend.backend()
    with ResultStore(options, {"calls": effort.calls}) as store:
        for suite in options.suites or usual:
            identity = {"suite": suite, "backend": backend}
            if store.holds(identity):
                print(f"{suite}: kept from an earlier run in this folder", file=sys.stderr)
                continue
            print(f"{suite}: measuring", file=sys.stderr)
            keras.utils.set_random_seed(0)
            module, function = SUITES[suite].rsplit(".", 1)
            measure = getattr(importlib.import_module(f".{module}", __package__), function)
            device = distribute.describe_device(options)
            # A suite is kept whole or not at all, since its times belong together.
            for row in [asdict(row) for row in measure(effort)]:
                named = {"case": row.pop("case"), "model": row.pop("contender"), "seed": 0}
                extras = row.pop("extras")
                store.add({**identity, **named, **row, **extras, "device": device})
        report.write(store.frame(), options.out)
