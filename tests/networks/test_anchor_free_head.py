import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drupe.networks.anchor_free_head import AnchorFreeHead, assign_anchor_points
from drupe.networks.base import BatchTargets
from drupe.networks.iou_loss import compute_iou

GRID_HEIGHT, GRID_WIDTH = 8, 10  # an image of 80×64 px
CELL_COUNT = GRID_HEIGHT * GRID_WIDTH


def create_predictions():
    """Return the output of an untrained head for two images: a square around each anchor point, and equal logits."""
    with torch.no_grad():
        return AnchorFreeHead(4, 1)(torch.zeros(2, 4, GRID_HEIGHT, GRID_WIDTH))


def assign_boxes(boxes, predictions, image_indices=None):
    image_index = torch.tensor(image_indices or [0] * len(boxes))
    targets = BatchTargets(image_index, torch.zeros_like(image_index), torch.tensor(boxes, dtype=torch.float32))
    return assign_anchor_points(*predictions, targets, GRID_HEIGHT, GRID_WIDTH)


@given(x=st.integers(0, 74), y=st.integers(0, 58), width=st.integers(2, 50), height=st.integers(2, 50))
def test_assignment_gives_each_box_points_inside_it(x, y, width, height):
    box, (xyxy, logits) = [x, y, min(x + width, 80), min(y + height, 64)], create_predictions()
    assignment = assign_boxes([box], (xyxy, logits))
    assert 1 <= len(assignment.point_index) == len(assignment.point_index.unique()) <= 9
    assert ((assignment.target_confidence >= 0) & (assignment.target_confidence <= 1)).all()
    point_xy = xyxy[0, :, assignment.point_index].view(2, 2, -1).mean(0).T
    top_left, bottom_right = torch.tensor(box).view(2, 2)
    max_offset = (bottom_right - top_left).clamp(min=8) / 2  # a box thinner than a cell is widened to one
    assert ((point_xy - (top_left + bottom_right) / 2).abs() <= max_offset).all()


@pytest.mark.parametrize(("size", "uses_center_points"), [(6, False), (30, True)])
def test_assignment_selects_level_by_box_size(size, uses_center_points):
    assignment = assign_boxes([[20, 20, 20 + size, 20 + size]], create_predictions())
    assert (assignment.point_index < CELL_COUNT).unique().tolist() == [uses_center_points]


def test_assignment_gives_best_prediction_highest_target():
    box, (xyxy, logits) = [21.0, 19, 49, 51], create_predictions()
    assignment = assign_boxes([box], (xyxy, logits))
    iou = compute_iou(xyxy[0, :, assignment.point_index].T, torch.tensor(box))
    assert assignment.target_confidence[iou.argmax()] == assignment.target_confidence.max()
    assert assignment.target_confidence.max().item() == pytest.approx(iou.max().sqrt().item())


def test_assignment_prefers_confident_point_at_equal_iou():
    xyxy, logits = create_predictions()
    confident_point = 3 * GRID_WIDTH + 4  # one of the four points around the box center
    logits[0, 0, confident_point] = 2
    assignment = assign_boxes([[16, 16, 48, 48]], (xyxy, logits))
    assert assignment.point_index[assignment.target_confidence.argmax()] == confident_point


def test_assignment_resolves_shared_point_by_iou():
    boxes, (xyxy, logits) = [[12.0, 12, 44, 44], [19, 13, 51, 45]], create_predictions()
    assignment = assign_boxes(boxes, (xyxy, logits))
    assert len(assignment.point_index.unique()) == len(assignment.point_index) < 18
    gt_index_by_point = dict(zip(assignment.point_index.tolist(), assignment.gt_index.tolist(), strict=True))
    assert gt_index_by_point[3 * GRID_WIDTH + 3] == 0
    assert gt_index_by_point[3 * GRID_WIDTH + 4] == 1


def test_assignment_keeps_images_independent():
    assignment = assign_boxes([[12, 12, 44, 44], [19, 13, 51, 45]], create_predictions(), image_indices=[0, 1])
    assert assignment.gt_index.bincount().tolist() == [9, 9]
