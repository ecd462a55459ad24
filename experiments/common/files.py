"""Write a file whole or not at all, and read back saved arrays."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. Only if the block succeeds does that file replace `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_array(path: Path, array: np.ndarray) -> None:
    """Write an `.npy` file in single precision."""
    with replacing(path) as partial:
        np.save(partial, array.astype("float32"))


def read_arrays(path: Path, advice: str) -> dict[str, np.ndarray]:
    """Return the arrays of an `.npz` file by name, or that of an `.npy` file under its stem."""
    try:
        with path.open("rb") as file:
            saved = np.load(file)
            return dict(saved) if path.suffix.lower() == ".npz" else {path.stem: saved}
    except (FileNotFoundError, EOFError, TypeError, ValueError, zipfile.BadZipFile):
        raise InputError(f"{path} is missing or damaged: {advice}") from None
