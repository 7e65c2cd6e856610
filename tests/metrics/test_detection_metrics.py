import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import compute_coco_precision, create_random_boxes, jitter_boxes

from drupe import Detections
from drupe.metrics.detection_metrics import (
    DetectionMetrics,
    ImageMatches,
    compute_metrics,
    compute_precision_curves,
    fit_unbiased_threshold,
)
from drupe.metrics.matching import UNMATCHED

CLASS_COUNT = 2


@st.composite
def grid_boxes(draw):
    """Boxes on a small integer grid, so that equal IoUs, equal confidences and IoUs at a threshold are frequent."""
    position, size = st.integers(0, 3), st.integers(2, 5)
    rows = draw(
        st.lists(
            st.tuples(position, position, size, size, st.integers(1, 4), st.integers(0, CLASS_COUNT - 1)), max_size=10
        )
    )
    x, y, width, height, confidence_quarters, class_id = np.array(rows, int).reshape(-1, 6).T
    return Detections.from_arrays(np.column_stack([x, y, x + width, y + height]), confidence_quarters / 4, class_id)


matches_of_images = st.lists(st.builds(ImageMatches, grid_boxes(), grid_boxes()), min_size=1, max_size=3)


@given(matches_of_images)
def test_compute_precision_curves_matches_pycocotools(image_matches):
    assume(any(len(matches.predictions) for matches in image_matches))
    assume(any(len(matches.ground_truth) for matches in image_matches))
    for loose, iou_threshold in (False, None), (True, 0.3):
        coco_precision = compute_coco_precision(image_matches, CLASS_COUNT, iou_threshold)[..., 0, 0]
        expected = np.ma.masked_less(coco_precision, 0).mean(2)  # -1 marks a class without ground truth
        np.testing.assert_allclose(compute_precision_curves(image_matches, loose=loose), expected, atol=1e-9)


@given(grid_boxes(), grid_boxes())
def test_image_matches_are_one_to_one_within_class(predictions, ground_truth):
    for gt_index in ImageMatches(predictions, ground_truth).matched_gt_index:
        is_matched = gt_index != UNMATCHED
        assert len(set(gt_index[is_matched])) == is_matched.sum()
        np.testing.assert_array_equal(ground_truth.class_id[gt_index[is_matched]], predictions.class_id[is_matched])


@given(matches_of_images, st.sampled_from([0, 0.5, 1]))
def test_detection_metrics_round_trips_through_dict(image_matches, threshold):
    metrics = compute_metrics(image_matches, threshold)
    assert DetectionMetrics.from_dict(metrics.to_dict()) == metrics
    assert metrics.to_dict()["photos"] == len(image_matches)


@pytest.mark.parametrize("seed", range(8))
def test_compute_metrics_matches_uncapped_pycocotools_on_dense_images(seed):
    rng, class_count = np.random.default_rng(seed), 1 + seed % 3
    image_matches = []
    for box_count in (0, 3, 40, 130):
        ground_truth = create_random_boxes(rng, box_count, 150, (12, 40), class_count)
        jittered = [jitter_boxes(rng, ground_truth)[rng.random(box_count) < fraction] for fraction in (0.85, 0.3)]
        predictions = Detections.concatenate([*jittered, create_random_boxes(rng, 20, 300, (4, 60), class_count)])
        if seed % 2:  # creates ties
            predictions.confidence[:] = predictions.confidence.round(1)
        image_matches.append(ImageMatches(predictions, ground_truth))
    precision, metrics = compute_coco_precision(image_matches, class_count), compute_metrics(image_matches, 0.5)
    assert metrics.ap50 == pytest.approx(precision[0].mean(), abs=1e-6)
    assert metrics.ap50_95 == pytest.approx(precision.mean(), abs=1e-6)
    assert metrics.ap30 == pytest.approx(compute_coco_precision(image_matches, class_count, 0.3).mean(), abs=1e-6)


@pytest.mark.parametrize("box_count", [150, 1000])
def test_compute_metrics_does_not_cap_prediction_count(box_count):
    ground_truth = create_random_boxes(np.random.default_rng(0), box_count, 3000)
    metrics = compute_metrics([ImageMatches(ground_truth, ground_truth)], 0.0)
    assert metrics.ap50 == 1
    assert metrics.ap50_95 == 1
    assert metrics.f1 == 1
    assert metrics.predicted_count == box_count


def test_compute_metrics_matches_worked_example():
    ground_truth = Detections.from_arrays([[20 * index, 0, 20 * index + 10, 10] for index in range(4)])
    predictions = Detections.from_arrays([*ground_truth.xyxy[:3], [0, 50, 10, 60]], [0.9, 0.8, 0.2, 0.6])
    empty = Detections.from_arrays()
    metrics = compute_metrics([ImageMatches(predictions, ground_truth), ImageMatches(empty, empty)], 0.5)
    assert metrics.precision == 2 / 3
    assert metrics.recall == 0.5
    assert metrics.count_bias == -0.25
    assert metrics.count_error == 0.5
    assert metrics.ap50_confident == pytest.approx(51 / 101)
    assert metrics.ap50 == pytest.approx((51 + 25 * 0.75) / 101)


def test_fit_unbiased_threshold_equalizes_totals():
    rng = np.random.default_rng(0)
    image_matches = [
        ImageMatches(create_random_boxes(rng, 50), create_random_boxes(rng, count)) for count in (0, 10, 30)
    ]
    assert compute_metrics(image_matches, fit_unbiased_threshold(image_matches)).predicted_count == 40


def test_compute_metrics_gives_count_mae_rmse_and_r2():
    rng = np.random.default_rng(0)
    image_matches = [
        ImageMatches(create_random_boxes(rng, predicted_count), create_random_boxes(rng, ground_truth_count))
        for ground_truth_count, predicted_count in [(2, 3), (4, 4), (9, 6)]
    ]
    metrics = compute_metrics(image_matches, 0)
    assert (metrics.count_error, metrics.count_rmse, metrics.count_r2) == pytest.approx(
        (4 / 3, (10 / 3) ** 0.5, 1 - 10 / 26)
    )
    assert compute_metrics(image_matches[:1], 0).count_r2 is None
