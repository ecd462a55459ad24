"""A simulated synthesizer filter: a ladder of four saturating stages, with three knobs."""

import numpy as np
from scipy import signal

SAMPLE_RATE = 44_100
OVERSAMPLING = 2
NOTES = 3


def notes(random: np.random.Generator, clips: int, length: int) -> np.ndarray:
    """Plucked sawtooth waves of random pitch and loudness, over a little noise."""
    time = np.arange(length) / SAMPLE_RATE
    pitch = np.exp(random.uniform(np.log(60), np.log(900), (NOTES, clips, 1)))
    start = random.uniform(-0.1, time[-1], pitch.shape)
    loudness = random.uniform(0.1, 0.6, pitch.shape)
    envelope = loudness * np.exp(-8 * (time - start)) * (time >= start)
    waves = np.sum(envelope * signal.sawtooth(2 * np.pi * pitch * (time - start)), axis=0)
    return waves + 0.01 * random.standard_normal((clips, length))


def ladder(x: np.ndarray, knobs: np.ndarray) -> np.ndarray:
    """Each clip through the filter. The knobs run from -1 to 1: cutoff, resonance and drive.

    Each stage follows dv/dt = 2π·cutoff·(tanh(the stage before) - tanh(v)), in Euler's steps.
    """
    cutoff, feedback, drive = 1000 * 3 ** knobs[:, 0], 1.2 * (1 + knobs[:, 1]), 2 ** knobs[:, 2]
    step = 2 * np.pi * cutoff / (SAMPLE_RATE * OVERSAMPLING)
    voltages, y = np.zeros((5, len(x))), np.empty_like(x)
    for index, sample in enumerate(x.T):
        for _ in range(OVERSAMPLING):
            voltages[0] = 2 * drive * sample - feedback * voltages[-1]
            voltages[1:] -= step * np.diff(np.tanh(voltages), axis=0)
        y[:, index] = voltages[-1]
    return y
