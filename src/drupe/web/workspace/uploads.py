"""Validation and import of uploaded images and videos. The client's file name never determines a path.

A shot or recording is stored once, in whatever order its files arrive.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.media.capture_names import parse_capture_name, parse_chapter_name
from drupe.media.captures import CaptureFile, is_same_capture
from drupe.media.exif import CaptureMetadata
from drupe.media.file_discovery import has_image_suffix, has_video_suffix
from drupe.media.image import ImageFile
from drupe.media.video import VideoReader
from drupe.media.video_concatenation import concatenate_videos
from drupe.web.workspace.errors import ConflictError, OverlayInputError, replace_path_in_errors
from drupe.web.workspace.file_repository import MAX_FILE_COUNT, FileRepository, StoredFile

_CHAPTER_SEPARATOR = " + "  # in the display name of a recording whose chapters were joined
_LOCK_COUNT = 64

_capture_locks = [threading.Lock() for _ in range(_LOCK_COUNT)]  # uploads of one capture are imported one at a time


@dataclass(frozen=True)
class ImportedFile:
    """An accepted upload.

    Attributes:
        file: The stored file.
        replaced_names: The names of earlier uploads of the same shot, which were removed in its favor.
    """

    file: StoredFile
    replaced_names: tuple[str, ...] = ()


def get_video_suffix(name: str) -> str:
    """Return the lowercase suffix of `name`, or raise `DrupeError` if it is not a known video suffix."""
    if not has_video_suffix(Path(PurePosixPath(name).name)):
        raise DrupeError(Message("{name}: is not named as a video", name=name))
    return PurePosixPath(name).suffix.lower()


def import_image(files: FileRepository, upload_path: Path, name: str) -> ImportedFile:
    """Move the image at `upload_path` into the workspace, with the display name `name`.

    Raises:
        ConflictError: If a file of the same shot is stored already, and is preferred or has been corrected.
        DrupeError: If the file is not an image, is an overlay, or is rejected by `FileRepository.add_file`.
    """
    with replace_path_in_errors(upload_path, name):
        image_file = ImageFile.open(upload_path)
    if image_file.is_overlay:
        raise OverlayInputError(name)
    add_file = partial(
        files.add_file,
        suffix=image_file.suffix,
        is_video=False,
        size_wh=image_file.size_wh,
        metadata=image_file.metadata,
    )
    with _get_capture_lock(name):
        duplicates = _find_superseded_files(files, _wrap_file(upload_path, name, is_video=False), name)
        if duplicates:
            with replace_path_in_errors(upload_path, name):
                image_file.decode(min_scale=1 / 8)  # a damaged upload must not replace a readable file
        file = _replace_files(files, duplicates, partial(add_file, upload_path, name))
    return ImportedFile(file, tuple(duplicate.name for duplicate in duplicates))


def import_video(files: FileRepository, upload_path: Path, name: str) -> ImportedFile:
    """Like `import_image`, for a video. `upload_path` must end in `get_video_suffix(name)`.

    A chapter is joined with the adjacent chapters that are stored already, under all of their names.

    Raises:
        ConflictError: If the video is the clip of a stored Live Photo, or a copy of a stored video.
    """
    with replace_path_in_errors(upload_path, name):
        video = VideoReader(upload_path)
        size_wh = next(video.read_frames()).size_wh
    if video.is_overlay:
        raise OverlayInputError(name)
    add_file = partial(files.add_file, is_video=True, size_wh=size_wh, metadata=CaptureMetadata())
    with _get_capture_lock(name):
        duplicates = _find_superseded_files(files, _wrap_file(upload_path, name, is_video=True), name)
        previous_files, next_files = _find_adjacent_chapters(files, name)
        joined_path = upload_path.with_name("joined.mp4")
        parts = [
            *((files.get_path(file), file.name) for file in previous_files),
            (upload_path, name),
            *((files.get_path(file), file.name) for file in next_files),
        ]
        with ExitStack() as stack:
            for part in parts:
                stack.enter_context(replace_path_in_errors(*part))
            is_joined = len(parts) > 1 and concatenate_videos([path for path, _ in parts], joined_path)
        if is_joined:
            names = [parts[0][1], *(PurePosixPath(part_name).name for _, part_name in parts[1:])]
            add_joined_file = partial(add_file, joined_path, _CHAPTER_SEPARATOR.join(names), suffix=".mp4")
            file = _replace_files(files, previous_files + next_files + duplicates, add_joined_file)
        else:
            file = _replace_files(files, duplicates, partial(add_file, upload_path, name, suffix=upload_path.suffix))
    return ImportedFile(file, tuple(duplicate.name for duplicate in duplicates))


@lru_cache(maxsize=2 * MAX_FILE_COUNT)
def _get_capture_key(name: str) -> tuple[str, str]:
    """Return the directory and the key that the names of all files of one shot or recording share."""
    path = PurePosixPath(name)
    chapters = _parse_chapters(name)
    return str(path.parent), chapters[0][0] if chapters else parse_capture_name(path).key


def _get_capture_lock(name: str) -> threading.Lock:
    return _capture_locks[hash(_get_capture_key(name)) % _LOCK_COUNT]


def _list_related_files(files: FileRepository, name: str) -> list[StoredFile]:
    key = _get_capture_key(name)
    return files.list_files_by_name(lambda other_name: _get_capture_key(other_name) == key)


def _wrap_file(path: Path, name: str, *, is_video: bool) -> CaptureFile:
    """An image is accepted under any name, but `CaptureFile` goes by the suffix."""
    return CaptureFile(path, PurePosixPath(name if is_video or has_image_suffix(Path(name)) else f"{name}.jpg"))


def _find_superseded_files(files: FileRepository, upload: CaptureFile, name: str) -> list[StoredFile]:
    """Return the stored files that `upload` makes redundant, or raise `ConflictError` if it is redundant itself."""
    superseded_files = []
    for file in _list_related_files(files, name):
        stored = _wrap_file(files.get_path(file), file.name, is_video=file.is_video)
        if stored.name.key != upload.name.key:
            continue
        is_preferred = upload.rank < stored.rank
        if not (is_same_capture(stored, upload) if is_preferred else is_same_capture(upload, stored)):
            continue
        is_repair = bool(file.error) and file.is_video == upload.is_video
        if (is_preferred or is_repair) and not (file.correction_count or file.is_reviewed):
            superseded_files.append(file)
        elif upload.is_video and not file.is_video:
            raise ConflictError(Message("{name}: is the clip of a Live Photo, which counts once", name=name))
        else:
            raise _create_duplicate_error(name, file)
    return superseded_files


def _parse_chapters(name: str) -> list[tuple[str, int]]:
    """Return the recording key and the number of each chapter in a display name, or nothing for any other name."""
    parts = [Path(part) for part in PurePosixPath(name).name.split(_CHAPTER_SEPARATOR)]
    chapters = [chapter for part in parts if has_video_suffix(part) and (chapter := parse_chapter_name(part))]
    return chapters if len(chapters) == len(parts) else []


def _find_adjacent_chapters(files: FileRepository, name: str) -> tuple[list[StoredFile], list[StoredFile]]:
    """Return the stored video that ends just before the chapter `name`, and the one that starts just after it."""
    previous_files, next_files = [], []
    for key, number in _parse_chapters(name)[:1]:
        for file in _list_related_files(files, name):
            chapters = _parse_chapters(file.name) if file.is_video else []
            if len(chapters) > 1 and (key, number) in chapters:
                raise _create_duplicate_error(name, file)
            if chapters[-1:] == [(key, number - 1)]:
                previous_files = [file]
            elif chapters[:1] == [(key, number + 1)]:
                next_files = [file]
    return previous_files, next_files


def _replace_files(
    files: FileRepository, old_files: list[StoredFile], add_file: Callable[[], StoredFile]
) -> StoredFile:
    """Add a file, which takes over the tree of `old_files`, and then delete those."""
    file = add_file()
    if labels := next(((old.block, old.row, old.tree) for old in old_files if old.tree), None):
        files.assign_trees({file.id: labels})
    if old_files:
        files.delete_files(old_files)
    return file


def _create_duplicate_error(name: str, file: StoredFile) -> ConflictError:
    return ConflictError(Message("{name}: is here already as {other}, and counts once", name=name, other=file.name))
