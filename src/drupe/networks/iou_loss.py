"""Differentiable IoU, and the box regression losses that are based on it."""

import torch
from torch import Tensor
from torchvision.ops import complete_box_iou_loss, generalized_box_iou_loss

from drupe.boxes.iou import IouLossType

_EPSILON = 1e-7
_MIN_BOX_SIZE_PX = 1e-3  # torchvision's CIoU divides by the height, so a collapsed box would give NaN gradients


def compute_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return the elementwise IoU of two (..., 4) tensors of corners that broadcast together."""
    top_left = torch.maximum(boxes[..., :2], other_boxes[..., :2])
    bottom_right = torch.minimum(boxes[..., 2:], other_boxes[..., 2:])
    intersection_wh = (bottom_right - top_left).clamp(min=0)
    intersection = intersection_wh[..., 0] * intersection_wh[..., 1]
    return intersection / (_compute_area(boxes) + _compute_area(other_boxes) - intersection + _EPSILON)


def compute_iou_loss(predicted_boxes: Tensor, target_boxes: Tensor, loss_type: IouLossType) -> Tensor:
    """Return the unreduced IoU, GIoU or CIoU loss of two (..., 4) tensors of corners with equal shapes."""
    if loss_type == "iou":
        return 1 - compute_iou(predicted_boxes, target_boxes)
    if loss_type == "giou":
        return generalized_box_iou_loss(predicted_boxes, target_boxes)
    return complete_box_iou_loss(_enforce_min_size(predicted_boxes), _enforce_min_size(target_boxes))


def _compute_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _enforce_min_size(boxes: Tensor) -> Tensor:
    top_left, bottom_right = boxes.split(2, -1)
    return torch.cat([top_left, torch.maximum(bottom_right, top_left + _MIN_BOX_SIZE_PX)], -1)
