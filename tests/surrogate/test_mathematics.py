"""Each part against a naive oracle in float64."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from scipy import optimize

import dynamic_kernels as dk
from dynamic_kernels.surrogate import fitting, networks, process
from dynamic_kernels.surrogate.mesh import Neighbours, weighted
from dynamic_kernels.surrogate.networks import _PerMember
from dynamic_kernels.surrogate.process import KERNELS, Process, Warp

from ..dynamic_kernels.helpers import assert_close

RANDOM = np.random.default_rng(0)
SETTINGS = np.c_[RANDOM.uniform(1, 50, 12), RANDOM.uniform(-1, 1, 12)]
VALUES, COUNTS = RANDOM.standard_normal((12, 5)), RANDOM.integers(1, 4, 12)
LOW, HIGH = SETTINGS.min(axis=0), SETTINGS.max(axis=0)
FORMULAS = {
    "Matérn 3/2": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "Matérn 5/2": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "Cauchy": lambda r: 1 / (1 + r**2 / 2),
    "Gaussian": lambda r: np.exp(-(r**2) / 2),
}
every_kernel = pytest.mark.parametrize("kernel", KERNELS)


def made(kernel):
    warp = Warp(LOW, HIGH, np.array([0.5, 1.0]))
    return Process(kernel, warp, np.array([2.0, 3.0]), 0.01, SETTINGS, COUNTS)


def covariance(kernel, first, second):
    def z(row):
        root = (row[0] ** 0.5 - LOW[0] ** 0.5) / (HIGH[0] ** 0.5 - LOW[0] ** 0.5)
        return np.array([2 * root, 3 * (row[1] - LOW[1]) / (HIGH[1] - LOW[1])])

    return 1 + FORMULAS[kernel](
        np.array([[np.linalg.norm(z(a) - z(b)) for b in second] for a in first])
    )


def kriged(kernel, rows, queries, values=VALUES):
    seen = SETTINGS[rows]
    inverse = np.linalg.inv(covariance(kernel, seen, seen) + np.diag(0.01 / COUNTS[rows]))
    cross, mean = covariance(kernel, queries, seen), values[rows].mean(axis=0)
    return mean + cross @ inverse @ (values[rows] - mean), 2.01 - np.diag(cross @ inverse @ cross.T)


@every_kernel
def test_a_process_predicts_by_its_equations(kernel):
    queries = np.c_[[3.0, 20, 60], [0.1, -0.7, 2]]
    mean, variance = kriged(kernel, np.arange(12), queries)
    np.testing.assert_allclose(made(kernel).shares(queries) @ VALUES, mean, atol=1e-9)
    np.testing.assert_allclose(made(kernel).variance(queries), variance, atol=1e-9)


@every_kernel
def test_leaving_out_a_unit_equals_fitting_without_it(kernel):
    units = [np.array([7, 2, 3]), np.array([5])]
    shares, variances = made(kernel).left_out(units)
    each = [kriged(kernel, np.setdiff1d(range(12), unit), SETTINGS[unit]) for unit in units]
    np.testing.assert_allclose(shares @ VALUES, np.concatenate([e[0] for e in each]), atol=1e-9)
    np.testing.assert_allclose(variances, np.concatenate([e[1] for e in each]), atol=1e-9)


@every_kernel
def test_the_misfit_is_the_likelihood_and_has_its_gradient(kernel):
    def misfit(numbers):
        return made(kernel)._with(numbers).misfit(VALUES, np.array([0.5, 1.0]))

    at = np.r_[np.log([2, 3]), 0.5, 1, np.log(0.01)]
    whole = covariance(kernel, SETTINGS, SETTINGS) + np.diag(0.01 / COUNTS)
    energy = np.trace(VALUES.T @ np.linalg.inv(whole) @ VALUES)
    expected = 6 * np.log(energy) + np.log(np.linalg.det(whole)) / 2 + np.log(1.5) ** 2 / 4
    assert misfit(at)[0] == pytest.approx(expected / 12)
    slope = optimize.approx_fprime(at + 0.1, lambda numbers: misfit(numbers)[0], 1e-7)
    np.testing.assert_allclose(misfit(at + 0.1)[1], slope, atol=1e-5)


def test_a_gap_is_filled_from_its_column_but_not_from_unseen_rows():
    values = VALUES.copy()
    values[[1, 4], 0] = values[4, 2] = np.nan
    filled = made("Cauchy").filled(values, unseen=np.array([9]))
    for column, gaps in ((0, [1, 4]), (2, [4])):
        rows = np.setdiff1d(range(12), [*gaps, 9])
        expected = kriged("Cauchy", rows, SETTINGS[gaps])[0][:, column]
        np.testing.assert_allclose(filled[gaps, column], expected, atol=1e-9)
    np.testing.assert_array_equal(filled[~np.isnan(values)], VALUES[~np.isnan(values)])


def test_gaps_among_many_runs_are_filled_block_by_block(monkeypatch):
    monkeypatch.setattr(process, "MOST_AT_ONCE", 10)
    settings = np.linspace(-1, 1, 70)[:, None]
    true = np.sin(3 * settings + np.arange(3))
    values = np.where(np.arange(210).reshape(70, 3) % 11 == 5, np.nan, true)
    start = replace(Process.start("Matérn 5/2", settings, np.ones(70)), noise=0.0)
    np.testing.assert_allclose(start.filled(values), true, atol=1e-3)


def test_fitting_finds_a_logarithm_and_the_parameter_that_does_not_matter():
    settings = RANDOM.uniform(1, 100, (60, 2))
    values = np.sin(2 * np.log(settings[:, :1]) + np.arange(4))
    found = Process.start("Gaussian", settings, np.ones(60)).fitted(values)
    assert abs(found.warp.power[0]) < 0.1 and found.rates[0] > 30 * found.rates[1]
    assert np.isfinite(found.shares(np.array([[-5.0, 0.0]]))).all()


def test_the_weights_are_the_best_that_are_positive_and_add_up_to_one():
    noise = RANDOM.standard_normal((2, 200, 50, 1))
    members = np.array([noise[0], 2 * noise[1], 3 * noise[0], 0 * noise[0]])
    usable = np.array([True, True, True, False])
    weights, errors = fitting._weights(members, 0 * noise[0], np.ones(200), usable)
    np.testing.assert_allclose(weights[:, 0], [0.8, 0.2, 0, 0], atol=0.02)
    np.testing.assert_allclose(errors[:, 0], [1, 4, 9, np.nan], rtol=0.05)


def test_values_between_nodes_go_by_inverse_distance():
    nodes, values = np.array([[0.0], [1], [3]]), np.array([[1.0], [2], [4]])
    around, weights = Neighbours(nodes).weights(np.array([[1.0], [2.0]]))
    mean, variance = weighted(values[around], weights)
    shares = np.array([1 / 16, 1, 1]) / (2 + 1 / 16)
    np.testing.assert_allclose(mean[:, 0], [2, expected := shares @ values[:, 0]])
    np.testing.assert_allclose(
        variance[:, 0], [0, shares @ (values[:, 0] - expected) ** 2], atol=1e-12
    )


def test_each_member_is_a_stack_of_dynamic_dense_layers():
    start = networks.Networks.start(2, (3, 5, 2), RANDOM)
    model = networks.Networks(
        [
            {k: np.float32(v + RANDOM.normal(0, 0.05, v.shape)) for k, v in each.items()}
            for each in start.layers
        ]
    )
    x, c = np.float32(RANDOM.uniform(-1, 1, (1, 6, 3))), np.float32([[0.3, -1, 0.5, 0.2, 1]])
    h = x
    for each in model.layers:
        kernel, bias, u, s, vt = (each[name][1] for name in ("kernel", "bias", "u", "s", "vt"))
        activation = None if each is model.layers[-1] else "silu"
        layer = dk.DynamicDense(vt.shape[1], activation, rank=len(vt), residual=True)
        layer.build([h.shape, (1, 4)])
        layer.set_weights([kernel, u, s[-1], vt.T, s[:-1], bias[-1], bias[:-1]])
        h = layer([h, c[:, :-1]])
    assert_close(model(c[[0, 0]], x[0])[1:], h, 1e-4)
    assert_close(networks._Stacked(model.layers)([np.array([x, x]), np.array([c, c])])[1], h, 1e-4)


def test_each_member_of_a_stack_trains_as_it_would_alone():
    gradients = RANDOM.standard_normal((7, 2, 3, 3)).astype("float32")

    def trained(kind, gradients):
        weight = keras.Variable(np.zeros_like(gradients[0]))
        optimizer = kind(0.1, precondition_frequency=3)
        for step, gradient in enumerate(gradients, 1):
            optimizer.apply([keras.ops.convert_to_tensor(gradient)], [weight])
            optimizer._rebase(kind is _PerMember and step % 3 == 0)
        return weight.numpy()

    alone = [trained(dk.SOAP, gradients[:, member]) for member in range(2)]
    assert_close(trained(_PerMember, gradients), np.array(alone), 1e-4)
