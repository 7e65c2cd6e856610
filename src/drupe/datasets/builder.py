"""Validation and repair of labels, shared by the readers of all formats."""

import csv
import math
import unicodedata
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import Dataset, DatasetIssue, LabeledImage
from drupe.datasets.file_index import FileIndex
from drupe.datasets.label_frames import (
    FrameEvidence,
    get_stored_size,
    measure_frame_evidence,
    orient_boxes,
    select_label_frames,
)
from drupe.datasets.shapes import DEFAULT_CLASS_NAME, Label, fold_name, resolve_instances
from drupe.datasets.unread_files import find_unread_label_files
from drupe.errors import DrupeError
from drupe.media.image import ImageFile

_DECODE_THREAD_COUNT = 2
_CLIP_TOLERANCE_PX = 0.05  # less than this is rounding in the label file, and is not reported
_ASPECT_RATIO_TOLERANCE = 0.01  # relative
_MALFORMED_FILE_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    ArithmeticError,
    SyntaxError,
    RecursionError,
    csv.Error,
)


class _Entry(NamedTuple):
    """An image whose labels are parsed, but not yet clipped."""

    image_file: ImageFile
    label_path: Path
    labels: list[Label]
    split: str | None


class _RotatedEntry(NamedTuple):
    """An image whose labels may be in its oriented or in its stored frame."""

    entry: _Entry
    if_oriented: Detections
    if_stored: Detections
    evidence: FrameEvidence


class DatasetBuilder:
    """Collects the images and labels of one format, and records what was repaired or skipped.

    Args:
        file_index: The dataset's files.
        format_name: The label format's name, for `Dataset.format_name`.

    Attributes:
        excluded_paths: Images that are not part of the dataset.
    """

    def __init__(self, file_index: FileIndex, format_name: str) -> None:
        self.file_index = file_index
        self.issues: list[DatasetIssue] = []
        self.excluded_paths: set[Path] = set()
        self._format_name = format_name
        self._classes: list[str] = []
        self._class_id_by_name: dict[str, int] = {}  # both as written and folded
        self._images: dict[Path, LabeledImage] = {}
        self._claimed_paths: set[Path] = set()  # images that have a label file, even an invalid one
        self._rotated_entries: dict[Path, _RotatedEntry] = {}
        self._read_paths: set[Path] = set()  # label files that were matched with an image
        self._unattributed_errors: list[str] = []  # of labels that may belong to any image
        self._has_claimed_image = False  # in the innermost `skip_on_error` block

    def __len__(self) -> int:
        return len(self._images)

    def register_class(self, name: str) -> int:
        """Return the ID of the class `name`, compared by `fold_name`. A new name gets the next ID."""
        if name in self._class_id_by_name:
            return self._class_id_by_name[name]
        display_name = unicodedata.normalize("NFC", " ".join(name.split())) or DEFAULT_CLASS_NAME
        class_id = self._class_id_by_name.setdefault(fold_name(display_name), len(self._classes))
        self._class_id_by_name[name] = class_id
        if class_id == len(self._classes):
            self._classes.append(display_name)
        return class_id

    def record_repair(self, source_location: object, description: str) -> None:
        """Add an issue of the kind "mended"."""
        self.issues.append(DatasetIssue("mended", f"{source_location}: {description}"))

    @contextmanager
    def skip_on_error(self, source_location: object) -> Iterator[None]:
        """Record an error in the block as an issue of the kind "skipped", and suppress it."""
        self._has_claimed_image, message = False, None
        try:
            yield
        except DrupeError as error:
            message = str(error)
        except UnicodeDecodeError:
            message = f"{source_location}: not UTF-8 text; save it as UTF-8"
        except KeyError as error:
            message = f"{source_location}: {error} is missing"
        except _MALFORMED_FILE_ERRORS as error:
            message = f"{source_location}: cannot be read: {error}"
        if message:
            self._record_skip(message)
            if not self._has_claimed_image:
                self._unattributed_errors.append(message)
        self._has_claimed_image = False

    def claim_image(self, label_path: Path, reference: str | None = None) -> ImageFile:
        """Open the image that `FileIndex.resolve_image` gives, and stop regarding it as unlabeled."""
        path = self.file_index.resolve_image(label_path, reference)
        self._claimed_paths.add(path)
        self._read_paths.add(label_path)
        self._has_claimed_image = True
        return ImageFile.open(path)

    def add_image(
        self,
        image_file: ImageFile,
        labels: Iterable[Label],
        label_path: Path,
        declared_size_wh: tuple[float, float] | None = None,
        split: str | None = None,
        *,
        is_normalized: bool = False,
    ) -> None:
        """Validate and repair the labels of one image, and add the image.

        Args:
            image_file: The image.
            labels: Its shapes, in pixels of an image of `declared_size_wh`.
            label_path: The label file, for messages.
            declared_size_wh: The image size that the label file declares; by default the actual size.
            split: By default, the split that the image's directories name.
            is_normalized: The coordinates are fractions of the image's size instead.

        Raises:
            DrupeError: The labels cannot be repaired, or the image already has labels.
        """
        if image_file.path in self._images or image_file.path in self._rotated_entries:
            raise DrupeError(f"{label_path}: {image_file.path.name} already has labels; only the first are used")
        self._read_paths.add(label_path)
        labels = resolve_instances(labels, self.record_repair)
        size_xyxy = image_file.size_wh * 2 if is_normalized else 1
        raw_xyxy = (np.array([label.xyxy for label in labels]).reshape(-1, 4) * size_xyxy).astype(np.float32)
        class_ids = [self.register_class(label.class_name) for label in labels]
        boxes = Detections.from_arrays(raw_xyxy, class_id=class_ids).scale_and_translate()  # sorts the corners
        self._record_box_repairs(labels, (boxes.xyxy != raw_xyxy).any(1), "corners were swapped")
        entry = _Entry(image_file, label_path, labels, split or self.file_index.infer_split(image_file.path))

        is_stored_frame = False
        if declared_size_wh is not None and declared_size_wh != image_file.size_wh:
            boxes, is_stored_frame = self._scale_to_image(boxes, entry, declared_size_wh)
        stored_size_wh = get_stored_size(image_file)
        is_frame_declared = declared_size_wh and min(declared_size_wh) > 0 and stored_size_wh != image_file.size_wh
        if image_file.orientation == 1 or is_frame_declared or not labels:
            self._store_image(entry, orient_boxes(boxes, image_file) if is_stored_frame else boxes)
            return
        scale_xy = np.divide(stored_size_wh, image_file.size_wh) if is_normalized else (1, 1)
        if_stored = orient_boxes(boxes.scale_and_translate(scale_xy), image_file)
        evidence = measure_frame_evidence(image_file, boxes, if_stored)
        self._rotated_entries[image_file.path] = _RotatedEntry(entry, boxes, if_stored, evidence)

    def resolve_label_frames(self) -> None:
        """Add the EXIF-rotated images whose label files do not show their frame. Call it after the last `add_image`."""
        rotated_entries, self._rotated_entries = list(self._rotated_entries.values()), {}
        frames = select_label_frames([rotated_entry.evidence for rotated_entry in rotated_entries])
        for (entry, if_oriented, if_stored, _), frame in zip(rotated_entries, frames, strict=True):
            rotation = f"{entry.image_file.path.name} has EXIF orientation {entry.image_file.orientation}"
            if frame == "ambiguous":
                self._record_skip(
                    f"{entry.label_path}: {rotation}, and the boxes may be for it with or without that rotation; "
                    "save the photo without the tag, rotated as it was when it was labelled"
                )
                continue
            if frame == "stored":
                self.record_repair(
                    entry.label_path, f"{rotation}, which the labels ignore; boxes were rotated to match"
                )
            elif frame == "probably_oriented":
                self.record_repair(entry.label_path, f"{rotation}; the boxes were taken to be for the upright photo")
            self._store_image(entry, if_stored if frame == "stored" else if_oriented)

    def merge_missing_images(self, other: Self) -> None:
        """Add the images that `other`, which read another format, labels and this builder does not."""
        self._read_paths |= other._read_paths
        self._unattributed_errors += other._unattributed_errors
        self.excluded_paths |= other.excluded_paths
        missing_images = [image for path, image in other._images.items() if path not in self._claimed_paths]
        if not missing_images and other._claimed_paths <= self._claimed_paths:
            return
        for image in missing_images:
            class_ids = [self.register_class(other._classes[class_id]) for class_id in image.boxes.class_id]
            boxes = replace(image.boxes, class_id=np.array(class_ids, np.intp))
            self._images[image.file.path] = replace(image, boxes=boxes)
        self._claimed_paths |= other._claimed_paths
        self._format_name += f" and {other._format_name}"
        self.issues += other.issues

    def build_dataset(self, unlabelled_is_empty: bool) -> Dataset:
        """Return the dataset. Each image is decoded once, so that a corrupt file is skipped before training starts.

        Args:
            unlabelled_is_empty: Add images that have no label file as negatives, instead of skipping them.
        """
        self._images = {path: image for path, image in self._images.items() if path not in self.excluded_paths}
        handled_paths = self._claimed_paths | self.excluded_paths
        if unlabeled_paths := [path for path in self.file_index.image_paths if path not in handled_paths]:
            self._add_unlabeled_images(unlabeled_paths, unlabelled_is_empty)
        image_files = [image.file for image in self._images.values()]
        with ThreadPoolExecutor(_DECODE_THREAD_COUNT) as pool:
            for image_file, error in zip(image_files, pool.map(_find_decode_error, image_files), strict=True):
                if error:
                    self._record_skip(error)
                    del self._images[image_file.path]
        return Dataset(self.file_index.root, self._format_name, self._classes, list(self._images.values()), self.issues)

    def _add_unlabeled_images(self, image_paths: list[Path], unlabelled_is_empty: bool) -> None:
        """An image is never a negative while a label file that was not understood may be its own."""
        reported_messages = {issue.message for issue in self.issues}
        errors = list(self._unattributed_errors)
        error_by_image: dict[Path, str] = {}
        for label_path, labeled_paths in find_unread_label_files(self.file_index, self._read_paths).items():
            if any(error.startswith(f"{label_path}:") for error in self._unattributed_errors):
                continue
            error = f"{label_path}: seems to hold labels, but its format is unknown or its name matches no photo"
            if labeled_paths is None:
                errors.append(error)
            else:
                error_by_image |= dict.fromkeys(labeled_paths, f"{label_path}: not in a known label format")
        for error in dict.fromkeys([*errors, *filter(None, map(error_by_image.get, image_paths))]):
            if error not in reported_messages:
                self._record_skip(error)
        for path in image_paths:
            if cause := error_by_image.get(path, errors[0] if errors else None):
                self._record_skip(f"{path}: its labels may be in {cause.partition(': ')[0]}; fix or remove that file")
            elif unlabelled_is_empty:
                with self.skip_on_error(path):
                    self.add_image(ImageFile.open(path), [], path)
            else:
                self._record_skip(f"{path}: has no labels (--unlabelled-is-empty takes it as fruitless)")

    def _store_image(self, entry: _Entry, boxes: Detections) -> None:
        clipped_boxes = boxes.clip_to_image(entry.image_file.size_wh)
        is_empty = clipped_boxes.side == 0
        is_clipped = (np.abs(clipped_boxes.xyxy - boxes.xyxy) > _CLIP_TOLERANCE_PX).any(1)
        self._record_box_repairs(entry.labels, is_clipped & ~is_empty, "box was clipped to the photo")
        self._record_box_repairs(entry.labels, is_empty, "box has no area inside the photo, and was dropped")
        if entry.labels and is_empty.all():
            self._record_skip(f"{entry.label_path}: no box for {entry.image_file.path.name} has an area inside it")
        else:
            self._images[entry.image_file.path] = LabeledImage(entry.image_file, clipped_boxes[~is_empty], entry.split)

    def _record_skip(self, message: str) -> None:
        self.issues.append(DatasetIssue("skipped", message))

    def _record_box_repairs(self, labels: list[Label], repaired_mask: Iterable[bool], description: str) -> None:
        for label, is_repaired in zip(labels, repaired_mask, strict=True):
            if is_repaired:
                self.record_repair(label.source_location, description)

    def _scale_to_image(
        self, boxes: Detections, entry: _Entry, declared_size_wh: tuple[float, float]
    ) -> tuple[Detections, bool]:
        """Scale `boxes` from an image of `declared_size_wh`, and also return whether they are in the stored frame."""
        (declared_width, declared_height), image_file = declared_size_wh, entry.image_file
        mismatch = (
            f"labels are for {declared_width:g}×{declared_height:g}, "
            f"but {image_file.path.name} is {image_file.size_wh[0]}×{image_file.size_wh[1]}"
        )
        if min(declared_size_wh) <= 0:
            self.record_repair(entry.label_path, f"{mismatch}; the photo's size was used")
            return boxes, False
        for is_stored_frame, (width, height) in ((False, image_file.size_wh), (True, get_stored_size(image_file))):
            if math.isclose(declared_width / declared_height, width / height, rel_tol=_ASPECT_RATIO_TOLERANCE):
                repair = " when upright; boxes were rotated" if is_stored_frame else "; boxes were scaled"
                self.record_repair(entry.label_path, f"{mismatch}{repair} to match")
                return boxes.scale_and_translate((width / declared_width, height / declared_height)), is_stored_frame
        raise DrupeError(f"{entry.label_path}: {mismatch}; was it rotated or cropped after labelling?")


def _find_decode_error(image_file: ImageFile) -> str | None:
    try:
        image_file.decode(min_scale=1 / 8)
    except DrupeError as error:
        return str(error)
    return None
