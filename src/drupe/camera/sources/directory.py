"""Frames recorded as files in a directory: color images, with optional depth images and poses."""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from drupe.camera.calibration_reader import read_intrinsics
from drupe.camera.filename_timestamps import parse_filename_timestamp, strip_modality
from drupe.camera.frame import Frame, InvalidFrame, read_color, read_frame
from drupe.camera.intrinsics import Intrinsics, infer_is_rectified
from drupe.camera.transforms import read_pose
from drupe.errors import DrupeError, UsageError
from drupe.media.file_discovery import has_image_suffix, natural_sort_key, walk_files

_FileKind = Literal["color", "depth", "pose", "intrinsics"]

_DEFAULT_FPS = 30  # for file names without timestamps
_DEPTH_TOLERANCE_SECONDS = 1.0  # only for pairing: the locator applies its own, stricter limit on the skew
_POSE_TOLERANCE_SECONDS = 0.02
_TEXT_SUFFIXES = {".json", ".yaml", ".yml", ".xml", ".txt"}
_DEPTH_SUFFIXES = {".png", ".tif", ".tiff", ".npy", ".pgm", ".pfm"}


def read_directory_frames(directory: Path, intrinsics: Intrinsics | None) -> Iterator[Frame | InvalidFrame]:
    """Yield one frame per color image, ordered by timestamp or else by natural sort.

    Args:
        directory: Searched recursively. Depth and pose files are paired with color images by name, or else by the
            nearest timestamp in their names.
        intrinsics: The color camera's intrinsics. The default is the directory's only intrinsics file.

    Yields:
        A `Frame`, or an `InvalidFrame` if one of its files is missing or unreadable.

    Raises:
        DrupeError: If the directory is unreadable, has no color images, or has two files for the same frame.
        UsageError: If there is depth but no intrinsics.
    """
    paths_by_kind = _group_files_by_kind(directory)
    if not paths_by_kind["color"]:
        raise DrupeError(f"{directory}: has no color frames")
    depth_files = _FrameFileIndex(directory, paths_by_kind["depth"], "depth", _DEPTH_TOLERANCE_SECONDS)
    pose_files = _FrameFileIndex(directory, paths_by_kind["pose"], "pose", _POSE_TOLERANCE_SECONDS)
    if not intrinsics and len(paths_by_kind["intrinsics"]) == 1:
        intrinsics = read_intrinsics(paths_by_kind["intrinsics"][0])
    if depth_files and not intrinsics:
        raise UsageError(f"{directory}: give --intrinsics, or keep one intrinsics.json or camera_info.yaml in it")

    color_paths = sorted(
        paths_by_kind["color"],
        key=lambda path: (parse_filename_timestamp(path) or 0, natural_sort_key(path)),
    )
    for frame_index, color_path in enumerate(color_paths):
        seconds = parse_filename_timestamp(color_path) or frame_index / _DEFAULT_FPS
        is_rectified = infer_is_rectified(color_path.relative_to(directory).as_posix())
        frame_intrinsics = intrinsics and intrinsics.select_variant(is_rectified=is_rectified)
        try:
            if depth_files and frame_intrinsics:
                frame = read_frame(color_path, depth_files.find_match(color_path), frame_intrinsics)
            else:
                frame = Frame(read_color(color_path).resize(1), None, frame_intrinsics)
            pose = read_pose(pose_files.find_match(color_path)) if pose_files else None
            yield replace(frame, seconds=seconds, transform=pose, max_translation_m=math.inf)
        except DrupeError as error:
            yield InvalidFrame(seconds, str(error))


class _FrameFileIndex:
    """The depth or pose files of a recording, indexed by frame identifier and by timestamp."""

    def __init__(self, directory: Path, paths: list[Path], kind: _FileKind, tolerance_seconds: float) -> None:
        self._directory = directory
        self._kind = kind
        self._tolerance_seconds = tolerance_seconds
        self._path_by_frame_id: dict[tuple[str, str], Path] = {}
        for path in paths:
            if (existing_path := self._path_by_frame_id.setdefault(self._get_frame_id(path), path)) != path:
                raise DrupeError(f"{existing_path} and {path} are for the same frame; keep one of them")
        self._timeline = sorted((seconds, path) for path in paths if (seconds := parse_filename_timestamp(path)))

    def __len__(self) -> int:
        return len(self._path_by_frame_id)

    def find_match(self, color_path: Path) -> Path:
        if path := self._path_by_frame_id.get(self._get_frame_id(color_path)):
            return path
        if (color_seconds := parse_filename_timestamp(color_path)) and self._timeline:
            index = bisect(self._timeline, (color_seconds, color_path))
            neighbors = self._timeline[max(index - 1, 0) : index + 1]
            seconds, path = min(neighbors, key=lambda entry: abs(entry[0] - color_seconds))
            if abs(seconds - color_seconds) <= self._tolerance_seconds:
                return path
        raise DrupeError(f"{color_path}: has no {self._kind} file with a matching name or timestamp")

    def _get_frame_id(self, path: Path) -> tuple[str, str]:
        subdirectories = path.relative_to(self._directory).parent.parts
        return strip_modality("_".join(subdirectories)), strip_modality(path.stem)


def _group_files_by_kind(directory: Path) -> defaultdict[_FileKind, list[Path]]:
    paths_by_kind: defaultdict[_FileKind, list[Path]] = defaultdict(list)
    errors: list[OSError] = []
    for path in walk_files(directory, errors.append):
        if kind := _classify_file(path.relative_to(directory)):
            paths_by_kind[kind].append(path)
    if errors:
        raise DrupeError(f"{errors[0].filename}: cannot be read: {errors[0].strerror}")
    return paths_by_kind


def _classify_file(relative_path: Path) -> _FileKind | None:
    path_text, suffix = relative_path.as_posix().lower(), relative_path.suffix.lower()
    if suffix in _TEXT_SUFFIXES:
        if re.search("intrinsic|camera_?info", relative_path.name.lower()):
            return None if "depth" in path_text else "intrinsics"
        return "pose" if re.search("pose|transform", path_text) and re.search(r"\d", relative_path.stem) else None
    if "depth" in path_text:
        return "depth" if suffix in _DEPTH_SUFFIXES else None
    return "color" if has_image_suffix(relative_path) else None
