"""Evaluation of one detector, or of one model's stored predictions, on one data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from drupe.boxes.detections import IndexArray
from drupe.datasets.dataset import Dataset, LabeledImage
from drupe.datasets.tags import ImageTags
from drupe.detection.detector import Detector
from drupe.errors import DrupeError
from drupe.evaluation.attention import AttentionSample
from drupe.evaluation.breakdown import Breakdown, compute_breakdown
from drupe.evaluation.inference import match_predictions, measure_latency_ms, select_evaluation_images
from drupe.evaluation.predictions.alignment import align_predictions
from drupe.evaluation.predictions.prediction_set import Category, PredictionSet
from drupe.metrics.confusion import compute_confusion_matrix
from drupe.metrics.detection_metrics import (
    RECALL_STEPS,
    DetectionMetrics,
    ImageMatches,
    compute_metrics,
    compute_precision_curves,
)
from drupe.metrics.matching import UNMATCHED

DEFAULT_PREDICTION_THRESHOLD = 0.25  # the default of Ultralytics' `predict`


@dataclass(frozen=True)
class Evaluation:
    """The results of one model on one split.

    Attributes:
        threshold: The model's confidence threshold.
        size_mib: The size of the model's graph. This and `latency_ms` are None for stored predictions.
        latency_ms: The median time to decode one image and detect in it.
        metrics: The metrics of the whole split.
        breakdown: The metrics of its subsets.
        image_matches: The predictions and the ground truth of each of `images`.
        classes: Class names, indexed by the `class_id` of those.
        has_scores: Whether the predictions have scores, without which there is no AP and no precision-recall curve.
        attention_samples: The inputs of the attention heat maps, if they were requested.
    """

    model_name: str
    split: str
    threshold: float
    size_mib: float | None
    latency_ms: float | None
    metrics: DetectionMetrics
    breakdown: Breakdown = field(repr=False)
    images: list[LabeledImage] = field(repr=False)
    image_matches: list[ImageMatches] = field(repr=False)
    classes: list[str] = field(repr=False)
    has_scores: bool = field(default=True, repr=False)
    attention_samples: list[AttentionSample] = field(default_factory=list, repr=False)

    def compute_confusion_matrix(self) -> IndexArray:
        """Return the counts by ground-truth class (rows) and predicted class. The last of each is the background."""
        return compute_confusion_matrix(self.image_matches, len(self.classes), self.threshold)

    def list_image_rows(self) -> list[dict[str, Any]]:
        """Return each image's counts and errors, at the threshold and IoU 0.5."""
        rows = []
        for image, matches in zip(self.images, self.image_matches, strict=True):
            gt_index = matches.matched_gt_index[0, matches.predictions.confidence >= self.threshold]
            true_positive_count = int(np.count_nonzero(gt_index != UNMATCHED))
            rows.append(
                {
                    "path": str(image.file.path),
                    "labelled": len(matches.ground_truth),
                    "counted": len(gt_index),
                    "true_positives": true_positive_count,
                    "false_positives": len(gt_index) - true_positive_count,
                    "false_negatives": len(matches.ground_truth) - true_positive_count,
                }
            )
        return rows

    def to_summary_dict(self) -> dict[str, Any]:
        """Return the scalar results under their public JSON keys."""
        return {
            "model": self.model_name,
            "split": self.split,
            "threshold": self.threshold,
            **self.metrics.to_dict(),
            "ms_per_photo": self.latency_ms,
            "fps": self.latency_ms and 1000 / self.latency_ms,
            "size_mib": self.size_mib,
        }

    def to_dict(self) -> dict[str, Any]:
        """Return one model's object in `evaluation.json`: the summary, the breakdown and the data of the plots."""
        breakdown = {
            grouping: {name: metrics.to_dict() for name, metrics in subsets.items()}
            for grouping, subsets in self.breakdown.items()
        }
        precision = compute_precision_curves(self.image_matches)[0]
        curve = {"recall": RECALL_STEPS.round(2).tolist(), "precision": precision.tolist()}
        return self.to_summary_dict() | {
            "by": breakdown,
            "precision_recall": curve if self.has_scores else None,
            "confusion_matrix": {"classes": self.classes, "counts": self.compute_confusion_matrix().tolist()},
            "per_image": self.list_image_rows(),
        }


def evaluate_detector(
    model_name: str,
    detector: Detector,
    dataset: Dataset,
    *,
    split: str | None = None,
    tags: ImageTags | None = None,
    confidence: float | None = None,
    on_progress: Callable[[float], None] = lambda progress: None,
) -> Evaluation:
    """Evaluate `detector` on a split of `dataset`, whose classes are matched to the detector's by name.

    Args:
        model_name: The name shown in results.
        detector: The model.
        dataset: The labeled images.
        split: See `select_evaluation_images`.
        tags: Additional groupings for the breakdown.
        confidence: A threshold to use instead of the model's.
        on_progress: Receives the fraction of the images that is done.
    """
    split, images = select_evaluation_images(dataset.remap_classes(detector.classes), split)
    image_matches = match_predictions(detector, images, on_progress)
    threshold = detector.resolve_threshold(confidence)
    return Evaluation(
        model_name=model_name,
        split=split,
        threshold=threshold,
        size_mib=detector.size_bytes / 2**20,
        latency_ms=measure_latency_ms(detector, images),
        metrics=compute_metrics(image_matches, threshold),
        breakdown=compute_breakdown(images, image_matches, detector.classes, threshold, tags or {}),
        images=images,
        image_matches=image_matches,
        classes=detector.classes,
    )


def evaluate_predictions(
    model_name: str,
    predictions: PredictionSet,
    dataset: Dataset,
    *,
    split: str | None = None,
    tags: ImageTags | None = None,
    confidence: float | None = None,
    class_mapping: Mapping[Category, str] | None = None,
    on_warning: Callable[[str], None] = lambda message: None,
) -> Evaluation:
    """Like `evaluate_detector`, for stored predictions. See `align_predictions` for the last two arguments.

    The threshold is `confidence`, or else the one that the files state, or else `DEFAULT_PREDICTION_THRESHOLD`.
    """
    threshold = confidence or predictions.threshold or DEFAULT_PREDICTION_THRESHOLD
    if not 0 < threshold <= 1:
        raise DrupeError(f"{predictions.path}: threshold must be in (0, 1], got {threshold}")
    split, classes, images, image_matches = align_predictions(
        predictions, dataset, split, threshold, class_mapping or {}, on_warning
    )
    metrics = compute_metrics(image_matches, threshold)
    breakdown = compute_breakdown(images, image_matches, classes, threshold, tags or {})
    if not predictions.has_scores:
        metrics = metrics.clear_score_metrics()
        for subsets in breakdown.values():
            subsets.update({name: subset_metrics.clear_score_metrics() for name, subset_metrics in subsets.items()})
    return Evaluation(
        model_name=model_name,
        split=split,
        threshold=threshold,
        size_mib=None,
        latency_ms=None,
        metrics=metrics,
        breakdown=breakdown,
        images=images,
        image_matches=image_matches,
        classes=classes,
        has_scores=predictions.has_scores,
    )
