"""The network that predicts a heat map of the main stalks of fruit bunches."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.networks.base import BatchTargets, Network
from drupe.networks.blocks import ConvNormAct, normalize_pixels, upsample_2x
from drupe.networks.drupe_net import IMAGENET_BACKBONE, InvertedBottleneck, convert_to_timm_key

_CELL_SIZE_PX = 4
_NECK_CHANNELS = 48
_INITIAL_LOGIT = -4.0
_TARGET_STD_RATIO_XY = (0.3, 0.35)  # of the box's width and height
_MIN_TARGET_STD_PX = 2.5
_TIMM_STEM_NAMES = {
    "0.conv": "conv_stem",
    "0.norm": "bn1",
    "1.conv": "blocks.0.0.conv",
    "1.norm": "blocks.0.0.bn1",
    "2.conv": "blocks.0.1.conv",
    "2.norm": "blocks.0.1.bn1",
}


class StalkNet(Network):
    """MobileNetV4-Conv-Small up to stride 16, a context stage, and one logit for each cell of 4×4 pixels.

    Unlike `DrupeNet`, it keeps MobileNet's overlapping stem, because a stalk is narrower than a 4×4 patch.
    """

    class_dependent_prefix = "predictor."

    def __init__(self) -> None:
        super().__init__(num_classes=1)
        self.stem = nn.Sequential(ConvNormAct(3, 32, 3, 2), ConvNormAct(32, 32, 3, 2), ConvNormAct(32, 32))
        self.stage8 = nn.Sequential(ConvNormAct(32, 96, 3, 2), ConvNormAct(96, 64))
        self.stage16 = nn.Sequential(
            InvertedBottleneck(64, 192, 96, 5, stride=2), *(InvertedBottleneck(96, 192, 96, 3) for _ in range(4))
        )
        self.lateral8, self.lateral16 = ConvNormAct(64, _NECK_CHANNELS), ConvNormAct(96, _NECK_CHANNELS)
        self.context = nn.Sequential(
            ConvNormAct(_NECK_CHANNELS, _NECK_CHANNELS, 3, 2),
            *(ConvNormAct(_NECK_CHANNELS, _NECK_CHANNELS, 3) for _ in range(2)),
        )
        self.neck16 = ConvNormAct(_NECK_CHANNELS, _NECK_CHANNELS, 3)
        self.neck8 = nn.Sequential(ConvNormAct(_NECK_CHANNELS, 32, 3), ConvNormAct(32, 32, 3))
        self.predictor = nn.Conv2d(32, 4, 1)  # the four quadrants of a stride-8 cell
        nn.init.normal_(self.predictor.weight, std=0.01)
        nn.init.constant_(self.predictor.get_parameter("bias"), _INITIAL_LOGIT)

    def compute_logits(self, images: Tensor) -> Tensor:
        """Return the heat map's logits, shaped (batch, 1, height / 4, width / 4)."""
        stride8 = self.stage8(self.stem(normalize_pixels(images)))
        stride16 = self.lateral16(self.stage16(stride8))
        stride16 = self.neck16(stride16 + upsample_2x(self.context(stride16)))
        return functional.pixel_shuffle(self.predictor(self.neck8(self.lateral8(stride8) + upsample_2x(stride16))), 2)

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the box and the confidence of each heat map cell, in row-major order."""
        logits = self.compute_logits(images)
        center_x, center_y = _get_cell_centers(logits)
        x, y = (center_x + 0 * center_y).flatten(), (center_y + 0 * center_x).flatten()
        half_size = _CELL_SIZE_PX / 2
        xyxy = torch.stack([x - half_size, y - half_size, x + half_size, y + half_size])
        return xyxy.expand(len(images), -1, -1), logits.flatten(2).sigmoid()

    def compute_losses(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        """Return the cross-entropy and the Dice loss against a Gaussian in each stalk's box."""
        logits = self.compute_logits(images)[:, 0]
        center_x, center_y = _get_cell_centers(logits)
        top_left, bottom_right = targets.xyxy[:, :2], targets.xyxy[:, 2:]
        x, y = ((top_left + bottom_right) / 2).T[..., None, None]
        std_xy = ((bottom_right - top_left) * logits.new_tensor(_TARGET_STD_RATIO_XY)).clamp(min=_MIN_TARGET_STD_PX)
        std_x, std_y = std_xy.T[..., None, None]
        gaussians = torch.exp(-(((center_x - x) / std_x) ** 2 + ((center_y - y) / std_y) ** 2) / 2)
        image_index = targets.image_index[:, None, None].expand_as(gaussians)
        target = torch.zeros_like(logits).scatter_reduce(0, image_index, gaussians, "amax")
        confidence = logits.sigmoid()
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="sum")
        dice = 2 * (confidence * target).sum() / (confidence.square().sum() + target.square().sum() + 1)
        return {"cross_entropy": cross_entropy / target.sum().clamp(min=len(images)) / 4, "dice": 1 - dice}

    def load_pretrained_backbone(self) -> None:
        """Initialize the stem and both stages with timm's ImageNet weights."""
        import timm

        tensors = timm.create_model(IMAGENET_BACKBONE, pretrained=True).state_dict()
        stages = nn.ModuleDict({"stage8": self.stage8, "stage16": self.stage16})
        stages.load_state_dict({key: tensors[convert_to_timm_key(key)] for key in stages.state_dict()})
        for name, timm_name in _TIMM_STEM_NAMES.items():
            layer = self.stem.get_submodule(name)
            layer.load_state_dict({key: tensors[f"{timm_name}.{key}"] for key in layer.state_dict()})


def _get_cell_centers(heat_map: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x of each column, shaped (1, width), and the y of each row, shaped (height, 1), in pixels."""
    x, y = ((torch.arange(heat_map.shape[axis], device=heat_map.device) + 0.5) * _CELL_SIZE_PX for axis in (-1, -2))
    return x[None], y[:, None]
