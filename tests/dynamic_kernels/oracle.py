"""The paper's layer and step in float64, one sample and one whole kernel at a time."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def gate_or_shift(w, c):
    if "gate_bias" in w:
        return sigmoid(c @ w["context_kernel"] + w["gate_bias"])
    return c @ w["context_kernel"]


def singular_values(w, c):
    return w["s"] * gate_or_shift(w, c) if "gate_bias" in w else w["s"] + gate_or_shift(w, c)


def kernel(w, c):
    shared = w["kernel"].reshape(len(w["u"]), -1) if "kernel" in w else 0
    return shared + w["u"] @ np.diag(singular_values(w, c)) @ w["v"].T


def bias(w, c):
    return w.get("bias", 0) + (c @ w["bias_kernel"] if "bias_kernel" in w else 0)


def forward(w, x, c):
    return np.array([xi @ kernel(w, ci) + bias(w, ci) for xi, ci in zip(x, c, strict=True)])


def loss(w, x, c, y):
    return np.mean([np.sum(row**2) / 2 for row in forward(w, x, c) - y])


def kernel_gradients(w, x, c, y):
    """The gradient of each sample's own loss with respect to its own kernel."""
    residuals = forward(w, x, c) - y
    return [np.atleast_2d(xi).T @ np.atleast_2d(ri) for xi, ri in zip(x, residuals, strict=True)]


def cayley(factor, gradient, nu):
    if factor.shape[0] < factor.shape[1]:
        return cayley(factor.T, gradient.T, nu).T
    skew = gradient @ factor.T - factor @ gradient.T
    eye = np.eye(len(skew))
    return np.linalg.inv(eye + nu / 2 * skew) @ (eye - nu / 2 * skew) @ factor


def true_gradients(w, x, c, y):
    gradients = {name: np.zeros_like(value) for name, value in w.items()}
    for ci, d_kernel in zip(c, kernel_gradients(w, x, c, y), strict=True):
        diagonal = np.diag(singular_values(w, ci))
        gradients["u"] += d_kernel @ w["v"] @ diagonal
        gradients["v"] += d_kernel.T @ w["u"] @ diagonal
        d_z = d_s = np.diag(w["u"].T @ d_kernel @ w["v"])
        if "gate_bias" in w:
            p = gate_or_shift(w, ci)
            d_z, d_s = d_z * w["s"] * p * (1 - p), d_s * p
            gradients["gate_bias"] += d_z
        gradients["s"] += d_s
        if "kernel" in w:
            gradients["kernel"] += d_kernel
        gradients["context_kernel"] += np.outer(ci, d_z)
    residuals = (forward(w, x, c) - y).reshape(len(x), -1, len(w["v"])).sum(axis=1)
    gradients["bias"] += residuals.sum(axis=0)
    if "bias_kernel" in w:
        gradients["bias_kernel"] += c.T @ residuals
    return {name: value / len(x) for name, value in gradients.items()}


def paper_step(w, x, c, y, alpha, nu):
    gradients = true_gradients(w, x, c, y)
    new = {name: value - alpha * gradients[name] for name, value in w.items()}
    new["u"], new["v"] = (cayley(w[name], gradients[name], nu) for name in "uv")
    wide = min(len(w["u"]), len(w["v"])) < len(w["s"])
    updates = []
    for ci, d_kernel in zip(c, kernel_gradients(w, x, c, y), strict=True):
        diagonal = np.diag(singular_values(w, ci))
        if not wide:
            diagonal = new["u"].T @ w["u"] @ diagonal @ w["v"].T @ new["v"]
        s_star = np.diag(diagonal - alpha * new["u"].T @ d_kernel @ new["v"])
        effect = gate_or_shift(new, ci)
        updates.append(s_star / effect if "gate_bias" in w else s_star - effect)
    new["s"] = np.mean(updates, axis=0)
    return new


def weighted_direction(w, x, c, y):
    """The damped least-squares change of s that best gives each sample its own change of s*."""
    wanted = [np.diag(w["u"].T @ d @ w["v"]) for d in kernel_gradients(w, x, c, y)]
    if "gate_bias" not in w:
        return np.mean(wanted, axis=0)
    rank = len(w["s"])
    system = [np.diag(gate_or_shift(w, ci)) for ci in c] + [np.sqrt(0.01 * len(x)) * np.eye(rank)]
    return np.linalg.lstsq(np.vstack(system), np.concatenate([*wanted, np.zeros(rank)]))[0]


def tangent(factor, gradient):
    if factor.shape[0] < factor.shape[1]:
        return tangent(factor.T, gradient.T).T
    return gradient - factor @ (factor.T @ gradient + gradient.T @ factor) / 2
