"""The in-memory representation of a dataset, independent of its label format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from drupe.boxes.detections import Detections
from drupe.errors import DrupeError
from drupe.media.image import ImageFile

SPLITS = ("train", "val", "test")
NO_SPLIT = "no split"  # the name in outputs of the images whose `split` is None

_DROPPED_CLASS_ID = -1


@dataclass(frozen=True)
class LabeledImage:
    """An image with its ground truth.

    Attributes:
        file: The image, which is decoded on demand.
        boxes: Ground-truth boxes, in pixels of the EXIF-oriented image.
        split: One of `SPLITS`, or None if the dataset assigns none.
    """

    file: ImageFile
    boxes: Detections
    split: str | None = None

    def merge_classes(self) -> Self:
        """Return a copy in which every box has `class_id` 0."""
        return replace(self, boxes=Detections.from_arrays(self.boxes.xyxy))


@dataclass(frozen=True)
class DatasetIssue:
    """A defect that was handled while reading a dataset.

    Attributes:
        kind: "mended" if the label was repaired, "skipped" if the file or image was excluded.
        message: The description, which starts with the file and the line or entry.
    """

    kind: Literal["mended", "skipped"]
    message: str

    def to_dict(self) -> dict[str, str]:
        """Return the entry of `notes` in check.json."""
        return {"kind": self.kind, "message": self.message}


@dataclass(frozen=True)
class Dataset:
    """Labeled images and their class names.

    Attributes:
        root: The directory that was read.
        format_name: The label format, such as "YOLO" or "YOLO and VOC".
        classes: Class names, indexed by `class_id`.
        images: The images of all splits.
        issues: What was repaired or skipped while reading.
    """

    root: Path
    format_name: str
    classes: list[str]
    images: list[LabeledImage]
    issues: list[DatasetIssue] = field(default_factory=list)

    def get_split(self, name: str | None) -> list[LabeledImage]:
        """Return the images of the split `name`, or those without a split if `name` is None."""
        return [image for image in self.images if image.split == name]

    def group_by_split(self) -> dict[str, list[LabeledImage]]:
        """Return the images of each non-empty split, in the order of `SPLITS` followed by `NO_SPLIT`."""
        return {name or NO_SPLIT: images for name in (*SPLITS, None) if (images := self.get_split(name))}

    def count_issues(self, kind: Literal["mended", "skipped"]) -> int:
        """Return the number of `issues` of one kind."""
        return sum(issue.kind == kind for issue in self.issues)

    def merge_classes(self, name: str) -> Self:
        """Return a copy in which all boxes belong to the single class `name`."""
        return replace(self, classes=[name], images=[image.merge_classes() for image in self.images])

    def find_unknown_classes(self, classes: list[str]) -> list[str]:
        """Return the class names whose boxes `remap_classes(classes)` would drop."""
        unknown_classes = [name for name in self.classes if name.casefold() not in map(str.casefold, classes)]
        return [] if unknown_classes == self.classes else unknown_classes

    def remap_classes(self, classes: list[str]) -> Self:
        """Return a copy whose class IDs index `classes`. Names are matched case-insensitively.

        Boxes of other classes are dropped. If no name matches and `classes` has one element, that class takes every
        box, so that a "litchi" model can be evaluated on "ripe" and "green" labels.

        Raises:
            DrupeError: No name matches, and `classes` has several elements.
        """
        class_id_by_name = {name.casefold(): class_id for class_id, name in enumerate(classes)}
        new_class_ids = [class_id_by_name.get(name.casefold(), _DROPPED_CLASS_ID) for name in self.classes]
        if max(new_class_ids, default=0) != _DROPPED_CLASS_ID:
            return self._replace_class_ids(classes, new_class_ids)
        if len(classes) == 1:
            return self.merge_classes(classes[0])
        raise DrupeError(f"{self.root}: none of its classes ({', '.join(self.classes)}) is among {', '.join(classes)}")

    def _replace_class_ids(self, classes: list[str], new_class_ids: list[int]) -> Self:
        lookup_table = np.array(new_class_ids, np.intp)
        images = []
        for image in self.images:
            boxes = replace(image.boxes, class_id=lookup_table[image.boxes.class_id])
            images.append(replace(image, boxes=boxes[boxes.class_id != _DROPPED_CLASS_ID]))
        return replace(self, classes=classes, images=images)


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` of `items`, at evenly spaced indices."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
