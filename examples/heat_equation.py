"""Learn a family of solutions from the equation alone, with Adam and then L-BFGS, on TensorFlow.

The family is u_t = k u_xx for x and t from 0 to 1, and every k from 0.01 to 0.1. The field is zero
at both ends, and starts as sin(πx) + sin(2πx). The network gives only a correction that vanishes
there, so the loss has one term. Each point has a context of its own, since the loss needs its u_t.
"""

import keras
import numpy as np
import tensorflow as tf
from scipy import optimize

import dynamic_kernels as dk

keras.utils.set_random_seed(0)
low, high = [0, 0, 0.01], [1, 1, 0.1]
points = np.random.default_rng(0).uniform(low, high, (512, 3))

encoder = dk.ContextEncoder(4, hidden=16, frequency=1, dtype="float64")
model = dk.DynamicMLP([16, 16, 1], "tanh", rank=4, encoder=encoder, dtype="float64")
model.build([(None, 1), (None, 2)])
encoder.adapt([low[1:], high[1:]])
shapes = [weight.shape for weight in model.trainable_weights]
sizes = [np.prod(shape) for shape in shapes]


def field(flat: tf.Tensor, x: tf.Tensor, t: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    weights = list(map(tf.reshape, tf.split(flat, sizes), shapes))
    inputs = [4 * x - 2, tf.concat([t, k], axis=1)]
    correction, _ = model.stateless_call(weights, model.non_trainable_variables, inputs)
    return tf.sin(np.pi * x) + tf.sin(2 * np.pi * x) + 4 * t * x * (1 - x) * correction


@tf.function
def loss_and_gradient(flat: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, t, k = tf.split(points, 3, axis=1)
    u_x, u_t = tf.gradients(field(flat, x, t, k), [x, t])
    loss = tf.reduce_mean((u_t - k * tf.gradients(u_x, x)[0]) ** 2)
    return loss, tf.gradients(loss, flat)[0]


def error(flat: np.ndarray) -> float:
    """Against the exact solution, at points and coefficients that training never saw."""
    x, t, k = tf.split(np.random.default_rng(1).uniform(low, high, (2000, 3)), 3, axis=1)
    exact = sum(np.sin(n * np.pi * x) * np.exp(-k * (n * np.pi) ** 2 * t) for n in (1, 2))
    return np.sqrt(np.mean((field(flat, x, t, k) - exact) ** 2)) / exact.std()


flat = np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])
flat, adam = keras.Variable(flat, dtype="float64"), keras.optimizers.Adam(0.01)
step = tf.function(lambda: adam.apply([loss_and_gradient(flat + 0)[1]], [flat]))
adam.build([flat])
for _ in range(300):
    step()

found = optimize.minimize(
    lambda at: [part.numpy() for part in loss_and_gradient(at)],
    flat.numpy(),
    jac=True,
    method="L-BFGS-B",
    options={"maxiter": 500},
)
errors = error(flat.numpy()), error(found.x)
print("The error is {:.1%} after Adam, and {:.2%} after L-BFGS.".format(*errors))

for weight, value in zip(model.trainable_weights, tf.split(found.x, sizes), strict=True):
    weight.assign(tf.reshape(value, weight.shape))
