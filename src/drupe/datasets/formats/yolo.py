"""YOLO text labels with boxes, keypoints, oriented boxes or polygons, in any common directory layout."""

import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex, read_file_head
from drupe.datasets.formats.parsing import MAX_NORMALIZED_COORDINATE, parse_coordinate, read_label_lines
from drupe.datasets.formats.yolo_config import YoloConfig, read_configs, read_split_assignments, select_config
from drupe.datasets.shapes import Label, compute_polygon_bounds
from drupe.errors import DrupeError

_MIN_POSE_AREA_RATIO = 2  # of a line's bounds as a polygon to its bounds as a box with keypoints
_LABEL_LINE = re.compile(r"\s*\d+( +[01]?\.\d+){4}")


class _Line(NamedTuple):
    source_location: str
    class_name: str
    values: list[float]


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the text files that are named after an image, or that start with a label."""
    paths = file_index.find_by_suffix(".txt")
    return [path for path in paths if file_index.has_image(path.stem) or _LABEL_LINE.match(read_file_head(path))]


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the image of each label file to `builder`.

    Raises:
        DrupeError: The YAML configuration or a list of class names is invalid, or two of them conflict.
    """
    file_index = builder.file_index
    configs = read_configs(file_index)
    config_by_directory = {
        directory: select_config(configs, directory) or YoloConfig(directory)
        for directory in dict.fromkeys(path.parent for path in label_paths)
    }
    for config in config_by_directory.values():
        for class_name in config.class_names.values():
            builder.register_class(class_name)
    split_by_path, is_complete = read_split_assignments(builder, configs)

    def get_split(image_path: Path) -> str | None:
        if not split_by_path:
            return None
        return next(filter(None, map(split_by_path.get, (image_path, *image_path.parents))), None)

    if is_complete and (unlisted_paths := [path for path in file_index.image_paths if not get_split(path)]):
        builder.excluded_paths.update(unlisted_paths)
        builder.record_repair(
            configs[0].path, f"{len(unlisted_paths)} photos are in none of its splits, and were left out"
        )
    for label_path in label_paths:
        with builder.skip_on_error(label_path):
            image_file = builder.claim_image(label_path)
            if image_file.path not in builder.excluded_paths:
                labels = _parse_label_file(label_path, config_by_directory[label_path.parent])
                builder.add_image(image_file, labels, label_path, split=get_split(image_file.path), is_normalized=True)


def _parse_label_file(path: Path, config: YoloConfig) -> list[Label]:
    lines = [
        _parse_line(f"{path}:{line_number}", line, config.class_names)
        for line_number, line in enumerate(read_label_lines(path), 1)
        if line and not line.startswith("#")
    ]
    keypoint_value_count = config.keypoint_value_count or _infer_keypoint_value_count(path, lines)
    return [_convert_line(line, keypoint_value_count) for line in lines]


def _parse_line(source_location: str, line: str, class_names: dict[int, str]) -> _Line:
    fields = re.split(r",?[\s;]+", line.rstrip(",;"))
    try:
        class_id, *values = map(parse_coordinate, fields if len(fields) > 1 else line.split(","))
    except ValueError:
        raise DrupeError(f"{source_location}: expected a class number and coordinates, got {line[:60]!r}") from None
    if not class_id.is_integer() or class_id < 0 or (class_names and class_id not in class_names):
        raise DrupeError(f"{source_location}: class {class_id:g} is not among the {len(class_names)} named classes")
    return _Line(source_location, class_names.get(int(class_id), f"class {class_id:g}"), values)


def _infer_keypoint_value_count(path: Path, lines: list[_Line]) -> int:
    """Recognize pose labels that come without `kpt_shape` by their visibility flags. Return 0 for other labels."""
    value_count = len(lines[0].values) - 4 if lines else 0
    if value_count < 2 or any(len(line.values) != 4 + value_count for line in lines):
        return 0
    flags = {flag for line in lines for flag in line.values[6::3]}
    if value_count % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or value_count % 2):
        return value_count
    if value_count % 2 == 0 and median(_compute_pose_area_ratio(line.values) for line in lines) > _MIN_POSE_AREA_RATIO:
        raise DrupeError(f"{path}: seems to hold boxes with keypoints, not polygons; give `kpt_shape` in data.yaml")
    return 0


def _compute_pose_area_ratio(values: list[float]) -> float:
    """A pose line's size is a distant vertex if the line is read as a polygon, and so inflates its bounds."""
    x, y, width, height = values[:4]
    areas = []
    for coordinates in (values, [x - width / 2, y - height / 2, x + width / 2, y + height / 2, *values[4:]]):
        x1, y1, x2, y2 = compute_polygon_bounds(coordinates)
        areas.append((x2 - x1) * (y2 - y1))
    return areas[0] / areas[1] if width and height and areas[1] else 0


def _convert_line(line: _Line, keypoint_value_count: int) -> Label:
    source_location, class_name, values = line
    if len(values) in (4, 5) or (keypoint_value_count and len(values) - keypoint_value_count in (4, 5)):
        values = values[:4] if keypoint_value_count else values  # a last extra value is a confidence
        x, y, width, height = values[:4]
        xyxy = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif keypoint_value_count:
        raise DrupeError(f"{source_location}: `kpt_shape` needs {4 + keypoint_value_count} values, got {len(values)}")
    elif len(values) >= 6 and len(values) % 2 == 0:
        xyxy = compute_polygon_bounds(values)
    else:
        raise DrupeError(f"{source_location}: {len(values)} coordinates are neither a box nor a polygon")
    if max(values) > MAX_NORMALIZED_COORDINATE:
        raise DrupeError(f"{source_location}: YOLO coordinates are fractions of the photo, but {max(values):g} is not")
    return Label(source_location, class_name, xyxy)
