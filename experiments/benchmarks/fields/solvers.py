"""Spectral solvers on the periodic domain from -π to π. Each returns a snapshot per time."""

from collections.abc import Callable

import numpy as np
from scipy import fft

VORTEX_VISCOSITY = 0.004


def axis(size: int) -> np.ndarray:
    return np.linspace(-np.pi, np.pi, size, endpoint=False)


def convection(speed: float, times: np.ndarray, size: int = 256) -> np.ndarray:
    """u_t + βu_x = 0 from exp(2 sin x). Each wave only moves, so this is exact."""
    waves = np.exp(-1j * speed * np.outer(times, np.arange(size // 2 + 1)))
    return fft.irfft(waves * fft.rfft(np.exp(2 * np.sin(axis(size)))))


def burgers(viscosity: float, amplitude: float, times: np.ndarray, size: int = 512) -> np.ndarray:
    """u_t + uu_x = νu_xx from sin x + a sin(2x + 1)."""
    x, k = axis(size), np.arange(size // 2 + 1)
    spectra = _integrate(
        fft.rfft(np.sin(x) + amplitude * np.sin(2 * x + 1)),
        viscosity * k**2,
        lambda u: -0.5j * k * fft.rfft(fft.irfft(u) ** 2),
        times,
        longest_step=2 / size,
    )
    return fft.irfft(spectra)


def vlasov(force: float, times: np.ndarray, size: int = 64) -> np.ndarray:
    """f_t + v f_x - μ sin(x) f_v = 0 from a Gaussian blob, by shears along x and v in turn."""
    x, v = np.meshgrid(axis(size), axis(size), indexing="ij")
    k = np.arange(size // 2 + 1)
    f = np.exp(-((x - 1.2) ** 2 + v**2) / (2 * 0.4**2))
    snapshots = [f]
    for span in np.diff(times):
        steps = int(np.ceil(span * size / 4))
        drift = np.exp(-0.5j * span / steps * np.outer(k, v[0]))
        kick = np.exp(1j * span / steps * force * np.outer(np.sin(x[:, 0]), k))
        for _ in range(steps):
            for along, shift in ((0, drift), (1, kick), (0, drift)):
                f = fft.irfft(shift * fft.rfft(f, axis=along), axis=along)
        snapshots.append(f)
    return np.array(snapshots)


def vortices(distance: float, times: np.ndarray, size: int = 64) -> np.ndarray:
    """The vorticity under Navier-Stokes, from two equal Gaussian vortices."""
    x, y = np.meshgrid(axis(size), axis(size), indexing="ij")
    kx, ky = np.meshgrid(fft.fftfreq(size, 1 / size), np.arange(size // 2 + 1), indexing="ij")
    squared = kx**2 + ky**2
    slopes = 1j * np.array([kx, ky])
    velocity = 1j * np.array([ky, -kx]) / np.maximum(squared, 1)

    def advection(w: np.ndarray) -> np.ndarray:
        return -fft.rfft2(np.sum(fft.irfft2(velocity * w) * fft.irfft2(slopes * w), axis=0))

    start = sum(2 * np.exp(-((x - side * distance / 2) ** 2 + y**2) / 0.36) for side in (-1, 1))
    damping = VORTEX_VISCOSITY * squared
    return fft.irfft2(_integrate(fft.rfft2(start), damping, advection, times, 6 / size))


def _integrate(
    u: np.ndarray,
    damping: np.ndarray,
    slope: Callable[[np.ndarray], np.ndarray],
    times: np.ndarray,
    longest_step: float,
) -> np.ndarray:
    """u_t = slope(u) - damping·u, by fourth-order Runge-Kutta with the damping taken exactly."""
    states = [u]
    for span in np.diff(times):
        steps = int(np.ceil(span / longest_step))
        h = span / steps
        half = np.exp(-damping * h / 2)
        for _ in range(steps):
            a = slope(u)
            b = slope(half * (u + h / 2 * a))
            c = slope(half * u + h / 2 * b)
            d = slope(half * (half * u + h * c))
            u = half * (half * (u + h / 6 * a) + h / 3 * (b + c)) + h / 6 * d
        states.append(u)
    return np.array(states)
