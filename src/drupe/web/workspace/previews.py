"""Previews for the page: EXIF-oriented JPEG images without metadata, and the overlays of counted videos."""

import threading
from pathlib import Path
from typing import Literal

from drupe.i18n import Message
from drupe.io.atomic import write_atomically
from drupe.media.encoding import encode_jpeg
from drupe.media.pyramid import ImagePyramid
from drupe.media.video import VideoReader
from drupe.web.workspace.errors import NotFoundError, replace_path_in_errors
from drupe.web.workspace.file_repository import FileRepository, StoredFile

PreviewSize = Literal["thumbnail", "screen", "full"]

VIDEO_OVERLAY_FILE = "counted.mp4"  # in a video's preview directory
MAX_LONG_SIDE_PX: dict[PreviewSize, int] = {"thumbnail": 400, "screen": 1600, "full": 8192}
JPEG_QUALITY = 85

_DECODE_SEMAPHORE = threading.Semaphore(2)  # bounds the memory of concurrent decoding


def encode_preview(files: FileRepository, file: StoredFile, size: PreviewSize) -> bytes:
    """Return an image, or a video's first frame, as JPEG. Thumbnails are cached, because the page shows many."""
    cache_path, source_path = files.get_preview_directory(file) / f"{size}.jpg", files.get_path(file)
    if cache_path.is_file():
        return cache_path.read_bytes()
    with _DECODE_SEMAPHORE, replace_path_in_errors(source_path, file.name):
        pyramid = ImagePyramid(
            next(VideoReader(source_path).read_frames()).to_array() if file.is_video else source_path
        )
        scale = min(1, MAX_LONG_SIDE_PX[size] / max(pyramid.size_wh))
        content = encode_jpeg(pyramid.resize(scale), quality=JPEG_QUALITY)
    if size == "thumbnail":
        write_atomically(cache_path, content)
    return content


def get_video_overlay_path(files: FileRepository, file: StoredFile) -> Path:
    """Return the path of a counted video's overlay, or raise `NotFoundError`."""
    path = files.get_preview_directory(file) / VIDEO_OVERLAY_FILE
    if not path.is_file():
        raise NotFoundError(Message("no video has been counted here"))
    return path
