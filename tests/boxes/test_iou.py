from unittest.mock import patch

import numpy as np
import pytest
import torch
from box_strategies import detection_sets
from hypothesis import given
from hypothesis import strategies as st
from support import create_random_boxes
from torchvision import ops

from drupe.boxes.iou import compute_iou, find_overlapping_pairs, find_overlapping_pairs_between


def sort_pairs(indices_a, indices_b):
    return sorted(map(list, zip(indices_a, indices_b, strict=True)))


@given(detection_sets(), detection_sets())
def test_compute_iou_matches_torchvision(detections_a, detections_b):
    expected = ops.box_iou(torch.tensor(detections_a.xyxy), torch.tensor(detections_b.xyxy))
    np.testing.assert_allclose(compute_iou(detections_a.xyxy[:, None], detections_b.xyxy), expected, atol=1e-6)


def test_compute_iou_of_empty_boxes_is_zero():
    assert compute_iou(np.ones(4), np.ones(4)) == 0


@pytest.mark.parametrize("seed", range(20))
def test_find_overlapping_pairs_matches_torchvision(seed):
    rng = np.random.default_rng(seed)
    xyxy = create_random_boxes(rng, rng.integers(0, 300), 300, (2, 200)).xyxy
    min_iou = rng.choice([0, 0.1, 0.5])
    expected = (ops.box_iou(torch.tensor(xyxy), torch.tensor(xyxy)) > min_iou).triu(1).nonzero().tolist()
    assert sort_pairs(*find_overlapping_pairs(xyxy, min_iou)) == expected


@given(detection_sets(), detection_sets(), st.sampled_from([0, 0.25, 0.5, 0.9]))
def test_sweep_matches_full_iou_matrix(detections_a, detections_b, min_iou):
    boxes_a, boxes_b = detections_a.xyxy, np.concatenate([detections_b.xyxy, detections_a.xyxy[:3]])
    with patch("drupe.boxes.iou._MAX_BRUTE_FORCE_BOXES", 0):
        pairs = sort_pairs(*find_overlapping_pairs_between(boxes_a, boxes_b, min_iou))
    assert pairs == np.argwhere(compute_iou(boxes_a[:, None], boxes_b) > min_iou).tolist()
