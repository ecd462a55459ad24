"""Join photos, tags and features, and split them once for every model and seed."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from ...common.errors import InputError
from ...common.harness.runner import fingerprint
from . import words
from .catalogue import Photo, Skipped, list_photos
from .settings import QUICK_CLASSES, QUICK_PHOTOS_PER_CLASS, Options

# One each for testing and validation, and three to train on.
SMALLEST_CLASS = 5


class Examples(NamedTuple):
    x: np.ndarray
    context: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """The usable photos. `vectors` holds the words' vectors by their width."""

    features: np.ndarray
    tags: list[list[str]]
    labels: np.ndarray
    vectors: dict[int, words.Vectors]
    skipped: Skipped
    fingerprint: str

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    def rows(self, validation: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to train on and to score: 80% and 20%, or 60% and 20% within the 80%.

        The split ignores the seed. Otherwise tuning on one seed would see another's test photos.
        """
        rows = np.arange(len(self.labels))
        train, held = train_test_split(rows, test_size=0.2, stratify=self.labels, random_state=0)
        if validation:
            labels = self.labels[train]
            train, held = train_test_split(train, test_size=0.25, stratify=labels, random_state=0)
        return train, held

    def split(
        self, embedding: int, *, validation: bool, standardize: bool
    ) -> tuple[Examples, Examples]:
        """Return the examples to train on and to score. Every statistic comes from the first."""
        train, held = self.rows(validation)
        x = self.features
        context = words.embed(self.tags, [self.tags[i] for i in train], self.vectors[embedding])
        if standardize:
            x, context = (StandardScaler().fit(a[train]).transform(a) for a in (x, context))
        return (
            Examples(x[train], context[train], self.labels[train]),
            Examples(x[held], context[held], self.labels[held]),
        )


def load(options: Options) -> Dataset:
    """Read a folder of photos. The cheap checks come first, and the backbone last."""
    folder, vector_files, embeddings = options.data, options.vectors, options.embedding
    photos, skipped = list_photos(folder, options.metadata)
    labels = {name.label for name in itertools.chain([p.name for p in photos], *skipped.values())}
    banned = words.class_words(labels)
    tags = {photo: words.tag_words(photo.text, banned) for photo in photos}

    def keep(reason: str, is_usable: Callable[[Photo], object]) -> None:
        skipped.setdefault(reason, []).extend(p.name for p in photos if not is_usable(p))
        photos[:] = filter(is_usable, photos)
        if len({photo.name.label for photo in photos}) < 2:
            counts = ", ".join(f"{len(names)} {why}" for why, names in skipped.items() if names)
            raise InputError(
                f"{folder} needs two classes of {SMALLEST_CLASS} usable photos. "
                f"Usable: {len(photos)}. Skipped: {counts or 'none'}"
            )

    def keep_large_classes() -> None:
        sizes = Counter(photo.name.label for photo in photos)
        reason = f"in a class of fewer than {SMALLEST_CLASS}"
        keep(reason, lambda photo: sizes[photo.name.label] >= SMALLEST_CLASS)

    keep("untagged", lambda photo: words.tag_words(photo.text, set()))
    keep("tagged with class names only", tags.get)
    vectors = _load_vectors(vector_files, embeddings, set().union(*tags.values()))
    # Every width is scored on the same photos.
    known = set.intersection(*map(set, vectors.values()))
    tags = {photo: [word for word in found if word in known] for photo, found in tags.items()}
    keep("with no tag among the word vectors", tags.get)
    keep_large_classes()
    if options.quick:
        photos = _sample(photos, QUICK_CLASSES, QUICK_PHOTOS_PER_CLASS)

    from .features import extract_features

    extracted = extract_features([photo.path for photo in photos], options.backbone)
    features = {p: row for p, row in zip(photos, extracted, strict=True) if row is not None}
    keep("corrupt", features.__contains__)
    keep_large_classes()
    # The fingerprint leaves out the features, whose last digits differ between machines.
    identity = [f"{p.name} {p.path.stat().st_size} {tags[p]}" for p in photos]
    own_vectors = [[vectors[w][word] for word in sorted(known)] for w in vectors if vector_files]
    return Dataset(
        features=np.stack([features[photo] for photo in photos]),
        tags=[tags[photo] for photo in photos],
        labels=np.unique([photo.name.label for photo in photos], return_inverse=True)[1],
        vectors={width: vectors[width] for width in sorted(embeddings or vectors)},
        skipped=skipped,
        fingerprint=fingerprint(np.array(identity, object), *own_vectors),
    )


def _load_vectors(
    files: Sequence[Path], embeddings: Sequence[int], wanted: set[str]
) -> dict[int, words.Vectors]:
    vectors: dict[int, words.Vectors] = {}
    for file in files:
        table = words.read_vectors(file, wanted)
        width = len(next(iter(table.values())))
        if vectors.setdefault(width, table) is not table:
            raise InputError(f"--vectors takes one file per width, but two have {width} numbers")
    widths = sorted(vectors) or words.GLOVE_WIDTHS
    if unknown := [width for width in embeddings if width not in widths]:
        available = ", ".join(map(str, widths))
        raise InputError(f"--embedding is {unknown[0]}, but the vectors' widths are {available}")
    if files:
        return {width: vectors[width] for width in widths}
    return {w: words.read_vectors(words.glove_file(w), wanted) for w in embeddings or widths}


def _sample(photos: list[Photo], classes: int, each: int) -> list[Photo]:
    by_class = (list(group) for _, group in itertools.groupby(photos, lambda p: p.name.label))
    return [photo for group in itertools.islice(by_class, classes) for photo in group[:each]]
