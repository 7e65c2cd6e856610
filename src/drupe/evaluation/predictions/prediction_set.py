"""Predictions as their files give them, before they are aligned with a data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from drupe.errors import DrupeError

Category = int | str  # an ID, or a name if the file gives one
ImageReference = int | str  # a COCO image ID, or a file's name or path


class PredictedBox(NamedTuple):
    """One box.

    Attributes:
        values: Four coordinates, whose meaning depends on `PredictionSet.box_format`.
        leading_values: If `values` bound a polygon, its first four coordinates. A pose model writes its box there.
    """

    category: Category
    values: Sequence[float]
    score: float | None
    leading_values: Sequence[float] | None = None


@dataclass
class PredictionSet:
    """The output of one model.

    Attributes:
        path: The file or directory that the user named.
        box_format: "yolo" is a normalized center and size, "coco" a corner and size in pixels, and "xyxy" two corners.
        boxes_by_image: An image without detections has an empty list, or is absent.
        has_image_ids: The images are referred to by `image_id`, which may be a COCO ID or a file's stem.
        lists_all_images: The model was not run on an image that is absent from `boxes_by_image`.
        classes: All of the model's class names, if the files list them.
        threshold: The confidence from which a box counts, if the files state it.
        size_by_image: The (width, height) that the files declare for an image.
    """

    path: Path
    box_format: Literal["yolo", "coco", "xyxy"]
    boxes_by_image: dict[ImageReference, list[PredictedBox]] = field(default_factory=dict)
    has_image_ids: bool = False
    lists_all_images: bool = False
    classes: list[str] | None = None
    threshold: float | None = None
    size_by_image: dict[ImageReference, tuple[float, float]] = field(default_factory=dict)
    _has_scores: bool | None = None

    @property
    def has_scores(self) -> bool:
        """Whether the boxes have scores. Either all of them do, or none."""
        return self._has_scores is not False

    def list_categories(self) -> list[Category]:
        """Return `classes` if they are known, and else the categories that occur, IDs first."""
        if self.classes is not None:
            return list(self.classes)
        categories = {box.category for boxes in self.boxes_by_image.values() for box in boxes}
        return sorted(categories, key=lambda category: (isinstance(category, str), category))

    def add_box(self, source_location: str, image: ImageReference, box: PredictedBox) -> None:
        """Validate `box` and add it to `image`. Errors start with `source_location`."""
        if len(box.values) != 4 or not all(abs(value) < 1e9 for value in box.values):
            raise DrupeError(f"{source_location}: a box needs four finite numbers, got {list(box.values)[:8]}")
        x, y, third, fourth = box.values
        if min((third - x, fourth - y) if self.box_format == "xyxy" else (third, fourth)) < 0:
            raise DrupeError(f"{source_location}: the box {list(box.values)} has a negative width or height")
        if box.score is not None and not 0 <= box.score <= 1:
            raise DrupeError(f"{source_location}: a score must be from 0 to 1, got {box.score:g}")
        if self._has_scores not in (None, box.score is not None):
            raise DrupeError(f"{source_location}: some boxes have a score and others have none")
        self._has_scores = box.score is not None
        self.boxes_by_image.setdefault(image, []).append(box)


def parse_id(value: object) -> int | str:
    """Return an integer for 7, 7.0 and "7", which tools write interchangeably, and otherwise the text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    text = str(value).strip()
    return int(text) if text.isdecimal() and str(int(text)) == text else text
