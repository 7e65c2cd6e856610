"""The IDs in a data set's COCO files, which results refer to but `Dataset` does not keep."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from drupe.datasets.file_index import FileIndex
from drupe.datasets.formats.parsing import read_label_json
from drupe.errors import DrupeError
from drupe.evaluation.predictions.prediction_set import Category, ImageReference, parse_id
from drupe.evaluation.predictions.records import convert_parse_errors


class CocoIds(NamedTuple):
    """The IDs of one COCO file. An image whose file is missing has None as its path."""

    path: Path
    image_path_by_id: dict[ImageReference, Path | None]
    class_name_by_id: dict[Category, str]


def read_coco_ids(file_index: FileIndex) -> list[CocoIds]:
    """Return the IDs of each COCO file. Malformed files are left out, as the data set's reader has reported them."""
    coco_ids = []
    for path in file_index.find_by_content(".json", '"images"', '"categories"', '"category_id"'):
        with suppress(DrupeError), convert_parse_errors(path):
            document = read_label_json(path)
            image_paths = {
                parse_id(image["id"]): _find_image(file_index, path, image["file_name"]) for image in document["images"]
            }
            names = {parse_id(entry["id"]): str(entry["name"] or entry["id"]) for entry in document["categories"]}
            coco_ids.append(CocoIds(path, image_paths, names))
    return coco_ids


def _find_image(file_index: FileIndex, label_path: Path, file_name: str) -> Path | None:
    try:
        return file_index.resolve_image(label_path, file_name)
    except DrupeError:
        return None
