"""The anchor-based head, label assignment and loss of YOLOv5, which every YOLO network here shares."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.boxes.detections import FloatArray
from drupe.networks.base import BatchTargets, Network
from drupe.networks.blocks import Bottleneck
from drupe.networks.iou_loss import compute_iou_loss

_ANCHORS_PER_LEVEL = 3
_INITIAL_ANCHOR_SIZES = (2.0, 3.0, 4.0)  # in units of the level's stride
_MAX_ANCHOR_RATIO = 4.0  # between the width or height of a box and that of a matching anchor
_PRIOR_AREA_PER_OBJECT_PX = 16_000  # sets the initial objectness
_INITIAL_CLASS_LOGIT = 2.0
_KMEANS_ITERATIONS = 50
_BOX_LOSS_WEIGHT = 2.5


class CellAssignment(NamedTuple):
    """The positive samples of one level, as parallel tensors."""

    gt_index: Tensor
    anchor_index: Tensor
    row: Tensor
    column: Tensor


class AnchorNetwork(Network):
    """A YOLO network. Subclasses build the backbone and neck, and then call `add_predictors`."""

    class_dependent_prefix = "predictors."
    anchors: Tensor  # (levels, anchors, 2): widths and heights in pixels

    def add_predictors(self, channels_by_stride: dict[int, int]) -> None:
        """Add the output convolution and default anchors of each level, in order of increasing stride."""
        self.strides = list(channels_by_stride)
        self.predictors = nn.ModuleDict()
        for stride, channels in channels_by_stride.items():
            predictor = nn.Conv2d(channels, _ANCHORS_PER_LEVEL * (5 + self.num_classes), 1)
            bias = predictor.get_parameter("bias").data.view(_ANCHORS_PER_LEVEL, -1).zero_()
            bias[:, 4], bias[:, 5:] = math.log(stride**2 / _PRIOR_AREA_PER_OBJECT_PX), _INITIAL_CLASS_LOGIT
            self.predictors[str(stride)] = predictor
        anchor_sizes = torch.tensor(self.strides)[:, None] * torch.tensor(_INITIAL_ANCHOR_SIZES)
        self.register_buffer("anchors", torch.stack([anchor_sizes, anchor_sizes], -1))

    @abstractmethod
    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return one feature map for each of `strides`."""

    def seed_layers(self, seed: int) -> None:
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d):
                rng = torch.Generator().manual_seed(zlib.crc32(name.encode(), seed))
                nn.init.kaiming_uniform_(layer.weight, math.sqrt(5), generator=rng)
            elif isinstance(layer, Bottleneck) and layer.has_shortcut:
                nn.init.zeros_(layer.get_parameter("1.norm.weight"))  # starts as the identity (Goyal et al. 2017)

    def fit_anchors(self, get_box_sizes: Callable[[], FloatArray]) -> None:
        """Run k-means on log widths and heights. The smallest anchors go to the level with the smallest stride."""
        anchor_count, sizes_wh = len(self.strides) * _ANCHORS_PER_LEVEL, get_box_sizes()
        if len(sizes_wh) < anchor_count:
            return
        log_sizes = np.log(sizes_wh[np.argsort(sizes_wh.prod(1))]).astype(np.float32)
        initial_labels = (np.arange(len(log_sizes)) * anchor_count // len(log_sizes)).astype(np.int32)[:, None]
        criteria = (cv2.TERM_CRITERIA_MAX_ITER, _KMEANS_ITERATIONS, 0)
        _, _, centroids = cv2.kmeans(
            log_sizes, anchor_count, initial_labels, criteria, 1, cv2.KMEANS_USE_INITIAL_LABELS
        )
        anchor_sizes = np.exp(centroids[np.argsort(centroids.sum(1))])
        self.anchors.copy_(torch.from_numpy(anchor_sizes).view_as(self.anchors))

    def predict_levels(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the decoded predictions of each level.

        Returns:
            For each level, corners in pixels (batch, 4, anchors, height, width), and objectness and class logits
            (batch, 1 + num_classes, anchors, height, width).
        """
        predictions = []
        for level, (features, stride) in enumerate(zip(self.extract_features(images), self.strides, strict=True)):
            batch_size, _, height, width = features.shape
            output = self.predictors[str(stride)](features).float()
            output = output.reshape(batch_size, _ANCHORS_PER_LEVEL, 5 + self.num_classes, height, width).transpose(1, 2)
            y, x = torch.meshgrid(
                torch.arange(height, device=output.device), torch.arange(width, device=output.device), indexing="ij"
            )
            box_code = 2 * output[:, :4].sigmoid()
            center_xy = (box_code[:, :2] + (torch.stack([x, y])[:, None].float() - 0.5)) * stride
            half_wh = box_code[:, 2:] * box_code[:, 2:] * (self.anchors[level].T[..., None, None] / 2)
            predictions.append((torch.cat([center_xy - half_wh, center_xy + half_wh], 1), output[:, 4:]))
        return predictions

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        predictions = self.predict_levels(images)
        xyxy = torch.cat([level_xyxy.flatten(2) for level_xyxy, _ in predictions], 2)
        probabilities = torch.cat([level_logits.flatten(2) for _, level_logits in predictions], 2).sigmoid()
        return xyxy, probabilities[:, :1] * probabilities[:, 1:]

    def compute_losses(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        anchor_match_mask = match_anchors(targets.xyxy, self.anchors, self.strides)
        box_loss = objectness_loss = class_loss = images.new_zeros((), dtype=torch.float32)
        positive_count = 0
        for level, (xyxy, logits) in enumerate(self.predict_levels(images)):
            height, width = xyxy.shape[-2:]
            gt_index, anchor_index, row, column = assign_cells(
                targets.xyxy, anchor_match_mask[:, level], self.strides[level], height, width
            )
            image_index = targets.image_index[gt_index]
            iou_loss = compute_iou_loss(
                xyxy[image_index, :, anchor_index, row, column], targets.xyxy[gt_index], self.iou_loss_type
            )
            target_objectness = torch.zeros_like(logits[:, 0], memory_format=torch.contiguous_format)
            flat_index = ((image_index * _ANCHORS_PER_LEVEL + anchor_index) * height + row) * width + column
            target_objectness.view(-1).scatter_reduce_(0, flat_index, (1 - iou_loss.detach()).clamp(min=0), "amax")
            target_class = functional.one_hot(targets.class_id[gt_index], self.num_classes).float()
            class_logits = logits[image_index, 1:, anchor_index, row, column]
            box_loss = box_loss + iou_loss.sum()
            objectness_loss = objectness_loss + _sum_binary_cross_entropy(logits[:, 0], target_objectness)
            class_loss = class_loss + _sum_binary_cross_entropy(class_logits, target_class)
            positive_count += len(gt_index)
        normalizer = max(positive_count, len(images))
        return {
            "box": _BOX_LOSS_WEIGHT * box_loss / normalizer,
            "confidence": objectness_loss / normalizer,
            "class": class_loss / normalizer,
        }


def match_anchors(gt_boxes: Tensor, anchors: Tensor, strides: Sequence[int]) -> Tensor:
    """Match each box to the anchors within `_MAX_ANCHOR_RATIO` of its size, and always to the closest anchor.

    Except on the first level, a box that is narrower than the stride matches no anchor. YOLOv5's COCO anchors imply
    about the same limit, but anchors that are fitted to small fruit do not. Without it, so many cells of a coarse level
    are positive that the level learns a high objectness for any input, including a blank sky.

    Args:
        gt_boxes: (num_boxes, 4) corners.
        anchors: (levels, anchors, 2) widths and heights.
        strides: The stride of each level, in increasing order.

    Returns:
        A (num_boxes, levels, anchors) mask.
    """
    size_wh = gt_boxes[:, 2:] - gt_boxes[:, :2]
    is_below_stride = size_wh.amin(1, keepdim=True) < size_wh.new_tensor([0, *strides[1:]])
    log_ratio = (size_wh[:, None, None] / anchors).log().abs().amax(-1)
    log_ratio = log_ratio.masked_fill(is_below_stride[..., None], math.inf)
    return (log_ratio < math.log(_MAX_ANCHOR_RATIO)) | (log_ratio == log_ratio.amin((1, 2), keepdim=True))


def assign_cells(
    gt_boxes: Tensor, anchor_match_mask: Tensor, stride: int, grid_height: int, grid_width: int
) -> CellAssignment:
    """Assign each (box, anchor) match of one level to the cell of the box center and its two nearest neighbors.

    Args:
        gt_boxes: (num_boxes, 4) corners.
        anchor_match_mask: (num_boxes, anchors), one level of the result of `match_anchors`.
        stride: The level's stride, in pixels.
        grid_height: Height of the level, in cells.
        grid_width: Width of the level, in cells.
    """
    gt_index, anchor_index = anchor_match_mask.nonzero(as_tuple=True)
    center_xy = (gt_boxes[gt_index, :2] + gt_boxes[gt_index, 2:]) / (2 * stride)
    neighbor_direction = torch.where(center_xy % 1 < 0.5, -1, 1)
    offsets = neighbor_direction.new_tensor([[0, 0], [1, 0], [0, 1]])[:, None]
    column, row = (center_xy.long() + offsets * neighbor_direction).flatten(0, 1).unbind(1)
    is_in_grid = (column >= 0) & (row >= 0) & (column < grid_width) & (row < grid_height)
    return CellAssignment(
        gt_index.repeat(3)[is_in_grid], anchor_index.repeat(3)[is_in_grid], row[is_in_grid], column[is_in_grid]
    )


def _sum_binary_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, target, reduction="sum")
