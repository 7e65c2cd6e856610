"""COCO JSON: one file for many images, often one for each split, or one for each image."""

import re
from collections import Counter, defaultdict
from itertools import accumulate
from pathlib import Path
from typing import Any

from drupe.datasets.builder import DatasetBuilder
from drupe.datasets.file_index import FileIndex, read_file_head
from drupe.datasets.formats.parsing import parse_coordinate, parse_declared_size, read_label_json
from drupe.datasets.shapes import Label, compute_polygon_bounds, compute_rotated_box_bounds
from drupe.errors import DrupeError

_COCO_KEY = re.compile('"(images|categories|category_id)"')


def find_label_files(file_index: FileIndex) -> list[Path]:
    """Return the JSON files, except those that are named after an image and have none of COCO's keys."""
    paths = file_index.find_by_suffix(".json")
    return [path for path in paths if not file_index.has_image(path.stem) or _COCO_KEY.search(read_file_head(path))]


def read_labels(builder: DatasetBuilder, label_paths: list[Path]) -> None:
    """Add the images of each COCO document to `builder`. Other JSON documents are ignored."""
    for path in label_paths:
        with builder.skip_on_error(path):
            document = read_label_json(path)
            if isinstance(document, dict) and "images" in document and "categories" in document:
                _read_document(builder, path, document)


def _read_document(builder: DatasetBuilder, path: Path, document: dict[str, Any]) -> None:
    # IDs are compared as text, because some tools write them as numbers in one list and as strings in another.
    class_names = {str(category["id"]): str(category["name"] or category["id"]) for category in document["categories"]}
    annotations_by_image_id = defaultdict(list)
    for annotation in document["annotations"]:
        annotations_by_image_id[str(annotation["image_id"])].append(annotation)
    used_category_ids = {str(annotation["category_id"]) for annotation in document["annotations"]}
    for category_id, class_name in class_names.items():
        if category_id in used_category_ids:  # exports also list supercategories that no box has
            builder.register_class(class_name)
    record_counts = Counter(str(record.get("id")) for record in document["images"])
    unlisted_ids = [image_id for image_id in annotations_by_image_id if image_id not in record_counts]
    has_crowds = _has_crowd_regions(document["annotations"])
    split = builder.file_index.infer_split(path, use_file_name=not builder.file_index.has_image(path.stem))
    for image_number, image_record in enumerate(document["images"], 1):
        source_location = f"{path}: image {image_number}"
        with builder.skip_on_error(source_location):
            image_file = builder.claim_image(path, image_record["file_name"])
            annotations = annotations_by_image_id[str(image_record["id"])]
            if record_counts[str(image_record["id"])] > 1:
                raise DrupeError(f"{source_location}: several images have the ID {image_record['id']}")
            if unlisted_ids and not annotations:
                raise DrupeError(f"{source_location}: has no annotations, but some name an image that is not listed")
            labels = [_parse_annotation(path, annotation, class_names, has_crowds) for annotation in annotations]
            builder.add_image(image_file, labels, path, parse_declared_size(image_record), split)
    if unlisted_ids:
        raise DrupeError(f"{path}: annotations name images that it does not list: {', '.join(unlisted_ids[:5])}")


def _has_crowd_regions(annotations: list[dict[str, Any]]) -> bool:
    """Whether `iscrowd` has COCO's meaning. CVAT and other tools set it on every mask.

    Only CVAT writes `attributes`, and COCO has at most one crowd region for each image and category.
    """
    crowds = [annotation for annotation in annotations if annotation.get("iscrowd") in (1, "1")]
    if any("attributes" in crowd for crowd in crowds):
        return False
    return len({(crowd["image_id"], crowd["category_id"]) for crowd in crowds}) == len(crowds)


def _parse_annotation(path: Path, annotation: dict[str, Any], class_names: dict[str, str], has_crowds: bool) -> Label:
    source_location = f"{path}: annotation {annotation.get('id')}"
    class_name = class_names.get(str(annotation["category_id"]))
    if class_name is None:
        raise DrupeError(f"{source_location}: category {annotation['category_id']} is not among the named ones")
    if has_crowds and annotation.get("iscrowd") in (1, "1"):
        raise DrupeError(f"{source_location}: a crowd region does not say how many fruit it holds")
    segmentation = annotation.get("segmentation")
    x, y, width, height = map(parse_coordinate, annotation.get("bbox") or (0, 0, 0, 0))
    if width and height:
        attributes = annotation.get("attributes")  # where CVAT writes a box's rotation
        degrees = parse_coordinate(attributes.get("rotation", 0)) if isinstance(attributes, dict) else 0
        xyxy = compute_rotated_box_bounds([x, y, x + width, y + height], degrees)
    elif isinstance(segmentation, dict):
        xyxy = _compute_rle_bounds(segmentation["counts"], height=segmentation["size"][0])
    elif segmentation:
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        xyxy = compute_polygon_bounds([parse_coordinate(value) for polygon in polygons for value in polygon])
    elif keypoints := annotation.get("keypoints"):
        return Label(source_location, class_name, [*map(parse_coordinate, keypoints[:2])] * 2, "keypoints")
    elif annotation.get("bbox"):
        xyxy = [x, y, x + width, y + height]
    else:
        raise DrupeError(f"{source_location}: has neither `bbox` nor `segmentation`")
    return Label(source_location, class_name, xyxy)


def _compute_rle_bounds(counts: str | list[int], height: int) -> list[float]:
    """Return the bounding box of a column-major run-length encoding, whose first run is background."""
    offsets = list(accumulate(_decompress_rle(counts) if isinstance(counts, str) else counts))
    coordinates: list[float] = []
    for start, end in zip(offsets[::2], offsets[1::2], strict=False):
        if end > start:
            (left, top), (right, bottom) = divmod(start, height), divmod(end - 1, height)
            coordinates += [left, top, right + 1, bottom + 1] if left == right else [left, 0, right + 1, height]
    return compute_polygon_bounds(coordinates or [0, 0])


def _decompress_rle(text: str) -> list[int]:
    """Each count is a signed little-endian number in 5-bit digits, relative to the count two before it."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - ord("0")
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:  # the last digit, whose high bit is the sign
            value -= bool(code & 0x10) << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
