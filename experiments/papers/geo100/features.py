"""Decode photos, pass them through a backbone, and remember the result on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from rich.console import Console
from rich.progress import track

from ...common.files import read_arrays, replacing
from ...common.harness.download import cache_folder
from .backbones import SIDE, load_backbone

BATCH_SIZE = 32


def extract_features(paths: Sequence[Path], backbone: str) -> list[np.ndarray | None]:
    """Return each photo's features, or None where the file cannot be decoded.

    The cache is keyed by a hash of the file, so it survives a move but not a change of the photo.
    """
    folder, model = cache_folder() / "features" / backbone.replace("/", "--"), None
    with ThreadPoolExecutor() as pool:
        files = [folder / f"{digest}.npy" for digest in pool.map(_digest, paths)]
        new = {file: path for file, path in zip(files, paths, strict=True) if not file.exists()}
        for batch in _decoded_batches(new, pool):
            if model is None:
                model = load_backbone(backbone)
            pooled = model.predict_on_batch(np.stack(list(batch.values())))
            for file, features in zip(batch, pooled, strict=True):
                with replacing(file) as partial:
                    np.save(partial, features.astype("float32"))
    return [read_arrays(f, "delete it")[f.stem] if f.exists() else None for f in files]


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
    paths: dict[Path, Path], pool: ThreadPoolExecutor
) -> Iterator[dict[Path, np.ndarray]]:
    """Yield pixels by file, decoding the next batch while the caller works on this one."""
    if not paths:
        return
    files = list(paths)
    batches = [files[i : i + BATCH_SIZE] for i in range(0, len(files), BATCH_SIZE)]
    ahead = pool.map(decode, [paths[file] for file in batches[0]])
    console = Console(stderr=True, highlight=False)
    console.print(f"Photos not yet in the feature cache: {len(paths):,}.")
    pairs = list(zip(batches, [*batches[1:], []], strict=True))
    for batch, following in track(pairs, "Extracting features", console=console):
        decoded, ahead = ahead, pool.map(decode, [paths[file] for file in following])
        pixels = {f: image for f, image in zip(batch, decoded, strict=True) if image is not None}
        if pixels:
            yield pixels


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
