"""Grouping of files into captures, so that a shot or recording that is stored in several files counts once.

Names select the candidates, within one directory. Capture times and pixels then decide, so a file whose name resembles
no other is never opened.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path, PurePath

from drupe.errors import DrupeError
from drupe.media.capture_names import NameRole, parse_capture_name, parse_chapter_name
from drupe.media.file_discovery import (
    PROXY_VIDEO_SUFFIXES,
    SIDECAR_SUFFIXES,
    UNSUPPORTED_IMAGE_SUFFIXES,
    has_image_suffix,
    has_video_suffix,
)
from drupe.media.image import ImageArray, ImageFile
from drupe.media.image_similarity import THUMBNAIL_SIZE_PX, create_thumbnail, is_crop, is_same_frame

_MAX_LIVE_PHOTO_CLIP_SECONDS = 4.0
_MAX_SENSOR_DELAY_SECONDS = 1  # between the cameras of one drone
_MAX_DURATION_DIFFERENCE_SECONDS = 0.2  # between a video and its transcoded copy


@dataclass(frozen=True)
class Capture:
    """The files of one shot or recording.

    Attributes:
        path: The file to count.
        continuation_paths: The later chapters of a video, in order.
        duplicate_paths: The files that are not counted, because they show the same shot or recording.
    """

    path: Path
    continuation_paths: tuple[Path, ...] = ()
    duplicate_paths: tuple[Path, ...] = ()


class CaptureFile:
    """A file, with the evidence that `is_same_capture` reads from it on demand."""

    def __init__(self, path: Path, name: PurePath | None = None) -> None:
        """Wrap the file at `path`. `name` is its original name, if it is stored under another."""
        self.path = path
        self.name = parse_capture_name(name or path)
        self.is_image = has_image_suffix(Path(name or path))
        self.is_video = has_video_suffix(Path(name or path))

    @cached_property
    def image_file(self) -> ImageFile | None:
        """The header, or None unless the file is a readable image that is not an overlay."""
        try:
            image_file = ImageFile.open(self.path) if self.is_image else None
        except DrupeError:
            return None
        return None if image_file is None or image_file.is_overlay else image_file

    @cached_property
    def duration_seconds(self) -> float | None:
        """The declared duration, or None unless the file is a readable video that declares one."""
        if not self.is_video:
            return None
        from drupe.media.video import VideoReader

        try:
            return VideoReader(self.path).declared_duration_seconds or None
        except DrupeError:
            return None

    @cached_property
    def thumbnail(self) -> ImageArray | None:
        """The thumbnail of the image or of the first video frame, or None if it cannot be decoded."""
        try:
            if self.image_file:
                scale = min(1, THUMBNAIL_SIZE_PX / max(self.image_file.size_wh))
                return create_thumbnail(self.image_file.decode(scale)[0])
            from drupe.media.video import VideoReader

            return create_thumbnail(next(VideoReader(self.path).read_frames()).to_array())
        except (DrupeError, MemoryError):
            return None

    @property
    def capture_time(self) -> datetime | None:
        """The time by the camera's clock. The UTC offset is dropped, as many converters drop it."""
        taken = self.image_file and self.image_file.metadata.taken
        return datetime.fromisoformat(taken).replace(tzinfo=None) if taken else self.name.timestamp

    @property
    def is_single_band(self) -> bool:
        """Whether the file is a grayscale image."""
        return self.image_file is not None and self.image_file.is_single_band

    @property
    def rank(self) -> tuple[int, ...]:
        """A sort key that puts first the file to count: a still, in color, unedited, of the highest resolution."""
        if self.image_file is None:
            return 1 if self.is_video else 2, self.name.role
        width, height = self.image_file.size_wh
        return 0, self.is_single_band, self.name.role, -width * height, self.image_file.suffix != ".jpg"


def group_captures(paths: Iterable[Path]) -> list[Capture]:
    """Group distinct `paths` by the shot or recording that they hold.

    Returns:
        The captures, in the order of their `path` in `paths`. Each of `paths` is in exactly one. A file that is
        missing or unreadable is a capture of its own, so that counting it reports the cause.
    """
    paths = list(dict.fromkeys(paths))
    paths_by_key: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in paths:
        paths_by_key[str(path.parent), parse_capture_name(path).key].append(path)
    capture_by_path = {
        capture.path: capture for candidates in paths_by_key.values() for capture in _group_candidates(candidates)
    }
    _join_chapters(capture_by_path)
    return [capture_by_path[path] for path in paths if path in capture_by_path]


def is_same_capture(file: CaptureFile, preferred_file: CaptureFile) -> bool:
    """Return whether `file` adds nothing to `preferred_file`, which has the same name key and no higher `rank`."""
    if file.is_image:
        return _is_same_shot(file, preferred_file)
    if file.is_video:
        if preferred_file.is_image:
            is_short = file.duration_seconds is not None and file.duration_seconds <= _MAX_LIVE_PHOTO_CLIP_SECONDS
            return is_short and file.name.role != NameRole.COPY and preferred_file.image_file is not None
        return _is_same_recording(file, preferred_file)
    suffix = file.path.suffix.lower()
    if suffix in UNSUPPORTED_IMAGE_SUFFIXES:
        has_same_stem = file.path.stem.casefold() == preferred_file.path.stem.casefold()
        is_same_name = has_same_stem or (file.name == preferred_file.name and file.name.role == NameRole.ORIGINAL)
        return preferred_file.is_image and is_same_name
    return suffix in SIDECAR_SUFFIXES or (suffix in PROXY_VIDEO_SUFFIXES and preferred_file.is_video)


def _group_candidates(paths: list[Path]) -> list[Capture]:
    if len(paths) == 1:
        return [Capture(paths[0])]
    duplicates_by_file: dict[CaptureFile, list[Path]] = {}
    for file in sorted(map(CaptureFile, paths), key=lambda file: file.rank):
        if counted_file := next((other for other in duplicates_by_file if is_same_capture(file, other)), None):
            duplicates_by_file[counted_file].append(file.path)
        else:
            duplicates_by_file[file] = []
    return [Capture(file.path, (), tuple(duplicates)) for file, duplicates in duplicates_by_file.items()]


def _is_same_shot(file: CaptureFile, preferred_file: CaptureFile) -> bool:
    if file.image_file is None or preferred_file.image_file is None:
        return False
    roles = {file.name.role, preferred_file.name.role}
    is_band = file.is_single_band and max(roles) >= NameRole.SENSOR
    is_second_sensor = NameRole.SENSOR in roles and (is_band or file.image_file.suffix == ".jpg")
    if file.capture_time and preferred_file.capture_time:
        delay_seconds = abs((file.capture_time - preferred_file.capture_time).total_seconds())
        if delay_seconds > (_MAX_SENSOR_DELAY_SECONDS if is_second_sensor else 0):
            return False
        if is_band or (max(roles) <= NameRole.EDIT and NameRole.COPY not in roles):  # a burst can share its second
            return True
    if is_second_sensor:
        return True
    if file.thumbnail is None or preferred_file.thumbnail is None:
        return False
    if is_same_frame(file.thumbnail, preferred_file.thumbnail, allow_local_changes=NameRole.EDIT in roles):
        return True
    return NameRole.EDIT in roles and is_crop(file.thumbnail, preferred_file.thumbnail)


def _is_same_recording(file: CaptureFile, preferred_file: CaptureFile) -> bool:
    if file.duration_seconds is None or preferred_file.duration_seconds is None:
        return False
    if (file.name.role, preferred_file.name.role) == (NameRole.EDIT, NameRole.ORIGINAL):  # it may be trimmed
        return file.duration_seconds <= preferred_file.duration_seconds + _MAX_DURATION_DIFFERENCE_SECONDS
    if abs(file.duration_seconds - preferred_file.duration_seconds) > _MAX_DURATION_DIFFERENCE_SECONDS:
        return False
    thumbnail, preferred_thumbnail = file.thumbnail, preferred_file.thumbnail
    return thumbnail is not None and preferred_thumbnail is not None and is_same_frame(thumbnail, preferred_thumbnail)


def _join_chapters(capture_by_path: dict[Path, Capture]) -> None:
    """Merge the captures of consecutive chapters into that of the first. A missing chapter starts a new capture."""
    chapters = sorted(
        (path.parent, *chapter, path)
        for path in capture_by_path
        if has_video_suffix(path) and (chapter := parse_chapter_name(path))
    )
    first_paths: dict[tuple[Path, str, int], Path] = {}
    for directory, key, number, path in chapters:
        first_path = first_paths.pop((directory, key, number - 1), path)
        first_paths[directory, key, number] = first_path
        if first_path != path:
            first, chapter_capture = capture_by_path[first_path], capture_by_path.pop(path)
            capture_by_path[first_path] = replace(
                first,
                continuation_paths=(*first.continuation_paths, path),
                duplicate_paths=first.duplicate_paths + chapter_capture.duplicate_paths,
            )
