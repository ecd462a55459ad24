"""Turn a photo's tags into one context vector."""

import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...common.harness.download import fetch

SMOOTHING = 1e-3  # the paper's a
GLOVE_URL = "https://nlp.stanford.edu/data/glove.6B.zip"
GLOVE_SHA256 = "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb"
GLOVE_WIDTHS = (50, 100, 200, 300)

_WORD = re.compile(r"[^\W_]+(?:-[^\W_]+)*")
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)

Vectors = Mapping[str, np.ndarray]


def class_words(labels: Iterable[str]) -> set[str]:
    """Return the words that give a class away: `ski_resort` has ski, resort and skiresort."""
    words = set()
    for label in labels:
        parts = "-".join(_words(label)).split("-")
        words |= {*parts, "".join(parts)}
    return words


def tag_words(text: str, banned: Set[str]) -> list[str]:
    """Split tags into lower-case words, without the banned ones and their compounds."""
    return [word for word in _words(text) if banned.isdisjoint(word.split("-"))]


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text).lower())


def glove_file(width: int) -> zipfile.Path:
    """Return GloVe 6B's vectors of one width, inside the downloaded archive."""
    archive = fetch(GLOVE_URL, GLOVE_SHA256, "glove.6B.zip", advice="pass --vectors FILE")
    return zipfile.Path(archive, f"glove.6B.{width}d.txt")


def read_vectors(path: Path | zipfile.Path, wanted: Set[str]) -> dict[str, np.ndarray]:
    """Read the wanted words from a text file of GloVe's, word2vec's or fastText's kind."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    if not path.is_file():
        raise InputError(f"there is no file of word vectors {path}")
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip() or (number == 1 and re.fullmatch(r"\d+ \d+\s*", line)):
                continue  # word2vec and fastText start with the number of words and their width
            if width and line.split(maxsplit=1)[0].lower() not in wanted:
                continue
            width = width or len(line.split()) - 1
            word, *numbers = line.split()
            if len(numbers) > width and not _NUMBER.fullmatch(numbers[0]):
                continue  # a few entries of the larger GloVe files are phrases
            vector = _vector(numbers, width, f"{path}: line {number}")
            # In a file with capitals, the lower-case spelling wins, and failing that the first.
            if word in wanted or (word.lower() in wanted and word.lower() not in vectors):
                vectors[word.lower()] = vector
    if not vectors:
        raise InputError(f"{path} has a vector for none of the {len(wanted):,} words in the tags")
    return vectors


def _vector(numbers: list[str], width: int, place: str) -> np.ndarray:
    with suppress(ValueError):
        vector = np.array(numbers, dtype="float32")
        if len(vector) == width > 0 and np.isfinite(vector).all():
            return vector
    raise InputError(f"{place} should be a word and {width or 'some'} numbers, with spaces between")


def embed(
    tags: Sequence[Sequence[str]], training_tags: Iterable[Sequence[str]], vectors: Vectors
) -> np.ndarray:
    """Average each photo's word vectors with the weights a / (a + p(word)) of Eq. 71.

    p is a word's share of all words in `training_tags`, so a word never seen there has weight 1.
    """
    counts = Counter(word for words in training_tags for word in words)
    total = counts.total()
    weighted = {
        word: SMOOTHING / (SMOOTHING + counts[word] / total) * vector
        for word, vector in vectors.items()
    }
    return np.stack([np.mean([weighted[word] for word in words], axis=0) for words in tags])
