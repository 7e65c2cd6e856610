"""The confusion matrix of a detector."""

from collections.abc import Sequence

import numpy as np

from drupe.boxes.detections import Detections, IndexArray
from drupe.metrics.detection_metrics import ImageMatches
from drupe.metrics.matching import IOU_THRESHOLDS, UNMATCHED, match_boxes


def compute_confusion_matrix(image_matches: Sequence[ImageMatches], num_classes: int, threshold: float) -> IndexArray:
    """Count the boxes by ground-truth class and predicted class, at IoU 0.5.

    The diagonal holds the true positives of precision and recall. The remaining boxes are then matched across classes.

    Returns:
        Counts shaped (num_classes + 1, num_classes + 1), with a row for each ground-truth class and a column for each
        predicted class. The last row holds predictions on the background, and the last column undetected labels.
    """
    matrix = np.zeros((num_classes + 1, num_classes + 1), np.intp)
    for matches in image_matches:
        is_kept = matches.predictions.confidence >= threshold
        predictions, gt_index = matches.predictions[is_kept], matches.matched_gt_index[0, is_kept]
        is_unmatched = gt_index == UNMATCHED
        if num_classes > 1:
            free_gt_index = np.setdiff1d(np.arange(len(matches.ground_truth)), gt_index)
            (cross_class_index,) = match_boxes(
                Detections.from_arrays(predictions.xyxy[is_unmatched], predictions.confidence[is_unmatched]),
                Detections.from_arrays(matches.ground_truth.xyxy[free_gt_index]),
                IOU_THRESHOLDS[:1],
            )
            gt_index[is_unmatched] = np.append(free_gt_index, UNMATCHED)[cross_class_index]  # UNMATCHED is -1
        gt_class_id = matches.ground_truth.class_id
        np.add.at(matrix, (np.append(gt_class_id, num_classes)[gt_index], predictions.class_id), 1)
        np.add.at(matrix[:, -1], np.delete(gt_class_id, gt_index[gt_index != UNMATCHED]), 1)
    return matrix
