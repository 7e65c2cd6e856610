"""YOLOv5 in its v6 layout, with the litchi paper's CBAM and small-object level."""

from dataclasses import dataclass
from functools import partial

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

ConvNormSilu = partial(ConvNormAct, activation=nn.SiLU)

# Numbers of bottlenecks in a C3 block, at a depth multiplier of 1.
_STAGE_DEPTH_BY_STRIDE = {4: 3, 8: 6, 16: 9, 32: 3}
_NECK_DEPTH = 3


@dataclass(frozen=True)
class Yolov5Config:
    """A YOLOv5 architecture.

    Attributes:
        width_multiplier: Multiplier of the channel counts.
        depth_multiplier: Multiplier of the number of bottlenecks in each C3 block.
        attention: The attention block after each C3 block of the backbone.
        has_small_object_level: Add a fourth prediction level, at stride 4.
    """

    width_multiplier: float
    depth_multiplier: float
    attention: str | None = None
    has_small_object_level: bool = False

    def create_network(self, num_classes: int, width_multiplier: float) -> AnchorNetwork:
        return Yolov5(self, num_classes, self.width_multiplier * width_multiplier)

    def scale_depth(self, depth: int) -> int:
        """Apply `depth_multiplier` to a number of bottlenecks."""
        return max(1, round(depth * self.depth_multiplier))


class _PathAggregationLevel(nn.Module):
    """The top-down and bottom-up layers between one level and the next coarser one."""

    def __init__(self, channels: int, coarser_channels: int, depth: int) -> None:
        super().__init__()
        self.reduce = ConvNormSilu(coarser_channels, channels)
        self.top_down = _create_c3_block(2 * channels, channels, depth, has_shortcut=False)
        self.downsample = ConvNormSilu(channels, channels, 3, 2)
        self.bottom_up = _create_c3_block(2 * channels, coarser_channels, depth, has_shortcut=False)


class Yolov5(AnchorNetwork):
    """A CSP backbone, SPPF and a PANet neck."""

    def __init__(self, config: Yolov5Config, num_classes: int, width_multiplier: float) -> None:
        super().__init__(num_classes)
        channels = {stride: scale_channels(32 * stride, width_multiplier) for stride in (2, *_STAGE_DEPTH_BY_STRIDE)}
        stages: list[nn.Module] = [
            nn.Sequential(
                ConvNormSilu(channels[stride // 2], channels[stride], 3, 2),
                _create_c3_block(channels[stride], channels[stride], config.scale_depth(depth), has_shortcut=True),
                create_attention(config.attention, channels[stride]),
            )
            for stride, depth in _STAGE_DEPTH_BY_STRIDE.items()
        ]
        self.backbone = StagedBackbone(ConvNormSilu(3, channels[2], 6, 2), stages)
        self.sppf = nn.Sequential(
            ConvNormSilu(channels[32], channels[32] // 2),
            SpatialPyramidPooling(),
            ConvNormSilu(2 * channels[32], channels[32]),
        )
        strides = [4, 8, 16, 32] if config.has_small_object_level else [8, 16, 32]
        neck_depth = config.scale_depth(_NECK_DEPTH)
        # Keyed by stride, so that a layer has the same name with and without the small-object level.
        self.neck = nn.ModuleDict(
            {
                str(stride): _PathAggregationLevel(channels[stride], channels[2 * stride], neck_depth)
                for stride in strides[:-1]
            }
        )
        self.add_predictors({stride: channels[stride] for stride in strides})

    def extract_features(self, images: Tensor) -> list[Tensor]:
        *backbone_maps, features = self.backbone(images)
        levels = [level for level in self.neck.values() if isinstance(level, _PathAggregationLevel)]
        features, reduced_maps = self.sppf(features), []
        for level in reversed(levels):
            reduced_maps.append(level.reduce(features))
            features = level.top_down(torch.cat([upsample_2x(reduced_maps[-1]), backbone_maps.pop()], 1))
        feature_maps = [features]
        for level in levels:
            features = level.bottom_up(torch.cat([level.downsample(features), reduced_maps.pop()], 1))
            feature_maps.append(features)
        return feature_maps


def _create_c3_block(in_channels: int, out_channels: int, depth: int, *, has_shortcut: bool) -> CspBlock:
    branch_channels = out_channels // 2
    blocks: list[nn.Module] = [
        Bottleneck(branch_channels, branch_channels, nn.SiLU, has_shortcut=has_shortcut) for _ in range(depth)
    ]
    return CspBlock(in_channels, branch_channels, out_channels, blocks, nn.SiLU)
