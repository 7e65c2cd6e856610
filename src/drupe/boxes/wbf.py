"""Class-agnostic weighted boxes fusion (WBF; Solovyev et al. 2021, https://arxiv.org/abs/1910.13302)."""

from collections.abc import Sequence

import numpy as np

from drupe.boxes.detections import Detections
from drupe.boxes.iou import compute_iou, find_overlapping_pairs

# A box that matches a cluster's mean at IoU t overlaps one of its members by well over t times this ratio.
_NEIGHBOR_IOU_RATIO = 0.25


def apply_wbf(sources: Sequence[Detections], iou_threshold: float) -> Detections:
    """Replace each cluster of overlapping boxes by its confidence-weighted mean.

    A cluster's confidence is the mean, over `sources`, of each source's highest confidence in the cluster. The paper
    averages over boxes instead, so that low-confidence duplicates can push a true positive below the threshold.

    Args:
        sources: The detections of each model or test-time augmentation variant.
        iou_threshold: A box joins the cluster whose current mean it overlaps most, if that IoU exceeds this.

    Returns:
        One box for each cluster, with the class of its most confident member.
    """
    concatenated = Detections.concatenate(sources)
    order = np.argsort(-concatenated.confidence, kind="stable")
    ranked = concatenated[order]
    source_index = np.repeat(np.arange(len(sources)), [len(source) for source in sources])[order]
    xyxy, box_weight = ranked.xyxy.astype(np.float64), ranked.confidence.astype(np.float64) + 1e-12

    higher, lower = find_overlapping_pairs(ranked.xyxy, iou_threshold * _NEIGHBOR_IOU_RATIO)
    pair_order = np.argsort(lower, kind="stable")
    higher_neighbors = np.split(higher[pair_order], np.searchsorted(lower[pair_order], np.arange(1, len(ranked))))
    cluster_index = np.arange(len(ranked))  # a cluster has the index of its most confident box
    weighted_sum, total_weight = xyxy * box_weight[:, None], box_weight.copy()
    for box_index in np.unique(lower):
        candidates = cluster_index[higher_neighbors[box_index]]
        iou = compute_iou(weighted_sum[candidates] / total_weight[candidates, None], xyxy[box_index])
        if iou.max() > iou_threshold:
            cluster_index[box_index] = cluster = candidates[iou.argmax()]
            weighted_sum[cluster] += weighted_sum[box_index]
            total_weight[cluster] += box_weight[box_index]

    max_confidence = np.zeros((len(ranked), len(sources)), np.float32)
    np.maximum.at(max_confidence, (cluster_index, source_index), ranked.confidence)
    is_kept = cluster_index == np.arange(len(ranked))
    return Detections.from_arrays(
        weighted_sum[is_kept] / total_weight[is_kept, None],
        max_confidence[is_kept].mean(1),
        ranked.class_id[is_kept],
        ranked.class_names,
    )
