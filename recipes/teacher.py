"""A distillation teacher: DINOv2-small with the anchor-free head. It is too slow to deploy on a CPU."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.networks.anchor_free_head import AnchorFreeHead, AnchorFreeNetwork
from drupe.networks.blocks import Bottleneck, ConvNormAct, create_relu, normalize_pixels

_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
_BACKBONE_DEPTH = 12
_BACKBONE_CHANNELS = 384
_NECK_CHANNELS = 192
_INPUT_SCALE = 14 / 8  # gives one token for each stride-8 cell
_FEATURE_BLOCKS = [3, 7, 11]
_BACKBONE_LEARNING_RATE_SCALE = 0.12
_LAYER_DECAY = 0.85


class Teacher(AnchorFreeNetwork):
    """Adds a convolutional detail branch to the token maps of three transformer blocks."""

    def __init__(self, *, pretrained: bool) -> None:
        super().__init__(num_classes=1)
        channels = _NECK_CHANNELS
        self.backbone = timm.create_model(
            _BACKBONE, pretrained, img_size=448, dynamic_img_size=True, drop_path_rate=0.1
        )
        self.projection = ConvNormAct(len(_FEATURE_BLOCKS) * _BACKBONE_CHANNELS, channels)
        self.detail = nn.Sequential(ConvNormAct(3, 48, 4, 4), ConvNormAct(48, 64, 3), ConvNormAct(64, channels, 2, 2))
        self.neck = nn.Sequential(
            *(Bottleneck(channels, channels, create_relu) for _ in range(2)), ConvNormAct(channels, channels)
        )
        self.head = AnchorFreeHead(channels, self.num_classes)

    def extract_features(self, images: Tensor) -> Tensor:
        normalized_images = normalize_pixels(images)
        upsampled_images = functional.interpolate(normalized_images, scale_factor=_INPUT_SCALE, mode="bilinear")
        token_maps = self.backbone.get_intermediate_layers(upsampled_images, _FEATURE_BLOCKS, reshape=True, norm=True)
        return self.neck(self.projection(torch.cat(token_maps, 1)) + self.detail(normalized_images))

    def get_learning_rate_scale(self, parameter_name: str) -> float:
        """Apply layer-wise learning rate decay, which preserves the pretrained features."""
        components = parameter_name.split(".")
        if components[0] != "backbone":
            return 1.0
        depth = (
            int(components[2]) + 1 if components[1] == "blocks" else _BACKBONE_DEPTH if components[1] == "norm" else 0
        )
        return _BACKBONE_LEARNING_RATE_SCALE * _LAYER_DECAY ** (_BACKBONE_DEPTH - depth)
