"""Finding the data set's class that each category in the predictions refers to."""

import re
from collections.abc import Collection, Mapping, Sequence

import lap
import numpy as np

from drupe.datasets.dataset import Dataset
from drupe.datasets.shapes import fold_name
from drupe.errors import DrupeError, UsageError
from drupe.evaluation.predictions.geometry import is_decisively_greater
from drupe.evaluation.predictions.ground_truth_ids import CocoIds
from drupe.evaluation.predictions.image_resolution import list_names
from drupe.evaluation.predictions.prediction_set import Category, PredictionSet, parse_id
from drupe.metrics.confusion import compute_confusion_matrix
from drupe.metrics.detection_metrics import ImageMatches

IGNORED_CLASS = "ignore"

NameByCategory = dict[Category, str]

_UNNAMED_CLASS = re.compile(r"class (\d+)")  # what the YOLO reader calls a class that no file names
_MAX_OTHER_CLASS_FRACTION = 0.1


def select_class_mapping(predictions: PredictionSet, class_mapping: Mapping[Category, str]) -> NameByCategory:
    """Return the user's class for each category of `predictions` that has one. Keys are compared like class names."""
    name_by_key = {_fold_category(category): name for category, name in class_mapping.items()}
    categories = predictions.list_categories()
    return {key: name_by_key[_fold_category(key)] for key in categories if _fold_category(key) in name_by_key}


def resolve_categories(
    predictions: PredictionSet,
    dataset: Dataset,
    coco_ids: CocoIds | None,
    has_coco_image_ids: bool,
    class_mapping: NameByCategory,
) -> tuple[list[str], NameByCategory]:
    """Name the class of each category that the predictions use.

    Args:
        predictions: The model's output.
        dataset: The ground truth.
        coco_ids: The ground truth's COCO file, if it has one.
        has_coco_image_ids: The predictions use the image IDs of `coco_ids`, and so presumably its category IDs.
        class_mapping: The user's class name, or `IGNORED_CLASS`, for some categories. See `select_class_mapping`.

    Returns:
        The classes to evaluate, and the class of each category that is not ignored.

    Raises:
        DrupeError: A category matches no class, or the IDs can be read in several ways.
    """
    categories = predictions.list_categories()
    name_by_category: NameByCategory = {key: key for key in categories if isinstance(key, str)}
    name_by_category |= class_mapping
    ids = [key for key in categories if key not in name_by_category]
    if ids:
        if any(name != IGNORED_CLASS for name in class_mapping.values()):
            raise UsageError(f"{predictions.path}: give --class for the categories {list_names(ids)} too")
        name_by_category |= _resolve_ids(predictions, dataset, ids, coco_ids, has_coco_image_ids)
    name_by_category = {key: name for key, name in name_by_category.items() if name != IGNORED_CLASS}

    class_by_folded_name = {fold_name(name): name for name in dataset.classes}
    for name in name_by_category.values():
        class_by_folded_name.setdefault(fold_name(name), name)
    name_by_category = {key: class_by_folded_name[fold_name(name)] for key, name in name_by_category.items()}
    model_classes = list(dict.fromkeys(name_by_category.values()))
    if ids:
        return list(class_by_folded_name.values()), name_by_category
    used_categories = {box.category for boxes in predictions.boxes_by_image.values() for box in boxes}
    unknown_names = {name_by_category.get(key) for key in used_categories} - {None, *dataset.classes}
    if unknown_names and len(model_classes) == 1:  # as for a one-class detector, every label is of this class
        return model_classes, name_by_category
    if unknown_names and (class_mapping or not predictions.classes or set(dataset.classes).difference(model_classes)):
        raise DrupeError(
            f"{predictions.path}: the labels have no class {list_names(sorted(map(str, unknown_names)))}; "
            + _format_advice(dataset, "NAME")
        )
    # A class that the model never predicts has an AP of 0, unless the files show that the model lacks it.
    is_complete = predictions.classes is not None and not set(model_classes).isdisjoint(dataset.classes)
    return model_classes if is_complete else list(class_by_folded_name.values()) or ["fruit"], name_by_category


def validate_class_order(
    predictions: PredictionSet,
    dataset: Dataset,
    classes: Sequence[str],
    name_by_category: NameByCategory,
    image_matches: Sequence[ImageMatches],
    threshold: float,
) -> None:
    """Raise a `DrupeError` if the boxes show that their category IDs do not index the data set's classes."""
    if len(classes) == 1:
        return
    confusion = compute_confusion_matrix(image_matches, len(classes), threshold)[:-1, :-1]
    if len(name_by_category) == 1 and confusion.trace() < (1 - _MAX_OTHER_CLASS_FRACTION) * confusion.sum():
        ((category, name),) = name_by_category.items()
        raise DrupeError(
            f"{predictions.path}: its only category, {category}, may be one class or all of them; give "
            f"--class {category}={name} or the like, or --class {category}=fruit to score it against every label"
        )
    best_columns = lap.lapjv((confusion.max() - confusion).astype(float), return_cost=False)[0]
    moved_rows = np.flatnonzero(best_columns != np.arange(len(classes)))
    moved_counts = confusion[moved_rows, best_columns[moved_rows]]
    if is_decisively_greater(int(moved_counts.sum()), [int(confusion[moved_rows, moved_rows].sum())]):
        row = moved_rows[moved_counts.argmax()]
        category, name = next(item for item in name_by_category.items() if item[1] == classes[best_columns[row]])
        raise DrupeError(
            f"{predictions.path}: the categories seem to be in another order than the labels' classes: {category} "
            f"would be {name}, but its boxes are on {classes[row]}; " + _format_advice(dataset, "ID")
        )


def _resolve_ids(
    predictions: PredictionSet,
    dataset: Dataset,
    ids: Collection[Category],
    coco_ids: CocoIds | None,
    has_coco_image_ids: bool,
) -> NameByCategory:
    numberings = _list_numberings(dataset, coco_ids, is_zero_based=predictions.box_format == "yolo")
    if coco_ids and predictions.box_format != "yolo":
        # Roboflow's category 0 is a supercategory that no box has.
        known_names = {*map(fold_name, dataset.classes)}
        names = {key: name for key, name in coco_ids.class_name_by_id.items() if key or fold_name(name) in known_names}
        numberings = [names] if has_coco_image_ids and names.keys() >= set(ids) else [names, *numberings]
    candidates = {
        tuple(fold_name(names[key]) for key in ids): {key: names[key] for key in ids}
        for names in numberings
        if names.keys() >= set(ids)
    }
    if len(candidates) == 1:
        return candidates.popitem()[1]
    problem = "could be numbered from 0 or from 1" if candidates else "cannot be matched with the labels' classes"
    raise DrupeError(
        f"{predictions.path}: the categories {list_names(list(ids))} {problem}; {_format_advice(dataset, 'ID')}"
    )


def _list_numberings(dataset: Dataset, coco_ids: CocoIds | None, is_zero_based: bool) -> list[NameByCategory]:
    """Only YOLO and COCO labels define an order of their classes."""
    name_by_index = dict(enumerate(dataset.classes or ["fruit"]))
    if dataset.classes and all(map(_UNNAMED_CLASS.fullmatch, dataset.classes)):
        name_by_index = {int(name.split()[1]): name for name in dataset.classes}
    elif coco_ids and not dataset.format_name.startswith("YOLO"):
        known_names = {*map(fold_name, dataset.classes)}
        entries = sorted(coco_ids.class_name_by_id.items(), key=lambda item: (isinstance(item[0], str), item[0]))
        name_by_index = dict(enumerate(name for key, name in entries if key or fold_name(name) in known_names))
    elif len(dataset.classes) > 1 and not dataset.format_name.startswith("YOLO"):
        return []
    offsets = (0,) if is_zero_based else (0, 1)
    return [{index + offset: name for index, name in name_by_index.items()} for offset in offsets]


def _fold_category(category: Category) -> Category:
    key = parse_id(category)
    return fold_name(key) if isinstance(key, str) else key


def _format_advice(dataset: Dataset, placeholder: str) -> str:
    return f"give --class {placeholder}=CLASS for each, where CLASS is {', '.join([*dataset.classes, 'or ignore'])}"
