"""The time per sample, in ONNX Runtime, of the plain GRU that a model folds into for one setting.

Every form folds into the same operations, so the time depends on the width alone.
"""

import time
from collections.abc import Callable, Iterable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from .settings import BLOCK

TURNS, BLOCKS_IN_A_TURN = 15, 40


def folded(units: int) -> Callable[[np.ndarray, np.ndarray], list[np.ndarray]]:
    """From a block and a state to the output and the next state, by ONNX's own GRU on one core."""
    gates, random = 3 * units, np.random.default_rng(0)
    shapes = {"W": (1, gates, 1), "R": (1, gates, units), "B": (1, 2 * gates)}
    shapes |= {"kernel": (units, 1), "bias": (1,)}
    weights = [
        numpy_helper.from_array(random.normal(0, units**-0.5, shape).astype("float32"), name)
        for name, shape in shapes.items()
    ]
    gru = ["x", "W", "R", "B", "", "state"], ["h", "next"]
    nodes = [
        helper.make_node("GRU", *gru, hidden_size=units, linear_before_reset=1),
        helper.make_node("MatMul", ["h", "kernel"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["y"]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (("x", "state"), ("y", "next"))
    )
    graph = helper.make_graph(nodes, "folded", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return lambda x, state: session.run(None, {"x": x, "state": state})


def nanoseconds_per_sample(widths: Iterable[int]) -> dict[int, float]:
    """The median over turns, which the widths take one after another."""
    models = {units: folded(units) for units in widths}
    x = np.random.default_rng(0).standard_normal((BLOCK, 1, 1), "float32")
    times: dict[int, list[float]] = {units: [] for units in models}
    for _ in range(TURNS):
        for units, run in models.items():
            state, start = np.zeros((1, 1, units), "float32"), time.perf_counter_ns()
            for _ in range(BLOCKS_IN_A_TURN):
                state = run(x, state)[1]
            times[units].append((time.perf_counter_ns() - start) / (BLOCKS_IN_A_TURN * BLOCK))
    return {units: float(np.median(each)) for units, each in times.items()}
