"""Greedy matching of predictions to ground truth, as in COCO."""

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.boxes.iou import compute_iou, find_overlapping_pairs_between
from drupe.boxes.matching import match_pairs_greedily

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED = -1


def match_boxes(
    predictions: Detections, ground_truth: Detections, iou_thresholds: FloatArray = IOU_THRESHOLDS
) -> IndexArray:
    """Match each prediction, by descending confidence, to the unmatched box of its class with the highest IoU.

    Args:
        predictions: The boxes to match.
        ground_truth: The reference boxes.
        iou_thresholds: The minimum IoU of each matching, in ascending order.

    Returns:
        Each prediction's index in `ground_truth` or `UNMATCHED`, shaped (len(iou_thresholds), len(predictions)).
    """
    predicted_xyxy, gt_xyxy = predictions.xyxy.astype(np.float64), ground_truth.xyxy.astype(np.float64)
    prediction_index, gt_index = find_overlapping_pairs_between(predicted_xyxy, gt_xyxy, iou_thresholds[0] - 1e-9)
    is_same_class = predictions.class_id[prediction_index] == ground_truth.class_id[gt_index]
    prediction_index, gt_index = prediction_index[is_same_class], gt_index[is_same_class]
    iou = compute_iou(predicted_xyxy[prediction_index], gt_xyxy[gt_index])
    is_candidate = iou >= iou_thresholds[:, None]  # (thresholds, pairs)

    # Most pairs have neither box in another pair, so they are matched at all thresholds at once.
    matched_gt_index = np.full((len(iou_thresholds), len(predictions)), UNMATCHED)
    is_isolated = (np.bincount(prediction_index)[prediction_index] == 1) & (np.bincount(gt_index)[gt_index] == 1)
    matched_gt_index[:, prediction_index[is_isolated]] = np.where(
        is_candidate[:, is_isolated], gt_index[is_isolated], UNMATCHED
    )

    # Ties are broken as in pycocotools: the first prediction, and the last ground-truth box.
    order = np.lexsort((-gt_index, -iou, prediction_index, -predictions.confidence[prediction_index]))
    order = order[~is_isolated[order]]
    for threshold_index, row in enumerate(matched_gt_index):
        pairs = order[is_candidate[threshold_index, order]]
        matches = match_pairs_greedily(prediction_index[pairs], gt_index[pairs])
        row[list(matches)] = list(matches.values())
    return matched_gt_index
