import numpy as np
import pytest
import torch
from box_strategies import detection_sets
from hypothesis import given
from hypothesis import strategies as st
from support import create_random_boxes
from torchvision import ops

from drupe import Detections
from drupe.boxes.iou import compute_iou
from drupe.boxes.nms import apply_nms, assign_nms_clusters

IOU_THRESHOLDS = st.sampled_from([0, 0.25, 0.5])


@pytest.mark.parametrize("seed", range(20))
def test_nms_matches_torchvision(seed):
    rng = np.random.default_rng(seed)
    detections = create_random_boxes(rng, rng.integers(0, 600), 120, (15, 50))
    kept = ops.nms(torch.tensor(detections.xyxy), torch.tensor(detections.confidence), 0.45).numpy()
    np.testing.assert_allclose(apply_nms(detections, 0.45).xyxy, detections.xyxy[kept], atol=1e-4)


@given(detection_sets(), IOU_THRESHOLDS)
def test_nms_is_idempotent_and_independent_of_input_order(detections, iou_threshold):
    kept = apply_nms(detections, iou_threshold)
    np.testing.assert_array_equal(apply_nms(kept, iou_threshold).xyxy, kept.xyxy)
    np.testing.assert_array_equal(apply_nms(detections[::-1], iou_threshold).xyxy, kept.xyxy)


@given(detection_sets(), IOU_THRESHOLDS)
def test_nms_cluster_is_the_best_overlapping_kept_box(detections, iou_threshold):
    cluster_index = assign_nms_clusters(detections.xyxy, iou_threshold)
    is_kept = cluster_index == np.arange(len(detections))
    overlaps = compute_iou(detections.xyxy[:, None], detections.xyxy) > iou_threshold
    assert cluster_index.tolist() == [np.flatnonzero(row & is_kept)[0] for row in overlaps]


def test_nms_has_no_box_limit():
    top_left = np.mgrid[:200, :200].reshape(2, -1).T * 10.0
    grid = Detections.from_arrays(np.hstack([top_left, top_left + 9]))
    assert len(apply_nms(Detections.concatenate([grid, grid.scale_and_translate(offset_xy=1)]), 0.5)) == 40_000


def test_box_voting_ignores_low_confidence_boxes():
    detections = Detections.from_arrays([[0, 0, 10, 10], [2, 0, 12, 10], [0, 2, 10, 12]], [0.8, 0.8, 0.05])
    np.testing.assert_allclose(apply_nms(detections, 0.5, min_vote_confidence=0.1).xyxy, [[1, 0, 11, 10]], atol=1e-5)


def test_nms_keeps_small_box_inside_large_box():
    assert len(apply_nms(Detections.from_arrays([[0, 0, 100, 100], [10, 10, 50, 50]], [0.9, 0.8]), 0.5)) == 2
