"""Run in a fresh process, on any back end: load each saved model, use it, train it and save it."""

import sys
from pathlib import Path

import keras

import dynamic_kernels as dk

from .cases import EAGER, data_for, train

if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        dk.attach(model := keras.saving.load_model(path))
        # As `compile` would choose on a CPU, whatever the back end that saved the model chose.
        model.run_eagerly, model.jit_compile = EAGER["run_eagerly"], not EAGER["run_eagerly"]
        train(model, data_for(path.stem, model))
        model.save(path)
