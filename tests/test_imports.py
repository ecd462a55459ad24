"""Both packages work on one back end, with nothing installed but Keras and NumPy."""

import functools
import os
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROGRAM = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in sys.argv else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding

import keras, numpy as np
import contextual_neurons as cn, dynamic_kernels as dk

assert keras.saving.get_registered_object("contextual_neurons>bipolar_sigmoid")
h = dk.DynamicDense(8)([np.ones((2, 4), "float32"), np.ones((2, 3), "float32")])
print(keras.backend.backend(), *cn.ContextualDense(5)(h).shape)
"""

owners = functools.cache(metadata.packages_distributions)


def with_requirements(names):
    """The distributions that `pip install` of these would bring."""
    found, pending = set(), list(names)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in found:
            found.add(name)
            required = map(Requirement, metadata.requires(name) or ())
            pending += [
                r.name for r in required if not r.marker or r.marker.evaluate({"extra": ""})
            ]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_both_packages_run_with_keras_numpy_and_one_back_end(backend):
    if backend not in owners():
        pytest.skip(f"needs {backend}")
    kept = with_requirements(["keras", "numpy", backend]) | {"dynamic-kernels"}
    hidden = [m for m, names in owners().items() if kept.isdisjoint(map(canonicalize_name, names))]
    assert "pytest" in hidden
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *hidden],
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"{backend} 2 5\n", done.stderr
