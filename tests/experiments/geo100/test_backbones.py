import keras
import numpy as np
import pooch
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.geo100 import backbones
from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import load_file

TIMM = "timm/resnet50.a1_in1k"


def windows(x, size, stride, fill):
    padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))
    return view[:, ::stride, ::stride]


def scaled(pixels):
    return (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def reference_maps(pixels, tensors, blocks):
    """ResNet v1.5 in float64, channels first, with each batch norm left as it is."""

    def unit(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"].astype(float)
        x = np.tensordot(kernel, windows(x, kernel.shape[-1], stride, 0), ([1, 2, 3], [0, 3, 4]))
        mean, variance, weight, bias = (
            tensors[f"{norm}.{name}"].astype(float)[:, None, None]
            for name in ("running_mean", "running_var", "weight", "bias")
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias

    x = scaled(pixels).transpose(2, 0, 1)
    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for stage, count in enumerate(blocks, 1):
        for block in range(count):
            at, stride = f"layer{stage}.{block}.", 2 if block == 0 and stage > 1 else 1
            y = unit(x, at + "conv1", at + "bn1").clip(0)
            y = unit(y, at + "conv2", at + "bn2", stride).clip(0)
            if block == 0:
                x = unit(x, at + "downsample.0", at + "downsample.1", stride)
            x = (x + unit(y, at + "conv3", at + "bn3")).clip(0)
    return x


@pytest.fixture
def pixels():
    return np.random.default_rng(1).integers(0, 256, (224, 224, 3), dtype="uint8")


@pytest.mark.slow
def test_timms_weights_are_checked_and_get_its_scaling_in_float32(tmp_path, pixels, monkeypatch):
    (file := tmp_path / "model.safetensors").write_text("mine")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: file)
    with pytest.raises(InputError, match="does not have the expected hash"):
        backbones.load_backbone(TIMM)
    monkeypatch.setattr(backbones, "TIMM_SHA256", pooch.file_hash(file))
    identity = keras.layers.Identity()
    monkeypatch.setattr("keras_hub.models.ResNetBackbone.from_preset", lambda folder: identity)
    keras.config.set_dtype_policy("mixed_bfloat16")
    pooled = backbones.load_backbone(TIMM).predict_on_batch(pixels[None])
    np.testing.assert_allclose(pooled[0], scaled(pixels).max(axis=(0, 1)), atol=1e-5)
    assert keras.config.dtype_policy().name == "mixed_bfloat16"


@pytest.mark.slow
def test_the_published_weights_match_the_reference(pixels):
    file = try_to_load_from_cache(TIMM, "model.safetensors", revision=backbones.TIMM_REVISION)
    if not isinstance(file, str):
        pytest.skip(f"needs the weights: hf download {TIMM} model.safetensors")
    pooled = backbones.load_backbone(TIMM).predict_on_batch(pixels[None])
    maps = reference_maps(pixels, load_file(file), [3, 4, 6, 3])
    assert maps.shape[1:] == (7, 7) and maps.std(axis=(1, 2)).max() > 0.01
    np.testing.assert_allclose(pooled[0], maps.max(axis=(1, 2)), atol=5e-4)


@pytest.mark.slow
def test_resnet50v2_gets_the_input_that_keras_prescribes(pixels, monkeypatch):
    build, networks = keras.applications.ResNet50V2, []

    def untrained(**options):
        assert options.get("weights", "imagenet") == "imagenet"
        networks.append(build(**options, weights=None))
        return networks[0]

    monkeypatch.setattr(keras.applications, "ResNet50V2", untrained)
    pooled = backbones.load_backbone("resnet50v2").predict_on_batch(pixels[None])
    prepared = keras.applications.resnet_v2.preprocess_input(pixels[None].astype("float32"))
    expected = keras.ops.convert_to_numpy(networks[0](prepared)).max(axis=(1, 2))
    assert expected.shape == (1, 2048)
    np.testing.assert_allclose(pooled, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("name", ["resnet50v2", TIMM])
def test_failed_download_names_the_backbone(name, monkeypatch):
    def offline(*arguments, **options):
        raise Exception("URL fetch failure")

    monkeypatch.setattr(keras.applications, "ResNet50V2", offline)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=f"of {name} .URL fetch failure.*another --backbone"):
        backbones.load_backbone(name)
