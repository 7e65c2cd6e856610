import numpy as np
from support import create_random_boxes, jitter_boxes

from drupe import Detections
from drupe.metrics.confusion import compute_confusion_matrix
from drupe.metrics.detection_metrics import ImageMatches, compute_metrics


def create_boxes(positions, class_id, confidence=1.0):
    return Detections.from_arrays([[20 * x, 0, 20 * x + 10, 10] for x in positions], confidence, class_id)


def test_confusion_matrix_counts_each_kind_of_error():
    ground_truth = create_boxes([0, 1, 2, 3], [0, 0, 1, 1])
    # Correct, wrong class, correct, a duplicate of another class, on the background, and below the threshold.
    predictions = create_boxes([0, 1, 2, 2, 9, 3], [0, 1, 1, 0, 1, 1], [0.9, 0.9, 0.6, 0.9, 0.9, 0.1])
    empty = Detections.from_arrays()
    image_matches = [ImageMatches(predictions, ground_truth), ImageMatches(empty, empty)]
    assert compute_confusion_matrix(image_matches, 2, 0.5).tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]


def test_confusion_matrix_agrees_with_metrics():
    rng = np.random.default_rng(0)
    ground_truth = [create_random_boxes(rng, 40, classes=3) for _ in range(3)]
    image_matches = [
        ImageMatches(Detections.from_arrays(boxes.xyxy, boxes.confidence, rng.integers(3, size=40)), labels)
        for labels in ground_truth
        for boxes in [jitter_boxes(rng, labels)]
    ]
    matrix, metrics = compute_confusion_matrix(image_matches, 3, 0.3), compute_metrics(image_matches, 0.3)
    assert (matrix[:-1].sum(), matrix[:, :-1].sum()) == (metrics.ground_truth_count, metrics.predicted_count)
    assert matrix.trace() / metrics.ground_truth_count == metrics.recall
