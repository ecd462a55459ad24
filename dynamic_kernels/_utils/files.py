"""Writing a file whole or not at all."""

import os
import uuid
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def write_whole(path: FilePath, content: bytes) -> None:
    """A reader sees the old file or the new, never a part."""
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
