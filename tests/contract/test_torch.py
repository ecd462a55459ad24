import keras
import numpy as np
import pytest
from keras import ops

import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close
from .cases import CASES, build, call, every_layer, inputs_for, ready


@pytest.mark.backend("torch")
@every_layer
def test_a_layer_trains_on_a_device_without_waiting_for_the_host(name, monkeypatch):
    """Like a GPU, the device `meta` refuses NumPy arrays and tensors from the CPU.

    It holds no numbers, so a step that waits for the host to read one fails.
    """
    import torch

    model = build(name)
    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0"])
    monkeypatch.delattr(ops, "cond")  # Keras would take its first branch unasked
    # Keras passes every tensor on it through `empty_like`, which would cut off the backward pass.
    monkeypatch.setattr(
        torch, "empty_like", lambda x, dtype=None, device=None, **_: x.to(device, dtype)
    )
    for variable in model.variables:
        variable._value = torch.nn.Parameter(variable.value.to("meta"), variable.trainable)
    with keras.device("meta"):
        x = [ops.convert_to_tensor(part) for part in inputs_for(name)]
        assert model(x).device.type == "meta"
        ops.sum(model(x, training=True)).backward()
        gradients = [weight.value.grad for weight in model.trainable_weights]
        assert {gradient.device.type for gradient in gradients} == {"meta"}
        for optimizer in (keras.optimizers.Adam(use_ema=True), dk.SVDAdam()):
            dk.attach(model, optimizer)
            with torch.no_grad():
                optimizer.apply(gradients, model.trainable_weights)


@pytest.mark.backend("torch")
@every_layer
def test_a_direct_step_moves_no_array_between_the_host_and_the_device(name, monkeypatch):
    import torch

    moved = []

    class Traffic(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            reads = ["__array__", "__float__", "__int__", "item", "numpy", "tolist"]
            # Keras' recurrent loop counts its steps in a tensor on the host.
            reads += [] if name in ("DynamicLSTM", "DynamicGRU", "Bidirectional") else ["__bool__"]
            sends = function is torch.as_tensor and isinstance(args[0], np.ndarray | list | tuple)
            if sends or function.__name__ in reads:
                moved.append(function.__name__)
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0"])
    model, optimizer = build(name), keras.optimizers.SGD(0.1)
    dk.attach(model, optimizer)
    x = [ops.convert_to_tensor(part) for part in inputs_for(name)]

    def step():
        ops.sum(model(x, training=True)).backward()
        with torch.no_grad():
            optimizer.apply(
                [w.value.grad for w in model.trainable_weights], model.trainable_weights
            )

    step()
    model(x)
    with Traffic():
        step()
        model(x)
        assert not moved
        ops.convert_to_numpy(ops.convert_to_tensor([1.0]))
    assert len(moved) >= 2


@pytest.mark.backend("torch")
@pytest.mark.parametrize("ours, stock", [(dk.SVDAdam, "Adam"), (dk.SVDSGD, "SGD")])
def test_our_optimizers_take_the_fused_step_of_keras_own(ours, stock, monkeypatch):
    monkeypatch.delattr(getattr(keras.optimizers, stock), "update_step")
    variable = keras.Variable([1.0, 2.0])
    ours(0.5).apply([ops.ones(2)], [variable])
    assert variable.numpy() == pytest.approx([0.5, 1.5], abs=1e-4)


@pytest.mark.slow
@pytest.mark.backend("torch")
@pytest.mark.parametrize(
    "name", [name for name in CASES if not name.startswith(("Adapter", "Contextual"))]
)
def test_torch_compiles_a_layer_as_one_graph(name):
    import torch

    layer = ready(build(name)).layers[-1]
    x = [ops.convert_to_tensor(part) for part in inputs_for(name)]
    torch._dynamo.reset()
    compiled = torch.compile(lambda *x: call(layer, *x), backend="eager", fullgraph=True)
    assert_close(compiled(*x), call(layer, *x))
