"""The `drupe` network: a patch stem, two stages of MobileNetV4-Conv-Small, a top-down neck and an anchor-free head.

MobileNetV4: https://arxiv.org/abs/2404.10518
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.networks.anchor_free_head import AnchorFreeHead, AnchorFreeNetwork
from drupe.networks.base import Network
from drupe.networks.blocks import ConvNormAct, upsample_2x
from drupe.networks.imagenet import get_pixel_statistics, load_pretrained_model
from drupe.networks.pruning import load_pruned_weights

IMAGENET_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"

_STEM_CHANNELS = 32
_STRIDE8_CHANNELS = 64
_STRIDE16_CHANNELS = 96
_CONTEXT_CHANNELS = 128
_NECK_CHANNELS = 64
_CONTEXT_INITIAL_GAIN = 0.05  # small, so that pretrained features pass almost unchanged at first

_PRUNING_IMAGE_COUNT = 64
_STEM_DISTILLATION_STEPS = 800
_STEM_DISTILLATION_BATCH_SIZE = 4
_STEM_DISTILLATION_LEARNING_RATE = 0.03

# timm's names for the components of the keys of the pretrained stages.
_TIMM_NAMES = {
    "stage8": "blocks.1",
    "stage16": "blocks.2",
    "downsample": "dw_start",
    "expand": "pw_exp",
    "depthwise": "dw_mid",
    "project": "pw_proj",
}
_TIMM_NORM_NAMES = {"stage8": "bn1", "stage16": "bn"}


class InvertedBottleneck(nn.Sequential):
    """MobileNetV4's block: a 1×1 expansion, a depthwise convolution and a 1×1 projection.

    With `stride` 1 it has a shortcut connection. Otherwise it starts with a strided depthwise convolution.
    """

    def __init__(
        self, in_channels: int, hidden_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.has_shortcut = stride == 1
        if stride > 1:
            self.downsample = _create_depthwise_conv(in_channels, kernel_size, stride)
        self.expand = ConvNormAct(in_channels, hidden_channels)
        self.depthwise = ConvNormAct(hidden_channels, hidden_channels, kernel_size, groups=hidden_channels)
        self.project = ConvNormAct(hidden_channels, out_channels, activation=nn.Identity)

    def forward(self, features: Tensor) -> Tensor:
        residual = super().forward(features)
        return features + residual if self.has_shortcut else residual


class ContextStage(nn.Sequential):
    """Processes stride-16 features at stride 32, where parameters cost a quarter of the time, and upsamples them."""

    def __init__(self, in_channels: int, channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__(
            _create_depthwise_conv(in_channels, 3, stride=2),
            ConvNormAct(in_channels, channels),
            *(InvertedBottleneck(channels, hidden_channels, channels, 3) for _ in range(3)),
            projection := ConvNormAct(channels, out_channels),
        )
        nn.init.constant_(projection.norm.weight, _CONTEXT_INITIAL_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        # An odd height or width is rounded up at stride 32, so image sizes need only be multiples of 16.
        return upsample_2x(super().forward(features))[:, :, : features.shape[2], : features.shape[3]]


@dataclass(frozen=True)
class DrupeNetConfig:
    """The hidden channel counts of each stage. The defaults are the `drupe` network's.

    Attributes:
        stage16_hidden_channels: Of the stage's downsampling block, and of its other blocks.
        context_hidden_channels: None omits the context stage.
    """

    stem_hidden_channels: int = 24
    stage8_hidden_channels: int = 64
    stage16_hidden_channels: tuple[int, int] = (160, 128)
    context_hidden_channels: int | None = 192

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        return DrupeNet(num_classes, self)


V1_CONFIG = DrupeNetConfig(32, 96, (192, 192), None)  # MobileNetV4's own channel counts


class DrupeNet(AnchorFreeNetwork):
    """The default network. It has no global pooling, so a tile with a margin gives the same boxes as the image."""

    backbone_prefix = ""

    def __init__(self, num_classes: int, config: DrupeNetConfig) -> None:
        super().__init__(num_classes)
        self._config = config
        stem_channels, stage8_channels = config.stem_hidden_channels, config.stage8_hidden_channels
        downsampling_channels, stage16_channels = config.stage16_hidden_channels
        self.stem = nn.Sequential(
            ConvNormAct(3, stem_channels, 4, 4),
            ConvNormAct(stem_channels, stem_channels, 3, groups=stem_channels),
            ConvNormAct(stem_channels, _STEM_CHANNELS),
        )
        self.stage8 = nn.Sequential(
            ConvNormAct(_STEM_CHANNELS, stage8_channels, 3, 2), ConvNormAct(stage8_channels, _STRIDE8_CHANNELS)
        )
        self.stage16 = nn.Sequential(
            InvertedBottleneck(_STRIDE8_CHANNELS, downsampling_channels, _STRIDE16_CHANNELS, 5, stride=2),
            *(InvertedBottleneck(_STRIDE16_CHANNELS, stage16_channels, _STRIDE16_CHANNELS, 3) for _ in range(4)),
        )
        self.context = (
            ContextStage(_STRIDE16_CHANNELS, _CONTEXT_CHANNELS, config.context_hidden_channels, _STRIDE16_CHANNELS)
            if config.context_hidden_channels
            else None
        )
        self.lateral8 = ConvNormAct(_STRIDE8_CHANNELS, _NECK_CHANNELS)
        self.lateral16 = nn.Sequential(
            _create_depthwise_conv(_STRIDE16_CHANNELS, 5), ConvNormAct(_STRIDE16_CHANNELS, _NECK_CHANNELS)
        )
        self.neck = nn.Sequential()
        for _ in range(3):
            self.neck.extend([_create_depthwise_conv(_NECK_CHANNELS, 3), ConvNormAct(_NECK_CHANNELS, _NECK_CHANNELS)])
        self.head = AnchorFreeHead(_NECK_CHANNELS, num_classes)

    def extract_features(self, images: Tensor) -> Tensor:
        # The stem runs in fp32: pixels are not centered, so half precision would lose the differences between them.
        with torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
            stride4 = self.stem(images)
        stride8 = self.stage8(stride4)
        stride16 = self.stage16(stride8)
        if self.context is not None:
            stride16 = stride16 + self.context(stride16)
        return self.neck(self.lateral8(stride8) + upsample_2x(self.lateral16(stride16)))

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        if self._config != V1_CONFIG:
            images, wide_network = get_crops(), DrupeNet(self.num_classes, V1_CONFIG)
            wide_network.load_imagenet_backbone(lambda: images)
            load_pruned_weights(self, wide_network, images[:_PRUNING_IMAGE_COUNT])
            return True
        mobilenet = load_pretrained_model(IMAGENET_BACKBONE).eval()
        stages = nn.ModuleDict({"stage8": self.stage8, "stage16": self.stage16})
        pretrained_tensors = mobilenet.state_dict()
        stages.load_state_dict({key: pretrained_tensors[convert_to_timm_key(key)] for key in stages.state_dict()})

        mean, std = (255 * values for values in get_pixel_statistics(IMAGENET_BACKBONE))
        mobilenet_stem = nn.Sequential(*map(mobilenet.get_submodule, ("conv_stem", "bn1", "blocks.0")))
        images = get_crops()
        with torch.no_grad():
            batches = images.split(_STEM_DISTILLATION_BATCH_SIZE)
            target_features = torch.cat([mobilenet_stem((batch - mean) / std) for batch in batches])
        self._distill_stem(images, target_features)
        return True

    def _distill_stem(self, images: Tensor, target_features: Tensor) -> None:
        """Train the stem to reproduce the features of MobileNet's stem, which costs three times as much."""
        optimizer = torch.optim.Adam(self.stem.parameters(), _STEM_DISTILLATION_LEARNING_RATE)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEM_DISTILLATION_STEPS)
        for batch_indices in torch.randint(len(images), (_STEM_DISTILLATION_STEPS, _STEM_DISTILLATION_BATCH_SIZE)):
            functional.mse_loss(self.stem(images[batch_indices]), target_features[batch_indices]).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    def freeze_stem(self) -> None:
        self.stem.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. A frozen stem keeps its batch normalization statistics."""
        super().train(mode)
        self.stem.train(mode and next(self.stem.parameters()).requires_grad)
        return self


def _create_depthwise_conv(channels: int, kernel_size: int, stride: int = 1) -> ConvNormAct:
    """Create a depthwise convolution without an activation."""
    return ConvNormAct(channels, channels, kernel_size, stride, groups=channels, activation=nn.Identity)


def convert_to_timm_key(key: str) -> str:
    """Return the key in timm's MobileNetV4 of a tensor of `stage8` or `stage16`."""
    components = key.split(".")
    timm_names = _TIMM_NAMES | {"norm": _TIMM_NORM_NAMES[components[0]]}
    return ".".join(timm_names.get(component, component) for component in components)
