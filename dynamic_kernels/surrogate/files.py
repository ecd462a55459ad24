"""A tree of dataclasses as one safetensors file. The names of their fields are the format."""

import dataclasses
import json
import types
import typing
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from .._utils.files import FilePath, replacing

# Format 1 had no checksum, and lacked the fields that have a default.
FORMAT = 2
_Tree = TypeVar("_Tree")


def write(path: FilePath, tree: object) -> None:
    arrays: dict[str, np.ndarray] = {}

    def outline(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            arrays[key := str(len(arrays))] = np.ascontiguousarray(part)
            return key
        if dataclasses.is_dataclass(part):
            part = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        if isinstance(part, dict):
            return {name: outline(value) for name, value in part.items()}
        return list(map(outline, part)) if isinstance(part, list) else part

    text = json.dumps(outline(tree))
    header = {"surrogate": text, "format": str(FORMAT), "checksum": _checksum(text, arrays)}
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, header)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32(text.encode())
    for key, array in sorted(arrays.items()):
        total = zlib.crc32(f"{key}{array.shape}{array.dtype}".encode(), total)
        total = zlib.crc32(array.ravel().data, total)
    return str(total)


def read(path: FilePath, kind: type[_Tree]) -> _Tree:
    """The annotations say what to build, so a file can name no class of its own."""

    def built(kind: Any, part: Any) -> Any:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is types.UnionType:
            return None if part is None else built(arguments[0], part)
        if origin is list:
            return [built(arguments[0], each) for each in part]
        if origin is dict:
            return {name: built(arguments[1], each) for name, each in part.items()}
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            fields = typing.get_type_hints(kind)
            return kind(**{name: built(fields[name], part[name]) for name in part})
        return arrays[part] if kind is np.ndarray else kind(part)

    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            outline, newer = json.loads(header["surrogate"]), int(header["format"]) > FORMAT
            if not newer:
                arrays = {key: file.get_tensor(key) for key in list(file.keys())}
                checked = "checksum" in header or header["format"] != "1"
                if checked and header["checksum"] != _checksum(header["surrogate"], arrays):
                    raise ValueError("it is damaged: its checksum differs")
                return built(kind, outline)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The file must be one that `Surrogate.save` wrote. Received: {path} ({error})"
        ) from None
    raise ValueError(f"{path} is from a later release: upgrade dynamic-kernels")
