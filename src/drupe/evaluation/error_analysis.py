"""Selection of a model's most severe errors, for visual inspection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.boxes.iou import compute_iou, find_overlapping_pairs_between
from drupe.metrics.detection_metrics import ImageMatches
from drupe.metrics.matching import UNMATCHED

_MIN_COVERED_FRACTION = 0.6  # of a ground-truth box's area
_MIN_CANDIDATE_IOU = 0.05
_HEADINGS = ("Missed", "False finds", "Neighbours merged into one")  # shown to growers, in `mistakes.jpg`


class DetectionError(NamedTuple):
    """One erroneous box. `severity` is the size in pixels of a false negative, or the confidence of a prediction."""

    severity: float
    image_index: int
    xyxy: FloatArray


def find_worst_errors(
    image_matches: Sequence[ImageMatches], threshold: float, max_count: int
) -> dict[str, list[DetectionError]]:
    """Find the largest false negatives, and the most confident false positives and boxes that cover several fruit.

    Args:
        image_matches: One item for each image.
        threshold: Predictions with a lower confidence are ignored.
        max_count: The maximum number of errors of each type.

    Returns:
        The errors of the three types by their headings, most severe first.
    """
    errors_by_heading: dict[str, list[DetectionError]] = {heading: [] for heading in _HEADINGS}
    for image_index, matches in enumerate(image_matches):
        false_negatives, false_positives, merged = _classify_errors(matches, threshold)
        for errors, boxes, severities in zip(
            errors_by_heading.values(),
            (false_negatives, false_positives, merged),
            (false_negatives.side, false_positives.confidence, merged.confidence),
            strict=True,
        ):
            errors += map(DetectionError, severities.tolist(), [image_index] * len(boxes), boxes.xyxy)
    return {
        heading: sorted(errors, key=lambda error: -error.severity)[:max_count]
        for heading, errors in errors_by_heading.items()
    }


def _classify_errors(matches: ImageMatches, threshold: float) -> tuple[Detections, Detections, Detections]:
    """Return the false negatives, the false positives and the merged predictions. No error is in two of them.

    A merged prediction covers several ground-truth boxes, at least one of which is unmatched.
    """
    is_kept = matches.predictions.confidence >= threshold
    predictions, matched_gt_index = matches.predictions[is_kept], matches.matched_gt_index[0, is_kept]
    is_false_negative = ~np.isin(np.arange(len(matches.ground_truth)), matched_gt_index)
    prediction_index, gt_index = _find_covering_pairs(predictions, matches.ground_truth)
    covers_several = np.bincount(prediction_index, minlength=len(predictions)) > 1
    is_merged = covers_several & np.isin(np.arange(len(predictions)), prediction_index[is_false_negative[gt_index]])
    is_false_negative[gt_index[is_merged[prediction_index]]] = False
    is_false_positive = (matched_gt_index == UNMATCHED) & ~is_merged
    return matches.ground_truth[is_false_negative], predictions[is_false_positive], predictions[is_merged]


def _find_covering_pairs(predictions: Detections, ground_truth: Detections) -> tuple[IndexArray, IndexArray]:
    """Return the indices of each prediction and ground-truth box such that the second lies mostly inside the first."""
    prediction_index, gt_index = find_overlapping_pairs_between(predictions.xyxy, ground_truth.xyxy, _MIN_CANDIDATE_IOU)
    iou = compute_iou(predictions.xyxy[prediction_index], ground_truth.xyxy[gt_index])
    gt_area = ground_truth.side[gt_index] ** 2
    intersection_area = iou * (predictions.side[prediction_index] ** 2 + gt_area) / (1 + iou)
    is_covered = intersection_area >= _MIN_COVERED_FRACTION * gt_area
    return prediction_index[is_covered], gt_index[is_covered]
