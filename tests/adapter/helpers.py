import keras
import numpy as np
from keras import layers, ops

import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close, normal

IDS = np.array([2, 0, 1, 2], "int32")


def steered(adapter, scale=0.5):
    """Give a built adapter numbers that matter."""
    adapter.context_kernel.assign(scale * normal(*adapter.context_kernel.shape, seed=3))
    return adapter


def adapted(base, **options):
    return steered(dk.Adapter(base, **{"num_contexts": 3, **options}))


def assert_merges(adapter, x, tolerance=1e-4):
    """Each row of a mixed batch equals that of its context's merged model, and not the base's."""
    mixed, plain = adapter([x, IDS]), adapter.base(x)
    for context in (2, 0):
        merged = adapter.merged(context)
        assert type(merged) is type(adapter.base)
        rows = [
            [ops.convert_to_numpy(y)[context == IDS] for y in keras.tree.flatten(outputs)]
            for outputs in (mixed, merged(x), plain)
        ]
        assert_close(rows[1], rows[0], tolerance)
        assert np.abs(rows[0][-1] - rows[2][-1]).max() > 10 * tolerance
    assert_close(adapter.base(x), plain, 0)


def stack():
    parts = [layers.Dense(6, "tanh", name="dense"), layers.BatchNormalization()]
    return keras.Sequential(
        [keras.Input((5,)), *parts, layers.Dense(3, name="dense_1")], name="net"
    )


class Block(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.attention = layers.MultiHeadAttention(2, 3, name="attention")
        self.mix = layers.Dense(6, "gelu", name="mix")

    def call(self, x):
        return x + self.mix(self.attention(x, x))


class Tagger(keras.Model):
    """Subclassed, unregistered, and without `build`, as many models are."""

    def __init__(self, classes, **kwargs):
        super().__init__(**kwargs)
        self.classes = classes
        self.embedding = layers.Embedding(9, 6)
        self.blocks = [Block(name="first"), Block(name="second")]
        self.head = layers.TimeDistributed(layers.Dense(classes, name="head"))

    def call(self, inputs):
        h = self.embedding(inputs["tokens"])
        for block in self.blocks:
            h = block(h)
        return self.head(h)

    def get_config(self):
        return {"classes": self.classes}


def tagger():
    model, x = Tagger(3), {"tokens": np.arange(20, dtype="int32").reshape(4, 5) % 9}
    model(x)
    return model, x
