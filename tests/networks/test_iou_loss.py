import numpy as np
import pytest
import torch
from support import create_random_boxes
from torchvision import ops

from drupe.networks.iou_loss import compute_iou, compute_iou_loss


def test_iou_and_its_gradient_match_torchvision():
    rng = np.random.default_rng(0)
    boxes, other_boxes = (torch.tensor(create_random_boxes(rng, 100, 40).xyxy, requires_grad=True) for _ in range(2))
    actual, expected = compute_iou(boxes[:, None], other_boxes), ops.box_iou(boxes, other_boxes)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(iou.diagonal().sum(), boxes) for iou in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("loss_type", "expected"), [("iou", 1), ("giou", 1 + 1 / 3), ("ciou", 1 + 16 / 40)])
def test_iou_loss_of_disjoint_squares(loss_type, expected):
    loss = compute_iou_loss(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[4.0, 0, 6, 2]]), loss_type)
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("loss_type", ["iou", "giou", "ciou"])
def test_iou_loss_gradient_is_finite_for_collapsed_boxes(loss_type):
    boxes = torch.tensor([[500.0, 500, 500, 500], [500, 500, 510, 500]], requires_grad=True)
    compute_iou_loss(boxes, torch.tensor([[490.0, 490, 520, 520]] * 2), loss_type).sum().backward()
    assert boxes.grad.isfinite().all()
