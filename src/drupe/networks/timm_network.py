"""The `timm:NAME` networks: a backbone of timm under the default head."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from drupe.errors import UsageError
from drupe.networks.backbone_network import BackboneNetwork
from drupe.networks.base import Network
from drupe.networks.imagenet import get_pixel_statistics, load_pretrained_model

_STRIDES = (4, 8, 16, 32)


@dataclass(frozen=True)
class TimmNetworkConfig:
    """An architecture that the installed timm defines, with an optional tag: "resnet18" or "resnet18.a1_in1k".

    Raises:
        UsageError: timm has no such model. That includes its "hf-hub:" and "local-dir:" names, for which it would
            read a configuration from elsewhere. The name may come from a model card.
    """

    model_name: str

    def __post_init__(self) -> None:
        known_names = timm.list_models(include_tags="." in self.model_name)
        if self.model_name not in known_names:
            similar_names = get_close_matches(self.model_name, known_names)
            hint = f"; similar names are {', '.join(similar_names)}" if similar_names else ""
            raise UsageError(f"timm {timm.__version__} has no model named {self.model_name!r}{hint}")

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        return TimmNetwork(TimmBackbone(self.model_name), num_classes)


class TimmBackbone(nn.Module):
    """Standardizes the pixels as the model expects, and returns its last feature map at each stride from 4 to 32.

    A model with a fixed input size or 14 px patches, such as a vision transformer, runs on each square window of about
    its input size.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, model_name: str) -> None:
        super().__init__()
        self.model_name = model_name
        with torch.device("meta"):
            template: Any = timm.create_model(model_name, features_only=True)
        levels = template.feature_info.info
        index_by_stride = {2 ** round(math.log2(level["reduction"])): index for index, level in enumerate(levels)}
        index_by_stride = {stride: index for stride, index in index_by_stride.items() if stride in _STRIDES}
        self.channels_by_stride = {stride: levels[index]["num_chs"] for stride, index in index_by_stride.items()}
        self.model_options: dict[str, Any] = {"features_only": True, "out_indices": tuple(index_by_stride.values())}
        self.model = timm.create_model(model_name, **self.model_options)
        config = template.pretrained_cfg
        has_irregular_stride = any(levels[index]["reduction"] != stride for stride, index in index_by_stride.items())
        needs_windows = config.get("fixed_input_size") or has_irregular_stride
        self.fixed_input_size = tuple(config["input_size"][1:]) if needs_windows else None
        for name, values in zip(("pixel_mean", "pixel_std"), get_pixel_statistics(model_name), strict=True):
            self.register_buffer(name, 255 * values)  # stored, because timm's default tag can change

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.pixel_mean) / self.pixel_std
        feature_maps = self._run_model(images) if self.fixed_input_size is None else self._run_on_windows(images)
        return [
            _pad_to_size(features, images.shape[2] // stride, images.shape[3] // stride)
            for stride, features in zip(self.channels_by_stride, feature_maps, strict=True)
        ]

    def _run_model(self, images: Tensor) -> list[Tensor]:
        is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return [features.permute(0, 3, 1, 2) if is_channels_last else features for features in self.model(images)]

    def _run_on_windows(self, images: Tensor) -> list[Tensor]:
        assert self.fixed_input_size is not None
        batch_size, _, height, width = images.shape
        window_size = _STRIDES[-1] * round(self.fixed_input_size[0] / _STRIDES[-1])
        row_count, column_count = ((length + window_size - 1) // window_size for length in (height, width))
        images = functional.pad(images, [0, column_count * window_size - width, 0, row_count * window_size - height])
        windows = images.reshape(batch_size, 3, row_count, window_size, column_count, window_size)
        windows = windows.permute(0, 2, 4, 1, 3, 5).reshape(-1, 3, window_size, window_size)
        window_maps = self._run_model(functional.interpolate(windows, self.fixed_input_size, mode="bilinear"))
        feature_maps = []
        for (stride, channels), features in zip(self.channels_by_stride.items(), window_maps, strict=True):
            size = window_size // stride
            features = functional.interpolate(features, (size, size), mode="bilinear")
            features = features.reshape(batch_size, row_count, column_count, channels, size, size)
            features = features.permute(0, 3, 1, 4, 2, 5).reshape(batch_size, channels, row_count * size, -1)
            feature_maps.append(features.narrow(2, 0, height // stride).narrow(3, 0, width // stride))
        return feature_maps


def _pad_to_size(features: Tensor, height: int, width: int) -> Tensor:
    """Restore the border that convolutions without padding remove, as in Inception."""
    row_count, column_count = height - features.shape[2], width - features.shape[3]
    return functional.pad(features, [column_count // 2, (column_count + 1) // 2, row_count // 2, (row_count + 1) // 2])


class TimmNetwork(BackboneNetwork):
    """A `TimmBackbone` under the default head."""

    backbone: TimmBackbone
    backbone_prefix = "backbone.model."
    imagenet_prefixes = (backbone_prefix,)

    def __init__(self, backbone: TimmBackbone, num_classes: int) -> None:
        super().__init__(backbone, backbone.channels_by_stride, num_classes)
        self.stride = _STRIDES[-1]
        # The symbolic sizes of TensorFlow's "same" padding grow with each layer, until `torch.export` stalls.
        self.supports_torch_export = not any(type(layer).__name__.endswith("Same") for layer in backbone.modules())

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        self.backbone.model = load_pretrained_model(self.backbone.model_name, **self.backbone.model_options)
        return True
