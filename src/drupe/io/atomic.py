"""Atomic creation of files and directories: write to a temporary sibling path, then rename."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from drupe.errors import UsageError


def write_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Create or replace the file at `path` in one step.

    Args:
        path: The destination. Missing parent directories are created.
        content: The file's bytes.
        durable: Call `fsync` before the rename, so that the content survives a power failure.
    """
    with use_temporary_path(path) as temporary_path:
        with temporary_path.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)


@contextmanager
def use_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path in the directory of `path`. A file that is still there on exit is deleted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _generate_temporary_path(path)
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory, which is renamed to `path` on success and deleted on failure.

    Raises:
        UsageError: If `path` exists and is not an empty directory.
    """
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path}: already exists, and is never overwritten; choose a new folder")
    path = path.resolve()
    temporary_directory = _generate_temporary_path(path)
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        if path.exists():
            path.rmdir()
        temporary_directory.rename(path)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def encode_json(document: object, indent: int | None = 2, *, ascii_only: bool = False) -> bytes:
    """Encode `document` as UTF-8 JSON with a final newline. NaN and infinity raise `ValueError`."""
    text = json.dumps(document, indent=indent, ensure_ascii=ascii_only, allow_nan=False)
    return f"{text}\n".encode(errors="backslashreplace")


def reserve_unique_name(name: PurePath, reserved_names: set[str]) -> PurePath:
    """Return `name`, with the suffix -2, -3, ... if needed to make it unique on a case-insensitive file system.

    Args:
        name: The preferred name.
        reserved_names: The case-folded names in use. The returned name is added to it.
    """
    unique_name, copy_number = name, 1
    while str(unique_name).casefold() in reserved_names:
        copy_number += 1
        unique_name = name.with_name(f"{name.name}-{copy_number}")
    reserved_names.add(str(unique_name).casefold())
    return unique_name


def _generate_temporary_path(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}.partial")
