"""Conversion of labelled shapes to boxes: polygons, rotated shapes, groups of parts, and keypoints."""

import cmath
import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import product
from typing import Literal, NamedTuple

from drupe.errors import DrupeError

DEFAULT_CLASS_NAME = "fruit"  # for labels that name no class

ShapeKind = Literal["whole", "outline", "keypoints"]


class Label(NamedTuple):
    """One shape as a label file gives it, before validation.

    Attributes:
        source_location: The file, and the line or entry.
        class_name: The class.
        xyxy: The shape's bounding box.
        kind: "whole" for a box, circle or ellipse; "outline" for a polygon or mask, which may cover only a part of a
            fruit; "keypoints" for points and lines, which have no extent.
        group_id: Equal for the shapes that the label file groups.
    """

    source_location: str
    class_name: str
    xyxy: Sequence[float]
    kind: ShapeKind = "whole"
    group_id: Hashable = None


def fold_name(name: str) -> str:
    """Return a key that ignores letter case, repeated whitespace, Unicode composition and character width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def resolve_instances(labels: Iterable[Label], record_repair: Callable[[str, str], None]) -> list[Label]:
    """Return one label for each fruit of an image: parts of one class and group are merged, and keypoints dropped.

    Args:
        labels: The image's shapes.
        record_repair: Called with a source location and a description.

    Raises:
        DrupeError: A coordinate is not finite, or a fruit is marked only by a keypoint.
    """
    keypoints = []
    groups: dict[Hashable, list[Label]] = defaultdict(list)
    for index, label in enumerate(labels):
        if len(label.xyxy) != 4 or not all(map(math.isfinite, label.xyxy)):
            raise DrupeError(f"{label.source_location}: a box needs four finite numbers")
        if label.kind == "keypoints":
            keypoints.append(label)
        else:
            groups[index if label.group_id is None else (fold_name(label.class_name), label.group_id)].append(label)
    instances = []
    for parts in groups.values():
        if len(parts) == 1:
            instances += parts
        elif sum(part.kind == "whole" for part in parts) > 1:
            record_repair(parts[0].source_location, f"the {len(parts)} shapes of its group were read as separate fruit")
            instances += parts
        else:
            instances.append(parts[0]._replace(xyxy=compute_polygon_bounds([x for part in parts for x in part.xyxy])))
    if keypoints:
        _validate_keypoints(keypoints, instances)
        class_names = ", ".join(sorted({label.class_name for label in keypoints}))
        record_repair(keypoints[0].source_location, f"{len(keypoints)} points or lines ({class_names}) were ignored")
    return instances


def compute_polygon_bounds(coordinates: Sequence[float]) -> list[float]:
    """Return the xyxy bounding box of the flat sequence x, y, x, y, ..."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def compute_rotated_box_bounds(
    xyxy: list[float], degrees: float, pivot_xy: tuple[float, float] | None = None
) -> list[float]:
    """Return the bounding box of `xyxy` after a clockwise rotation about `pivot_xy`, by default its center."""
    if not degrees:
        return xyxy
    pivot = complex(*pivot_xy) if pivot_xy else complex(xyxy[0] + xyxy[2], xyxy[1] + xyxy[3]) / 2
    rotation = cmath.rect(1, math.radians(degrees))
    corners = [pivot + rotation * (complex(x, y) - pivot) for x, y in product(xyxy[::2], xyxy[1::2])]
    return compute_polygon_bounds([value for corner in corners for value in (corner.real, corner.imag)])


def compute_ellipse_bounds(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    """Return the bounding box of an ellipse that is rotated about its center (`x`, `y`)."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cosine, radius_y * sine)
    half_height = math.hypot(radius_x * sine, radius_y * cosine)
    return [x - half_width, y - half_height, x + half_width, y + half_height]


def _validate_keypoints(keypoints: list[Label], instances: list[Label]) -> None:
    """A keypoint is harmless beside boxes of other classes, or within one box size of a box of its own class."""
    for keypoint in keypoints:
        boxes = [
            instance.xyxy for instance in instances if fold_name(instance.class_name) == fold_name(keypoint.class_name)
        ]
        if not instances or (boxes and not any(_is_near_box(keypoint.xyxy, xyxy) for xyxy in boxes)):
            raise DrupeError(
                f"{keypoint.source_location}: a point or line does not show a fruit's extent; "
                "draw a box, circle or polygon"
            )


def _is_near_box(keypoint_xyxy: Sequence[float], xyxy: Sequence[float]) -> bool:
    x1, y1, x2, y2 = compute_polygon_bounds(xyxy)
    left, top, right, bottom = keypoint_xyxy
    return max(x1 - right, left - x2) <= x2 - x1 and max(y1 - bottom, top - y2) <= y2 - y1
