"""torchvision's SSD and Faster R-CNN, without the post-processing that caps their detections."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

from drupe.networks.base import BatchTargets, Network
from drupe.networks.imagenet import fold_input_normalization, load_pretrained_model

# torchvision's own ImageNet weights, which timm publishes as safetensors.
_SSD_IMAGENET_BACKBONE = "vgg16.tv_in1k"
_FASTER_RCNN_IMAGENET_BACKBONE = "resnet50.tv_in1k"
# The prefix in SSD's backbone of each convolution of VGG16, by its index in `features`. The last stage is in `extra`.
_SSD_PREFIX_BY_VGG_INDEX = {index: f"features.{index}" for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21)} | {
    24: "extra.0.1",
    26: "extra.0.3",
    28: "extra.0.5",
}
_SSD_INPUT_SIZE_PX = 300
_MAX_PROPOSALS = 5000  # per tile, which has room for a third as many objects of the typical size
_FLOP_COUNT_PROPOSALS = 1000
_ROI_SIZE = 7


@dataclass(frozen=True)
class SsdConfig:
    """SSD300 with a VGG16 backbone."""

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        return Ssd(num_classes)


@dataclass(frozen=True)
class FasterRcnnConfig:
    """Faster R-CNN with a ResNet-50 FPN backbone."""

    def create_network(self, num_classes: int, width_multiplier: float) -> Network:
        return FasterRcnn(num_classes)


class Ssd(Network):
    """SSD's layers require a 300×300 input, so each image is padded to a square and resized."""

    stride = 4
    backbone_prefix = "model.backbone."
    class_dependent_prefix = "model.head.classification_head."
    imagenet_prefixes = tuple(f"model.backbone.{prefix}." for prefix in _SSD_PREFIX_BY_VGG_INDEX.values())
    is_quantizable = False

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes)
        self.model = detection.ssd300_vgg16(weights=None, weights_backbone=None, num_classes=num_classes + 1)

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[2:]
        long_side = (height + width + abs(height - width)) // 2  # unlike `max`, this exports with dynamic shapes
        input_size = (_SSD_INPUT_SIZE_PX, _SSD_INPUT_SIZE_PX)
        square_images = functional.pad(images, [0, long_side - width, 0, long_side - height])
        inputs = _normalize_images(functional.interpolate(square_images, input_size, mode="bilinear"), self.model)
        feature_maps = list(self.model.backbone(inputs).values())
        outputs = self.model.head(feature_maps)
        anchors = self.model.anchor_generator(ImageList(inputs, [input_size]), feature_maps)[0]
        xyxy = torch.stack(
            [self.model.box_coder.decode_single(deltas, anchors) for deltas in outputs["bbox_regression"]]
        )
        confidence = outputs["cls_logits"].softmax(2)[..., 1:]
        return (xyxy * long_side / _SSD_INPUT_SIZE_PX).transpose(1, 2), confidence.transpose(1, 2)

    def compute_losses(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        return self.model(list(images / 255), _convert_targets(targets, len(images)))

    def run_for_flop_count(self, images: Tensor) -> None:
        inputs = images.new_zeros(1, 3, _SSD_INPUT_SIZE_PX, _SSD_INPUT_SIZE_PX)
        self.model.head(list(self.model.backbone(inputs).values()))

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        vgg_layers = load_pretrained_model(_SSD_IMAGENET_BACKBONE).features
        for index, prefix in _SSD_PREFIX_BY_VGG_INDEX.items():
            self.model.backbone.get_submodule(prefix).load_state_dict(vgg_layers[index].state_dict())
        conv, transform = self.model.backbone.features[0], self.model.transform
        offset = fold_input_normalization(conv, _SSD_IMAGENET_BACKBONE, transform.image_mean, transform.image_std)
        conv.bias.data += offset
        return True

    def get_learning_rate_scale(self, parameter_name: str) -> float:
        """Freeze a pretrained first layer: SSD's input spans 255, so its weights are as small as one optimizer step."""
        is_frozen = self.is_imagenet_initialized and parameter_name.startswith(self.imagenet_prefixes[0])
        return 0.0 if is_frozen else super().get_learning_rate_scale(parameter_name)


class FasterRcnn(Network):
    """Returns one candidate for each region proposal, with the box of its most probable class."""

    backbone_prefix = "model.backbone.body."
    class_dependent_prefix = "model.roi_heads.box_predictor."
    imagenet_prefixes = (backbone_prefix,)
    is_quantizable = False
    supports_torch_export = False  # torchvision's `batched_nms` branches on the number of proposals

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes)
        self.model = detection.fasterrcnn_resnet50_fpn(
            weights=None,
            weights_backbone=None,
            num_classes=num_classes + 1,
            rpn_pre_nms_top_n_test=_MAX_PROPOSALS,
            rpn_post_nms_top_n_test=_MAX_PROPOSALS,
        )

    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Takes a batch of one image, because the number of proposals varies between images."""
        image_list, feature_maps = self._extract_features(images)
        proposals, _ = self.model.rpn(image_list, feature_maps)
        roi_features = self.model.roi_heads.box_roi_pool(feature_maps, proposals, image_list.image_sizes)
        logits, deltas = self._run_box_head(roi_features)
        confidence = logits.softmax(1)[:, 1:]
        delta_columns = 4 * (confidence.argmax(1, keepdim=True) + 1) + torch.arange(4).to(deltas.device)
        xyxy = self.model.roi_heads.box_coder.decode_single(deltas.gather(1, delta_columns), proposals[0])
        return xyxy.T[None], confidence.T[None]

    def compute_losses(self, images: Tensor, targets: BatchTargets) -> dict[str, Tensor]:
        image_list, feature_maps = self._extract_features(images)
        image_targets = _convert_targets(targets, len(images))
        proposals, rpn_losses = self.model.rpn(image_list, feature_maps, image_targets)
        _, roi_losses = self.model.roi_heads(feature_maps, proposals, image_list.image_sizes, image_targets)
        return {name.removeprefix("loss_"): loss for name, loss in (rpn_losses | roi_losses).items()}

    def run_for_flop_count(self, images: Tensor) -> None:
        self.model.rpn.head(list(self._extract_features(images)[1].values()))
        channels = self.model.backbone.out_channels
        self._run_box_head(images.new_zeros(_FLOP_COUNT_PROPOSALS, channels, _ROI_SIZE, _ROI_SIZE))

    def load_imagenet_backbone(self, get_crops: Callable[[], Tensor]) -> bool:
        resnet = load_pretrained_model(_FASTER_RCNN_IMAGENET_BACKBONE, num_classes=0)
        self.model.backbone.body.load_state_dict(resnet.state_dict())
        return True

    def _extract_features(self, images: Tensor) -> tuple[ImageList, dict[str, Tensor]]:
        image_sizes = [(images.shape[2], images.shape[3])] * len(images)
        image_list = ImageList(_normalize_images(images, self.model), image_sizes)
        return image_list, self.model.backbone(image_list.tensors)

    def _run_box_head(self, roi_features: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.roi_heads.box_predictor(self.model.roi_heads.box_head(roi_features))


def _normalize_images(images: Tensor, model: "detection.SSD | detection.FasterRCNN") -> Tensor:
    return model.transform.normalize(images / 255)


def _convert_targets(targets: BatchTargets, batch_size: int) -> list[dict[str, Tensor]]:
    """Convert to torchvision's format: one dictionary for each image, with label 0 reserved for the background."""
    masks = (targets.image_index == image_index for image_index in range(batch_size))
    return [{"boxes": targets.xyxy[mask], "labels": targets.class_id[mask] + 1} for mask in masks]
