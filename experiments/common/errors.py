"""The exceptions that the command line turns into a message."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A flag, file or folder that the user gave cannot be used. The message names the cause."""


class UnclearError(InputError):
    """A table leaves something unsaid. `setting` names what would settle it, such as "decimal"."""

    def __init__(self, message: str, setting: str = "") -> None:
        super().__init__(message)
        self.setting = setting


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the name of a file in front of any refusal from the block."""
    try:
        yield
    except InputError as error:
        error.args = (f"{source}: {error}",)
        raise


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Turn the packages' refusals of their arguments into the command's own."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from None
