"""Predictions with a file for each image: YOLO text and Pascal VOC."""

from pathlib import Path

from drupe.datasets.file_index import FileIndex
from drupe.datasets.formats.parsing import (
    MAX_NORMALIZED_COORDINATE,
    parse_coordinate,
    parse_declared_size,
    read_label_json,
    read_label_lines,
    read_label_xml,
)
from drupe.datasets.formats.yolo_config import read_configs, read_yaml_config, select_config
from drupe.datasets.shapes import compute_polygon_bounds
from drupe.datasets.writer import YOLO_SCORES_FILE, YOLO_SCORES_FORMAT_VERSION
from drupe.errors import DrupeError
from drupe.evaluation.predictions.prediction_set import PredictedBox, PredictionSet, parse_id
from drupe.evaluation.predictions.records import convert_parse_errors

_TRACKED_BOX_VALUE_COUNT = 6  # the box, its score and its track ID


def read_yolo_predictions(path: Path, file_index: FileIndex, label_paths: list[Path]) -> PredictionSet:
    """Read lines of a class, a box, polygon or oriented box, and a score. Drupe keeps its scores in a separate file."""
    predictions = PredictionSet(path, "yolo")
    class_names = _read_class_names(file_index, label_paths[0].parent)
    predictions.classes = list(class_names.values()) or None
    scores_by_path: dict[Path, list[float]] = {}
    for scores_path in (path for path in file_index.paths if path.name == YOLO_SCORES_FILE):
        predictions.threshold, scores_by_name = _read_scores_file(scores_path)
        predictions.lists_all_images = True
        scores_by_path |= {scores_path.parent / name: scores for name, scores in scores_by_name.items()}

    for label_path in label_paths:
        image = _get_image_reference(file_index, label_path)
        predictions.boxes_by_image[image] = []
        box_by_location = {
            (source_location := f"{label_path}:{number}"): _parse_yolo_line(source_location, line)
            for number, line in enumerate(read_label_lines(label_path), 1)
            if line and not line.startswith("#")
        }
        scores = scores_by_path.get(label_path, [box.score for box in box_by_location.values()])
        if len(scores) != len(box_by_location):
            raise DrupeError(
                f"{label_path}: has {len(box_by_location)} boxes, but {YOLO_SCORES_FILE} has {len(scores)} scores for "
                "it, so it was edited"
            )
        for (source_location, box), score in zip(box_by_location.items(), scores, strict=True):
            if class_names and box.category not in class_names:
                raise DrupeError(f"{source_location}: class {box.category} is not among the named classes")
            category = class_names[int(box.category)] if class_names else box.category
            predictions.add_box(source_location, image, box._replace(category=category, score=score))
    return predictions


def read_voc_predictions(path: Path, file_index: FileIndex, label_paths: list[Path]) -> PredictionSet:
    """Read VOC files whose objects have a `score` or `confidence` element."""
    predictions = PredictionSet(path, "xyxy")
    for label_path in label_paths:
        with convert_parse_errors(label_path):
            root = read_label_xml(label_path)
            if root.tag != "annotation":
                raise DrupeError(f"{label_path}: not a Pascal VOC file, as its root is <{root.tag}>")
            image = _get_image_reference(file_index, label_path)
            predictions.boxes_by_image[image] = []
            if size_wh := parse_declared_size({element.tag: element.text for element in root.iterfind("size/*")}):
                predictions.size_by_image[image] = size_wh
            if threshold := root.findtext("model/threshold"):  # written by Drupe
                predictions.threshold, predictions.lists_all_images = float(threshold), True
                predictions.classes = [element.text or "" for element in root.iterfind("model/class_name")]
            for number, element in enumerate(root.iter("object"), 1):
                x1, y1, x2, y2 = (
                    parse_coordinate(element.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")
                )
                score = element.findtext("score") or element.findtext("confidence")
                name = element.findtext("name", "")
                if predictions.classes and name not in predictions.classes:
                    raise DrupeError(f"{label_path}: object {number}: {name!r} is not among the model's classes")
                category = name if predictions.classes else parse_id(name)
                box = PredictedBox(category, (x1, y1, x2, y2), parse_coordinate(score) if score else None)
                predictions.add_box(f"{label_path}: object {number}", image, box)
    return predictions


def _get_image_reference(file_index: FileIndex, label_path: Path) -> str:
    """Includes the root's own name, which may be that of a split."""
    return f"{file_index.root.name}/{label_path.relative_to(file_index.root).with_suffix('').as_posix()}"


def _read_class_names(file_index: FileIndex, label_directory: Path) -> dict[int, str]:
    configs = read_configs(file_index)
    if not configs and file_index.root.name == "labels" and (path := file_index.root.parent / "data.yaml").is_file():
        configs = [read_yaml_config(path)]
    config = select_config(configs, label_directory)
    return config.class_names if config else {}


def _read_scores_file(path: Path) -> tuple[float, dict[str, list[float]]]:
    with convert_parse_errors(path):
        document = read_label_json(path)
        if document["format"] > YOLO_SCORES_FORMAT_VERSION:
            raise DrupeError(f"{path}: written by a newer Drupe; upgrade to read it")
        scores_by_name = {name: list(map(float, scores)) for name, scores in document["scores"].items()}
        return float(document["threshold"]), scores_by_name


def _parse_yolo_line(source_location: str, line: str) -> PredictedBox:
    fields = line.replace(", ", " ").split()
    try:
        class_id, *values = map(parse_coordinate, fields if len(fields) > 1 else line.split(","))
    except ValueError:
        class_id, values = -1.0, []
    if not class_id.is_integer() or class_id < 0 or len(values) < 4:
        raise DrupeError(f"{source_location}: expected `class x y width height score`, got {line[:60]!r}")
    if len(values) == _TRACKED_BOX_VALUE_COUNT and values[-1] >= 1 and values[-1].is_integer():
        values.pop()
    score = values.pop() if len(values) % 2 else None
    if max(values) > MAX_NORMALIZED_COORDINATE:
        raise DrupeError(f"{source_location}: YOLO coordinates are fractions of the photo, but {max(values):g} is not")
    if len(values) == 4:
        return PredictedBox(int(class_id), values, score)
    x1, y1, x2, y2 = compute_polygon_bounds(values)
    return PredictedBox(int(class_id), ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1), score, values[:4])
