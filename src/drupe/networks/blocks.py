"""Layers that several network families share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

ActivationFactory = Callable[[], nn.Module]

_PIXEL_MEAN, _PIXEL_STD = 114.5, 57.6  # ImageNet statistics from 0 to 255, averaged over the three channels


def create_relu() -> nn.Module:
    """Create an in-place ReLU."""
    return nn.ReLU(inplace=True)


def create_leaky_relu() -> nn.Module:
    """Create an in-place leaky ReLU with Darknet's slope."""
    return nn.LeakyReLU(0.1, inplace=True)


def scale_channels(channels: int, width_multiplier: float) -> int:
    """Return `channels * width_multiplier`, rounded to a positive multiple of 8."""
    return max(8, round(channels * width_multiplier / 8) * 8)


def normalize_pixels(images: Tensor) -> Tensor:
    """Standardize pixel values from 0 to 255 for an ImageNet backbone."""
    return (images - _PIXEL_MEAN) / _PIXEL_STD


def upsample_2x(features: Tensor) -> Tensor:
    """Double the height and width by nearest-neighbor interpolation."""
    return functional.interpolate(features, scale_factor=2.0)


class ConvNormAct(nn.Sequential):
    """Convolution, batch normalization and activation, padded so that the output size is the input size / `stride`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        activation: ActivationFactory = create_relu,
    ) -> None:
        super().__init__()
        padding = (kernel_size - stride + 1) // 2
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self.activation = activation()


class Bottleneck(nn.Sequential):
    """Darknet's residual block: a 1×1 and a 3×3 convolution, with an optional shortcut connection."""

    def __init__(
        self, channels: int, hidden_channels: int, activation: ActivationFactory, *, has_shortcut: bool = True
    ) -> None:
        super().__init__(
            ConvNormAct(channels, hidden_channels, activation=activation),
            ConvNormAct(hidden_channels, channels, 3, activation=activation),
        )
        self.has_shortcut = has_shortcut

    def forward(self, features: Tensor) -> Tensor:
        residual = super().forward(features)
        return features + residual if self.has_shortcut else residual


class CspBlock(nn.Module):
    """A cross-stage partial block (Wang et al. 2020). Only the main branch passes through `blocks`."""

    def __init__(
        self,
        in_channels: int,
        branch_channels: int,
        out_channels: int,
        blocks: list[nn.Module],
        activation: ActivationFactory,
    ) -> None:
        super().__init__()
        self.main_branch = nn.Sequential(ConvNormAct(in_channels, branch_channels, activation=activation), *blocks)
        self.shortcut_branch = ConvNormAct(in_channels, branch_channels, activation=activation)
        self.fuse = ConvNormAct(2 * branch_channels, out_channels, activation=activation)

    def forward(self, features: Tensor) -> Tensor:
        return self.fuse(torch.cat([self.main_branch(features), self.shortcut_branch(features)], 1))


class SpatialPyramidPooling(nn.Module):
    """Concatenates the input with its 5×5, 9×9 and 13×13 max pools: YOLOv4's SPP, computed like YOLOv5's SPPF."""

    def forward(self, features: Tensor) -> Tensor:
        pyramid = [features]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        return torch.cat(pyramid, 1)


class StagedBackbone(nn.Module):
    """A stem followed by stages that each halve the resolution."""

    def __init__(self, stem: nn.Module, stages: list[nn.Module]) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.ModuleList(stages)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature map of each stage, in order of increasing stride."""
        feature_maps = [self.stem(images / 255)]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]
