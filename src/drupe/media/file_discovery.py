"""Recursive discovery and ordering of image and video files."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from drupe.io.output_directory import JOURNAL_FILE

OVERLAY_DIRECTORY = "overlays"
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp"}
    | {".heic", ".heif", ".hif", ".avif"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".qt", ".3gp", ".3gpp", ".3g2", ".avi", ".mkv", ".webm", ".mts", ".m2ts", ".m2t", ".ts"}
    | {".flv", ".f4v", ".mpeg", ".mpg", ".vob", ".mod", ".tod", ".wmv", ".asf", ".mxf", ".ogv", ".dv"}
)
# Formats that cannot be decoded. They are reported, because ignoring them would understate a directory's total.
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    {".3fr", ".ari", ".arq", ".arw", ".bay", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"}
    | {".k25", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".raw", ".rw2", ".rwl"}
    | {".sr2", ".srf", ".srw", ".x3f", ".36p", ".insp", ".livp", ".heics", ".avifs", ".dib", ".exr", ".gif", ".hdr"}
    | {".j2k", ".jp2", ".jpf", ".jps", ".jpx", ".jxl", ".jxr", ".pgm", ".pnm", ".ppm", ".psb", ".psd", ".tga"}
)
PROXY_VIDEO_SUFFIXES = frozenset({".lrv", ".lrf"})  # low-resolution copies that action cameras and drones write
UNSUPPORTED_VIDEO_SUFFIXES = PROXY_VIDEO_SUFFIXES | (
    {".264", ".265", ".360", ".braw", ".crm", ".dav", ".divx", ".h264", ".h265", ".hevc", ".insv", ".m1v", ".m2v"}
    | {".mjpeg", ".mjpg", ".mpe", ".nev", ".osv", ".r3d", ".rm", ".rmvb", ".y4m"}
)
SIDECAR_SUFFIXES = frozenset({".aae", ".srt", ".thm", ".xmp"})  # metadata of the file with the same stem

_IGNORED_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_PADDED_DIGIT_COUNT = 20  # holds a 64-bit timestamp


def has_image_suffix(path: Path) -> bool:
    """Return whether `path` has one of `IMAGE_SUFFIXES`, in any letter case."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def has_video_suffix(path: Path) -> bool:
    """Return whether `path` has one of `VIDEO_SUFFIXES`, in any letter case."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def has_unsupported_suffix(path: Path) -> bool:
    """Return whether `path` is named as an image or video of a format that cannot be decoded."""
    suffix = path.suffix.lower()
    return suffix in UNSUPPORTED_IMAGE_SUFFIXES or suffix in UNSUPPORTED_VIDEO_SUFFIXES


def natural_sort_key(name: str | PurePath) -> str:
    """Return a case-insensitive sort key that compares digits by value, so that IMG_9 precedes img_10."""
    text = name if isinstance(name, str) else name.as_posix()
    return re.sub(r"\d+", lambda match: match[0].zfill(_PADDED_DIGIT_COUNT), text.casefold())


def walk_files(directory: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Yield the files below `directory`, top-down and sorted by name.

    Hidden entries, system directories and the overlays of an output directory are skipped. Symbolic links are
    followed, and each real directory is visited once.

    Args:
        directory: The root of the search.
        on_error: Called with the error of each directory that cannot be listed.
    """
    visited_directories = set()
    for parent, directory_names, file_names in os.walk(directory, onerror=on_error, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(real_path)
        directory_names[:] = [
            name
            for name in _sort_visible_names(directory_names)
            if name != OVERLAY_DIRECTORY or JOURNAL_FILE not in file_names
        ]
        yield from (Path(parent, name) for name in _sort_visible_names(file_names))


def _sort_visible_names(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name not in _IGNORED_SYSTEM_NAMES)
