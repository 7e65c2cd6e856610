"""The workspace's exceptions, and the wording of errors for the page."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drupe.errors import DrupeError
from drupe.i18n import Message, replace_text

STORAGE_ERRORS = (OSError, sqlite3.OperationalError)


class NotFoundError(DrupeError):
    """The requested file is not in the workspace."""


class ConflictError(DrupeError):
    """The request duplicates a stored file, or is based on an outdated revision."""


class LimitExceededError(DrupeError):
    """The workspace holds the maximum number of files."""


class OverlayInputError(DrupeError):
    """The upload is an overlay that Drupe has drawn, whose annotations would distort the count."""

    def __init__(self, name: str) -> None:
        super().__init__(Message("{name}: is an overlay made by Drupe; add the original", name=name))


def hide_library_reason(message: str) -> str:
    """Replace a message that quotes a decoder or a runtime, in English, by one that says what to do."""
    if not isinstance(message, Message) or isinstance(message.parameters.get("reason"), Message):
        return message
    path = message.parameters.get("path")
    if message.template.startswith("{path}: cannot be read:") and "reason" in message.parameters:
        return Message("{path}: cannot be read: it is cut off or damaged", path=path)
    if message.template.startswith("{path}: cannot be loaded:"):
        return Message("{name}: is not a model that `drupe train` wrote", name=path)
    return message


def is_disk_full(error: Exception) -> bool:
    """Return whether the operating system or SQLite reports that no disk space is left."""
    return getattr(error, "errno", None) == errno.ENOSPC or "disk is full" in str(error)


def describe_error(error: Exception) -> str:
    """Return the message to show for `error`, as a translatable `Message` where there is one."""
    if isinstance(error, STORAGE_ERRORS):
        return Message("the disk cannot be used: {reason}", reason=getattr(error, "strerror", "") or str(error))
    return str(error)


@contextmanager
def replace_path_in_errors(path: Path | str, display_name: str) -> Iterator[None]:
    """Re-raise any `DrupeError` with `display_name` in place of the server-side `path` in its message."""
    try:
        yield
    except DrupeError as error:
        raise DrupeError(replace_text(str(error), str(path), display_name)) from error
