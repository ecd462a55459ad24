"""Find a few photos among the hundred million rows of YFCC100M's metadata."""

import bz2
import codecs
import gzip
import hashlib
import io
import json
import lzma
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote_plus

import rich.progress
from rich.console import Console

from ...common.errors import InputError
from ...common.files import replacing
from ...common.harness.download import cache_folder
from ...common.tables.cells import fold

MIRROR = "https://multimedia-commons.s3-us-west-2.amazonaws.com/data/images"

_SQLITE_HEADER = b"SQLite format 3\0"
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".bz2": bz2.open,
    ".gz": gzip.open,
    ".xz": lzma.open,
}
# The columns of the id, the user's tags and the download address, by the number of columns.
_LAYOUTS = {23: (0, 8, 14), 25: (1, 10, 16)}


class Record(NamedTuple):
    text: str
    address: str


def find_records(files: Sequence[Path], ids: Set[str]) -> dict[str, Record]:
    """Return the records of those `ids` that are there. A scan is slow, so each file's is kept."""
    records: dict[str, Record] = {}
    for file in files:
        if not file.is_file():
            raise InputError(f"there is no metadata file {file}")
    for file in files:
        state = [str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns, sorted(ids)]
        key = hashlib.sha256(json.dumps(state).encode()).hexdigest()[:24]
        saved = cache_folder() / "yfcc100m" / f"{key}.json"
        if not saved.exists():
            with replacing(saved) as path:
                path.write_text(json.dumps(dict(_scan(file, ids))))
        records |= {key: Record(*row) for key, row in json.loads(saved.read_text()).items()}
    if not records:
        others = f" or the other {len(files) - 1} files" if len(files) > 1 else ""
        raise InputError(f"none of the photos' ids, such as {min(ids)}, is in {files[0]}{others}")
    return records


def mirror_address(address: str) -> str:
    """Return where the Multimedia Commons keeps its copy of a Flickr photo."""
    # Its names are MD5 digests in which no byte has a leading zero.
    name = "".join(
        f"{byte:x}" for byte in hashlib.md5(address.encode(), usedforsecurity=False).digest()
    )
    return f"{MIRROR}/{name[:3]}/{name[3:6]}/{name}.jpg"


def _scan(file: Path, ids: Set[str]) -> Iterator[tuple[str, Record]]:
    with file.open("rb") as stream:
        is_database = stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return _query(file, ids) if is_database else _scan_text(file, ids)


def _query(file: Path, ids: Set[str]) -> Iterator[tuple[str, Record]]:
    # One statement, so that a table without an index on the ids is read only once.
    query = (
        "SELECT photoid, usertags, downloadurl FROM yfcc100m_dataset "
        "WHERE photoid IN (SELECT value FROM json_each(?))"
    )
    wanted = json.dumps([*ids, *(int(key) for key in ids if key.isdecimal())])
    try:
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as database:
            for key, tags, address in database.execute(query, (wanted,)):
                yield fold(key), _record(str(tags or ""), address or "")
    except sqlite3.DatabaseError as error:
        raise InputError(f"{file} is not YFCC100M's whole database: {error}") from None


def _record(tags: str, address: str) -> Record:
    return Record(", ".join(map(unquote_plus, tags.split(","))), address)


def _scan_text(file: Path, ids: Set[str]) -> Iterator[tuple[str, Record]]:
    # An extract that went through a data frame may have its ids quoted, or 12 as 12.0.
    wanted = {form.format(key).encode(): key for key in ids for form in ("{}", '"{}"', "{}.0")}
    unfound, width = set(ids), 0
    for number, line in enumerate(_lines(file), 1):
        if not width and line.strip():
            width = line.count(b"\t") + 1
            id_column, tags_column, address_column = _layout(line, f"line {number} of {file}")
        # Nearly every row is unwanted, so split no more of it than it takes to tell.
        head = line.split(b"\t", 2)
        if not width or len(head) < 3 or (key := wanted.get(head[id_column])) not in unfound:
            continue
        cells = [cell.strip('"') for cell in line.decode(errors="replace").split("\t")]
        if len(cells) != width:
            raise InputError(f"{file}: line {number} has {len(cells)} columns instead of {width}")
        yield key, _record(cells[tags_column], cells[address_column])
        unfound.remove(key)
        if not unfound:
            return
    if not width:
        raise InputError(f"{file} is empty")


def _layout(line: bytes, place: str) -> tuple[int, int, int]:
    cells = line.split(b"\t")
    if len(cells) not in _LAYOUTS and not cells[-1].strip():
        cells.pop()  # a tab at the end of the line
    if len(cells) not in _LAYOUTS:
        raise InputError(
            f"YFCC100M's metadata has 23 or 25 tab-separated columns, but {place} has {len(cells)}"
        )
    return _LAYOUTS[len(cells)]


def _lines(file: Path) -> Iterator[bytes]:
    decompress = _DECOMPRESSORS.get(file.suffix.lower(), lambda stream: stream)
    try:
        with rich.progress.open(
            file, "rb", description="Scanning metadata", console=Console(stderr=True)
        ) as stream:
            # Without a buffer in between, the progress bar would be updated for every row.
            lines = decompress(io.BufferedReader(stream, 1 << 20))
            yield next(lines, b"").removeprefix(codecs.BOM_UTF8)
            yield from lines
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{file} is damaged or incomplete: {error}") from None
