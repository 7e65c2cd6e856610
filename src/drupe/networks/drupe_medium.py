"""The `drupe-medium` network: ResNet-18 up to stride 16, a context stage at stride 32, and the anchor-free head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
from torch import Tensor, nn

from drupe.networks.anchor_free_head import AnchorFreeHead, AnchorFreeNetwork
from drupe.networks.base import Network
from drupe.networks.blocks import Bottleneck, ConvNormAct, create_relu, normalize_pixels, upsample_2x
from drupe.networks.drupe_net import ContextStage
from drupe.networks.imagenet import load_pretrained_model

_IMAGENET_BACKBONE = "resnet18.a1_in1k"
_BACKBONE_OPTIONS: dict[str, Any] = {"features_only": True, "out_indices": (1, 2, 3)}
_NECK_CHANNELS = 128


@dataclass(frozen=True)
class DrupeMediumConfig:
    """The `drupe-medium` architecture, which has no options."""

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        return DrupeMedium(num_classes)


class DrupeMedium(AnchorFreeNetwork):
    """Sums the backbone's features of strides 4, 8 and 16, and those of the context stage, at stride 8."""

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes)
        channels = _NECK_CHANNELS
        self.backbone = timm.create_model(_IMAGENET_BACKBONE, **_BACKBONE_OPTIONS)
        self.context = ContextStage(256, 192, 576, channels)
        self.lateral4, self.lateral8 = ConvNormAct(64, channels, 2, 2), ConvNormAct(128, channels)
        self.lateral16, self.neck16 = ConvNormAct(256, channels), ConvNormAct(channels, channels, 3)
        self.neck = nn.Sequential(
            *(Bottleneck(channels, 96, create_relu) for _ in range(2)), ConvNormAct(channels, channels)
        )
        self.head = AnchorFreeHead(channels, num_classes)

    def extract_features(self, images: Tensor) -> Tensor:
        stride4, stride8, stride16 = self.backbone(normalize_pixels(images))
        top_down = self.neck16(self.lateral16(stride16) + self.context(stride16))
        return self.neck(self.lateral4(stride4) + self.lateral8(stride8) + upsample_2x(top_down))

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        self.backbone = load_pretrained_model(_IMAGENET_BACKBONE, **_BACKBONE_OPTIONS)
        return True
