import numpy as np
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.geo100 import features
from dynamic_kernels_experiments.papers.geo100.features import decode, extract_features
from PIL import Image

from .samples import write_photo


def reds(folder, count):
    return [write_photo(folder / f"{i}.png", (i, 0, 0)) for i in range(count)]


def red_levels(paths, backbone="a"):
    rows = extract_features(paths, backbone)
    return [None if row is None else round(255 * row[0]) for row in rows]


@pytest.mark.parametrize(
    ("mode", "format", "expected"),
    [
        ("RGB", "JPEG", (204, 102, 51)),
        ("CMYK", "JPEG", (204, 102, 51)),
        ("L", "JPEG", (127, 127, 127)),
        ("RGBA", "PNG", (204, 102, 51)),
        ("P", "PNG", (204, 102, 51)),
        ("LA", "PNG", (127, 127, 127)),
    ],
)
def test_decodes_each_colour_mode_whatever_the_suffix(tmp_path, mode, format, expected):
    pixels = decode(write_photo(tmp_path / "1.jpg", (204, 102, 51), mode, format=format))
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (224, 224, 3)), atol=3)


def test_sixteen_bit_grey_is_scaled(tmp_path):
    Image.fromarray(np.full((4, 4), 100 * 257, "uint16")).save(tmp_path / "1.png")
    np.testing.assert_allclose(decode(tmp_path / "1.png"), 100, atol=1)


def test_photo_is_turned_upright(tmp_path):
    image = Image.fromarray(np.repeat([[0] * 8 + [255] * 8], 16, axis=0).astype("uint8"))
    exif = image.getexif()
    exif[0x0112] = 6  # a quarter turn clockwise brings the left edge to the top
    image.save(tmp_path / "1.jpg", exif=exif)
    pixels = decode(tmp_path / "1.jpg")
    assert pixels[0].max() < 10 and pixels[-1].min() > 245


def test_corrupt_files_give_none_and_shift_no_other_row(tmp_path, backbone, monkeypatch):
    monkeypatch.setattr(features, "BATCH_SIZE", 2)
    paths = reds(tmp_path, 6)
    Image.effect_noise((64, 64), 50).save(paths[1], "JPEG")
    paths[1].write_bytes(paths[1].read_bytes()[:-500])
    paths[2].write_bytes(b"")
    paths[3].write_text("<html>This photo is no longer available</html>")
    assert red_levels(paths) == [0, None, None, None, 4, 5]


def test_extraction_resumes_after_an_interruption(tmp_path, backbone, monkeypatch):
    monkeypatch.setattr(features, "BATCH_SIZE", 2)
    paths = reds(tmp_path, 7)
    backbone.interrupt_after = 4
    with pytest.raises(KeyboardInterrupt):
        red_levels(paths)
    backbone.interrupt_after = None
    assert red_levels(paths) == list(range(7))
    assert backbone.seen == 7


def test_cache_follows_content_and_backbone(tmp_path, backbone):
    red_levels(reds(tmp_path / "here", 3))
    moved = reds(tmp_path / "there", 3)
    write_photo(moved[1], (99, 0, 0))
    assert red_levels(moved) == [0, 99, 2]
    assert backbone.seen == 4
    red_levels(moved, backbone="another/one")
    assert backbone.seen == 7


def test_damaged_cache_is_named(tmp_path, backbone):
    red_levels(paths := reds(tmp_path, 1))
    next(tmp_path.glob("cache/features/a/*.npy")).write_text("not an array")
    with pytest.raises(InputError, match="npy is missing or damaged: delete it"):
        red_levels(paths)
