import numpy as np
import pytest
from ensemble_boxes import weighted_boxes_fusion
from support import create_random_boxes, jitter_boxes

from drupe import Detections
from drupe.boxes.nms import apply_nms
from drupe.boxes.wbf import apply_wbf

IOU_THRESHOLD = 0.55


def assert_matches_ensemble_boxes(sources, confidence_type):
    normalized_xyxy, expected_confidence, _ = weighted_boxes_fusion(
        [(source.xyxy + 100) / 1000 for source in sources],
        [source.confidence for source in sources],
        [source.class_id for source in sources],
        iou_thr=IOU_THRESHOLD,
        conf_type=confidence_type,
    )
    fused = apply_wbf(sources, IOU_THRESHOLD).sort_by_confidence()
    np.testing.assert_allclose(fused.xyxy, normalized_xyxy * 1000 - 100, atol=1e-2)
    np.testing.assert_allclose(fused.confidence, expected_confidence, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_wbf_of_one_dense_source_matches_ensemble_boxes(seed):
    rng = np.random.default_rng(seed)
    ground_truth = create_random_boxes(rng, 40, 150, (15, 40))
    assert_matches_ensemble_boxes([Detections.concatenate([jitter_boxes(rng, ground_truth) for _ in range(5)])], "max")


@pytest.mark.parametrize("seed", range(8))
def test_wbf_of_several_sources_matches_ensemble_boxes(seed):
    rng = np.random.default_rng(seed)
    ground_truth = apply_nms(create_random_boxes(rng, 60, 300, (15, 40)), 0.05)
    sources = [jitter_boxes(rng, ground_truth)[rng.random(len(ground_truth)) < 0.8] for _ in range(3)]
    assert_matches_ensemble_boxes(sources, "avg")


@pytest.mark.parametrize("source_count", [1, 5])
def test_wbf_confidence_ignores_low_confidence_duplicates(source_count):
    detections = Detections.from_arrays([[index / 4, 0, 30, 30] for index in range(10)], [0.9] + [0.05] * 9)
    assert apply_wbf([detections] * source_count, IOU_THRESHOLD).confidence.tolist() == pytest.approx([0.9])


def test_wbf_keeps_small_box_inside_large_box():
    assert len(apply_wbf([Detections.from_arrays([[0, 0, 100, 100], [10, 10, 50, 50]], [0.9, 0.8])], 0.5)) == 2


def test_wbf_accepts_empty_source():
    assert len(apply_wbf([Detections.from_arrays()], IOU_THRESHOLD)) == 0
