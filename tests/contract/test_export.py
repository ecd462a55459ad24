import keras
import numpy as np
import pytest

import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close, normal, stirred
from .cases import build, every_function, inputs_for, ready

pytestmark = pytest.mark.slow
from_tensorflow, from_torch = pytest.mark.backend("tensorflow"), pytest.mark.backend("torch")


def assert_runs_as_onnx(model, folder, *batches, **options):
    onnxruntime = pytest.importorskip("onnxruntime")
    expected = [model(x) for x in batches]
    model.export(str(folder / "model.onnx"), format="onnx", verbose=False, **options)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [tensor.name for tensor in session.get_inputs()]
    for x, y in zip(batches, expected, strict=True):
        assert_close(session.run(None, dict(zip(names, x, strict=True))), y, 1e-4)


@from_tensorflow
@every_function
def test_a_saved_model_gives_the_same_outputs_at_any_batch_size_and_length(name, tmp_path):
    import tensorflow as tf

    model = ready(build(name, any_length=True))
    model.export(str(tmp_path), verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    for x in (inputs_for(name), inputs_for(name, 1, 7)):
        assert_close(served.serve(x), model(x))


@from_tensorflow
@every_function
def test_tflite_gives_the_same_outputs_with_its_built_in_operations(name, tmp_path):
    import tensorflow as tf

    model, x = ready(build(name)), inputs_for(name, 2)
    specs = [tf.TensorSpec((2, *each.shape[1:]), name=each.name) for each in model.inputs]
    model.export(str(tmp_path), verbose=False, input_signature=[specs])
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    run = tf.lite.Interpreter(model_content=converted).get_signature_runner("serving_default")
    (y,) = run(**{spec.name: value for spec, value in zip(specs, x, strict=True)}).values()
    assert_close(y, np.asarray(model(x)), 1e-4)


@from_tensorflow
@every_function
def test_onnx_gives_the_same_outputs_at_any_batch_size_and_length(name, tmp_path):
    model = ready(build(name, any_length=True))
    assert_runs_as_onnx(model, tmp_path, inputs_for(name, 3, 7), inputs_for(name, 1, 4))


@pytest.mark.backend("tensorflow", "torch")
def test_an_exported_mlp_takes_any_number_of_points(tmp_path):
    model, first = dk.DynamicMLP([8, 1]), [normal(2, 40, 1), normal(2, 3)]
    model.encoder.adapt(normal(8, 3))
    model(first)
    assert_runs_as_onnx(stirred(model), tmp_path, first, [normal(1, 7, 1), normal(1, 3)])


@from_tensorflow
@pytest.mark.parametrize("adapted", [False, True])
def test_onnx_of_attention_without_a_bias_between_its_reshapes(adapted, tmp_path):
    x, c = keras.Input((None, 6)), keras.Input((3,))
    if adapted:
        base = keras.Model(x, keras.layers.MultiHeadAttention(2, 2, use_bias=False)(x, x))
        y = dk.Adapter(base, rank=2)([x, c])
    else:
        y = dk.DynamicMultiHeadAttention(2, 2, use_bias=False, output_shape=(2, 3))(x, x, context=c)
    assert_runs_as_onnx(stirred(keras.Model([x, c], y)), tmp_path, [normal(2, 7, 6), normal(2, 3)])


@from_torch
@pytest.mark.parametrize(
    "name",
    ["DynamicDense-gated", "DynamicConv1D", "DynamicMultiHeadAttention", "Adapter-ids"]
    + ["ContextualDense", "ContextualDense-blocks"],
)
def test_onnx_from_torch_at_a_free_length(name, tmp_path):
    assert_runs_as_onnx(ready(build(name, any_length=True)), tmp_path, inputs_for(name, 3, 7))


@from_torch
@pytest.mark.parametrize(
    "name",
    ["DynamicConv2D", "DynamicConv2DTranspose", "DynamicConv2D-groups", "DynamicSeparableConv2D"]
    + ["DynamicMultiHeadAttention-images", "ContextualConv2D"],
)
def test_onnx_from_torch_at_a_fixed_length(name, tmp_path):
    assert_runs_as_onnx(ready(build(name)), tmp_path, inputs_for(name, 3))


@from_torch
@pytest.mark.parametrize("name", ["DynamicLSTM", "DynamicGRU", "Bidirectional"])
def test_a_loop_of_free_length_is_refused_until_it_is_fixed(name, tmp_path):
    model = ready(build(name, any_length=True))
    with pytest.raises(ValueError, match="only at a fixed length"):
        assert_runs_as_onnx(model, tmp_path, inputs_for(name))
    assert not (tmp_path / "model.onnx").exists()
    for length in (1, 4):
        inputs = [keras.Input((length, 6)), keras.Input((3,))]
        fixed = keras.Model(inputs, model(inputs))
        assert_runs_as_onnx(fixed, tmp_path, inputs_for(name, 3, length))


@from_torch
def test_a_length_that_may_be_free_gets_a_warning(tmp_path):
    model = ready(build("DynamicGRU", any_length=True))
    specs = [keras.InputSpec("float32", shape) for shape in ((None, 5, 6), (None, 3))]
    with pytest.warns(UserWarning, match="only on 5 steps"):
        assert_runs_as_onnx(model, tmp_path, inputs_for("DynamicGRU"), input_signature=[specs])


@from_torch
def test_onnx_from_torch_masked_in_both_directions(tmp_path):
    x, c = keras.Input((4, 6)), keras.Input((4, 3))
    layer = dk.Bidirectional(dk.DynamicLSTM(2, return_sequences=True))
    model = stirred(keras.Model([x, c], layer([keras.layers.Masking()(x), c])))
    padded = normal(3, 4, 6)
    padded[1, 2:] = 0
    assert_runs_as_onnx(model, tmp_path, [padded, normal(3, 4, 3)])
