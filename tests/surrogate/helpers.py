import functools

import numpy as np

import dynamic_kernels as dk

X = np.linspace(0, 2, 40)


def waves(parameters, x=X):
    """Two quantities in unlike units, from a speed and a temperature."""
    speed, kelvin = np.asarray(parameters, float).T[:2, :, None]
    phase = speed * np.asarray(x) + (kelvin - 300) / 100
    return np.stack([1e5 + 300 * np.sin(phase), 1e-3 * np.cos(phase) * speed], axis=-1)


def settings(count, seed=0, margin=0.0):
    share = np.random.default_rng(seed).uniform(margin, 1 - margin, (count, 2))
    return [1, 280] + share * [1, 60]


TRAIN, TEST = settings(30), settings(20, 1, 0.15)


def error(predicted, true):
    return np.sqrt(np.mean(((predicted - true) / np.std(true, axis=(0, 1))) ** 2))


def classical(*arguments, **options):
    return dk.Surrogate(0, steps=0).fit(*arguments, **options)


def front(position, x=X):
    return np.tanh((np.asarray(x) - np.reshape(position, (-1, 1))) * 20)


@functools.cache
def with_networks():
    """A front that moves further between runs than it is wide."""
    positions, x = np.linspace(0.3, 1.7, 9), np.linspace(0, 2, 120)
    return dk.Surrogate(0, steps=600, verbose=False).fit(positions, front(positions, x), x)


def within_two(surrogate, parameters, true, coordinates=None):
    values, deviations = surrogate.predict(parameters, coordinates, return_std=True)
    return np.mean(np.abs(np.array(values) - true) < 2 * np.array(deviations))
