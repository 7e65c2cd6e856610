"""Label Studio's JSON, JSON-MIN and CSV exports: tasks, with coordinates in percent of the image size."""

import json
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex
from drupe.datasets.formats.parsing import parse_coordinate, read_label_json
from drupe.datasets.shapes import (
    DEFAULT_CLASS_NAME,
    Label,
    compute_ellipse_bounds,
    compute_polygon_bounds,
    compute_rotated_box_bounds,
)
from drupe.errors import DrupeError
from drupe.io.table_reader import read_table
from drupe.media.file_discovery import has_image_suffix

_GEOMETRY_KEYS = (
    "x",
    "y",
    "width",
    "height",
    "radiusX",
    "radiusY",
    "rotation",
    "points",
    "rle",
    "vertices",
    "imageDataURL",
)


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the JSON and CSV files that have the keys of Label Studio's regions or annotations."""
    json_paths = file_index.find_by_content(".json", '"original_width"', '"from_name"', '"was_cancelled"')
    return json_paths + file_index.find_by_content(".csv", '""original_width""')


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the image of each annotated task to `builder`, with the task's last annotation."""
    for path in label_paths:
        with builder.skip_on_error(path):
            for task_number, task in enumerate(_read_tasks(path), 1):
                source_location = f"{path}: task {task_number}"
                with builder.skip_on_error(source_location):
                    _read_task(builder, path, source_location, task)


def _read_tasks(path: Path) -> list[dict[str, Any]]:
    if path.suffix.lower() == ".csv":  # as JSON-MIN, with each list of regions in a cell
        rows = read_table(path, {"id": ()})
        return [
            {name: json.loads(cell) if cell.startswith("[{") else cell for name, cell in row.cells.items()}
            for row in rows
        ]
    document = read_label_json(path)
    if isinstance(document, dict) and "result" in document:  # one annotation, as a target storage saves it
        return [{"data": document["task"]["data"], "annotations": [document]}]
    return document if isinstance(document, list) else [document]


def _read_task(builder: DatasetBuilder, path: Path, source_location: str, task: dict[str, Any]) -> None:
    reference = _find_image_reference(source_location, task)
    if "data" in task:
        annotations = task.get("annotations", task.get("completions", []))
        annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        if not annotations:
            return
        regions = [region | region.get("value", {}) for region in annotations[-1]["result"]]
    else:  # JSON-MIN
        regions = [region for value in task.values() if isinstance(value, list) for region in value]
    # A shape is repeated for its <Labels>, choices and comments, and only one of the entries has the class.
    region_by_shape: dict[str, dict[str, Any]] = {}
    for region in regions:
        if isinstance(region, dict) and any(key in region for key in _GEOMETRY_KEYS):
            shape = repr([region.get(key) for key in ("id", *_GEOMETRY_KEYS)])
            region_by_shape[shape] = region | region_by_shape.get(shape, {})
    regions = list(region_by_shape.values())
    image_file = builder.claim_image(path, reference)
    split = builder.file_index.infer_split(path, use_file_name=True)
    size_wh: tuple[float, float] = image_file.size_wh
    if regions and "original_width" in regions[0]:
        size_wh = parse_coordinate(regions[0]["original_width"]), parse_coordinate(regions[0]["original_height"])
    builder.add_image(
        image_file, [_parse_region(source_location, region, size_wh) for region in regions], path, size_wh, split
    )


def _find_image_reference(source_location: str, task: dict[str, Any]) -> str:
    for url in task.get("data", task).values():
        if isinstance(url, str):
            # A local file's path follows "?d=", and a signed URL has a query after its path.
            for reference in (unquote(url).rpartition("?d=")[2], unquote(url.partition("?")[0])):
                if has_image_suffix(Path(reference)):
                    return str(PurePosixPath(reference))
    raise DrupeError(f"{source_location}: names no photo")


def _parse_region(source_location: str, region: dict[str, Any], size_wh: tuple[float, float]) -> Label:
    class_names = (names[0] for key, names in region.items() if key.endswith("labels") and names)
    class_name = str(next(class_names, DEFAULT_CLASS_NAME))
    scale_x, scale_y = size_wh[0] / 100, size_wh[1] / 100  # pixels per percent
    if "points" in region:
        coordinates = [value for x, y in region["points"] for value in (x * scale_x, y * scale_y)]
        return Label(source_location, class_name, compute_polygon_bounds(coordinates))
    if "x" not in region:
        raise DrupeError(
            f"{source_location}: only rectangles, ellipses and polygons are read; export brush masks as COCO"
        )
    x, y, degrees = region["x"] * scale_x, region["y"] * scale_y, region.get("rotation") or 0
    if "radiusX" in region:
        xyxy = compute_ellipse_bounds(x, y, region["radiusX"] * scale_x, region["radiusY"] * scale_y, degrees)
    elif "height" in region:
        xyxy = [x, y, x + region["width"] * scale_x, y + region["height"] * scale_y]
        xyxy = compute_rotated_box_bounds(xyxy, degrees, (x, y))
    else:
        return Label(source_location, class_name, [x, y, x, y], "keypoints")
    return Label(source_location, class_name, xyxy)
