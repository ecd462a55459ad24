"""Frozen networks that turn RGB pixels into pooled features."""

from collections.abc import Mapping

import keras
import numpy as np
import pooch
from keras import layers
from safetensors.numpy import load_file

from ...common.errors import InputError
from ...common.harness.download import fetch_from_hub

SIDE = 224
TIMM_REVISION = "767268603ca0cb0bfe326fa87277f19c419566ef"
TIMM_SHA256 = "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])
_TORCH_BATCH_NORM_EPSILON = 1e-5
_ADVICE = "go online or choose another --backbone"

Tensors = Mapping[str, np.ndarray]


def load_backbone(name: str) -> keras.Model:
    """Return a model from pixels in 0..255 to the maximum of each of its last feature maps."""
    # Features outlive the command in the cache, so --mixed-precision must not reach them.
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        pixels = keras.Input((SIDE, SIDE, 3))
        if name == "resnet50v2":
            maps = _resnet50v2()(layers.Rescaling(1 / 127.5, offset=-1)(pixels))
        else:
            weights = fetch_from_hub(name, "model.safetensors", TIMM_REVISION, advice=_ADVICE)
            if pooch.file_hash(weights) != TIMM_SHA256:
                raise InputError(f"{weights} does not have the expected hash: delete it")
            maps = timm_resnet(pixels, load_file(weights))
        model = keras.Model(pixels, layers.GlobalMaxPooling2D()(maps))
    finally:
        keras.config.set_dtype_policy(policy)
    # XLA would compile again for each batch that a corrupt photo shortens.
    model.jit_compile = False
    return model


def _resnet50v2() -> keras.Model:
    try:
        return keras.applications.ResNet50V2(include_top=False)
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise InputError(f"cannot get the weights of resnet50v2 ({error}); {_ADVICE}") from error


def timm_resnet(pixels: keras.KerasTensor, tensors: Tensors) -> keras.KerasTensor:
    """Apply a bottleneck ResNet, given as timm's state dict, up to its last feature maps."""
    x = layers.Normalization(mean=255 * _IMAGENET_MEAN, variance=(255 * _IMAGENET_STD) ** 2)(pixels)
    x = _convolve(x, tensors, "conv1", "bn1", stride=2, activation="relu")
    # PyTorch pads a pool with minus infinity. After a relu, zeros do the same.
    x = layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))
    for stage in range(1, 5):
        block = 0
        while f"layer{stage}.{block}.conv1.weight" in tensors:
            stride = 2 if stage > 1 and block == 0 else 1
            x = _bottleneck(x, tensors, f"layer{stage}.{block}", stride)
            block += 1
    return x


def _bottleneck(
    x: keras.KerasTensor, tensors: Tensors, block: str, stride: int
) -> keras.KerasTensor:
    y = _convolve(x, tensors, f"{block}.conv1", f"{block}.bn1", activation="relu")
    y = _convolve(y, tensors, f"{block}.conv2", f"{block}.bn2", stride=stride, activation="relu")
    y = _convolve(y, tensors, f"{block}.conv3", f"{block}.bn3")
    if f"{block}.downsample.0.weight" in tensors:
        x = _convolve(x, tensors, f"{block}.downsample.0", f"{block}.downsample.1", stride=stride)
    return layers.ReLU()(layers.Add()([x, y]))


def _convolve(
    x: keras.KerasTensor,
    tensors: Tensors,
    convolution: str,
    norm: str,
    stride: int = 1,
    activation: str | None = None,
) -> keras.KerasTensor:
    """Apply a convolution with the batch norm after it folded into its kernel and bias."""
    kernel = tensors[f"{convolution}.weight"].transpose(2, 3, 1, 0)
    deviation = np.sqrt(tensors[f"{norm}.running_var"] + _TORCH_BATCH_NORM_EPSILON)
    scale = tensors[f"{norm}.weight"] / deviation
    bias = tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"]
    size, filters = kernel.shape[0], kernel.shape[-1]
    padding = "same"
    if stride > 1 and size > 1:
        # With a stride, "same" pads the far side more, and PyTorch pads both sides alike.
        x, padding = layers.ZeroPadding2D(size // 2)(x), "valid"
    layer = layers.Conv2D(
        filters, size, stride, padding, activation=activation, kernel_initializer="zeros"
    )
    x = layer(x)
    layer.set_weights([kernel * scale, bias])
    return x
