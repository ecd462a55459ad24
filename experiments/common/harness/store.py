"""The results folder: `results.csv` and its manifest."""

import contextlib
import csv
import io
import json
from collections.abc import Mapping
from typing import Any, Self

import filelock
import pandas as pd

from .. import migration, provenance
from ..errors import InputError
from ..files import replacing
from ..provenance import MANIFEST
from ..reports import escape
from . import distribute, manifest
from .options import Options

RESULTS = "results.csv"
# What commands write, and so might overwrite in a folder that is not theirs.
OUTPUTS = (RESULTS, "report.md", "*.png", "*.keras")


class ResultStore:
    """A context manager that holds the folder's lock and refuses to mix unlike results."""

    def __init__(
        self, options: Options, conditions: Mapping[str, Any], data: object = None
    ) -> None:
        self.folder, self._options, self._data = options.out, options, data
        self._manifest = manifest.describe(options, conditions)
        self._history: list[dict[str, Any]] = []
        self._rows: list[dict[str, str]] = []
        self._keys: dict[tuple[str, ...], set[tuple[Any, ...]]] = {}

    def __enter__(self) -> Self:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"--out must be a folder, but {self.folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.folder / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(f"another command is writing to {self.folder}") from None
            self._open()
            self._unlock = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._unlock.close()

    def holds(self, identity: Mapping[str, Any]) -> bool:
        """Tell whether a row has these values."""
        names = tuple(identity)
        if names not in self._keys:
            self._keys[names] = {
                tuple(_comparable(row.get(name, "")) for name in names) for row in self._rows
            }
        return tuple(_comparable(_cell(identity[name])) for name in names) in self._keys[names]

    def add(self, row: Mapping[str, Any]) -> None:
        """Save one more row. Every worker takes the chief's, since tuning depends on it."""
        columns = self._columns()
        self._rows.append(distribute.chiefs({name: _cell(value) for name, value in row.items()}))
        self._keys.clear()
        self._write(RESULTS, self._csv())
        entry = provenance.record(self._options.arguments)
        if (new := entry not in self._history) or self._columns() != columns:
            self._history += [entry] * new
            self._write_manifest()

    def frame(self) -> pd.DataFrame:
        """Return every row. A column of whole numbers stays whole where it has blanks."""
        if not self._rows:
            return pd.DataFrame()
        frame = pd.read_csv(io.StringIO(self._csv()), keep_default_na=False, na_values=[""])
        for name in frame.select_dtypes("float"):
            cells = [row[name] for row in self._rows if row.get(name)]
            if cells and all(cell.isdigit() for cell in cells):
                frame[name] = frame[name].astype("Int64")
        return frame

    def _open(self) -> None:
        # Every worker goes by the chief's folder, so that all of them skip the same runs.
        saved, results = (distribute.from_chief(self._read(n)) for n in (MANIFEST, RESULTS))
        if not saved and (clash := [path for name in OUTPUTS for path in self.folder.glob(name)]):
            raise InputError(f"{clash[0]} has no {MANIFEST} beside it: choose another --out")
        theirs = self._parse_manifest(saved) if saved else self._manifest
        if results:
            self._resume(theirs, self._parse(results))
        chiefs = distribute.chiefs(self._manifest)
        if change := manifest.difference(chiefs, self._manifest, self._options):
            raise InputError(f"the chief runs with {change}: give every worker one command")
        self._write_manifest()

    def _resume(self, saved: manifest.Manifest, rows: list[dict[str, str]]) -> None:
        """Take the folder's rows. Nothing is written unless they pass every check."""
        try:
            theirs, self._rows = migration.results(
                self.folder, saved, rows, self._manifest, self._data
            )
            change = manifest.difference(theirs, self._manifest, self._options)
            self._history = list(theirs["history"])
            lost = [name for name in theirs["columns"] if rows and name not in rows[0]]
        except (KeyError, TypeError, AttributeError):
            raise self._unreadable() from None
        if change:
            raise InputError(f"{self.folder} was made with {change}: choose another --out")
        if lost:
            raise InputError(f"{self.folder / RESULTS} has lost its column {lost[0]}: restore it")
        # The manifest follows, so an interruption in between only repeats the migration.
        if self._rows != rows:
            migration.run_files(self.folder, saved)
            self._write(RESULTS, self._csv())

    def _parse_manifest(self, content: bytes) -> manifest.Manifest:
        try:
            saved = json.loads(content)
            newer, _, _ = saved["format"] > manifest.FORMAT, saved["command"], {**saved["options"]}
        except (ValueError, KeyError, TypeError):
            raise self._unreadable() from None
        if newer:
            raise InputError(f"{self.folder} has format {saved['format']}: upgrade dynamic-kernels")
        return saved

    def _unreadable(self) -> InputError:
        return InputError(f"cannot read {self.folder / MANIFEST}: choose another --out")

    def _parse(self, results: bytes) -> list[dict[str, str]]:
        """Return the rows. Refuse one that is cut off, repeated or has text among numbers."""
        reader = csv.DictReader(io.StringIO(results.decode("utf-8-sig", "replace"), newline=""))
        rows = [(reader.line_num, row) for row in reader]
        names = list(reader.fieldnames or ())
        identity = names[: names.index("seed") + 1] if "seed" in names else []
        numeric = [
            name
            for name in names[max(len(identity) - 1, 0) :]
            if name == "seed" or any(_is_number(row[name] or "") for _, row in rows)
        ]
        seen = set()
        for line, row in rows:
            key = tuple(row[name] for name in identity)
            whole = None not in row and None not in row.values() and key not in seen
            if not (whole and row.get("model") and row.get("seed")) or any(
                row[name] and not _is_number(row[name]) for name in numeric
            ):
                raise InputError(
                    f"line {line} of {self.folder / RESULTS} is not as this command wrote it: "
                    "restore the file, delete the line, or choose another --out"
                )
            seen.add(key)
            row["device"] = row.get("device") or "not recorded"
        return [row for _, row in rows]

    def _write_manifest(self) -> None:
        found = {"columns": self._columns(), "history": self._history}
        self._write(MANIFEST, json.dumps(self._manifest | found, indent=2))

    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self._rows for name in row))

    def _csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns(), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        return text.getvalue()

    def _read(self, name: str) -> bytes:
        path = self.folder / name
        return path.read_bytes() if path.exists() else b""

    def _write(self, name: str, text: str) -> None:
        with replacing(self.folder / name) as path:
            path.write_bytes(text.encode())


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return escape.spreadsheet(value)
    return "" if pd.isna(value) else str(value)


def _is_number(cell: str) -> bool:
    return isinstance(_comparable(cell), float) or cell == "inf"


def _comparable(cell: str) -> float | str:
    """Return a number as a float, so that 1 and 1.0 count as the same setting."""
    try:
        return cell if cell.isalpha() else float(cell)
    except ValueError:
        return cell
