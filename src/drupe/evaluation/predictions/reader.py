"""Reading predictions, with automatic detection of their format."""

import re
from pathlib import Path

from drupe.datasets.file_index import FileIndex, read_file_head
from drupe.errors import DrupeError, UsageError
from drupe.evaluation.predictions.label_files import read_voc_predictions, read_yolo_predictions
from drupe.evaluation.predictions.prediction_set import PredictionSet
from drupe.evaluation.predictions.records import read_json_predictions, read_table_predictions

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
# Run directories also hold notes, logs and lists of classes or images.
_NON_LABEL_STEM = re.compile(r"classes|labels|readme.*|results|log|train|val|valid|test", re.IGNORECASE)
_NUMERIC_LINE = re.compile(r"\s*\d+[ \t,]+[-\d.]+[ \t,]")
_MAX_LISTED_SOURCES = 4


def read_predictions(path: Path) -> PredictionSet:
    """Read a JSON file or a table, or a directory that holds one model's YOLO, VOC or COCO output.

    Raises:
        UsageError: `path` does not exist or has an unknown type, or it holds several outputs.
        DrupeError: A file is malformed.
    """
    if path.is_dir():
        return _read_directory(path)
    if not path.is_file():
        raise UsageError(f"{path}: no such file or folder")
    if path.suffix.lower() == ".json":
        return read_json_predictions(path)
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return read_table_predictions(path)
    raise UsageError(f"{path}: predictions must be a .json or .csv file, or the folder of the YOLO or VOC files")


def _read_directory(directory: Path) -> PredictionSet:
    file_index = FileIndex(directory)
    yolo_paths = [
        path
        for path in file_index.find_by_suffix(".txt")
        if not _NON_LABEL_STEM.fullmatch(path.stem)
        or _NUMERIC_LINE.match(read_file_head(path))
        or (path.stat().st_size == 0 and path.parent.name == "labels")
    ]
    voc_paths = file_index.find_by_suffix(".xml")
    json_paths = file_index.find_by_content(".json", '"bbox"', '"images"')
    sources = [*yolo_paths[:1], *voc_paths[:1], *json_paths]
    if not sources:
        raise DrupeError(
            f"{directory}: holds no YOLO, VOC or COCO predictions. `drupe count` writes them with --labels, and "
            "Ultralytics with save_txt=True save_conf=True"
        )
    if len(sources) > 1:
        names = (str(path if path in json_paths else path.parent) for path in sources[:_MAX_LISTED_SOURCES])
        raise UsageError(f"{directory}: holds several outputs; give one of {', '.join(names)}")
    if yolo_paths:
        return read_yolo_predictions(directory, file_index, yolo_paths)
    return read_voc_predictions(directory, file_index, voc_paths) if voc_paths else read_json_predictions(json_paths[0])
