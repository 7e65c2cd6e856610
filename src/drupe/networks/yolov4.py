"""YOLOv4 (https://arxiv.org/abs/2004.10934), and the mango paper's variants with less width, depth and neck.

A name's digit is the pyramid level, the base-2 logarithm of the stride.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from drupe.networks.anchor_head import AnchorNetwork
from drupe.networks.attention import create_attention
from drupe.networks.blocks import (
    Bottleneck,
    ConvNormAct,
    CspBlock,
    SpatialPyramidPooling,
    StagedBackbone,
    scale_channels,
    upsample_2x,
)
from drupe.networks.darknet import ConvNormLeaky, create_conv_set
from drupe.networks.mish import Mish

ConvNormMish = partial(ConvNormAct, activation=Mish)  # "CBM" in the papers
TopBlockType = Literal["spp", "conv", "none"]

_NECK_CHANNELS = (128, 256, 512)


@dataclass(frozen=True)
class Yolov4Config:
    """A YOLOv4 architecture.

    Attributes:
        backbone_width: Multiplier of the backbone's channel counts.
        neck_width: Multiplier of the channel counts of the neck and heads.
        stage_depths: Number of residual blocks in each backbone stage.
        top_block: The block that follows the backbone's stride-32 output.
        has_light_neck: Replace PANet by a top-down neck without the sets of five convolutions.
        attention: The attention block on the light neck's inputs and after each upsampling.
    """

    backbone_width: float = 1.0
    neck_width: float = 1.0
    stage_depths: tuple[int, int, int, int, int] = (1, 2, 8, 8, 4)
    top_block: TopBlockType = "spp"
    has_light_neck: bool = False
    attention: str | None = None

    def create_network(self, num_classes: int, width_multiplier: float) -> AnchorNetwork:
        return Yolov4(self, num_classes, width_multiplier)


class Yolov4(AnchorNetwork):
    """A CSPDarknet-53 backbone and a neck, with predictions at strides 8, 16 and 32."""

    def __init__(self, config: Yolov4Config, num_classes: int, width_multiplier: float) -> None:
        super().__init__(num_classes)
        channels = [scale_channels(32 << level, config.backbone_width * width_multiplier) for level in range(6)]
        stages = [
            _create_csp_stage(in_channels, out_channels, config.stage_depths[index], is_first=index == 0)
            for index, (in_channels, out_channels) in enumerate(pairwise(channels))
        ]
        self.backbone = StagedBackbone(ConvNormMish(3, channels[0], 3), stages)
        neck_channels = [scale_channels(count, config.neck_width * width_multiplier) for count in _NECK_CHANNELS]
        neck_class = _LightNeck if config.has_light_neck else _PathAggregationNeck
        self.neck = neck_class(config, channels[3:], neck_channels)
        head_channels = [2 * count for count in neck_channels]
        self.heads = nn.ModuleList(
            ConvNormLeaky(in_channels, out_channels, 3)
            for in_channels, out_channels in zip(self.neck.out_channels, head_channels, strict=True)
        )
        self.add_predictors(dict(zip((8, 16, 32), head_channels, strict=True)))

    def extract_features(self, images: Tensor) -> list[Tensor]:
        feature_maps = self.neck(*self.backbone(images)[2:])
        return [head(features) for head, features in zip(self.heads, feature_maps, strict=True)]


def _create_csp_stage(in_channels: int, out_channels: int, depth: int, *, is_first: bool) -> nn.Module:
    branch_channels = out_channels if is_first else out_channels // 2
    blocks: list[nn.Module] = [Bottleneck(branch_channels, out_channels // 2, Mish) for _ in range(depth)]
    blocks.append(ConvNormMish(branch_channels, branch_channels))
    csp_block = CspBlock(out_channels, branch_channels, out_channels, blocks, Mish)
    return nn.Sequential(ConvNormMish(in_channels, out_channels, 3, 2), csp_block)


def _create_top_block(block_type: TopBlockType, in_channels: int, out_channels: int) -> tuple[nn.Module, int]:
    """Return the block and its actual number of output channels."""
    if block_type == "none":
        return nn.Identity(), in_channels
    if block_type == "conv":
        return ConvNormLeaky(in_channels, out_channels, 3), out_channels
    spp_block = nn.Sequential(
        create_conv_set(in_channels, out_channels, 3),
        SpatialPyramidPooling(),
        create_conv_set(4 * out_channels, out_channels, 3),
    )
    return spp_block, out_channels


class _PathAggregationNeck(nn.Module):
    def __init__(self, config: Yolov4Config, in_channels: list[int], neck_channels: list[int]) -> None:
        super().__init__()
        (in3, in4, in5), (out3, out4, out5) = in_channels, neck_channels
        self.out_channels = neck_channels
        self.top_block, top_channels = _create_top_block(config.top_block, in5, out5)
        self.reduce5 = ConvNormLeaky(top_channels, out4)
        self.lateral4 = ConvNormLeaky(in4, out4)
        self.top_down4 = create_conv_set(2 * out4, out4, 5)
        self.reduce4 = ConvNormLeaky(out4, out3)
        self.lateral3 = ConvNormLeaky(in3, out3)
        self.top_down3 = create_conv_set(2 * out3, out3, 5)
        self.downsample3 = ConvNormLeaky(out3, out4, 3, 2)
        self.bottom_up4 = create_conv_set(2 * out4, out4, 5)
        self.downsample4 = ConvNormLeaky(out4, out5, 3, 2)
        self.bottom_up5 = create_conv_set(out5 + top_channels, out5, 5)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        p5 = self.top_block(c5)
        p4 = self.top_down4(torch.cat([self.lateral4(c4), upsample_2x(self.reduce5(p5))], 1))
        p3 = self.top_down3(torch.cat([self.lateral3(c3), upsample_2x(self.reduce4(p4))], 1))
        p4 = self.bottom_up4(torch.cat([self.downsample3(p3), p4], 1))
        p5 = self.bottom_up5(torch.cat([self.downsample4(p4), p5], 1))
        return [p3, p4, p5]


class _LightNeck(nn.Module):
    def __init__(self, config: Yolov4Config, in_channels: list[int], neck_channels: list[int]) -> None:
        super().__init__()
        (in3, in4, in5), (out3, out4, out5) = in_channels, neck_channels
        self.top_block, top_channels = _create_top_block(config.top_block, in5, out5)
        self.out_channels = [in3 + out3, in4 + out4, top_channels]
        self.reduce5 = ConvNormLeaky(top_channels, out4)
        self.reduce4 = ConvNormLeaky(in4 + out4, out3)
        self.input_attention3 = create_attention(config.attention, in3)
        self.input_attention4 = create_attention(config.attention, in4)
        self.input_attention5 = create_attention(config.attention, in5)
        self.top_down_attention5 = create_attention(config.attention, out4)
        self.top_down_attention4 = create_attention(config.attention, out3)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        p5 = self.top_block(self.input_attention5(c5))
        p4 = torch.cat([self.input_attention4(c4), self.top_down_attention5(upsample_2x(self.reduce5(p5)))], 1)
        p3 = torch.cat([self.input_attention3(c3), self.top_down_attention4(upsample_2x(self.reduce4(p4)))], 1)
        return [p3, p4, p5]
