"""Finding label files that no reader understood, so that their images do not become negatives."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path, PureWindowsPath

from drupe.datasets.file_index import FileIndex, read_file_head

_STRUCTURED_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson", ".manifest", ".xml", ".xgtf", ".svg", ".yaml", ".yml"}
_TABLE_SUFFIXES = {".txt", ".csv", ".tsv", ".xlsx", ".dat", ".ann", ".label", ".labels"}
_BINARY_SUFFIXES = {".tfrecord", ".record", ".mat", ".npy", ".npz", ".pkl", ".h5", ".parquet", ".roi", ".xls", ".ods"}
_GEOMETRY_KEY = re.compile(
    r"""["<]\w*(box|boxes|box2d|xmin|polygon|points|regions?|shapes?|annotations?|segmentation|objects|xy)["\s>]"""
    r"""|"(x|cx|x1|left)"\s*:|\b(bbox|xmin|polygon):"""
)
_NUMBER = re.compile(r"-?\d*\.?\d+(e[-+]?\d+)?")
_FIELD_SEPARATOR = re.compile(r"""[,;\t|"'()\[\]{}]""")
_BOX_NUMBER_COUNT, _POINT_NUMBER_COUNT = 4, 2


def find_unread_label_files(file_index: FileIndex, read_paths: Collection[Path]) -> dict[Path, list[Path] | None]:
    """Map each file outside `read_paths` that seems to hold labels to its images, or to None if it may label any."""
    images_by_path: dict[Path, list[Path] | None] = {}
    mask_paths = set(file_index.mask_paths)
    for path in file_index.paths:
        suffix = path.suffix.lower()
        is_candidate = path in mask_paths or suffix in _STRUCTURED_SUFFIXES | _TABLE_SUFFIXES | _BINARY_SUFFIXES
        if path in read_paths or not is_candidate:
            continue
        if image_paths := file_index.find_images(path.stem):
            images_by_path[path] = image_paths
        elif path in mask_paths or suffix in _BINARY_SUFFIXES or _has_geometry(file_index, path):
            images_by_path[path] = None
    return images_by_path


def _has_geometry(file_index: FileIndex, path: Path) -> bool:
    """Lists of images, tag tables, notes and camera parameters have none."""
    head = read_file_head(path)
    if path.suffix.lower() in _STRUCTURED_SUFFIXES:
        return bool(_GEOMETRY_KEY.search(head))
    point_counts: Counter[str] = Counter()
    for line in head.splitlines():
        fields = _FIELD_SEPARATOR.split(line)
        words = [word for field in fields for word in field.split()]
        number_count = sum(bool(_NUMBER.fullmatch(word)) for word in words)
        if number_count < _POINT_NUMBER_COUNT:
            continue
        names = (PureWindowsPath(text.strip()).name for text in (*fields, *words))
        image_name = next(filter(file_index.has_image, names), None)
        if image_name:
            point_counts[image_name] += 1
        is_numeric_row = number_count >= len(words) - 1 and path.suffix.lower() == ".txt"
        if number_count >= _BOX_NUMBER_COUNT and (image_name or is_numeric_row):
            return True
    return max(point_counts.values(), default=0) > 1
