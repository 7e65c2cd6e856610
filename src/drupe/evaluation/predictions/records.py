"""Predictions with a record for each box: COCO results and data sets, and the output of supervision's sinks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from drupe.datasets.formats.parsing import parse_coordinate, parse_declared_size, read_label_json
from drupe.errors import DrupeError
from drupe.evaluation.predictions.prediction_set import Category, PredictedBox, PredictionSet, parse_id
from drupe.io.table_reader import read_table

_CORNER_KEYS = ("x_min", "y_min", "x_max", "y_max")
_CORNER_ALIASES = dict(zip(_CORNER_KEYS, [("x1",), ("y1",), ("x2",), ("y2",)], strict=True))
_FILE_NAME_KEYS = ("file_name", "filename", "image_name", "image_path", "image", "photo", "path")
_SCORE_KEYS = ("score", "confidence")
_CLASS_NAME_KEYS = ("category_name", "class_name")
_CLASS_ID_KEYS = ("category_id", "class_id")

_Record = Mapping[str, Any]


@contextmanager
def convert_parse_errors(source_location: object) -> Iterator[None]:
    """Turn the errors that malformed content causes in the block into a `DrupeError`."""
    try:
        yield
    except KeyError as error:
        raise DrupeError(f"{source_location}: {error} is missing") from error
    except (OSError, ValueError, TypeError, AttributeError, LookupError, SyntaxError, RecursionError) as error:
        raise DrupeError(f"{source_location}: cannot be read as predictions: {error}") from error


def read_json_predictions(path: Path) -> PredictionSet:
    """Read a list of results, or a COCO data set whose annotations are predictions."""
    with convert_parse_errors(path):
        document = read_label_json(path)
        if isinstance(document, dict) and "images" in document:
            return _read_coco_dataset(path, document)
        records = document.get("annotations") if isinstance(document, dict) else document
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise DrupeError(f"{path}: expected a list of objects with image_id, category_id, bbox and score")
        return _read_records(path, {f"{path}: result {number}": record for number, record in enumerate(records, 1)})


def read_table_predictions(path: Path) -> PredictionSet:
    """Read a table with the columns of supervision's `CSVSink`, and one that names the image."""
    other_columns = {
        "file_name": _FILE_NAME_KEYS[2:],
        "image_id": (),
        "score": ("confidence", "conf"),
        "class_name": ("category_name", "class", "label"),
        "class_id": ("category_id",),
    }
    rows = read_table(path, _CORNER_ALIASES, other_columns)
    return _read_records(path, {row.source_location: row.cells for row in rows})


def _read_records(path: Path, record_by_location: Mapping[str, _Record]) -> PredictionSet:
    records = record_by_location.values()
    has_corners = any(_CORNER_KEYS[0] in record for record in records)
    has_image_ids = any(_get_first_value(record, ("image_id",)) is not None for record in records)
    has_file_names = not has_image_ids or all(_get_first_value(record, _FILE_NAME_KEYS) for record in records)
    predictions = PredictionSet(path, "xyxy" if has_corners else "coco", has_image_ids=not has_file_names)
    for source_location, record in record_by_location.items():
        with convert_parse_errors(source_location):
            image = _get_first_value(record, _FILE_NAME_KEYS if has_file_names else ("image_id",))
            if image is None:
                raise DrupeError(f"{source_location}: names no image; give it an image_id or a file_name")
            values = [record[key] for key in _CORNER_KEYS] if has_corners else record["bbox"]
            box = _parse_box(record, _parse_category(source_location, record), values)
            predictions.add_box(source_location, str(image) if has_file_names else parse_id(image), box)
    return predictions


def _read_coco_dataset(path: Path, document: _Record) -> PredictionSet:
    name_by_category_id = {parse_id(category["id"]): str(category["name"]) for category in document["categories"]}
    file_name_by_id = {parse_id(image["id"]): str(image["file_name"]) for image in document["images"]}
    for key in ("id", "file_name"):
        for value, count in Counter(str(image[key]) for image in document["images"]).most_common(1):
            if count > 1:
                raise DrupeError(f"{path}: {count} images have the {key} {value}")
    predictions = PredictionSet(path, "coco", {name: [] for name in file_name_by_id.values()}, lists_all_images=True)
    predictions.classes = list(name_by_category_id.values())
    if isinstance(info := document.get("info"), dict) and "threshold" in info:
        predictions.threshold = float(info["threshold"])
    for image in document["images"]:
        if size_wh := parse_declared_size(image):
            predictions.size_by_image[str(image["file_name"])] = size_wh
    for number, record in enumerate(document["annotations"], 1):
        with convert_parse_errors(source_location := f"{path}: annotation {number}"):
            image_id, category_id = parse_id(record["image_id"]), parse_id(record["category_id"])
            if image_id not in file_name_by_id:
                raise DrupeError(f"{source_location}: image_id {image_id} is not among the file's images")
            if category_id not in name_by_category_id:
                raise DrupeError(f"{source_location}: category_id {category_id} is not among the file's categories")
            box = _parse_box(record, name_by_category_id[category_id], record["bbox"])
            predictions.add_box(source_location, file_name_by_id[image_id], box)
    return predictions


def _parse_category(source_location: str, record: _Record) -> Category:
    """SAHI writes the ID as the name if the model has no names, so a name may be a number too."""
    category = _get_first_value(record, (*_CLASS_NAME_KEYS, *_CLASS_ID_KEYS))
    if category is None:
        raise DrupeError(f"{source_location}: has no category_id")
    return parse_id(category)


def _parse_box(record: _Record, category: Category, values: Iterable[object]) -> PredictedBox:
    score = _get_first_value(record, _SCORE_KEYS)
    coordinates = tuple(map(parse_coordinate, values))
    return PredictedBox(category, coordinates, None if score is None else parse_coordinate(score))


def _get_first_value(record: _Record, keys: Iterable[str]) -> Any:
    return next((value for key in keys if (value := record.get(key)) not in (None, "")), None)
