import keras
import pytest
from keras import ops

import dynamic_kernels as dk

from .cases import build, every_layer, inputs_for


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
    # Keras puts the places of a split in a tensor, and reads them back.
    monkeypatch.setattr(ops, "split", lambda x, cuts, axis=0: [*torch.tensor_split(x, cuts, axis)])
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
        for optimizer in (keras.optimizers.Adam(), dk.SVDAdam()):
            with torch.no_grad():
                optimizer.apply(gradients, model.trainable_weights)


@pytest.mark.backend("torch")
@pytest.mark.parametrize("ours, stock", [(dk.SVDAdam, "Adam"), (dk.SVDSGD, "SGD")])
def test_our_optimizers_take_the_fused_step_of_keras_own(ours, stock, monkeypatch):
    monkeypatch.delattr(getattr(keras.optimizers, stock), "update_step")
    variable = keras.Variable([1.0, 2.0])
    ours(0.5).apply([ops.ones(2)], [variable])
    assert variable.numpy() == pytest.approx([0.5, 1.5], abs=1e-4)
