"""Access to the API's uploaded files. The client's file name is used only in messages, never as a path."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import UploadFile

from drupe.media.image import ImageFile
from drupe.web.workspace.errors import OverlayInputError, replace_path_in_errors

# The readers of tables and calibrations select a format by suffix.
_SUFFIX_BY_SIGNATURE = {b"PK\x03\x04": ".xlsx", b"{": ".json"}
_SIGNATURE_BYTES = 4


@dataclass(frozen=True)
class UploadDirectory:
    """A temporary directory for uploads whose readers need a path."""

    path: Path

    @property
    def path_prefix(self) -> str:
        """The text to remove from messages, so that they name a file by its form field."""
        return f"{self.path}{os.sep}"

    def save_upload(self, upload: UploadFile, field_name: str) -> Path:
        """Write `upload` to a file that is named `field_name`, with a suffix for its content, and return the path."""
        header = upload.file.read(_SIGNATURE_BYTES)
        suffixes = (suffix for signature, suffix in _SUFFIX_BY_SIGNATURE.items() if header.startswith(signature))
        path = self.path / f"{field_name}{next(suffixes, '')}"
        upload.file.seek(0)
        with path.open("wb") as stream:
            shutil.copyfileobj(upload.file, stream)
        return path


@contextmanager
def create_upload_directory() -> Iterator[UploadDirectory]:
    """Yield a new directory that is deleted on exit. Its path is removed from the message of any `DrupeError`."""
    with TemporaryDirectory() as path:
        directory = UploadDirectory(Path(path))
        with replace_path_in_errors(directory.path_prefix, ""):
            yield directory


def open_uploaded_image(upload: UploadFile) -> ImageFile:
    """Open `upload` in memory, or raise `DrupeError` if it is not an image or is an overlay."""
    image_file = ImageFile.open(upload.filename or "photo", partial(bytes, upload.file.read()))
    if image_file.is_overlay:
        raise OverlayInputError(str(image_file.path))
    return image_file
