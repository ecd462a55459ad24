import dataclasses

import numpy as np
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.geo100 import data
from dynamic_kernels_experiments.papers.geo100.settings import Options

from .samples import COLOURS, TAGS, write_folder, write_photo, write_vectors

pytestmark = pytest.mark.usefixtures("backbone")


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "data")


def load(folder, widths=(4,), **options):
    files = [write_vectors(folder / f"vectors{i}", width) for i, width in enumerate(widths)]
    return data.load(Options(data=folder, vectors=files, backbone="colours", **options))


def test_skipped_photos_are_counted_and_the_rest_stay_aligned(folder):
    rows = ["1,beach,sand", "2,beach,", "3,beach,Forest ski", "4,beach,xyzzy", "5,beach,sand"]
    with (folder / "photos.csv").open("a") as table:
        table.write("\n".join([*rows, "6,rare,sand"]))
    for name in ["beach/2", "beach/3", "beach/4", "rare/6", "beach/7"]:
        write_photo(folder / f"images/{name}.jpg")
    (folder / "images/beach/5.jpg").write_text("not a photo")
    data = load(folder)
    assert {why: [name.id for name in names] for why, names in data.skipped.items() if names} == {
        "missing": ["1"],
        "untagged": ["2", "7"],
        "tagged with class names only": ["3"],
        "with no tag among the word vectors": ["4"],
        "corrupt": ["5"],
        "in a class of fewer than 5": ["6"],
    }
    assert list(data.labels) == [0] * 10 + [1] * 10 + [2] * 10
    for row, tags, label in zip(data.features, data.tags, data.labels, strict=True):
        name = list(COLOURS)[label]
        assert set(tags) - {"holiday"} == {TAGS[name]}
        np.testing.assert_allclose(255 * row, COLOURS[name], atol=21)


def test_validation_lies_within_training_and_every_class_is_in_every_part(tmp_path):
    data = load(write_folder(tmp_path / "data", each=5))
    (train, test), (fit, validation) = data.rows(False), data.rows(True)
    assert sorted([*train, *test]) == list(range(15))
    assert sorted([*fit, *validation]) == sorted(train)
    assert sorted(data.labels[test]) == sorted(data.labels[validation]) == [0, 1, 2]


@pytest.mark.parametrize("validation", [False, True])
def test_scored_photos_do_not_affect_the_training_inputs(folder, validation):
    data = load(folder)
    train = set(data.rows(validation)[0])
    changed = dataclasses.replace(
        data,
        features=np.array([row if i in train else row + 9 for i, row in enumerate(data.features)]),
        tags=[tags if i in train else ["sand"] * 9 for i, tags in enumerate(data.tags)],
    )
    before, after = (d.split(4, validation=validation, standardize=True) for d in (data, changed))
    np.testing.assert_equal(before[0], after[0])
    np.testing.assert_allclose(before[0].context.std(axis=0), 1, rtol=1e-4)
    assert not np.allclose(before[1].context, after[1].context)


def test_fingerprint_follows_the_data_and_not_the_chosen_width(folder):
    original = load(folder, (4, 6)).fingerprint
    assert load(folder, (6, 4), embedding=[6]).fingerprint == original
    assert load(folder, (4, 7)).fingerprint != original
    (folder / "photos.csv").write_text((folder / "photos.csv").read_text().replace("moss", "sand"))
    assert load(folder, (4, 6)).fingerprint != original


def test_a_sample_extracts_only_its_own_photos(folder, backbone, monkeypatch):
    monkeypatch.setattr(data, "QUICK_CLASSES", 2)
    monkeypatch.setattr(data, "QUICK_PHOTOS_PER_CLASS", 6)
    assert list(load(folder, quick=True).labels) == [0] * 6 + [1] * 6
    assert backbone.seen == 12


def test_bad_input_is_refused_before_any_extraction(folder, backbone):
    with pytest.raises(InputError, match="--embedding is 300, but the vectors' widths are 4"):
        load(folder, embedding=[300])
    with pytest.raises(InputError, match="one file per width"):
        load(folder, (4, 4))
    (folder / "photos.csv").write_text("id,class,text\n1,other,sand\n")
    with pytest.raises(InputError, match="Usable: 0. Skipped: 1 missing, 30 untagged"):
        load(folder)
    assert backbone.seen == 0
