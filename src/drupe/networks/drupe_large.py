"""The `drupe-large` network: ConvNeXt-Tiny up to stride 16 with the anchor-free head, as a distillation teacher."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
from torch import Tensor, nn

from drupe.networks.anchor_free_head import AnchorFreeHead, AnchorFreeNetwork
from drupe.networks.base import Network
from drupe.networks.blocks import Bottleneck, ConvNormAct, create_relu, normalize_pixels, upsample_2x
from drupe.networks.imagenet import load_pretrained_model

_IMAGENET_BACKBONE = "convnext_tiny.in12k_ft_in1k"
_BACKBONE_OPTIONS: dict[str, Any] = {"features_only": True, "out_indices": (0, 1, 2), "drop_path_rate": 0.2}
_NECK_CHANNELS = 128


@dataclass(frozen=True)
class DrupeLargeConfig:
    """The `drupe-large` architecture, which has no options."""

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        return DrupeLarge(num_classes)


class DrupeLarge(AnchorFreeNetwork):
    """Sums the backbone's features of strides 4, 8 and 16 at stride 8."""

    is_quantizable = False

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes)
        channels = _NECK_CHANNELS
        self.backbone = timm.create_model(_IMAGENET_BACKBONE, **_BACKBONE_OPTIONS)
        self.lateral4 = ConvNormAct(96, channels, 2, 2)
        self.lateral8 = ConvNormAct(192, channels)
        self.lateral16 = ConvNormAct(384, channels)
        self.neck = nn.Sequential(
            ConvNormAct(channels, channels, 3), *(Bottleneck(channels, channels, create_relu) for _ in range(2))
        )
        self.head = AnchorFreeHead(channels, num_classes)

    def extract_features(self, images: Tensor) -> Tensor:
        stride4, stride8, stride16 = self.backbone(normalize_pixels(images))
        return self.neck(self.lateral4(stride4) + self.lateral8(stride8) + upsample_2x(self.lateral16(stride16)))

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        self.backbone = load_pretrained_model(_IMAGENET_BACKBONE, **_BACKBONE_OPTIONS)
        return True
