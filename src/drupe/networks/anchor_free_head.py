"""An anchor-free head that predicts a stride-8 and a stride-4 level from one stride-8 feature map.

Each cell has five anchor points, and each point predicts one box. The point at the cell center is assigned ordinary
objects. The points at the centers of the four quadrants form a stride-4 grid, and are assigned tiny objects.
Predictions are flattened in the order (point, row, column).
"""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.boxes.iou import IouLossType
from drupe.networks.base import BatchTargets, Network
from drupe.networks.iou_loss import compute_iou, compute_iou_loss

_CELL_SIZE_PX = 8
_POINT_X_PX = (4.0, 2.0, 6.0, 2.0, 6.0)  # within the cell
_POINT_Y_PX = (4.0, 2.0, 2.0, 6.0, 6.0)
_REGRESSION_SCALE_PX = (16.0, 5.0, 5.0, 5.0, 5.0)  # distance from the point to a box edge at a raw output of 0
_POINTS_PER_CELL = len(_POINT_X_PX)
_MIRRORED_POINT_ORDER = [0, 2, 1, 4, 3]
_MAX_LOG_DISTANCE = 4  # prevents overflow in exp
_INITIAL_CLASS_LOGIT = -5.0  # a prior probability of 0.7 %

_CENTER_POINT_MIN_BOX_SIZE_PX = 10  # sqrt(area)
_QUADRANT_POINT_MAX_BOX_SIZE_PX = 16
_POSITIVES_PER_BOX = 9  # the k of top-k assignment
_ALIGNMENT_IOU_EXPONENT = 4
_BOX_LOSS_WEIGHT = 2.5
_DISTILLATION_WEIGHT = 0.65  # the ground truth has the remaining weight
_MIN_TEACHER_BOX_CONFIDENCE = 0.05  # teacher boxes below it are not regressed


class PointAssignment(NamedTuple):
    """The positive anchor points of a batch, as parallel tensors."""

    gt_index: Tensor
    point_index: Tensor
    target_confidence: Tensor


class AnchorFreeHead(nn.Module):
    """Predicts, for each anchor point, class logits and the log distances to the four box edges."""

    # Constants in pixels for the x1, y1, x2, y2 of each point, shaped (1, 4 * points, 1, 1).
    regression_scale: Tensor  # negative for x1 and y1
    point_offset: Tensor  # within the cell
    column_step: Tensor  # zero for y1 and y2
    row_step: Tensor  # zero for x1 and x2

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.box_predictor = nn.Conv2d(in_channels, 4 * _POINTS_PER_CELL, 1)
        self.class_predictor = nn.Conv2d(in_channels, num_classes * _POINTS_PER_CELL, 1)
        for layer, bias in ((self.box_predictor, 0.0), (self.class_predictor, _INITIAL_CLASS_LOGIT)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.get_parameter("bias"), bias)
        regression_scale = torch.tensor([-1.0, -1.0, 1.0, 1.0])[:, None] * torch.tensor(_REGRESSION_SCALE_PX)
        point_offset = torch.tensor([_POINT_X_PX, _POINT_Y_PX, _POINT_X_PX, _POINT_Y_PX])
        is_x = torch.tensor([1.0, 0.0, 1.0, 0.0]).repeat(_POINTS_PER_CELL, 1).T
        for name, constant in (
            ("regression_scale", regression_scale),
            ("point_offset", point_offset),
            ("column_step", _CELL_SIZE_PX * is_x),
            ("row_step", _CELL_SIZE_PX * (1 - is_x)),
        ):
            self.register_buffer(name, constant.reshape(1, -1, 1, 1), persistent=False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return corners in pixels (batch, 4, n) and class logits (batch, num_classes, n)."""
        batch_size, _, height, width = features.shape
        cell_x = torch.arange(width, device=features.device).float().view(1, 1, 1, -1) * self.column_step
        cell_y = torch.arange(height, device=features.device).float().view(1, 1, -1, 1) * self.row_step
        edge_offset = self.box_predictor(features).float().clamp(max=_MAX_LOG_DISTANCE).exp() * self.regression_scale
        xyxy = edge_offset + (self.point_offset + cell_x) + cell_y
        logits = self.class_predictor(features).float()
        return xyxy.reshape(batch_size, 4, -1), logits.reshape(batch_size, self.num_classes, -1)

    def detect(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, with confidences instead of logits."""
        xyxy, logits = self(features)
        return xyxy, logits.sigmoid()

    def compute_losses(self, features: Tensor, targets: BatchTargets, iou_loss_type: IouLossType) -> dict[str, Tensor]:
        """Return the box and confidence losses, blended with distillation if `targets` has teacher predictions."""
        xyxy, logits = self(features)
        gt_index, point_index, quality = assign_anchor_points(xyxy, logits, targets, *features.shape[2:])
        image_index = targets.image_index[gt_index]
        target_confidence = torch.zeros_like(logits)
        target_confidence[image_index, targets.class_id[gt_index], point_index] = quality
        normalizer = quality.sum().clamp(min=len(features))
        iou_loss = compute_iou_loss(xyxy[image_index, :, point_index], targets.xyxy[gt_index], iou_loss_type)
        box_loss = (quality * iou_loss).sum()
        if targets.teacher_predictions:
            teacher_xyxy, teacher_confidence = targets.teacher_predictions
            teacher_weight = functional.threshold(teacher_confidence.amax(1), _MIN_TEACHER_BOX_CONFIDENCE, 0)
            teacher_box_loss = (teacher_weight * compute_iou_loss(xyxy.mT, teacher_xyxy.mT, iou_loss_type)).sum()
            box_loss = box_loss.lerp(teacher_box_loss, _DISTILLATION_WEIGHT)
            target_confidence = target_confidence.lerp(teacher_confidence, _DISTILLATION_WEIGHT)
        confidence_loss = functional.binary_cross_entropy_with_logits(logits, target_confidence, reduction="sum")
        return {"box": _BOX_LOSS_WEIGHT * box_loss / normalizer, "confidence": confidence_loss / normalizer}


class AnchorFreeNetwork(Network):
    """A network with an `AnchorFreeHead`. All have the same anchor points, so any can be distilled into another."""

    stride = 16
    class_dependent_prefix = "head.class_predictor."
    head: AnchorFreeHead

    @abstractmethod
    def extract_features(self, images: Tensor) -> Tensor:
        """Return the head's input, a feature map at stride 8."""

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.detect(self.extract_features(images))

    def compute_losses(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        return self.head.compute_losses(self.extract_features(images), targets, self.iou_loss_type)


def mirror_predictions(xyxy: Tensor, confidence: Tensor, image_width: int) -> tuple[Tensor, Tensor]:
    """Transform the output of `AnchorFreeHead.detect` into predictions for the horizontally flipped images."""
    grid_shape = (_POINTS_PER_CELL, -1, image_width // _CELL_SIZE_PX)
    xyxy, confidence = (
        tensor.unflatten(2, grid_shape)[:, :, _MIRRORED_POINT_ORDER].flip(4).flatten(2) for tensor in (xyxy, confidence)
    )
    x1, y1, x2, y2 = xyxy.unbind(1)
    return torch.stack([image_width - x2, y1, image_width - x1, y2], 1), confidence


@torch.no_grad()
def assign_anchor_points(
    xyxy: Tensor, logits: Tensor, targets: BatchTargets, grid_height: int, grid_width: int
) -> PointAssignment:
    """Task-aligned label assignment (TOOD, Feng et al. 2021).

    Each ground truth box takes the candidate points with the highest sqrt(confidence) * IoU^4.

    Args:
        xyxy: Predicted corners, (batch, 4, n).
        logits: Predicted class logits, (batch, num_classes, n).
        targets: The ground truth.
        grid_height: Height of the feature map, in cells.
        grid_width: Width of the feature map, in cells.
    """
    point_index, is_candidate = _select_candidate_points(targets.xyxy, grid_height, grid_width)
    image_index = targets.image_index[:, None]
    iou = compute_iou(xyxy[image_index, :, point_index], targets.xyxy[:, None]) * is_candidate
    confidence = logits[image_index, targets.class_id[:, None], point_index].sigmoid()
    alignment, top_index = (confidence.sqrt() * iou**_ALIGNMENT_IOU_EXPONENT).topk(_POSITIVES_PER_BOX, dim=1)
    point_index, iou = point_index.gather(1, top_index), iou.gather(1, top_index)

    # A point that several boxes select is assigned to the box with the highest IoU.
    flat_index = image_index * logits.shape[2] + point_index
    max_iou = iou.new_zeros(len(logits) * logits.shape[2])
    max_iou.scatter_reduce_(0, flat_index.flatten(), iou.flatten(), "amax")
    is_positive = (iou > 0) & (iou == max_iou[flat_index])
    alignment, iou = alignment * is_positive, iou * is_positive
    target_confidence = alignment / (alignment.amax(1, keepdim=True) + 1e-12) * iou.amax(1, keepdim=True).sqrt()
    return PointAssignment(is_positive.nonzero()[:, 0], point_index[is_positive], target_confidence[is_positive])


def _select_candidate_points(gt_boxes: Tensor, grid_height: int, grid_width: int) -> tuple[Tensor, Tensor]:
    """Return the indices of the points in a window around each box center, and a mask of the eligible ones.

    A point is eligible if it is inside the box and the image, and if its level suits the box size.
    """
    center_xy = (gt_boxes[:, None, :2] + gt_boxes[:, None, 2:]) / 2
    size_wh = gt_boxes[:, None, 2:] - gt_boxes[:, None, :2]
    sqrt_area = size_wh.prod(-1).sqrt()
    point_indices, masks = [], []
    for subdivisions, window_radius, is_size_in_range in (
        (1, 3, sqrt_area >= _CENTER_POINT_MIN_BOX_SIZE_PX),
        (2, 2, sqrt_area <= _QUADRANT_POINT_MAX_BOX_SIZE_PX),
    ):
        stride = _CELL_SIZE_PX // subdivisions
        offsets = torch.arange(-window_radius, window_radius + 1, device=gt_boxes.device)
        grid_xy = (center_xy / stride).long() + torch.cartesian_prod(offsets, offsets)
        is_in_box = (((grid_xy + 0.5) * stride - center_xy).abs() <= size_wh.clamp(min=stride) / 2).all(-1)
        x, y = grid_xy.unbind(-1)
        is_in_image = (x >= 0) & (y >= 0) & (x < grid_width * subdivisions) & (y < grid_height * subdivisions)
        is_eligible = is_in_box & is_size_in_range & is_in_image
        index_in_cell = 0 if subdivisions == 1 else 1 + y % 2 * 2 + x % 2
        point_index = (index_in_cell * grid_height + y // subdivisions) * grid_width + x // subdivisions
        point_indices.append(point_index * is_eligible)
        masks.append(is_eligible)
    return torch.cat(point_indices, 1), torch.cat(masks, 1)
