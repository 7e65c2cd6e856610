"""Expanding the paths that a user gives into the images and videos to count."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePath

from drupe.i18n import Message
from drupe.io.atomic import reserve_unique_name
from drupe.media.captures import Capture, group_captures
from drupe.media.file_discovery import has_image_suffix, has_unsupported_suffix, has_video_suffix, walk_files
from drupe.media.image import ImageArray

InputSource = str | os.PathLike[str] | ImageArray


@dataclass(frozen=True)
class InputFile:
    """An image or video to count.

    Attributes:
        path: The file. For an in-memory image, a name that identifies it in the results.
        name: The relative path, without a suffix, of its result files. Unique even where letter case is ignored.
        image: The RGB array of an in-memory image, if it is not read from `path`.
        continuation_paths: The later chapters of a video, which are counted with `path` as one recording.
        duplicate_paths: Other files of the same shot or recording, which are not counted.
    """

    path: Path
    name: PurePath
    image: ImageArray | None = field(default=None, repr=False, compare=False)
    continuation_paths: tuple[Path, ...] = ()
    duplicate_paths: tuple[Path, ...] = ()


@dataclass(frozen=True)
class FailedInput:
    """An input that was not counted.

    Attributes:
        path: The file or directory.
        message: The path and the cause. It is a `Message` wherever the cause has a translation.
        is_overlay: Whether the file was skipped because it is an overlay that Drupe wrote.
    """

    path: Path
    message: str
    is_overlay: bool = False


@dataclass
class InputListing:
    """The results of `find_inputs`, separated by type."""

    files: list[InputFile] = field(default_factory=list)
    failures: list[FailedInput] = field(default_factory=list)


def list_inputs(paths: Iterable[str | os.PathLike[str]]) -> InputListing:
    """Collect the results of `find_inputs` in lists."""
    listing = InputListing()
    for entry in find_inputs(paths):
        if isinstance(entry, InputFile):
            listing.files.append(entry)
        else:
            listing.failures.append(entry)
    return listing


def find_inputs(sources: Iterable[InputSource]) -> Iterator[InputFile | FailedInput]:
    """Yield each shot and recording once, however many files hold it, and however many of `sources` lead to it.

    Args:
        sources: Files, directories to search recursively, and RGB arrays. An array is named
            `image-N`, where N is its index in `sources`.

    Yields:
        An `InputFile` for each input, and a `FailedInput` for each unsupported camera file and for each directory
        that is unreadable or has no inputs.
    """
    entries = [Path(source) if isinstance(source, str | os.PathLike) else source for source in sources]
    roots = [source for source in entries if isinstance(source, Path)]
    directories = {root: os.path.realpath(root) for root in roots if root.is_dir()}
    real_directories = set(directories.values())
    # A file inside one of the directories is grouped with its siblings there, so it comes after them.
    inner_paths = dict.fromkeys(
        root
        for root in roots
        if real_directories
        and root not in directories
        and not real_directories.isdisjoint(map(str, Path(os.path.realpath(root)).parents))
    )
    real_paths: set[str] = set()
    reserved_names: set[str] = set()

    def group_new_paths(paths: Iterable[Path]) -> list[Capture]:
        new_paths = []
        for path in paths:
            if (real_path := os.path.realpath(path)) not in real_paths:
                real_paths.add(real_path)
                new_paths.append(path)
        return group_captures(new_paths)

    def create_input(capture: Capture, name: PurePath) -> InputFile | FailedInput:
        path = capture.path
        if has_unsupported_suffix(path):
            return FailedInput(path, f"{path}: {path.suffix} files cannot be counted; export them as JPEG or MP4")
        name = reserve_unique_name(name.with_suffix(""), reserved_names)
        return InputFile(path, name, None, capture.continuation_paths, capture.duplicate_paths)

    named_paths = (root for root in roots if root not in directories and root not in inner_paths)
    capture_by_path = {capture.path: capture for capture in group_new_paths(named_paths)}
    for index, source in enumerate(entries):
        if not isinstance(source, Path):
            name = reserve_unique_name(PurePath(f"image-{index}"), reserved_names)
            yield InputFile(Path(name), name, source)
        elif source in capture_by_path:
            yield create_input(capture_by_path.pop(source), PurePath(source.name))
        elif source in directories:
            prefix = PurePath(source.resolve().name if len(entries) > 1 else "")
            for entry in _scan_directory(source):
                if isinstance(entry, FailedInput):
                    yield entry
                else:
                    for capture in group_new_paths(entry):
                        yield create_input(capture, prefix / capture.path.relative_to(source))
    for capture in group_new_paths(inner_paths):
        yield create_input(capture, PurePath(capture.path.name))


def _scan_directory(directory: Path) -> Iterator[list[Path] | FailedInput]:
    """Yield the image and video files of each directory in the tree, images first, and then the errors."""
    errors: list[OSError] = []
    is_empty = True
    for _, siblings in groupby(walk_files(directory, errors.append), lambda path: path.parent):
        paths = [
            path
            for path in siblings
            if has_image_suffix(path) or has_video_suffix(path) or has_unsupported_suffix(path)
        ]
        is_empty = is_empty and all(map(has_unsupported_suffix, paths))
        yield sorted(paths, key=lambda path: not has_image_suffix(path))
    for error in errors:
        message = Message("{path}: cannot be read: {reason}", path=error.filename, reason=error.strerror)
        yield FailedInput(Path(error.filename), message)
    if is_empty:
        yield FailedInput(directory, f"{directory}: holds no photos or videos to count")
