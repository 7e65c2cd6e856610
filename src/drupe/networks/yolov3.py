"""YOLOv3: a Darknet-53 backbone and a top-down neck. https://arxiv.org/abs/1804.02767"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from drupe.networks.anchor_head import AnchorNetwork
from drupe.networks.blocks import Bottleneck, StagedBackbone, create_leaky_relu, scale_channels, upsample_2x
from drupe.networks.darknet import ConvNormLeaky, create_conv_set


@dataclass(frozen=True)
class Yolov3Config:
    """A YOLOv3 architecture. `stage_depths` are the numbers of residual blocks in the backbone stages."""

    stage_depths: tuple[int, int, int, int, int] = (1, 2, 8, 8, 4)

    def create_network(self, num_classes: int, width_multiplier: float) -> AnchorNetwork:
        return Yolov3(self, num_classes, width_multiplier)


class Yolov3(AnchorNetwork):
    """Predicts at strides 8, 16 and 32. A name's digit is the pyramid level, the base-2 logarithm of the stride."""

    def __init__(self, config: Yolov3Config, num_classes: int, width_multiplier: float) -> None:
        super().__init__(num_classes)
        channels = [scale_channels(32 << level, width_multiplier) for level in range(6)]
        stages: list[nn.Module] = [
            nn.Sequential(
                ConvNormLeaky(in_channels, out_channels, 3, 2),
                *(Bottleneck(out_channels, in_channels, create_leaky_relu) for _ in range(depth)),
            )
            for (in_channels, out_channels), depth in zip(pairwise(channels), config.stage_depths, strict=True)
        ]
        self.backbone = StagedBackbone(ConvNormLeaky(3, channels[0], 3), stages)
        self.neck5 = create_conv_set(channels[5], channels[4], 5)
        self.reduce5 = ConvNormLeaky(channels[4], channels[3])
        self.neck4 = create_conv_set(channels[4] + channels[3], channels[3], 5)
        self.reduce4 = ConvNormLeaky(channels[3], channels[2])
        self.neck3 = create_conv_set(channels[3] + channels[2], channels[2], 5)
        self.head3 = ConvNormLeaky(channels[2], channels[3], 3)
        self.head4 = ConvNormLeaky(channels[3], channels[4], 3)
        self.head5 = ConvNormLeaky(channels[4], channels[5], 3)
        self.add_predictors({8: channels[3], 16: channels[4], 32: channels[5]})

    def extract_features(self, images: Tensor) -> list[Tensor]:
        c3, c4, c5 = self.backbone(images)[2:]
        p5 = self.neck5(c5)
        p4 = self.neck4(torch.cat([upsample_2x(self.reduce5(p5)), c4], 1))
        p3 = self.neck3(torch.cat([upsample_2x(self.reduce4(p4)), c3], 1))
        return [self.head3(p3), self.head4(p4), self.head5(p5)]
