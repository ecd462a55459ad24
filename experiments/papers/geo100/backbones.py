"""Frozen networks that turn RGB pixels into pooled features."""

import keras
import numpy as np
import pooch
from keras import layers

from ...common.errors import InputError
from ...common.harness.download import fetch_from_hub

SIDE = 224
TIMM_REVISION = "767268603ca0cb0bfe326fa87277f19c419566ef"
TIMM_SHA256 = "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225])
_ADVICE = "go online or choose another --backbone"


def load_backbone(name: str) -> keras.Model:
    """Return a model from pixels in 0..255 to the maximum of each of its last feature maps."""
    # Later commands reuse the cached features, so they ignore --mixed-precision.
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        pixels = keras.Input((SIDE, SIDE, 3))
        if name == "resnet50v2":
            maps = _resnet50v2()(layers.Rescaling(1 / 127.5, offset=-1)(pixels))
        else:
            scaling = layers.Normalization(mean=_IMAGENET_MEAN, variance=_IMAGENET_STD**2)
            maps = _timm_resnet(name)(scaling(pixels))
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


def _timm_resnet(name: str) -> keras.Model:
    from keras_hub import models

    fetch_from_hub(name, "config.json", TIMM_REVISION, advice=_ADVICE)
    weights = fetch_from_hub(name, "model.safetensors", TIMM_REVISION, advice=_ADVICE)
    if pooch.file_hash(weights) != TIMM_SHA256:
        raise InputError(f"{weights} does not have the expected hash: delete it")
    return models.ResNetBackbone.from_preset(str(weights.parent))
