"""The convolutional, recurrent and attention layers against their namesakes on a concatenation."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import layers, ops

import dynamic_kernels as dk

from ..common.harness.models import model_of
from .steps import forward, training_step
from .timing import Effort, Row, race

HEADS = 4


def _concatenated(x: Any, c: Any) -> Any:
    middle = tuple(x.shape[1:-1])
    spread = ops.reshape(c, (-1, *[1] * len(middle), c.shape[-1]))
    return ops.concatenate([x, ops.tile(spread, (1, *middle, 1))], axis=-1)


def _pair(name: str, width: int, shape: tuple[int, ...], d: int) -> dict[str, keras.Model]:
    attention = name == "MultiHeadAttention"
    options: dict[str, Any] = {"units": width}
    if attention:
        options = {"num_heads": HEADS, "key_dim": width // HEADS, "output_shape": width}
    elif name.startswith("Conv"):
        options = {"filters": width, "kernel_size": 3, "padding": "same"}
    stock = getattr(layers, name)(**options)
    ours = getattr(dk, f"Dynamic{name}")(**options, rank_factor=0.5)

    def concat(x: Any, c: Any) -> Any:
        joined = _concatenated(x, c)
        return stock(joined, joined) if attention else stock(joined)

    def dynamic(x: Any, c: Any) -> Any:
        return ours(x, x, context=c) if attention else ours([x, c])

    return {"concat": model_of(concat, shape, d), "additive": model_of(dynamic, shape, d)}


def suite(effort: Effort) -> Iterator[Row]:
    """Each at half its rank bound."""
    width, d, batch, steps = (8, 2, 2, 4) if effort.quick else (256, 32, 32, 32)
    middles = {
        "Conv1D": (steps,),
        "Conv2D": (steps // 4, steps // 4),
        "LSTM": (steps,),
        "GRU": (steps,),
        "MultiHeadAttention": (steps,),
    }
    random = np.random.default_rng(0)
    for name, middle in middles.items():
        shape = (*middle, width)
        models = _pair(name, width, shape, d)
        shapes = (shape, (d,), models["concat"].output.shape[1:])
        draws = (
            [random.standard_normal((batch, *s), np.float32) for s in shapes] for _ in range(8)
        )
        data = [([x, c], y) for x, c, y in draws]
        case = f"{name}, input {'×'.join(map(str, (batch, *shape)))}, D={d}"
        passes = {key: forward(model, data[0][0]) for key, model in models.items()}
        yield from race(f"forward, {case}", passes, effort.lighter(4))
        if not effort.quick:
            adam = keras.optimizers.Adam
            trained = {key: training_step(model, data, adam()) for key, model in models.items()}
            yield from race(f"step, {case}", trained, effort.lighter(8))
