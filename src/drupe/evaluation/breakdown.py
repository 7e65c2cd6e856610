"""Metrics for subsets of a data set: by box size, by density, by class and by the user's tags."""

import math
from collections import defaultdict
from collections.abc import Sequence

from drupe.datasets.dataset import LabeledImage
from drupe.datasets.tags import ImageTags
from drupe.metrics.detection_metrics import DetectionMetrics, ImageMatches, compute_metrics
from drupe.metrics.matching import UNMATCHED

# Half-open ranges of the square root of a box's area.
_SIZE_RANGES_PX = {
    "under 16 px": (0, 16),
    "16 to 32 px": (16, 32),
    "32 to 96 px": (32, 96),
    "96 px and more": (96, math.inf),
}
# Closed ranges of an image's ground-truth count. They overlap, as in the litchi paper.
_DENSITY_RANGES = {"up to 10": (0, 10), "more than 10": (11, math.inf), "100 and more": (100, math.inf)}

Breakdown = dict[str, dict[str, DetectionMetrics]]  # by grouping, such as "size", and then by subset


def compute_breakdown(
    images: Sequence[LabeledImage],
    image_matches: Sequence[ImageMatches],
    classes: Sequence[str],
    threshold: float,
    tags: ImageTags,
) -> Breakdown:
    """Compute the metrics of each subset that is not empty.

    Args:
        images: The evaluated images.
        image_matches: The matches of each image, in the same order.
        classes: The model's classes. With several, there is a "class" grouping.
        threshold: The confidence threshold.
        tags: Each tag adds a grouping by its values.
    """
    groupings: dict[str, dict[str, list[ImageMatches]]] = {"size": {}, "density": {}}
    for name, (min_size_px, max_size_px) in _SIZE_RANGES_PX.items():
        subset = [_filter_by_size(matches, min_size_px, max_size_px) for matches in image_matches]
        groupings["size"][name] = subset if any(len(matches.ground_truth) for matches in subset) else []
    for name, (min_count, max_count) in _DENSITY_RANGES.items():
        groupings["density"][name] = [
            matches for matches in image_matches if min_count <= len(matches.ground_truth) <= max_count
        ]
    if len(classes) > 1:
        groupings["class"] = {
            name: [_filter_by_class(matches, class_id) for matches in image_matches]
            for class_id, name in enumerate(classes)
        }
    for tag, value_by_path in tags.items():
        subset_by_value = groupings[f"tag {tag}" if tag in groupings else tag] = defaultdict(list)
        for image, matches in zip(images, image_matches, strict=True):
            subset_by_value[value_by_path.get(image.file.path) or "(untagged)"].append(matches)
    return {
        grouping: {name: compute_metrics(subset, threshold) for name, subset in subsets.items() if subset}
        for grouping, subsets in groupings.items()
    }


def _filter_by_class(matches: ImageMatches, class_id: int) -> ImageMatches:
    predictions, ground_truth = matches.predictions, matches.ground_truth
    return ImageMatches(predictions[predictions.class_id == class_id], ground_truth[ground_truth.class_id == class_id])


def _filter_by_size(matches: ImageMatches, min_size_px: float, max_size_px: float) -> ImageMatches:
    """A true positive is binned by the size of its ground-truth box, and a false positive by its own."""
    gt_mask, prediction_mask = (
        (boxes.side >= min_size_px) & (boxes.side < max_size_px)
        for boxes in (matches.ground_truth, matches.predictions)
    )
    gt_index = matches.matched_gt_index[0]
    is_true_positive = gt_index != UNMATCHED
    prediction_mask[is_true_positive] = gt_mask[gt_index[is_true_positive]]
    return ImageMatches(matches.predictions[prediction_mask], matches.ground_truth[gt_mask])
