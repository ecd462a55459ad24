"""Decode photos, pass them through a backbone, and remember the result on disk."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from rich.console import Console
from rich.progress import track

from ...common.errors import InputError
from ...common.harness.download import cache_folder
from .backbones import SIDE, load_backbone

BATCH_SIZE = 32


def extract_features(paths: Sequence[Path], backbone: str) -> list[np.ndarray | None]:
    """Return each photo's features, or None where the file cannot be decoded.

    The cache knows a photo by its bytes, so a moved folder is not extracted again and a replaced
    file is. Each batch is one transaction, which is all that an interruption can lose.
    """
    with ThreadPoolExecutor() as pool, _open_cache(backbone) as database:
        digests = list(pool.map(_digest, paths))
        known = {digest for (digest,) in database.execute("SELECT digest FROM features")}
        new = {d: path for d, path in zip(digests, paths, strict=True) if d not in known}
        model = None
        for batch in _decoded_batches(new, pool):
            if model is None:
                model = load_backbone(backbone)
            pooled = model.predict_on_batch(np.stack(list(batch.values())))
            with database:
                database.executemany(
                    "INSERT OR REPLACE INTO features VALUES (?, ?)",
                    zip(batch, map(_blob, pooled), strict=True),
                )
        query = "SELECT vector FROM features WHERE digest = ?"
        rows = (database.execute(query, (digest,)).fetchone() for digest in digests)
        return [np.frombuffer(row[0], "<f4") if row else None for row in rows]


@contextmanager
def _open_cache(backbone: str) -> Iterator[sqlite3.Connection]:
    file = cache_folder() / "features" / f"{backbone.replace('/', '--')}.sqlite"
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS features (digest TEXT PRIMARY KEY, vector BLOB)"
            )
            yield database
    except sqlite3.DatabaseError as error:
        raise InputError(f"cannot use the feature cache {file}: {error}") from error


def decode(path: Path) -> np.ndarray | None:
    """Return upright RGB pixels, stretched to the backbone's square, or None for a corrupt file."""
    try:
        with Image.open(path, formats=["JPEG", "PNG"]) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode == "I;16":
                # Pillow would clip sixteen-bit grey to white instead of scaling it.
                image = image.point(lambda level: level / 257)
            return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _decoded_batches(
    paths: dict[str, Path], pool: ThreadPoolExecutor
) -> Iterator[dict[str, np.ndarray]]:
    """Yield pixels by digest, decoding the next batch while the caller works on this one."""
    if not paths:
        return
    digests = list(paths)
    batches = [digests[i : i + BATCH_SIZE] for i in range(0, len(digests), BATCH_SIZE)]
    ahead = pool.map(decode, [paths[digest] for digest in batches[0]])
    console = Console(stderr=True, highlight=False)
    console.print(f"Photos not yet in the feature cache: {len(paths):,}.")
    pairs = list(zip(batches, [*batches[1:], []], strict=True))
    for batch, following in track(pairs, "Extracting features", console=console):
        decoded, ahead = ahead, pool.map(decode, [paths[digest] for digest in following])
        pixels = {d: image for d, image in zip(batch, decoded, strict=True) if image is not None}
        if pixels:
            yield pixels


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _blob(features: np.ndarray) -> bytes:
    return features.astype("<f4").tobytes()
