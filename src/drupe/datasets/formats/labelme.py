"""LabelMe: a JSON file for each image, which may embed the image."""

import base64
import math
from functools import partial
from pathlib import Path
from typing import Any

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex
from drupe.datasets.formats.parsing import parse_coordinate, parse_declared_size, read_label_json
from drupe.datasets.shapes import Label, ShapeKind, compute_ellipse_bounds, compute_polygon_bounds
from drupe.errors import DrupeError
from drupe.media.image import ImageFile


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the JSON files that have a `shapes` or an `imageData` key."""
    return file_index.find_by_content(".json", '"shapes"', '"imagedata"')


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add each file's image to `builder`: the one with the same stem, the embedded one, or that at `imagePath`."""
    for path in label_paths:
        with builder.skip_on_error(path):
            document = read_label_json(path)
            if builder.file_index.has_image(path.stem):
                image_file = builder.claim_image(path)
            elif document.get("imageData"):
                image_file = ImageFile.open(path, partial(_read_embedded_image, path))
            else:
                image_file = builder.claim_image(path, document["imagePath"])
            declared_size_wh = parse_declared_size(document, "imageWidth", "imageHeight")
            labels = (
                _parse_shape(f"{path}: shape {shape_number}", shape)
                for shape_number, shape in enumerate(document["shapes"], 1)
            )
            builder.add_image(image_file, labels, path, declared_size_wh)


def _read_embedded_image(path: Path) -> bytes:
    return base64.b64decode(read_label_json(path)["imageData"])


def _parse_shape(source_location: str, shape: dict[str, Any]) -> Label:
    coordinates = [parse_coordinate(value) for point in shape["points"] for value in point]
    kind: ShapeKind = "whole"
    match shape.get("shape_type") or "polygon":
        case "rectangle" | "rotation" | "oriented_rectangle":  # the rotated ones list their corners
            pass
        case "circle":  # the center, then a point on the circumference
            (x, y), radius = coordinates[:2], math.dist(coordinates[:2], coordinates[2:])
            coordinates = compute_ellipse_bounds(x, y, radius, radius)
        case "polygon" | "quadrilateral" | "mask":
            kind = "outline"
        case "linestrip":
            kind = "outline" if len(shape["points"]) > 2 else "keypoints"
        case "point" | "points" | "line":
            kind = "keypoints"
        case shape_type:
            raise DrupeError(f"{source_location}: unknown shape_type {shape_type!r}")
    group_id = None if shape.get("group_id") == "" else shape.get("group_id")
    return Label(
        source_location,
        "" if shape["label"] is None else str(shape["label"]),
        compute_polygon_bounds(coordinates),
        kind,
        group_id,
    )
