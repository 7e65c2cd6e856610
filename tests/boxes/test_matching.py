import numpy as np
from box_strategies import detection_sets
from hypothesis import given

from drupe.boxes.iou import compute_iou
from drupe.boxes.matching import match_boxes_by_iou, match_pairs_greedily


def test_match_pairs_greedily_accepts_pairs_in_priority_order():
    matches = match_pairs_greedily(np.array([1, 0, 1, 0]), np.array([5, 5, 6, 7]))
    assert list(matches.items()) == [(1, 5), (0, 7)]


@given(detection_sets(), detection_sets())
def test_match_boxes_by_iou_leaves_no_better_pair_unmatched(detections_a, detections_b):
    matches = match_boxes_by_iou(detections_a.xyxy, detections_b.xyxy, 0.1)
    assert len(set(matches.values())) == len(matches)
    iou = compute_iou(detections_a.xyxy[:, None], detections_b.xyxy)
    matched_iou_a, matched_iou_b = np.full(len(detections_a), 0.1, "f"), np.full(len(detections_b), 0.1, "f")
    for index_a, index_b in matches.items():
        assert iou[index_a, index_b] > 0.1
        matched_iou_a[index_a] = matched_iou_b[index_b] = iou[index_a, index_b]
    assert (iou <= np.maximum(matched_iou_a[:, None], matched_iou_b)).all()
