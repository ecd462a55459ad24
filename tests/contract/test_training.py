import keras
import numpy as np
import pytest
from keras import ops, optimizers

import dynamic_kernels as dk
from dynamic_kernels.orthogonal.constraint import Orthonormal

from ..dynamic_kernels.autodiff import BACKEND, compiled, gradient, with_weights
from ..dynamic_kernels.helpers import assert_close
from .cases import (
    CASES,
    EAGER,
    KINDS,
    build,
    compile_and_attach,
    data_for,
    every_kind,
    every_layer,
    every_training,
    inputs_for,
    train,
    trained,
)

pytestmark = pytest.mark.slow


@pytest.mark.backend("tensorflow", "jax")
@every_training
def test_xla_trains_as_eager_execution_does(name):
    eager, xla = (
        trained(name, optimizers.SGD(0.5), **options)[0]
        for options in ({"run_eagerly": True}, {"jit_compile": True})
    )
    assert xla.jit_compile
    assert_close(xla.get_weights(), eager.get_weights(), 1e-4)


@every_kind
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_other_precisions_follow_float32(name, policy, request):
    if policy == "float64" and name in ("DynamicLSTM", "Bidirectional"):
        request.getfixturevalue("wide_numbers")  # for Keras' orthogonal initializer
    if (BACKEND, policy) == ("jax", "mixed_float16") and "Attention" in name:
        pytest.skip("JAX has no attention in float16 on a CPU")
    reference = build(name)
    keras.config.set_dtype_policy(policy)
    model = build(name)
    model.set_weights(reference.get_weights())
    data = data_for(name, reference, 4)
    assert keras.backend.standardize_dtype(model(data[0]).dtype) == policy.removeprefix("mixed_")
    steps = []
    for each in (reference, model):
        before = [w.numpy() for w in each.trainable_weights]
        optimizer = optimizers.SGD(0.01)
        if each is model and policy == "mixed_float16":
            optimizer = optimizers.LossScaleOptimizer(optimizer, initial_scale=256)
        compile_and_attach(each, optimizer, auto_scale_loss=False, **EAGER)
        each.train_on_batch(*data)
        after = (w.numpy() - old for w, old in zip(each.trainable_weights, before, strict=True))
        steps.append(np.concatenate([change.ravel() for change in after]))
    assert np.linalg.norm(steps[1] - steps[0]) < 0.05 * np.linalg.norm(steps[0])


@every_training
def test_a_schedule_with_weight_decay_clipping_and_ema(name):
    kind = (optimizers.AdamW, dk.SVDAdam)[KINDS.index(name) % 2]
    clipping = {"global_clipnorm": 0.1} if kind is dk.SVDAdam else {"clipvalue": 0.01}
    rate = optimizers.schedules.CosineDecay(0.02, 6)
    optimizer = kind(rate, weight_decay=0.5, use_ema=True, ema_momentum=0.5, **clipping)
    model = build(name)
    compile_and_attach(model, optimizer, **EAGER)
    data = data_for(name, model, 4)
    losses = []
    for _ in range(4):
        model.reset_metrics()
        losses.append(model.train_on_batch(*data))
    errors = [dk.orthogonality_error(model)]
    train(model, data)
    if kind is dk.SVDAdam:
        assert errors[0] <= 0.1 and dk.orthogonality_error(model) < 1e-3
    assert np.mean((ops.convert_to_numpy(model(data[0])) - data[1]) ** 2) < losses[1]


def stepped(name, optimizer, data, weights, batch_size=4, **options):
    model = build(name)
    model.set_weights(weights)
    if hasattr(model.layers[-1], "regroup"):
        model.layers[-1].regroup()
        # A regroup or a new threshold would make the second half of a batch differ.
        model.layers[-1].regroup_every = model.layers[-1].target_read = None
    compile_and_attach(model, optimizer, **EAGER)
    for start in range(0, len(data[1]), batch_size):
        rows = slice(start, start + batch_size)
        model.train_on_batch([part[rows] for part in data[0]], data[1][rows], **options)
    return [w.numpy() for w in model.trainable_weights]


# The relu stop scales its gate's gradient by the spread within each batch.
@pytest.mark.parametrize("name", [name for name in CASES if name != "ContextualDense-relu"])
def test_accumulation_and_sample_weights_equal_the_batch_they_stand_for(name):
    model = build(name)
    data, weights = data_for(name, model), model.get_weights()
    whole = stepped(name, dk.SVDSGD(0.2), data, weights, 8)
    accumulating = dk.SVDSGD(0.2, gradient_accumulation_steps=2)
    assert_close(stepped(name, accumulating, data, weights), whole, 1e-5)
    half = keras.tree.map_structure(lambda array: array[:4], data)
    sample_weight = np.zeros(data[1].shape[:-1], "float32")
    sample_weight[:4] = 2
    weighted = stepped(name, optimizers.SGD(0.2), data, weights, 8, sample_weight=sample_weight)
    assert_close(weighted, stepped(name, optimizers.SGD(0.2), half, weights), 1e-5)


@every_layer
def test_a_frozen_layer_keeps_all_its_state_and_passes_gradients(name):
    inner = build(name)
    inner.trainable = False
    front = keras.layers.Dense(inner.inputs[0].shape[-1])
    inputs = [keras.Input(tensor.shape[1:]) for tensor in inner.inputs]
    model = keras.Model(inputs, inner([front(inputs[0]), *inputs[1:]]))
    compile_and_attach(model, dk.SVDAdam(0.1), **EAGER)
    frozen, kernel = inner.get_weights(), front.kernel.numpy()
    train(model, data_for(name, model))
    assert_close(inner.get_weights(), frozen, 0)
    assert not np.allclose(front.kernel.numpy(), kernel)


@every_layer
def test_a_layer_called_twice_gets_both_gradients(name):
    model = build(name)
    first, second = ([part[rows] for part in inputs_for(name)] for rows in (slice(4), slice(4, 8)))

    def gradients(*calls):
        def loss(weights):
            return sum(ops.sum(ops.sin(with_weights(model, weights, x))) for x in calls)

        return gradient(loss, [weight.numpy() for weight in model.trainable_weights])

    separate = [a + b for a, b in zip(*map(compiled(gradients), (first, second)), strict=True)]
    assert_close(compiled(gradients)(first, second), separate, 1e-4)


@every_training
def test_unknown_lengths_a_ragged_last_batch_and_a_batch_of_one(name):
    model = build(name, any_length=True)
    compile_and_attach(model, "sgd")
    batches = [inputs_for(name, samples, length) for samples, length in ((4, 5), (3, 7), (1, 2))]
    pairs = [(tuple(x), np.ones(tuple(model(x).shape), "float32")) for x in batches]
    losses = model.fit(
        (pair for pair in pairs), shuffle=False, steps_per_epoch=3, verbose=0
    ).history["loss"]
    assert np.isfinite(losses).all()
    assert int(model.optimizer.iterations.numpy()) == 3
    assert_close(model([part[:1] for part in batches[1]]), model(batches[1])[:1])


@pytest.mark.backend("tensorflow")
@every_training
def test_an_empty_batch_gives_an_empty_output_and_changes_no_weight(name):
    model, (x, y) = trained(name, **EAGER)
    x, y = [part[:0] for part in x], y[:0]
    # TensorFlow's oneDNN convolution gives an empty batch the wrong shape, in stock layers too.
    convolves = "Conv" in name or "Adapter" in name
    compile_and_attach(
        model, optimizers.SGD(0.1), **({"jit_compile": True} if convolves else EAGER)
    )
    assert model.predict_on_batch(x).shape == y.shape
    before = [w.numpy() for w in model.trainable_weights]
    model.train_on_batch(x, y)
    assert all(np.isfinite(w).all() for w in model.get_weights())
    for weight, old in zip(model.trainable_weights, before, strict=True):
        # Every step brings a constrained factor a little closer to orthonormal.
        assert_close(weight, old, 1e-3 if isinstance(weight.constraint, Orthonormal) else 0)
