"""Reading a dataset, with automatic detection of its label format."""

import os
from pathlib import Path

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.dataset import Dataset
from drupe.datasets.file_index import FileIndex
from drupe.datasets.formats import coco, csv_boxes, cvat, label_studio, labelme, masks, via, voc, yolo
from drupe.datasets.formats.yolo_config import YAML_SUFFIXES, find_dataset_root, read_yaml_config
from drupe.errors import DrupeError, UsageError
from drupe.io.table_reader import ColumnMapping

_FORMAT_MODULES = {
    "YOLO": yolo,
    "VOC": voc,
    "COCO": coco,
    "LabelMe": labelme,
    "CVAT": cvat,
    "Label Studio": label_studio,
    "VIA": via,
    "CSV": csv_boxes,
    "masks": masks,
}
_MAX_ISSUES_IN_ERROR = 3


def read_dataset(
    path: str | os.PathLike[str], *, unlabelled_is_empty: bool = False, columns: ColumnMapping | None = None
) -> Dataset:
    """Read a dataset in any supported label format.

    If several formats are present, an image takes its labels from the one that labels the most images.

    Args:
        path: The directory that contains both images and labels, or a YOLO `data.yaml`, which then decides the
            directory, the classes and the splits.
        unlabelled_is_empty: Treat images that have no label file as negatives, instead of skipping them.
        columns: The headers of label tables by column name, such as `{"x1": "Left edge"}`.

    Returns:
        The dataset. Its `issues` list what was repaired or skipped.

    Raises:
        UsageError: `path` is not a directory, or a key of `columns` is no column name.
        DrupeError: No labeled image could be read.
    """
    root, config_path = Path(path), None
    if root.suffix.lower() in YAML_SUFFIXES and root.is_file():
        root, config_path = find_dataset_root(read_yaml_config(root)), root
    if not root.is_dir():
        raise UsageError(f"{root}: not a folder; give the one that holds both the photos and their labels")
    file_index = FileIndex(root, config_path, csv_boxes.invert_column_mapping(columns or {}))
    builders = []
    for format_name, module in _FORMAT_MODULES.items():
        if label_paths := module.find_label_files(file_index):
            builders.append(DatasetBuilder(file_index, format_name))
            module.read_labels(builders[-1], label_paths)
            builders[-1].resolve_label_frames()
    builders.sort(key=lambda builder: (-len(builder), -len(builder.issues)))
    primary_builder = builders[0] if builders else DatasetBuilder(file_index, "no labels")
    for builder in builders[1:]:
        primary_builder.merge_missing_images(builder)
    dataset = primary_builder.build_dataset(unlabelled_is_empty)
    if not dataset.images:
        causes = "".join(f"\n  {issue.message}" for issue in dataset.issues[:_MAX_ISSUES_IN_ERROR])
        details = causes or f". Known formats: {', '.join(_FORMAT_MODULES)}"
        raise DrupeError(f"{root}: no labelled photos could be read{details}")
    return dataset
