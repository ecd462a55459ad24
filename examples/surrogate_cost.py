"""Time a surrogate's fit to a moving front: `python examples/surrogate_cost.py RUNS POINTS`."""

import resource
import sys
import time

import keras
import numpy as np

import dynamic_kernels as dk

runs, points = map(int, sys.argv[1:])
random = np.random.default_rng(0)
parameters, coordinates = random.uniform(1, 2, (runs, 4)), random.uniform(0, 1, (points, 2))
(place, bend, steepness, height), (x, y) = parameters.T[..., None], coordinates.T
snapshots = height * np.tanh(10 * steepness * (x - 0.3 * place - 0.1 * np.sin(3 * bend * y)))

start = time.perf_counter()
dk.Surrogate(0, verbose=False).fit(parameters, snapshots, coordinates)
seconds = time.perf_counter() - start
# Linux counts kilobytes, and macOS bytes.
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
    1 if sys.platform == "darwin" else 1024
)
print(f"{keras.backend.backend()}, {runs} × {points}: {seconds:.0f} s, {peak / 1e9:.1f} GB")
