"""Save a model of each case that has none: `python -m tests.contract.save_fixtures`.

Name any other cases whose format this release has changed.
"""

import sys
from importlib import metadata
from pathlib import Path

import keras
import numpy as np

import dynamic_kernels as dk

from .cases import CASES, trained

if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "fixtures" / "models" / metadata.version("dynamic-kernels")
    folder.mkdir(parents=True, exist_ok=True)
    optimizers = (keras.optimizers.Adam, dk.SVDAdam, dk.SVDSGD, dk.SOAP)
    for index, name in enumerate(CASES):
        path = folder / f"{name}.keras"
        changed = name in sys.argv[1:] and not path.exists()
        if changed or not any(folder.parent.glob(f"*/{path.name}")):
            model, (x, _) = trained(name, optimizers[index % 4](0.01), run_eagerly=True)
            model.save(path)
            np.savez(path.with_suffix(".npz"), *x, keras.ops.convert_to_numpy(model(x)))
