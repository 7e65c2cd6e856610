"""Pairing a model's predictions with the ground truth of a data set."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import NO_SPLIT, Dataset, LabeledImage
from drupe.datasets.file_index import FileIndex
from drupe.errors import DrupeError
from drupe.evaluation.inference import select_evaluation_images
from drupe.evaluation.predictions.class_resolution import resolve_categories, select_class_mapping, validate_class_order
from drupe.evaluation.predictions.geometry import (
    convert_boxes,
    is_at_chance_level,
    is_in_stored_frame,
    validate_geometry,
    validate_scale,
)
from drupe.evaluation.predictions.ground_truth_ids import read_coco_ids
from drupe.evaluation.predictions.image_resolution import list_names, resolve_images
from drupe.evaluation.predictions.prediction_set import Category, ImageReference, PredictionSet
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE, ImageMatches


class AlignedPredictions(NamedTuple):
    """The evaluated images, each with its predictions and ground truth, whose class IDs index `classes`."""

    split: str
    classes: list[str]
    images: list[LabeledImage]
    image_matches: list[ImageMatches]


def align_predictions(
    predictions: PredictionSet,
    dataset: Dataset,
    split: str | None,
    threshold: float,
    class_mapping: Mapping[Category, str],
    on_warning: Callable[[str], None],
) -> AlignedPredictions:
    """Resolve the images, classes and coordinates of `predictions`. Boxes below `AP_MIN_CONFIDENCE` are dropped.

    Args:
        predictions: The model's output.
        dataset: The ground truth.
        split: See `select_evaluation_images`.
        threshold: The confidence from which a box counts.
        class_mapping: The data set's class, or "ignore", for category IDs or names.
        on_warning: Receives a line about each interpretation that the user should know of.

    Raises:
        DrupeError: Something is ambiguous, or matches nothing in `dataset`.
    """
    split, images = select_evaluation_images(dataset, split)
    image_by_path = {image.file.path: image for image in images}
    file_index = FileIndex(dataset.root)
    uses_ids = predictions.has_image_ids or predictions.classes is None
    all_coco_ids = read_coco_ids(file_index) if uses_ids else []
    resolution = resolve_images(predictions, dataset, image_by_path, file_index, all_coco_ids)
    path_by_reference = resolution.get_paths()
    _validate_coverage(predictions, dataset, split, images, path_by_reference, on_warning)

    image_by_reference = {key: image_by_path[path] for key, path in path_by_reference.items() if path in image_by_path}
    if is_stored_frame := is_in_stored_frame(predictions, image_by_reference):
        on_warning(f"{predictions.path}: the boxes ignore the photos' EXIF orientation, and were rotated to match")
    validate_geometry(predictions, image_by_reference, is_stored_frame)
    if is_at_chance_level(predictions, image_by_reference, is_stored_frame):
        validate_scale(predictions, image_by_reference)
        message = f"{predictions.path}: its most confident boxes overlap hardly any labels"
        if not resolution.coco_ids and all(isinstance(reference, int) for reference in image_by_reference):
            raise DrupeError(f"{message}, so image_id may not be the photo's name; add a file_name to each result")
        on_warning(f"{message}; are they for these photos?")

    coco_ids = resolution.coco_ids or next(
        (ids for ids in all_coco_ids if not set(ids.image_path_by_id.values()).isdisjoint(image_by_path)), None
    )
    user_mapping = select_class_mapping(predictions, class_mapping)
    if class_mapping and not user_mapping:
        on_warning(
            f"{predictions.path}: --class names none of its categories: {list_names(predictions.list_categories())}"
        )
    has_coco_image_ids = resolution.coco_ids is not None
    classes, name_by_category = resolve_categories(predictions, dataset, coco_ids, has_coco_image_ids, user_mapping)
    if len(dataset.classes) > 1 and set(classes).isdisjoint(dataset.classes):
        on_warning(f"{predictions.path}: the labels have no class {classes[0]}, so it is scored against all of them")
    class_id_by_category = {category: classes.index(name) for category, name in name_by_category.items()}
    boxes_by_path = {}
    for reference, image in image_by_reference.items():
        boxes = convert_boxes(predictions, reference, image.file, is_stored_frame=is_stored_frame)
        class_ids = [class_id_by_category.get(box.category, -1) for box in predictions.boxes_by_image[reference]]
        boxes = replace(boxes, class_id=np.array(class_ids, np.intp))
        boxes_by_path[image.file.path] = boxes[(boxes.class_id >= 0) & (boxes.confidence >= AP_MIN_CONFIDENCE)]
    _, images = select_evaluation_images(dataset.remap_classes(classes), split)
    image_matches = [
        ImageMatches(boxes_by_path.get(image.file.path, Detections.from_arrays()), image.boxes) for image in images
    ]

    if any(isinstance(category, int) and category not in user_mapping for category in name_by_category):
        validate_class_order(predictions, dataset, classes, name_by_category, image_matches, threshold)
        if len(classes) > 1:
            assignments = ", ".join(f"{category} = {name}" for category, name in name_by_category.items())
            on_warning(f"{predictions.path}: categories were read as {assignments}")
    return AlignedPredictions(split, classes, images, image_matches)


def _validate_coverage(
    predictions: PredictionSet,
    dataset: Dataset,
    split: str,
    images: list[LabeledImage],
    path_by_reference: Mapping[ImageReference, Path],
    on_warning: Callable[[str], None],
) -> None:
    predicted_paths = set(path_by_reference.values())
    missing_names = [image.file.path.name for image in images if image.file.path not in predicted_paths]
    if predictions.boxes_by_image and len(missing_names) == len(images):
        splits = {image.split or NO_SPLIT for image in dataset.images if image.file.path in predicted_paths}
        advice = f"they are in {', '.join(sorted(splits))}, so give --split" if splits else "they have no usable labels"
        raise DrupeError(f"{predictions.path}: none of its photos is in the {split} split; {advice}")
    if missing_names and predictions.lists_all_images:
        raise DrupeError(f"{predictions.path}: its images lack {list_names(missing_names)}; run the model on those too")
    if missing_names:
        on_warning(
            f"{predictions.path}: {len(missing_names)} of {len(images)} photos have no predictions, and count as 0 "
            f"fruit: {list_names(missing_names)}"
        )
    if other_count := len(predictions.boxes_by_image) - (len(images) - len(missing_names)):
        on_warning(f"{predictions.path}: {other_count} of its photos are not among those evaluated, and were left out")
