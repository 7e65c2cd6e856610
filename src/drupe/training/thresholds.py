"""Calibration of a model card's confidence thresholds on validation images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from drupe.datasets.dataset import LabeledImage, sample_evenly
from drupe.detection.detector import ModelDetector
from drupe.detection.model_card import ModelCard
from drupe.detection.runtime import Runtime
from drupe.evaluation.inference import match_predictions
from drupe.media.pyramid import ImagePyramid
from drupe.metrics.detection_metrics import AP_MIN_CONFIDENCE, ImageMatches, compute_metrics, fit_unbiased_threshold

_PRIOR_IMAGE_COUNT = 6  # the initial model's threshold has the weight of this many validation images
_EXPORT_IMAGE_COUNT = 64  # the size of the sample that `fit_export_threshold` uses
_MAX_EXPORT_SCALE = 2.0


def calibrate_thresholds(
    card: ModelCard, runtime: Runtime, validation_images: Sequence[LabeledImage], prior: ModelCard | None = None
) -> ModelCard:
    """Return `card` with the threshold that makes the validation count unbiased, and with the metrics there.

    Args:
        card: The model's card.
        runtime: Runs the model's network.
        validation_images: The images to fit on.
        prior: The card of the model that was fine-tuned. A few validation images resemble the training images more
            than new ones do, so the threshold is shrunk towards the prior's. The video threshold keeps the prior's
            offset in logits.
    """
    image_matches = match_predictions(ModelDetector(card, runtime), validation_images)
    threshold, video_threshold = fit_unbiased_threshold(image_matches), None
    if prior:
        prior_weight = _PRIOR_IMAGE_COUNT / (_PRIOR_IMAGE_COUNT + len(validation_images))
        threshold += prior_weight * (prior.threshold - threshold)
        video_threshold = prior.shift_thresholds(threshold).video_threshold
    card = replace(card, threshold=round(threshold, 4), video_threshold=video_threshold)
    return replace(card, scores=compute_metrics(image_matches, card.threshold).to_dict())


def fit_export_threshold(card: ModelCard, runtime: Runtime, images: Sequence[LabeledImage]) -> float:
    """Return the threshold at which single-scale inference counts as many fruit in `images` as the scale search."""
    if card.input_side:
        return card.threshold
    detector, image_matches = ModelDetector(card, runtime), []
    for image in sample_evenly(images, _EXPORT_IMAGE_COUNT):
        pyramid = ImagePyramid(image.file)
        if len(reference := detector.detect(pyramid)):
            scale = min(card.fruit_px / float(np.median(reference.side)), _MAX_EXPORT_SCALE)
            predictions = detector.run_inference_at_scale(pyramid, AP_MIN_CONFIDENCE, scale, mirrored=False)
            image_matches.append(ImageMatches(predictions, reference))
    return round(fit_unbiased_threshold(image_matches), 4) if image_matches else card.threshold
