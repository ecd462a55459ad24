"""A surrogate's folder. Its manifest lists the files that we wrote, and no other is replaced."""

import contextlib
import filecmp
import hashlib
import itertools
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..common import migration, provenance
from ..common.errors import InputError
from .settings import MODEL


def manifest(folder: Path) -> Mapping[str, Any]:
    """That of a surrogate, in the present format, or nothing."""
    saved = provenance.saved(folder)
    is_ours = isinstance(saved, dict) and saved.get("command") == "surrogate"
    return migration.surrogate_manifest(folder, dict(saved), _digest) if is_ours else {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def own_files(folder: Path, names: Iterable[str] | None = None) -> list[str]:
    """Those that the command wrote, and that nobody has changed since."""
    digests = manifest(folder).get("files", {})
    listed = [n for n in names or digests if n in digests and n == Path(n).name]
    return [n for n in listed if (folder / n).is_file() and _digest(folder / n) == digests[n]]


def require_room(folder: Path, names: Iterable[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, but {folder} is a file")
    names = list(names)
    ours = own_files(folder, names) + [provenance.MANIFEST] * bool(manifest(folder))
    for name in (*names, provenance.MANIFEST):
        if (folder / name).exists() and name not in ours:
            raise InputError(
                f"{folder / name} is not as this command wrote it, and would be lost: move it "
                "away, or choose another folder"
            )


@contextlib.contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as draft:
        yield Path(draft)


@contextlib.contextmanager
def updating(folder: Path, about: Mapping[str, Any]) -> Iterator[Path]:
    """Yield a folder to write in. Only once all is written do its files replace the old ones."""
    with _draft(folder) as draft:
        record = draft / provenance.MANIFEST
        record.write_text(json.dumps(dict(about)), "utf-8")
        yield draft
        new = {path.name: _digest(path) for path in sorted(draft.iterdir()) if path != record}
        require_room(folder, new)
        files = new if MODEL in new else {**about.get("files", {}), **new}
        record.write_text(json.dumps({**about, "files": files}, indent=2), "utf-8")
        # The old report goes first, so that it never stands beside the new model.
        for name in set(own_files(folder) if MODEL in new else ()) - {MODEL}:
            (folder / name).unlink()
        for name in sorted([*new, record.name], key=lambda n: n not in (MODEL, record.name)):
            (draft / name).replace(folder / name)


@contextlib.contextmanager
def keeping_earlier(path: Path) -> Iterator[Path]:
    """Yield a name to write to. A different file at `path` then moves to the folder `earlier`."""
    with _draft(path.parent) as draft:
        yield draft / path.name
        if path.exists() and not filecmp.cmp(path, draft / path.name, shallow=False):
            (earlier := path.parent / "earlier").mkdir(exist_ok=True)
            places = (earlier / f"{path.stem}.{n}{path.suffix}" for n in itertools.count(1))
            path.rename(place := next(each for each in places if not each.exists()))
            print(f"The earlier {path.name} is now {place}.", file=sys.stderr)
        (draft / path.name).replace(path)
