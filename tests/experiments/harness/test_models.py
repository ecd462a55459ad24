import numpy as np
import pytest
from dynamic_kernels_experiments.common.harness import models
from dynamic_kernels_experiments.common.harness.names import DYNAMIC, NETWORKS
from keras import ops


@pytest.mark.parametrize(
    ("name", "count"),
    [("x", 66), ("concat", 130), ("additive", 270), ("multiplicative", 274)],
)
def test_parameter_counts_are_those_of_table_3(name, count):
    architecture = models.Architecture([], 2, dynamic_output={"rank": 4, "dynamic_bias": False})
    assert models.build(name, 32, 32, architecture).count_params() == count


def test_wide_concat_follows_equation_47():
    model = models.build("concat", 5, 3, models.Architecture([4, 4], 2, wide_concat=True))
    assert [w.shape for w in model.get_weights()[::2]] == [(8, 7), (7, 7), (7, 2)]


@pytest.mark.parametrize("hidden", [[], [4]])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_reads_what_its_name_says(name, hidden):
    rng = np.random.default_rng(0)
    model = models.build(name, 5, 3, models.Architecture(hidden, 2, "tanh"))
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    x, context = rng.normal(size=(2, 5)), rng.normal(size=(2, 3))
    given = [x, context], [x + 1, context], [x, context + 1]
    output, other_x, other_context = (ops.convert_to_numpy(model(each)) for each in given)
    assert np.allclose(other_x, output) == (name == "context")
    assert np.allclose(other_context, output) == (name == "x")


@pytest.mark.parametrize("name", DYNAMIC)
def test_a_dynamic_network_without_hidden_layers_has_a_dynamic_output(name):
    assert models.build(name, 5, 3, models.Architecture([], 2)).layers[-1].mode == name


def test_film_acts_before_the_activation():
    rng = np.random.default_rng(0)
    model = models.build("film", 5, 3, models.Architecture([4], 2))
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    kernel, bias, scale, shift, last, offset = model.get_weights()
    x, c = rng.normal(size=(9, 5)), rng.normal(size=(9, 3))
    hidden = np.maximum((x @ kernel + bias) * (1 + c @ scale) + c @ shift, 0)
    np.testing.assert_allclose(
        ops.convert_to_numpy(model([x, c])), hidden @ last + offset, atol=1e-4
    )
