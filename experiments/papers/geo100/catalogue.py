"""Work out which photos a folder holds or should hold, with their classes and tags."""

import json
import re
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError
from ...common.tables.cells import fold
from ...common.tables.reader import read_table
from .yfcc import find_records, mirror_address

_SUFFIXES = (".jpg", ".jpeg", ".png")
# People write an id as its file's name, and a data frame with blanks writes 12 as 12.0.
_ID_ENDING = re.compile(r"\.(jpe?g|png)$|(?<=\d)\.0$", re.IGNORECASE)
_GPS_LINE = re.compile(r"(\w[^/\\]*)/(\w+)\.jpg\s+[-+.\de]+\s+[-+.\de]+", re.IGNORECASE)


class Name(NamedTuple):
    label: str
    id: str

    def folded(self) -> "Name":
        return Name(fold(self.label), fold(self.id))

    def __str__(self) -> str:
        return f"{self.label}/{self.id}"


class Photo(NamedTuple):
    name: Name
    path: Path
    text: str


# The photos left out, by the reason why.
Skipped = dict[str, list[Name]]


def list_photos(folder: Path, metadata: Sequence[Path]) -> tuple[list[Photo], Skipped]:
    """Return the photos that have a file, in a fixed order, and the names of the others.

    `photo2gps.txt` says which photos belong to the set. Without it, any that has a file or a row
    in `photos.csv` does.
    """
    files = _image_files(folder / "images")
    gps = folder / "photo2gps.txt"
    listed = {name.folded() for name in read_photo2gps(gps)} if gps.exists() else None
    if (folder / "photos.csv").exists() and not metadata:
        texts = _read_photos_csv(folder / "photos.csv", files)
    else:
        names = listed or set(files)
        records = find_records(_metadata_files(folder, metadata), {n.id for n in names})
        texts = {name: records[name.id].text for name in names if name.id in records}
    members = listed or files.keys() | texts.keys()
    photos = [Photo(n, files[n], texts.get(n, "")) for n in sorted(members & files.keys())]
    return photos, {
        "missing": sorted(members - files.keys()),
        "not in photo2gps.txt": sorted(files.keys() - members),
    }


def read_photo2gps(path: Path) -> list[Name]:
    """Return the photos that GEO100's index names. The experiment has no use for their places."""
    names = []
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if match := _GPS_LINE.fullmatch(line):
            names.append(Name(*match.groups()))
        elif line:
            raise InputError(
                f"{path}: line {number} should read '<class>/<id>.jpg <latitude> <longitude>', "
                f"but is {line[:80]!r}"
            )
    if not names:
        raise InputError(f"{path} is empty")
    return list(dict.fromkeys(names))


def curl_config(folder: Path, metadata: Sequence[Path], source: str) -> tuple[str, Counter[str]]:
    """Return a `curl --config` file that fetches the photos not yet there, and a tally."""
    gps = folder / "photo2gps.txt"
    if not gps.is_file():
        raise InputError(f"listing addresses needs {gps}, which says which photos to fetch")
    names = read_photo2gps(gps)
    records = find_records(_metadata_files(folder, metadata), {n.folded().id for n in names})
    entries, tally = [], Counter({"to fetch": 0, "already there": 0, "without an address": 0})
    for name in names:
        target = folder.resolve() / "images" / name.label / f"{name.id}.jpg"
        record = records.get(name.folded().id)
        if target.exists():
            tally["already there"] += 1
        elif record and re.fullmatch(r"https?://\S+", record.address):
            tally["to fetch"] += 1
            address = mirror_address(record.address) if source == "mirror" else record.address
            entries.append(f"url = {_quoted(address)}\noutput = {_quoted(str(target))}\n")
        else:
            tally["without an address"] += 1
    # An error page or half a download must not end up under a photo's name.
    options = "globoff\nlocation\nfail\ncreate-dirs\nremove-on-error\n"
    # curl waits twice as long before each new try, or as long as the server's Retry-After asks.
    options += "retry = 5\n"
    # Flickr refuses parallel downloads.
    options += "parallel\nparallel-max = 8\n" if source == "mirror" else "no-parallel\nrate = 1/s\n"
    return options + "".join(entries), tally


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _image_files(images: Path) -> dict[Name, Path]:
    files: dict[Name, Path] = {}
    for path in sorted(images.glob("[!.]*/[!.]*")):
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            other = files.setdefault(Name(path.parent.name, path.stem).folded(), path)
            if other != path:
                raise InputError(f"{other} and {path} have the same class and id: remove one")
    if not files:
        raise InputError(f"found no photos: they belong in {images}/<class>/<id>.jpg")
    return files


def _read_photos_csv(path: Path, files: Container[Name]) -> dict[Name, str]:
    columns = ["id", "class", "text"]
    rows = read_table(path, columns=columns)[columns]
    texts: dict[Name, str] = {}
    for identifier, label, text in rows.itertuples(index=False):
        if not identifier or not label:
            raise InputError(f"{path}: a row lacks its id or class: {identifier!r}, {label!r}")
        name = Name(label, identifier).folded()
        if name not in files:
            name = Name(label, _ID_ENDING.sub("", identifier)).folded()
        if fold(texts.setdefault(name, text)) != fold(text):
            raise InputError(f"{path}: photo {label}/{identifier} has two rows with different text")
    return texts


def _metadata_files(folder: Path, given: Sequence[Path]) -> Sequence[Path]:
    if files := given or sorted(filter(Path.is_file, folder.glob("yfcc100m_dataset*"))):
        return files
    raise InputError(
        f"{folder} has no tags: add photos.csv or YFCC100M's yfcc100m_dataset files, "
        "or name those with --metadata"
    )
