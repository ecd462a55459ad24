import keras
import numpy as np
import pytest
from keras import ops

import dynamic_kernels as dk

from .helpers import QUICKLY, assert_close, normal

BACKEND = keras.backend.backend()
X, Y = normal(16, 4), normal(16, 3)


def oracle(gradients, rate, every, largest):
    """The method in float64, with the momentum kept in the weight's own coordinates."""
    rows, columns = gradients.shape[1:]
    weight, mean, square = np.zeros((3, rows, columns))
    left, right, covariances = np.eye(rows), np.eye(columns), [0, 0]
    for step, g in enumerate(gradients, 1):
        mean, square = 0.9 * mean + 0.1 * g, 0.95 * square + 0.05 * (left.T @ g @ right) ** 2
        adam = left.T @ mean @ right / (1 - 0.9**step) / np.sqrt(square / (1 - 0.95**step))
        weight -= rate * left @ adam @ right.T
        covariances = [0.95 * covariances[0] + g @ g.T, 0.95 * covariances[1] + g.T @ g]
        if step % every == 0:
            new_left, new_right = (
                np.linalg.eigh(c)[1] if len(c) <= largest else np.eye(len(c)) for c in covariances
            )
            square = (new_left.T @ left) ** 2 @ square @ (right.T @ new_right) ** 2
            left, right = new_left, new_right
    return weight


def applied(optimizer, gradients):
    weight = keras.Variable(np.zeros_like(gradients[0]))
    for gradient in gradients:
        optimizer.apply([ops.convert_to_tensor(gradient)], [weight])
    return weight.numpy()


@pytest.mark.parametrize(
    "shape, largest", [((3, 4), 9), ((3, 4), 3), ((4, 3), 3), ((2, 2, 3), 9), ((1, 3), 9)]
)
def test_it_is_adam_in_the_eigenvectors_of_the_gradients(shape, largest):
    gradients = normal(10, *shape)
    optimizer = dk.SOAP(0.1, 0.9, precondition_frequency=4, max_precondition_dim=largest)
    expected = oracle(gradients.reshape(10, -1, shape[-1]).astype("float64"), 0.1, 4, largest)
    assert_close(applied(optimizer, gradients), expected.reshape(shape), 2e-4)


@pytest.mark.parametrize("shape", [(), (5,), (4, 5)])
def test_a_vector_and_a_matrix_too_large_to_rotate_get_adam(shape):
    gradients = normal(6, *shape)
    options = {"weight_decay": 0.5, "epsilon": 1e-7, "clipnorm": 0.7}
    soap = dk.SOAP(0.1, precondition_frequency=2, max_precondition_dim=3, **options)
    adam = keras.optimizers.Adam(0.1, 0.95, 0.95, **options)
    assert_close(applied(soap, gradients), applied(adam, gradients))
    assert len(soap.variables) == len(adam.variables)


@pytest.mark.parametrize("value", [0, 1e-25, 1e25, np.nan])
def test_no_gradient_makes_the_eigenvector_solver_fail(value):
    weight = applied(dk.SOAP(precondition_frequency=1), np.full((3, 3, 2), value, "float32"))
    assert np.isnan(weight).all() if np.isnan(value) else value > 1 or np.abs(weight).max() < 1e-9


def network(optimizer, **options):
    keras.utils.set_random_seed(0)
    stack = [keras.Input((4,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(3)]
    model = keras.Sequential(stack)
    model.compile(optimizer, "mse", **options)
    return model


def train(model, batch_size=8, epochs=4):
    model.fit(X, Y, batch_size=batch_size, epochs=epochs, shuffle=False, verbose=0)
    return [weight.numpy() for weight in model.weights]


def usual(**options):
    rate = keras.optimizers.schedules.CosineDecay(0.02, 20)
    return dk.SOAP(rate, precondition_frequency=3, weight_decay=0.1, global_clipnorm=0.5, **options)


@pytest.mark.slow
def test_compiled_training_equals_eager_training_and_resumes_from_a_file(tmp_path):
    model = network(usual(), jit_compile=BACKEND != "torch")
    assert_close(train(model), train(network(usual(), run_eagerly=True)), 2e-4)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.optimizer.get_config() == model.optimizer.get_config()
    assert_close(train(loaded), train(model), 1e-6)


@pytest.mark.slow
def test_accumulated_gradients_equal_the_whole_batch():
    options = {"learning_rate": 0.02, "precondition_frequency": 3}
    halves = network(dk.SOAP(**options, gradient_accumulation_steps=2))
    assert_close(train(halves, 8, 7), train(network(dk.SOAP(**options)), 16, 7), 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "bfloat16", "float64"])
def test_it_trains_in_other_precisions(policy, wide_numbers):
    keras.config.set_dtype_policy(policy)
    model = network(dk.SOAP(0.03, precondition_frequency=3))
    losses = model.fit(X, Y, batch_size=8, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_it_takes_an_embeddings_sparse_gradient_with_repeated_ids():
    ids, y = np.array([0, 2, 2, 1, 0, 0]), normal(6, 3)
    found = []
    for x, first in (
        (ids, keras.layers.Embedding(3, 3, "zeros")),
        (np.eye(3)[ids], keras.layers.Dense(3, use_bias=False, kernel_initializer="zeros")),
    ):
        model = keras.Sequential([first])
        model.compile(dk.SOAP(0.1, precondition_frequency=100), "mse")
        model.fit(x, y, epochs=3, verbose=0)
        found.append(model.get_weights())
    assert_close(*found, 1e-4)


@pytest.mark.slow
def test_no_id_of_an_adapter_learns_from_anothers_targets():
    base, ids, found = network(None), np.arange(16, dtype="int32") % 2, []
    for y in (Y, np.where(ids[:, None], -Y, Y)):
        adapter = dk.Adapter(base, num_contexts=3)
        adapter.compile(dk.SOAP(0.05, precondition_frequency=2), "mse")
        adapter.fit([X, ids], y, epochs=6, shuffle=False, verbose=0)
        found.append(adapter.context_kernel.numpy())
    assert_close(found[0][0], found[1][0], 1e-5)
    assert np.abs(found[0][1] - found[1][1]).max() > 0.05 and not found[0][2].any()


@pytest.mark.slow
def test_it_beats_adam_where_the_inputs_are_correlated():
    x = normal(256, 8) * np.geomspace(1, 0.01, 8, dtype="float32") @ normal(8, 8)
    y, losses = np.linalg.lstsq(x, normal(256, 8)[:, :5])[0], []
    for kind in (dk.SOAP, keras.optimizers.Adam):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(5)])
        model.compile(kind(keras.optimizers.schedules.CosineDecay(0.1, 400)), "mse", **QUICKLY)
        targets = np.tile(x @ y / np.std(x @ y), (50, 1))
        model.fit(np.tile(x, (50, 1)), targets, verbose=0)
        losses.append(np.mean((model.predict(x, verbose=0) - targets[:256]) ** 2))
    assert losses[0] < losses[1] / 2


@pytest.mark.parametrize(
    "name, value",
    [("beta_1", 1), ("beta_2", -0.1), ("epsilon", 0), ("precondition_frequency", 0.5)],
)
def test_refusals(name, value):
    with pytest.raises(ValueError, match=f"{name}={value}"):
        dk.SOAP(**{name: value})
