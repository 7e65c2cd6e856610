"""Average precision (AP) and count errors over a set of images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.metrics.matching import IOU_THRESHOLDS, UNMATCHED, match_boxes

AP_MIN_CONFIDENCE = 0.01  # the confidence threshold of the predictions from which AP is computed
LOOSE_IOU = 0.3  # tolerates ground-truth boxes that are tighter or looser than the model's
RECALL_STEPS = np.linspace(0, 1, 101)  # COCO's 101-point interpolation

_CONFIDENT_AP_MIN_CONFIDENCE = 0.5
_JSON_KEY_BY_FIELD = {"image_count": "photos", "ground_truth_count": "labelled", "predicted_count": "counted"}


@dataclass(frozen=True)
class ImageMatches:
    """One image's predictions and ground truth. They are matched on first use."""

    predictions: Detections
    ground_truth: Detections

    @cached_property
    def _matched_gt_index(self) -> IndexArray:
        return match_boxes(self.predictions, self.ground_truth, np.append(LOOSE_IOU, IOU_THRESHOLDS))

    @property
    def matched_gt_index(self) -> IndexArray:
        """Each prediction's ground-truth index or `UNMATCHED`, shaped (len(IOU_THRESHOLDS), predictions)."""
        return self._matched_gt_index[1:]

    @property
    def loosely_matched_gt_index(self) -> IndexArray:
        """Like `matched_gt_index`, at `LOOSE_IOU` only, shaped (1, predictions)."""
        return self._matched_gt_index[:1]


@dataclass(frozen=True)
class DetectionMetrics:
    """Metrics of one model on a set of images. Those from `precision` on use its confidence threshold and IoU 0.5.

    Attributes:
        ap30: AP at IoU 0.3.
        ap50: AP at IoU 0.5.
        ap50_95: Mean AP over IoU 0.5, 0.55, ..., 0.95.
        ap50_confident: AP50 of the predictions with confidence 0.5 or more, as in the mango paper.
        mean_confidence: None if there are no predictions.
        count_error: Mean absolute error (MAE) of the count, in fruit per image.
        count_bias: `predicted_count / ground_truth_count - 1`, or None if there is no ground truth.
        count_rmse: Root mean square error of the count, in fruit per image. Older model cards lack it and `count_r2`.
        count_r2: Coefficient of determination of the counts about the line predicted = ground truth. It can be
            negative, and is None if all ground-truth counts are equal.
    """

    ap30: float
    ap50: float
    ap50_95: float
    ap50_confident: float
    precision: float
    recall: float
    f1: float
    mean_confidence: float | None
    image_count: int
    ground_truth_count: int
    predicted_count: int
    count_error: float
    count_bias: float | None
    count_rmse: float | None = None
    count_r2: float | None = None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Other keys are ignored."""
        key_by_field = {field.name: _JSON_KEY_BY_FIELD.get(field.name, field.name) for field in fields(cls)}
        return cls(**{name: values[key] for name, key in key_by_field.items() if key in values})

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics under their public JSON keys, which include `photos`, `labelled` and `counted`."""
        return {
            _JSON_KEY_BY_FIELD.get(name, name): None if isinstance(value, float) and math.isnan(value) else value
            for name, value in asdict(self).items()
        }

    def clear_score_metrics(self) -> Self:
        """Return a copy for predictions that have no scores, and hence no ranking: AP is NaN, and null in JSON."""
        nan = math.nan
        return replace(self, ap30=nan, ap50=nan, ap50_95=nan, ap50_confident=nan, mean_confidence=None)


def compute_precision_curves(
    image_matches: Sequence[ImageMatches], min_confidence: float = 0.0, *, loose: bool = False
) -> FloatArray:
    """Compute interpolated precision at `RECALL_STEPS`, averaged over the classes that have ground truth.

    Args:
        image_matches: One item for each image.
        min_confidence: Predictions with a lower confidence are ignored.
        loose: Whether to match at `LOOSE_IOU` instead of `IOU_THRESHOLDS`.

    Returns:
        Precision, shaped (IoU thresholds, len(RECALL_STEPS)). The mean of a row is the AP at that threshold.
    """
    predictions = Detections.concatenate([matches.predictions for matches in image_matches])
    matched_gt_index = np.hstack(
        [matches.loosely_matched_gt_index if loose else matches.matched_gt_index for matches in image_matches]
    )
    is_true_positive = matched_gt_index != UNMATCHED
    order = np.argsort(-predictions.confidence, kind="stable")
    order = order[predictions.confidence[order] >= min_confidence]
    gt_count_by_class = np.bincount(np.concatenate([matches.ground_truth.class_id for matches in image_matches]))

    curves = np.zeros((len(is_true_positive), len(RECALL_STEPS)))
    for class_id in np.flatnonzero(gt_count_by_class):
        class_order = order[predictions.class_id[order] == class_id]
        for curve, is_match in zip(curves, is_true_positive[:, class_order], strict=True):
            ranks = np.flatnonzero(is_match) + 1
            true_positive_counts = np.arange(1, len(ranks) + 1)
            precision_envelope = np.maximum.accumulate((true_positive_counts / ranks)[::-1])[::-1]
            recall = true_positive_counts / gt_count_by_class[class_id]
            curve += np.append(precision_envelope, 0)[np.searchsorted(recall, RECALL_STEPS)]
    return curves / max(int(np.count_nonzero(gt_count_by_class)), 1)


def compute_metrics(image_matches: Sequence[ImageMatches], threshold: float) -> DetectionMetrics:
    """Compute AP from all predictions, and the other metrics from those with a confidence of `threshold` or more."""
    curves = compute_precision_curves(image_matches)
    gt_indices = [matches.matched_gt_index[0, matches.predictions.confidence >= threshold] for matches in image_matches]
    predicted_counts = np.array([len(gt_index) for gt_index in gt_indices])
    ground_truth_counts = np.array([len(matches.ground_truth) for matches in image_matches])
    true_positive_count = sum(int(np.count_nonzero(gt_index != UNMATCHED)) for gt_index in gt_indices)
    confidence = np.concatenate([matches.predictions.confidence for matches in image_matches])
    predicted_count, ground_truth_count = int(predicted_counts.sum()), int(ground_truth_counts.sum())
    mean_squared_error = float(np.square(predicted_counts - ground_truth_counts).mean())
    ground_truth_variance = float(ground_truth_counts.var())
    return DetectionMetrics(
        ap30=float(compute_precision_curves(image_matches, loose=True).mean()),
        ap50=float(curves[0].mean()),
        ap50_95=float(curves.mean()),
        ap50_confident=float(compute_precision_curves(image_matches, _CONFIDENT_AP_MIN_CONFIDENCE)[0].mean()),
        precision=true_positive_count / max(predicted_count, 1),
        recall=true_positive_count / max(ground_truth_count, 1),
        f1=2 * true_positive_count / max(predicted_count + ground_truth_count, 1),
        mean_confidence=float(confidence[confidence >= threshold].mean()) if predicted_count else None,
        image_count=len(image_matches),
        ground_truth_count=ground_truth_count,
        predicted_count=predicted_count,
        count_error=float(np.abs(predicted_counts - ground_truth_counts).mean()),
        count_bias=predicted_count / ground_truth_count - 1 if ground_truth_count else None,
        count_rmse=math.sqrt(mean_squared_error),
        count_r2=1 - mean_squared_error / ground_truth_variance if ground_truth_variance else None,
    )


def fit_unbiased_threshold(image_matches: Sequence[ImageMatches]) -> float:
    """Return the confidence threshold at which the predicted total equals the ground-truth total.

    At that threshold, the false positives offset the false negatives.
    """
    confidence = np.sort(np.concatenate([matches.predictions.confidence for matches in image_matches]))[::-1]
    ground_truth_count = sum(len(matches.ground_truth) for matches in image_matches)
    bounds = np.concatenate([[1.0], confidence, [AP_MIN_CONFIDENCE]])
    kept_count = min(ground_truth_count, len(confidence))
    return float(bounds[kept_count : kept_count + 2].mean())
