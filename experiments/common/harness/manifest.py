"""`experiment.json` says how a folder's results were made, so that unlike ones never mix."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .options import Options

FORMAT = 4
# The common flags that change a run's result, and so cannot differ within one folder.
RESULT_FLAGS = ("recipe", "epochs", "quick", "validation", "mixed_precision")

Manifest = dict[str, Any]


def fingerprint(*arrays: Any) -> str:
    """Return a short digest of arrays, lists or data frames, for `run_grid`'s conditions."""
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        digest.update(str(array.shape).encode())
        is_text = array.dtype.kind in "OUT"
        digest.update(repr(array.tolist()).encode() if is_text else array.tobytes())
    return digest.hexdigest()[:16]


def describe(options: Options, conditions: Mapping[str, Any]) -> Manifest:
    """Return a command's manifest. Its `flags` only serve to explain why the data differs."""
    manifest = {
        "format": FORMAT,
        "command": options.command,
        "options": {**{name: getattr(options, name) for name in RESULT_FLAGS}, **conditions},
        "flags": {name: getattr(options, name) for name in options.data_flags},
    }
    return json.loads(json.dumps(manifest, default=str))


def difference(theirs: Manifest, ours: Manifest, options: Options) -> str | None:
    """Say what `theirs` was made with that rules out adding our results, if anything does."""
    if theirs["command"] != ours["command"]:
        return f"the command {theirs['command']}, not {ours['command']}"
    changes = _changes(theirs["options"], ours["options"])
    if not changes:
        return None
    # A flag such as --recipe changes much else, so the first change is the one to name.
    first = changes[0][0]
    if first.endswith(("data", "split", "metric")):
        flags = _changes(theirs["flags"], ours["flags"])
        suspects = ", ".join(_flag(name, True) for name in options.data_flags)
        return "; ".join(_as_flags(*change) for change in flags) or (
            f"other data (a file has changed, or one of {suspects})"
        )
    if first in RESULT_FLAGS or all(hasattr(options, name) for name, _, _ in changes):
        return _as_flags(*changes[0])
    listed = ", ".join(f"{name} was {old} and is {new}" for name, old, new in changes)
    return f"another version of the {options.recipe or 'training'} recipe ({listed})"


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Return each value that differs, once."""
    found: dict[str, tuple[str, Any, Any]] = {}
    for name in {**new, **old}:
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            found |= {change[0]: change for change in _changes(before, after)}
        elif before != after:
            found[name] = (name, before, after)
    return list(found.values())


def _as_flags(name: str, old: Any, new: Any) -> str:
    return f"{_flag(name, old)}, but this command has {_flag(name, new)}"


def _flag(name: str, value: Any) -> str:
    flag = "the table" if name == "table" else f"--{name.replace('_', '-')}"
    if isinstance(value, list):
        value = (":" if name == "split" else ",").join(filter(None, map(str, value)))
    if value is True:
        return flag
    return f"no {flag}" if value is None or value is False or value == "" else f"{flag} {value}"
