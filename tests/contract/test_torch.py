import keras
import pytest
from keras import ops

import dynamic_kernels as dk

from .cases import build, every_layer, inputs_for


def one_turn(condition, body, variables, maximum_iterations=None):
    condition(*variables)
    return body(*variables)


@pytest.mark.backend("torch")
@every_layer
def test_a_layer_trains_on_a_device_other_than_the_cpu(name, monkeypatch):
    """Like a GPU, the device `meta` refuses NumPy arrays and tensors from the CPU."""
    import torch

    model = build(name)
    # It holds no numbers, so it cannot say when a loop ends, or where to split.
    monkeypatch.setattr(ops, "while_loop", one_turn)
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
