import keras
import numpy as np
import pytest
from keras import ops

import dynamic_kernels as dk
from dynamic_kernels.orthogonal.retraction import nearest_orthonormal

from . import oracle
from .autodiff import differences, gradient, tensor, with_weights
from .helpers import MODES, assert_close, model_of, normal, stirred, weights_of

pytestmark = pytest.mark.usefixtures("wide_numbers")
SHAPES = {"tall": (9, 7, 4), "square": (5, 5, 5), "wide": (3, 2, 6), "one unit": (6, 1, 4)}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
both_modes = pytest.mark.parametrize("mode", MODES)


def problem(shape, batch=5, middle=(), **options):
    n, m, rank = shape
    x, y = (
        normal(batch, *middle, width, seed=i, dtype="float64") for i, width in enumerate((n, m))
    )
    c = normal(batch, 3, seed=2, dtype="float64") + 0.5
    layer = dk.DynamicDense(m, rank=rank, dtype="float64", **options)
    layer([x, c])
    return stirred(layer), x, c, y


def loss_of(layer, at, y, **call):
    """`at` holds x, c and the weights by name."""
    weights = [at[w.name] for w in layer.trainable_weights]
    residuals = with_weights(layer, weights, [at["x"], at["c"]], **call) - tensor(y)
    return ops.sum(residuals**2) / ops.cast(2 * ops.shape(y)[0], residuals.dtype)


def gradients(layer, x, c, y, scale=1.0, **call):
    at = {w.name: ops.cast(w, w.dtype) for w in layer.trainable_weights} | {"x": x, "c": c}
    return gradient(lambda at: scale * loss_of(layer, at, y, **call), at)


def as_arrays(tensors):
    return keras.tree.map_structure(ops.convert_to_numpy, tensors)


def step(layer, optimizer, x, c, y):
    found = gradients(layer, x, c, y)
    optimizer.apply(
        [ops.stop_gradient(found[w.name]) for w in layer.trainable_weights], layer.trainable_weights
    )


@every_shape
@both_modes
@pytest.mark.parametrize(
    "batch, middle, residual",
    [(1, (), False), (3, (), False), (12, (), False), (4, (3,), False), (4, (3,), True)],
)
def test_sgd_lands_on_the_papers_step(shape, mode, batch, middle, residual):
    finite = {"update": "paper", "step_size": 0.05, "nu": 0.2}
    layer, *data = problem(shape, batch, middle, mode=mode, residual=residual, **finite)
    expected, optimizer = weights_of(layer), keras.optimizers.SGD(lambda: np.float64(0.05))
    for _ in range(2):
        expected = oracle.paper_step(expected, *data, alpha=0.05, nu=0.2)
        step(layer, optimizer, *data)
    assert_close(weights_of(layer), expected, 1e-8)


@both_modes
def test_a_plain_float_rate_lands_there_too_and_nu_defaults_to_it(mode):
    layer, *data = problem(SHAPES["tall"], mode=mode, update="paper", step_size=0.01)
    expected = oracle.paper_step(weights_of(layer), *data, alpha=0.01, nu=0.01)
    step(layer, keras.optimizers.SGD(0.01), *data)
    assert_close(weights_of(layer), expected, 1e-8)


@both_modes
@pytest.mark.parametrize("alpha", [1e-2, 1e-6])
def test_the_finite_step_survives_a_gpus_rounded_products(mode, alpha, tf32):
    layer = dk.DynamicDense(7, rank=4, mode=mode, update="paper", step_size=alpha)
    data = normal(5, 9), normal(5, 3), normal(5, 7)
    layer(list(data[:2]))
    w = weights_of(stirred(layer))
    w |= {name: nearest_orthonormal(w[name]) for name in "uv"}
    stepped = oracle.paper_step(w, *(part.astype("float64") for part in data), alpha, alpha)
    found = as_arrays(gradients(layer, *data))
    for name in w:
        expected = (w[name] - stepped[name]) / alpha
        assert np.linalg.norm(found[name] - expected) < 0.01 * np.linalg.norm(expected), name


@both_modes
def test_the_finite_step_passes_true_gradients_to_its_inputs(mode):
    finite, *data = problem(SHAPES["tall"], middle=(2,), mode=mode, update="paper", step_size=0.1)
    chain, *_ = problem(SHAPES["tall"], middle=(2,), mode=mode, update="chain")
    chain.set_weights(finite.get_weights())
    for name in "xc":
        assert_close(gradients(finite, *data)[name], gradients(chain, *data)[name], 1e-10)


@every_shape
@both_modes
def test_the_paper_rule_is_the_limit_of_the_finite_step(shape, mode):
    layer, *data = problem(shape, mode=mode, update="paper")
    w = weights_of(layer)
    ahead, behind = (oracle.paper_step(w, *data, alpha=h, nu=h)["s"] for h in (1e-6, -1e-6))
    assert_close(gradients(layer, *data)["s"], (behind - ahead) / 2e-6, 1e-6)


@every_shape
@both_modes
def test_the_weighted_rule_is_the_least_squares_average(shape, mode):
    layer, *data = problem(shape, middle=(2,), mode=mode, update="weighted")
    expected = oracle.weighted_direction(weights_of(layer), *data)
    assert_close(gradients(layer, *data)["s"], expected, 1e-10)


@every_shape
@both_modes
@pytest.mark.parametrize("residual", [False, True])
def test_the_default_gradients_match_finite_differences_of_the_oracle(shape, mode, residual):
    layer, x, c, y = problem(shape, 3, (2,), mode=mode, residual=residual)
    w = weights_of(layer)
    found = gradients(layer, x, c, y)
    for name, values in (w | {"x": x, "c": c}).items():
        assert_close(found[name], differences(lambda: oracle.loss(w, x, c, y), values), 1e-6)


@pytest.mark.backend("tensorflow")
def test_an_unknown_batch_size_picks_the_finite_steps_path_at_run_time():
    import tensorflow as tf

    layer, *_ = problem((80, 70, 64), update="paper", step_size=0.01)
    specs = [tf.TensorSpec((None, width), "float64") for width in (80, 3, 70)]
    traced = tf.function(lambda *data: gradients(layer, *data), input_signature=specs)
    for batch in (4, 100):
        data = [normal(batch, width, dtype="float64") for width in (80, 3, 70)]
        assert_close(traced(*data), gradients(layer, *data), 1e-9)


@both_modes
@pytest.mark.parametrize("update", ["weighted", "paper", "chain"])
def test_every_rule_is_linear_in_the_loss(mode, update):
    layer, *data = problem(SHAPES["tall"], mode=mode, update=update)
    scaled = gradients(layer, *data, scale=1024.0)
    assert_close({k: v / 1024 for k, v in scaled.items()}, gradients(layer, *data), 1e-12)


@pytest.mark.parametrize("update", ["weighted", "paper"])
def test_closed_gates_leave_the_gradient_finite(update):
    layer, x, c, y = problem(SHAPES["tall"], mode="multiplicative", update=update)
    assert all(np.isfinite(g).all() for g in as_arrays(gradients(layer, x, 1e5 * c, y)).values())


@both_modes
@pytest.mark.parametrize("update", ["weighted", "paper"])
def test_the_context_of_a_padded_step_counts_in_no_average(mode, update):
    layer, x, _, y = problem(SHAPES["tall"], 2, (4,), mode=mode, update=update)
    c = normal(2, 4, 3, dtype="float64")
    mask = np.array([[True, True, True, False]] * 2)
    y[:, 3] = as_arrays(layer([x, c]))[:, 3]
    padded = gradients(layer, x, c, y, mask=mask)
    assert_close(padded["s"], gradients(layer, x[:, :3], c[:, :3], y[:, :3])["s"], 1e-10)


@pytest.mark.backend("tensorflow")
@both_modes
@pytest.mark.parametrize("options", [{}, {"update": "paper", "step_size": 0.01}])
def test_no_tensor_is_a_kernel_per_sample_or_square_in_a_long_side(mode, options):
    import tensorflow as tf

    layer, *data = problem((101, 83, 17), 7, mode=mode, **options)
    optimizer = keras.optimizers.Adam()
    optimizer.build(layer.trainable_weights)
    graph = tf.function(lambda: step(layer, optimizer, *data)).get_concrete_function().graph
    sizes = [t.shape.num_elements() or 0 for op in graph.get_operations() for t in op.outputs]
    assert max(sizes) == 101 * 17


@pytest.mark.backend("tensorflow")
@both_modes
def test_on_tensorflow_the_papers_update_is_a_custom_gradient(mode):
    import tensorflow as tf

    layer, x, c, _ = problem(SHAPES["tall"], mode=mode, update="paper")
    graph = tf.function(lambda: layer([x, c])).get_concrete_function().graph
    assert any("_gradient_op_type" in op.node_def.attr for op in graph.get_operations())


@pytest.mark.slow
@both_modes
@pytest.mark.parametrize(
    "options",
    [{}, {"update": "weighted"}, {"update": "paper"}, {"update": "paper", "step_size": 0.1}],
)
def test_second_derivatives_match_finite_differences(mode, options):
    layer, x, c, y = problem((3, 2, 2), 2, mode=mode, **options)
    w = weights_of(layer)
    arrays = w | {"x": x, "c": c}
    pairs = [("c", "c"), ("x", "c"), ("c", "x")]
    if not options:
        pairs += [("c", "s"), ("c", "context_kernel"), ("u", "x"), ("v", "c"), ("u", "v")]
    for first, second in pairs:
        along = normal(*arrays[first].shape, seed=3, dtype="float64")

        def ours(at, first=first, along=along):
            return ops.sum(gradient(lambda at: loss_of(layer, at, y), at)[first] * tensor(along))

        def theirs(first=first, along=along):
            slopes = differences(lambda: oracle.loss(w, x, c, y), arrays[first], 1e-4)
            return np.sum(slopes * along)

        expected = differences(theirs, arrays[second], 1e-4)
        assert_close(gradient(ours, arrays)[second], expected, 1e-5)


@pytest.mark.slow
@pytest.mark.backend("tensorflow")
@both_modes
def test_shaps_deep_explainer_adds_up_to_the_prediction(mode):
    shap = pytest.importorskip("shap")
    model = stirred(model_of(dk.DynamicDense(1, mode=mode), (5,), (3,)))
    background, rows = ([normal(count, 5), normal(count, 3)] for count in (20, 4))
    values = shap.DeepExplainer(model, background).shap_values(rows, check_additivity=False)
    total = sum(np.sum(part, axis=1) for part in values)
    assert_close(total, model(rows) - np.mean(model(background)), 1e-4)
