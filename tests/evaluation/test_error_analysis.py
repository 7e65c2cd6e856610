from drupe import Detections
from drupe.evaluation.error_analysis import find_worst_errors
from drupe.metrics.detection_metrics import ImageMatches


def test_find_worst_errors_separates_error_types():
    ground_truth = Detections.from_arrays([[0, 0, 20, 20], [15, 0, 35, 20], [100, 0, 130, 30], [200, 0, 220, 20]])
    predictions = Detections.from_arrays(
        [[0, 0, 35, 20], [200, 0, 220, 20], [300, 0, 320, 20], [100, 0, 130, 30]], [0.9, 0.9, 0.7, 0.1]
    )
    errors_by_heading = find_worst_errors([ImageMatches(predictions, ground_truth)], 0.5, 9)
    x1_by_heading = {heading: [error.xyxy[0] for error in errors] for heading, errors in errors_by_heading.items()}
    assert x1_by_heading == {"Missed": [100], "False finds": [300], "Neighbours merged into one": [0]}


def test_find_worst_errors_keeps_largest_false_negatives():
    image_matches = [
        ImageMatches(Detections.from_arrays(), Detections.from_arrays([[0, 0, size, size]])) for size in (20, 10, 30)
    ]
    assert [error.image_index for error in find_worst_errors(image_matches, 0.5, 2)["Missed"]] == [2, 0]
