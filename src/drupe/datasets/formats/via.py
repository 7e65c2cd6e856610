"""VGG Image Annotator (VIA) 1 and 2: a JSON export, a project file, or a CSV export with JSON in its cells."""

import json
import math
from pathlib import Path
from typing import Any

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex
from drupe.datasets.formats.parsing import parse_coordinate, read_label_json
from drupe.datasets.shapes import DEFAULT_CLASS_NAME, Label, compute_ellipse_bounds, compute_polygon_bounds
from drupe.errors import DrupeError
from drupe.io.table_reader import read_table

_CSV_COLUMNS = dict.fromkeys(("filename", "region_shape_attributes", "region_attributes"), ())
_CLASS_ATTRIBUTES = ("class", "label", "category", "name", "type", "fruit", "object")


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the JSON and CSV files that have VIA's keys."""
    keywords = ("shape_attributes", '"file_attributes"')
    return file_index.find_by_content(".json", *keywords) + file_index.find_by_content(".csv", *keywords)


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the images of each file to `builder`."""
    for path in label_paths:
        with builder.skip_on_error(path):
            split = builder.file_index.infer_split(path, use_file_name=True)
            for file_name, regions in _read_regions(path):
                with builder.skip_on_error(f"{path}: {file_name}"):
                    image_file = builder.claim_image(path, file_name)
                    labels = [
                        _parse_region(f"{path}: {file_name}: region {region_number}", region)
                        for region_number, region in enumerate(regions, 1)
                    ]
                    builder.add_image(image_file, labels, path, split=split)


def _read_regions(path: Path) -> list[tuple[str, list[dict[str, Any]]]]:
    """Return each image's file name and regions."""
    if path.suffix.lower() == ".json":
        document = read_label_json(path)
        document = document.get("_via_img_metadata", document) if isinstance(document, dict) else document
        return [(record["filename"], _get_values(record["regions"])) for record in _get_values(document)]
    regions_by_name: dict[str, list[dict[str, Any]]] = {}
    for row in read_table(path, _CSV_COLUMNS):
        regions = regions_by_name.setdefault(row.cells["filename"], [])
        if shape := json.loads(row.cells["region_shape_attributes"] or "{}"):
            attributes = json.loads(row.cells["region_attributes"] or "{}")
            regions.append({"shape_attributes": shape, "region_attributes": attributes})
    return list(regions_by_name.items())


def _get_values(collection: Any) -> list[Any]:
    """VIA 1 has a dictionary where VIA 2 has a list."""
    return list(collection.values() if isinstance(collection, dict) else collection)


def _parse_region(source_location: str, region: dict[str, Any]) -> Label:
    shape, class_name = region["shape_attributes"], _get_class_name(region.get("region_attributes") or {})

    def parse_fields(*names: str) -> list[float]:
        return [parse_coordinate(shape[name]) for name in names]

    match shape["name"]:
        case "rect":
            x, y, width, height = parse_fields("x", "y", "width", "height")
            xyxy = [x, y, x + width, y + height]
        case "circle":
            xyxy = compute_ellipse_bounds(*parse_fields("cx", "cy", "r", "r"))
        case "ellipse":
            x, y, radius_x, radius_y = parse_fields("cx", "cy", "rx", "ry")
            xyxy = compute_ellipse_bounds(x, y, radius_x, radius_y, math.degrees(shape.get("theta", 0)))
        case "polygon" | "polyline":
            points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
            xyxy = compute_polygon_bounds([parse_coordinate(value) for point in points for value in point])
            if len(shape["all_points_x"]) <= 2:
                return Label(source_location, class_name, xyxy, "keypoints")
        case "point":
            return Label(source_location, class_name, parse_fields("cx", "cy") * 2, "keypoints")
        case name:
            raise DrupeError(f"{source_location}: unknown shape {name!r}")
    return Label(source_location, class_name, xyxy)


def _get_class_name(attributes: dict[str, Any]) -> str:
    """Users name the attributes. The class is the one with a conventional name, or else the only one."""
    value_by_name = {name.casefold(): value for name, value in attributes.items()}
    names = list(value_by_name) if len(value_by_name) == 1 else _CLASS_ATTRIBUTES
    value = next(filter(None, map(value_by_name.get, names)), "")
    if isinstance(value, dict):  # checkboxes
        value = " ".join(option for option, is_checked in value.items() if is_checked)
    return str(value).strip() or DEFAULT_CLASS_NAME
