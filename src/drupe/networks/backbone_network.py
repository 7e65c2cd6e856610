"""The default anchor-free head on any backbone that returns a feature pyramid."""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional

from drupe.networks.anchor_free_head import AnchorFreeHead, AnchorFreeNetwork
from drupe.networks.blocks import Bottleneck, ConvNormAct, create_relu

_HEAD_STRIDE = 8
_NECK_CHANNELS = 96


class BackboneNetwork(AnchorFreeNetwork):
    """Sums a backbone's feature maps at stride 8, and predicts from them.

    Args:
        backbone: Takes float RGB images from 0 to 255, and returns a list of (batch, channels, height, width) maps.
        channels_by_stride: The channel count of each map, in the same order. Strides are powers of two.
        num_classes: Number of object classes, without the background.
    """

    def __init__(self, backbone: nn.Module, channels_by_stride: Mapping[int, int], num_classes: int) -> None:
        super().__init__(num_classes)
        self.strides = list(channels_by_stride)
        self.stride = max(AnchorFreeNetwork.stride, *self.strides)
        self.backbone = backbone
        self.laterals = nn.ModuleList()
        for stride, channels in channels_by_stride.items():
            downsampling = max(1, _HEAD_STRIDE // stride)
            self.laterals.append(ConvNormAct(channels, _NECK_CHANNELS, downsampling, downsampling))
        self.neck = nn.Sequential(
            *(Bottleneck(_NECK_CHANNELS, _NECK_CHANNELS // 2, create_relu) for _ in range(2)),
            ConvNormAct(_NECK_CHANNELS, _NECK_CHANNELS),
        )
        self.head = AnchorFreeHead(_NECK_CHANNELS, num_classes)

    def extract_features(self, images: Tensor) -> Tensor:
        feature_maps = []
        for lateral, stride, features in zip(self.laterals, self.strides, self.backbone(images), strict=True):
            features = lateral(features)
            if stride > _HEAD_STRIDE:
                features = functional.interpolate(features, scale_factor=stride / _HEAD_STRIDE)
            feature_maps.append(features)
        return self.neck(sum(feature_maps[1:], feature_maps[0]))
