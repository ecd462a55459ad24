"""A tree of dataclasses as one safetensors file. The names of their fields are the format."""

import dataclasses
import json
import types
import typing
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .._utils.files import FilePath, write_whole

FORMAT = 1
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

    header = {"surrogate": json.dumps(outline(tree)), "format": str(FORMAT)}
    write_whole(path, save(arrays, header))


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
            return kind(**{name: built(fields[name], part[name]) for name in fields})
        return file.get_tensor(part) if kind is np.ndarray else kind(part)

    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            outline, newer = json.loads(header["surrogate"]), int(header["format"]) > FORMAT
            if not newer:
                return built(kind, outline)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The file must be one that `Surrogate.save` wrote. Received: {path} ({error})"
        ) from None
    raise ValueError(f"{path} is from a later release: upgrade dynamic-kernels")
