"""YOLOv4-tiny: three CSP blocks and two prediction levels. https://arxiv.org/abs/2011.08036"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.networks.anchor_head import AnchorNetwork
from drupe.networks.blocks import scale_channels, upsample_2x
from drupe.networks.darknet import ConvNormLeaky

_BASE_CHANNELS = 64


@dataclass(frozen=True)
class Yolov4TinyConfig:
    """The YOLOv4-tiny architecture, which has no options."""

    def create_network(self, num_classes: int, width_multiplier: float) -> AnchorNetwork:
        return Yolov4Tiny(num_classes, scale_channels(_BASE_CHANNELS, width_multiplier))


class _TinyCspBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch_channels = channels // 2
        self.input_conv = ConvNormLeaky(channels, channels, 3)
        self.fuse = ConvNormLeaky(channels, channels)
        self.branch_conv1 = ConvNormLeaky(self.branch_channels, self.branch_channels, 3)
        self.branch_conv2 = ConvNormLeaky(self.branch_channels, self.branch_channels, 3)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output, at half the resolution and with twice the channels, and the branch's features."""
        features = self.input_conv(features)
        branch = self.branch_conv1(features[:, self.branch_channels :])
        branch = self.fuse(torch.cat([self.branch_conv2(branch), branch], 1))
        return functional.max_pool2d(torch.cat([features, branch], 1), 2), branch


class _TinyBackbone(nn.Module):
    def __init__(self, base_channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            ConvNormLeaky(3, base_channels // 2, 3, 2), ConvNormLeaky(base_channels // 2, base_channels, 3, 2)
        )
        self.blocks = nn.ModuleList(_TinyCspBlock(base_channels << index) for index in range(3))
        self.output_conv = ConvNormLeaky(8 * base_channels, 8 * base_channels, 3)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature maps at strides 16 and 32."""
        features = self.stem(images / 255)
        for block in self.blocks:
            features, branch_features = block(features)
        return branch_features, self.output_conv(features)


class Yolov4Tiny(AnchorNetwork):
    """Predicts at strides 16 and 32."""

    def __init__(self, num_classes: int, base_channels: int) -> None:
        super().__init__(num_classes)
        self.backbone = _TinyBackbone(base_channels)
        self.neck5 = ConvNormLeaky(8 * base_channels, 4 * base_channels)
        self.reduce5 = ConvNormLeaky(4 * base_channels, 2 * base_channels)
        self.head4 = ConvNormLeaky(6 * base_channels, 4 * base_channels, 3)
        self.head5 = ConvNormLeaky(4 * base_channels, 8 * base_channels, 3)
        self.add_predictors({16: 4 * base_channels, 32: 8 * base_channels})

    def extract_features(self, images: Tensor) -> list[Tensor]:
        c4, c5 = self.backbone(images)
        p5 = self.neck5(c5)
        return [self.head4(torch.cat([upsample_2x(self.reduce5(p5)), c4], 1)), self.head5(p5)]
