"""Selection of the image crops on which attention heat maps are shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from drupe.boxes.detections import Detections, FloatArray
from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.detection.model_card import ModelCard
from drupe.media.image import ImageArray
from drupe.media.pyramid import ImagePyramid

_SAMPLE_COUNT = 4
_CROP_SIZE_PX = 384
_MAX_SCALE = 2


class AttentionSample(NamedTuple):
    """A network input, the ground truth in its pixels, and each CBAM block's spatial weights by the block's name."""

    image_name: str
    crop: ImageArray
    ground_truth: Detections
    maps: dict[str, FloatArray]


def sample_attention(
    images: Sequence[LabeledImage], card: ModelCard, compute_maps: Callable[[ImageArray], dict[str, FloatArray]]
) -> list[AttentionSample]:
    """Run `compute_maps` on crops of up to four of `images`, preferably ones that have fruit."""
    samples = []
    for image in sample_evenly([image for image in images if len(image.boxes)] or images, _SAMPLE_COUNT):
        crop, ground_truth = _crop_at_model_scale(image, card)
        samples.append(AttentionSample(image.file.path.name, crop, ground_truth, compute_maps(crop)))
    return samples


def _crop_at_model_scale(image: LabeledImage, card: ModelCard) -> tuple[ImageArray, Detections]:
    """Resize the image to the model's scale, and crop it around its most central fruit to a multiple of the stride."""
    if card.input_side:
        scale = card.input_side / max(image.file.size_wh)
    else:
        scale = min(card.fruit_px / float(np.median(image.boxes.side)), _MAX_SCALE) if len(image.boxes) else 1.0
    resized, boxes = ImagePyramid(image.file).resize(scale), image.boxes.scale_and_translate(scale)
    size_wh = np.array(resized.shape[1::-1])
    crop_wh = np.maximum(np.minimum(size_wh, card.input_side or _CROP_SIZE_PX) // card.stride, 1) * card.stride
    center_xy = size_wh / 2
    if len(boxes):
        center_xy = boxes.center_xy[np.linalg.norm(boxes.center_xy - np.median(boxes.center_xy, 0), axis=1).argmin()]
    left, top = np.clip(center_xy - crop_wh / 2, 0, np.maximum(size_wh - crop_wh, 0)).astype(int)
    crop = resized[top : top + crop_wh[1], left : left + crop_wh[0]]
    padding = (0, crop_wh[1] - crop.shape[0]), (0, crop_wh[0] - crop.shape[1]), (0, 0)
    ground_truth = boxes.scale_and_translate(1, (-left, -top)).clip_and_drop_truncated(tuple(crop_wh))
    return np.pad(crop, padding, mode="edge"), ground_truth
