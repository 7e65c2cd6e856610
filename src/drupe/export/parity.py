"""Comparison of an exported graph's detections with those of the original model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from drupe.boxes.detections import Detections
from drupe.detection.detector import merge_boxes
from drupe.detection.model_card import ModelCard
from drupe.detection.runtime import Runtime
from drupe.detection.tiling import run_tiled_inference
from drupe.errors import DrupeError
from drupe.media.image import ImageArray
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE
from drupe.metrics.matching import UNMATCHED, match_boxes

_FALLBACK_BOX_COUNT = 3  # the best boxes that are compared in an image where none reaches the threshold


@dataclass(frozen=True)
class Parity:
    """The result of a parity check.

    Attributes:
        reference_count: Number of the original model's boxes that were checked.
        reference_boxes: Those that the exported graph also detects.
        exported_boxes: The exported graph's matching boxes, in the same order.
    """

    reference_count: int
    reference_boxes: Detections
    exported_boxes: Detections

    @property
    def agreement(self) -> float:
        """The fraction of the original model's boxes that the exported graph detects."""
        return len(self.reference_boxes) / self.reference_count

    @property
    def corner_error_px(self) -> float:
        """The mean absolute difference of the matched boxes' coordinates."""
        errors = np.abs(self.reference_boxes.xyxy - self.exported_boxes.xyxy).mean(1)
        return float(errors.sum() / max(len(errors), 1))

    @property
    def confidence_error(self) -> float:
        """The mean absolute difference of the matched boxes' confidences."""
        errors = np.abs(self.reference_boxes.confidence - self.exported_boxes.confidence)
        return float(errors.sum() / max(len(errors), 1))

    def to_dict(self) -> dict[str, Any]:
        """Return the `parity` object of `drupe export --json`."""
        return {
            "boxes": self.reference_count,
            "agreement": self.agreement,
            "corner_error_px": self.corner_error_px,
            "confidence_error": self.confidence_error,
        }


def measure_parity(
    reference_runtime: Runtime, exported_runtime: Runtime, images: Sequence[ImageArray], card: ModelCard
) -> Parity:
    """Run one untiled inference pass of both runtimes on each image, and match their boxes.

    Raises:
        DrupeError: `reference_runtime` detects nothing in any image.
    """
    matched_reference_boxes, matched_exported_boxes, reference_count = [], [], 0
    for image in images:
        reference_boxes = _detect_boxes(reference_runtime, image, card, AP_MIN_CONFIDENCE)
        confident_count = int((reference_boxes.confidence >= card.threshold).sum())
        reference_boxes = reference_boxes[: confident_count or _FALLBACK_BOX_COUNT]
        exported_boxes = _detect_boxes(exported_runtime, image, card, AP_MIN_CONFIDENCE / 2)
        matched_index = match_boxes(reference_boxes, exported_boxes)[0]
        is_matched = matched_index != UNMATCHED
        matched_reference_boxes.append(reference_boxes[is_matched])
        matched_exported_boxes.append(exported_boxes[matched_index[is_matched]])
        reference_count += len(reference_boxes)
    if not reference_count:
        raise DrupeError("the model detects nothing in the sample images, so parity cannot be checked; give --photos")
    return Parity(
        reference_count, Detections.concatenate(matched_reference_boxes), Detections.concatenate(matched_exported_boxes)
    )


def _detect_boxes(runtime: Runtime, image: ImageArray, card: ModelCard, min_confidence: float) -> Detections:
    untiled_size = 2 * max(1024, *image.shape[:2])
    candidates = run_tiled_inference(runtime, image, card.stride, min_confidence, untiled_size)
    return merge_boxes([candidates], "vote", card.postprocessing)
