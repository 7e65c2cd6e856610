"""Conversion of predicted boxes to pixels, and detection of coordinates that mean something other than they should."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.datasets.formats.parsing import MAX_NORMALIZED_COORDINATE
from drupe.datasets.label_frames import get_stored_size, orient_boxes
from drupe.errors import DrupeError
from drupe.evaluation.predictions.prediction_set import ImageReference, PredictionSet
from drupe.media.image import ImageFile
from drupe.metrics.matching import IOU_THRESHOLDS, UNMATCHED, match_boxes

ImageByReference = Mapping[ImageReference, LabeledImage]
_Decoder = Callable[[FloatArray], FloatArray]  # to xyxy, from rows of a box's values, score and leading values

_SAMPLE_IMAGE_COUNT = 100
_ASPECT_RATIO_TOLERANCE = 0.01  # relative
_MAX_CHANCE_OVERLAP_FRACTION = 0.1  # of the labels
_NETWORK_INPUT_SIZES_PX = (300, 320, 416, 512, 608, 640, 800, 960, 1024, 1280, 1333)
_MAX_OUTSIDE_FRACTION = 0.25  # of the boxes, with their center outside the image


def _decode_corners(rows: FloatArray) -> FloatArray:
    return rows[:, :4]


def _decode_corner_and_size(rows: FloatArray) -> FloatArray:
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])


def _decode_center_and_size(rows: FloatArray) -> FloatArray:
    return np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])


_DECODER_BY_LAYOUT: dict[str, _Decoder] = {
    "x1 y1 x2 y2": _decode_corners,
    "left top width height": _decode_corner_and_size,
    "center_x center_y width height": _decode_center_and_size,
    "score center_x center_y width height": lambda rows: _decode_center_and_size(rows[:, 1:]),
    "center_x center_y width height keypoints": lambda rows: _decode_center_and_size(rows[:, 5:]),
}
_LAYOUT_BY_FORMAT = {"xyxy": "x1 y1 x2 y2", "coco": "left top width height", "yolo": "center_x center_y width height"}


def convert_boxes(
    predictions: PredictionSet,
    reference: ImageReference,
    image_file: ImageFile,
    *,
    layout: str | None = None,
    is_stored_frame: bool = False,
) -> Detections:
    """Return one image's boxes in its EXIF-oriented pixels, in the order of the file, all with `class_id` 0.

    Args:
        predictions: The model's output.
        reference: The key of the image's boxes.
        image_file: The image.
        layout: The meaning of a box's values; by default the one that its format defines.
        is_stored_frame: The boxes are for the image without its EXIF orientation.
    """
    boxes = predictions.boxes_by_image[reference]
    rows = np.array(
        [(*box.values, 1.0 if box.score is None else box.score, *(box.leading_values or box.values)) for box in boxes]
    ).reshape(-1, 9)
    xyxy = _DECODER_BY_LAYOUT[layout or _LAYOUT_BY_FORMAT[predictions.box_format]](rows)
    size_wh = get_stored_size(image_file) if is_stored_frame else image_file.size_wh
    source_size_wh = (1, 1) if predictions.box_format == "yolo" else _get_declared_size(predictions, reference, size_wh)
    detections = Detections.from_arrays(xyxy * np.tile(np.divide(size_wh, source_size_wh), 2), rows[:, 4])
    if is_stored_frame:
        return orient_boxes(detections, image_file)
    return detections.scale_and_translate()


def count_overlaps(
    predictions: PredictionSet,
    image_by_reference: ImageByReference,
    *,
    layout: str | None = None,
    is_stored_frame: bool = False,
) -> int:
    """Count the labels of any class that the boxes match, in a sample of images. The keywords go to `convert_boxes`.

    Only as many boxes are used as an image has labels, the most confident, so that few match by chance. With a `layout`
    all are used, since the value that ranks them may not be a score.
    """
    overlap_count = 0
    for reference in _sample_references(predictions, image_by_reference):
        image = image_by_reference[reference]
        boxes = convert_boxes(predictions, reference, image.file, layout=layout, is_stored_frame=is_stored_frame)
        top_boxes = boxes if layout else boxes.sort_by_confidence()[: len(image.boxes)]
        gt_index = match_boxes(top_boxes, image.merge_classes().boxes, IOU_THRESHOLDS[:1])
        overlap_count += int(np.count_nonzero(gt_index != UNMATCHED))
    return overlap_count


def is_at_chance_level(predictions: PredictionSet, image_by_reference: ImageByReference, is_stored_frame: bool) -> bool:
    """Return whether the most confident boxes match so few labels that they may be for other images."""
    max_overlap_count = sum(
        min(len(image_by_reference[reference].boxes), len(predictions.boxes_by_image[reference]))
        for reference in _sample_references(predictions, image_by_reference)
    )
    overlap_count = count_overlaps(predictions, image_by_reference, is_stored_frame=is_stored_frame)
    return overlap_count < _MAX_CHANCE_OVERLAP_FRACTION * max_overlap_count


def is_decisively_greater(match_count: int, other_match_counts: Iterable[int]) -> bool:
    """Return whether one interpretation fits the labels so much better than the others that it is not by chance."""
    return all(match_count > 2 * other_count + 2 for other_count in other_match_counts)


def is_in_stored_frame(predictions: PredictionSet, image_by_reference: ImageByReference) -> bool:
    """Return whether the model was run on the images without their EXIF orientation."""
    rotated_images = {key: image for key, image in image_by_reference.items() if image.file.orientation != 1}
    stored_count = count_overlaps(predictions, rotated_images, is_stored_frame=True)
    return is_decisively_greater(stored_count, [count_overlaps(predictions, rotated_images)])


def validate_geometry(predictions: PredictionSet, image_by_reference: ImageByReference, is_stored_frame: bool) -> None:
    """Raise a `DrupeError` if the coordinates have another layout or unit than their format defines."""
    path, expected_layout = predictions.path, _LAYOUT_BY_FORMAT[predictions.box_format]
    boxes = [box for reference in image_by_reference for box in predictions.boxes_by_image[reference]]
    if (
        boxes
        and predictions.box_format != "yolo"
        and all(max(box.values) <= MAX_NORMALIZED_COORDINATE for box in boxes)
    ):
        raise DrupeError(f"{path}: the boxes are fractions of the photo, but this format needs pixels")
    overlap_counts = {
        layout: count_overlaps(predictions, image_by_reference, layout=layout, is_stored_frame=is_stored_frame)
        for layout in _DECODER_BY_LAYOUT
    }
    best_layout = max(overlap_counts, key=overlap_counts.__getitem__)
    if is_decisively_greater(overlap_counts[best_layout], [overlap_counts[expected_layout]]):
        raise DrupeError(f"{path}: the boxes fit the labels as `{best_layout}`, but must be `{expected_layout}`")

    outside_counts = {}
    for reference, image in image_by_reference.items():
        size_wh = get_stored_size(image.file) if is_stored_frame else image.file.size_wh
        declared_size_wh = predictions.size_by_image.get(reference, size_wh)
        if min(declared_size_wh) > 0 and not _has_same_aspect_ratio(declared_size_wh, size_wh):
            raise DrupeError(
                f"{path}: the boxes of {image.file.path.name} are for {declared_size_wh[0]:g}×{declared_size_wh[1]:g}, "
                f"but it is {size_wh[0]}×{size_wh[1]}"
            )
        center_xy = convert_boxes(predictions, reference, image.file, is_stored_frame=is_stored_frame).center_xy
        outside_counts[image.file] = int(((center_xy < 0) | (center_xy > image.file.size_wh)).any(1).sum())
    if (outside_count := sum(outside_counts.values())) > _MAX_OUTSIDE_FRACTION * len(boxes):
        image_file = max(outside_counts, key=outside_counts.__getitem__)
        raise DrupeError(
            f"{path}: {outside_count} of {len(boxes)} boxes lie outside their photo, as in {image_file.path.name} "
            f"({image_file.size_wh[0]}×{image_file.size_wh[1]}); they must be `{expected_layout}`, at the photo's size"
        )


def validate_scale(predictions: PredictionSet, image_by_reference: ImageByReference) -> None:
    """Raise a `DrupeError` if the boxes fit the labels after a resize to a common network input size."""

    def count_overlaps_at_size(input_size: int, is_square: bool) -> int:
        size_by_image: dict[ImageReference, tuple[float, float]] = {}
        for reference, image in image_by_reference.items():
            (width, height), scale = image.file.size_wh, input_size / max(image.file.size_wh)
            size_by_image[reference] = (input_size, input_size) if is_square else (width * scale, height * scale)
        return count_overlaps(replace(predictions, size_by_image=size_by_image), image_by_reference)

    overlap_count, input_size = max(
        (count_overlaps_at_size(size, is_square), size)
        for size, is_square in product(_NETWORK_INPUT_SIZES_PX, (False, True))
    )
    if is_decisively_greater(overlap_count, [count_overlaps(predictions, image_by_reference)]):
        raise DrupeError(
            f"{predictions.path}: the boxes are for photos resized to {input_size} px, not for the originals"
        )


def _sample_references(predictions: PredictionSet, image_by_reference: ImageByReference) -> list[ImageReference]:
    references = [reference for reference in image_by_reference if predictions.boxes_by_image[reference]]
    return sample_evenly(references, _SAMPLE_IMAGE_COUNT)


def _get_declared_size(
    predictions: PredictionSet, reference: ImageReference, default_size_wh: tuple[int, int]
) -> Sequence[float]:
    size_wh = predictions.size_by_image.get(reference, default_size_wh)
    return size_wh if min(size_wh) > 0 else default_size_wh


def _has_same_aspect_ratio(first_wh: Sequence[float], second_wh: Sequence[float]) -> bool:
    return math.isclose(first_wh[0] / first_wh[1], second_wh[0] / second_wh[1], rel_tol=_ASPECT_RATIO_TOLERANCE)
