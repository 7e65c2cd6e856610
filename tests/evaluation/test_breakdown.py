import numpy as np
import pytest

from drupe import Detections
from drupe.evaluation.breakdown import compute_breakdown
from drupe.metrics.detection_metrics import ImageMatches


@pytest.fixture(scope="module")
def breakdown():
    ground_truth = Detections.from_arrays([[0, 0, 15, 15], [100, 0, 200, 100]], 1, [0, 1])
    predictions = Detections.from_arrays([[0, 0, 17, 17], [300, 0, 310, 10]], 0.9)
    dense_boxes = Detections.from_arrays(np.arange(100)[:, None] * 50 + [0, 0, 40, 40])
    image_matches = [ImageMatches(predictions, ground_truth), ImageMatches(dense_boxes, dense_boxes)]
    return compute_breakdown([], image_matches, ["litchi", "mango"], 0.5, {})


def get_field_by_subset(subsets, field):
    return {name: getattr(metrics, field) for name, metrics in subsets.items()}


def test_compute_breakdown_bins_true_positive_by_ground_truth_size(breakdown):
    counts = get_field_by_subset(breakdown["size"], "predicted_count")
    assert counts == {"under 16 px": 2, "32 to 96 px": 100, "96 px and more": 0}
    assert get_field_by_subset(breakdown["size"], "recall") == {"under 16 px": 1, "32 to 96 px": 1, "96 px and more": 0}


def test_compute_breakdown_groups_by_density(breakdown):
    counts = get_field_by_subset(breakdown["density"], "ground_truth_count")
    assert counts == {"up to 10": 2, "more than 10": 100, "100 and more": 100}


def test_compute_breakdown_groups_by_class(breakdown):
    assert get_field_by_subset(breakdown["class"], "recall") == {"litchi": 1, "mango": 0}
