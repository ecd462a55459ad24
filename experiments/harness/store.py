"""The results folder: `results.csv`, and `experiment.json`, which says how it was made."""

import contextlib
import csv
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import filelock
import pandas as pd

from ..errors import InputError
from ..reports import escape
from . import distribute

FORMAT = 1
RESULTS = "results.csv"
MANIFEST = "experiment.json"
# What commands write, and so might overwrite in a folder that is not theirs.
OUTPUTS = (RESULTS, "report.md", "*.png", "*.keras")


class ResultStore:
    """A context manager that holds the folder's lock and refuses to mix unlike results."""

    def __init__(self, folder: Path, command: str, options: Mapping[str, Any]) -> None:
        self.folder = folder
        manifest = {"format": FORMAT, "command": command, "options": options}
        self._manifest = json.loads(json.dumps(manifest, default=str))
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
        """Save one more row: the chief's on every worker, since tuning goes by these rows."""
        self._rows.append(distribute.chiefs({name: _cell(value) for name, value in row.items()}))
        self._keys.clear()
        self._write(RESULTS, self._csv())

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
        manifest, results = (distribute.from_chief(self._read(n)) for n in (MANIFEST, RESULTS))
        if manifest:
            self._check(manifest, has_results=bool(results))
        elif clash := next((path for name in OUTPUTS for path in self.folder.glob(name)), None):
            raise InputError(f"{clash} has no {MANIFEST} beside it: choose another --out")
        if results:
            self._rows = self._parse(results)
        ours = json.dumps(self._manifest, indent=2) + "\n"
        self._check(distribute.from_chief(ours.encode()), has_results=True, owner="the chief")
        self._write(MANIFEST, ours)

    def _check(self, manifest: bytes, has_results: bool, owner: str | None = None) -> None:
        try:
            saved = json.loads(manifest)
            version, theirs = saved["format"], {"command": saved["command"], **saved["options"]}
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"cannot read {self.folder / MANIFEST}: choose another --out"
            ) from None
        if version != FORMAT:
            raise InputError(f"{self.folder} has format {version}, but this version reads {FORMAT}")
        ours = {"command": self._manifest["command"], **self._manifest["options"]}
        for name in {**ours, **theirs}:
            if has_results and (ours.get(name) or None) != (theirs.get(name) or None):
                clash = f"{name}={theirs.get(name)}, not {ours.get(name)}"
                if owner:
                    raise InputError(f"{owner} runs with {clash}: give every worker one command")
                raise InputError(f"{self.folder} holds results with {clash}: choose another --out")

    def _parse(self, results: bytes) -> list[dict[str, str]]:
        reader = csv.DictReader(io.StringIO(results.decode("utf-8-sig", "replace"), newline=""))
        rows = []
        for row in reader:
            if None in row or None in row.values() or not (row.get("model") and row.get("seed")):
                raise InputError(
                    f"line {reader.line_num} of {self.folder / RESULTS} is not as this command "
                    "wrote it: restore the file, delete the line, or choose another --out"
                )
            rows.append(row)
        return rows

    def _csv(self) -> str:
        text = io.StringIO()
        columns = dict.fromkeys(name for row in self._rows for name in row)
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._rows)
        return text.getvalue()

    def _read(self, name: str) -> bytes:
        path = self.folder / name
        return path.read_bytes() if path.exists() else b""

    def _write(self, name: str, text: str) -> None:
        # A rename is atomic, so an interruption leaves the old file or the new one.
        partial = self.folder / f".{name}.partial"
        partial.write_bytes(text.encode())
        partial.replace(self.folder / name)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return escape.spreadsheet(value)
    return "" if pd.isna(value) else str(value)


def _comparable(cell: str) -> float | str:
    """1 and 1.0 are one setting."""
    try:
        return cell if cell.isalpha() else float(cell)
    except ValueError:
        return cell
