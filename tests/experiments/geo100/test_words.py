import zipfile

import numpy as np
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.geo100 import words


def test_every_spelling_of_a_class_name_is_removed():
    banned = words.class_words(["ski_resort", "Beach", "café"])
    text = (
        "Ski Resort, skiresort, ski-resort, BEACH, cafe\u0301, beach_day, Close-Up, beaches, 2009"
    )
    assert words.tag_words(text, banned) == ["day", "close-up", "beaches", "2009"]


def test_weights_are_those_of_equation_71():
    vectors = {"sun": np.array([1.0, 0]), "sea": np.array([0, 2.0]), "new": np.array([4.0, 4])}
    training = [["sun", "sea"], ["sun"], ["sun"]]
    sun, sea = 0.001 / (0.001 + 3 / 4), 0.001 / (0.001 + 1 / 4)
    np.testing.assert_allclose(
        words.embed([["sun", "sea"], ["new", "sun"]], training, vectors),
        [[sun / 2, 2 * sea / 2], [(4 + sun) / 2, 4 / 2]],
    )


@pytest.mark.parametrize(
    "content",
    [
        "the 0 0\nsun 1 2\nsea 3 -4e0\n",
        "3 2\nsun 1 2 \nthe 0 0 \nsea 3 -4 \n",
        "\ufeffsun\t1\t2\r\n\r\nsea\t3\t-4",
        "Sun 9 9\nsun 1 2\nsun set 8 8\nSea 3 -4\nSEA 7 7\n",
    ],
    ids=["glove", "word2vec", "windows", "capitals and phrases"],
)
def test_reads_the_wanted_vectors(tmp_path, content):
    (tmp_path / "vectors").write_text(content, encoding="utf-8")
    vectors = words.read_vectors(tmp_path / "vectors", {"sun", "sea", "absent"})
    assert {word: list(v) for word, v in vectors.items()} == {"sun": [1, 2], "sea": [3, -4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the 1 2\nsun 1\n", "line 2 should be a word and 2 numbers"),
        ("the 1 2\nsun 1 2 3\n", "line 2 should be a word and 2 numbers"),
        ("sun 1 nan\n", "line 1 should be"),
        ("sun 1,5 2,5\n", "line 1 should be"),
        ("sun,1,2\n", "line 1 should be"),
        ("the 1 2\n", "none of the 1 words"),
        ("", "none of the 1 words"),
    ],
)
def test_bad_vectors_are_refused(tmp_path, content, message):
    (tmp_path / "vectors").write_text(content)
    with pytest.raises(InputError, match=message):
        words.read_vectors(tmp_path / "vectors", {"sun"})


def test_glove_is_read_from_inside_its_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for width in (50, 100):
            archive.writestr(f"glove.6B.{width}d.txt", "sun" + " 0.5" * width)
    monkeypatch.setattr(words, "fetch", lambda *args, **options: tmp_path / "glove.zip")
    assert list(words.read_vectors(words.glove_file(100), {"sun"})["sun"]) == [0.5] * 100
