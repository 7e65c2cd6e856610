"""Class-agnostic greedy non-maximum suppression (NMS) with box voting, and no cap on the number of boxes."""

import numpy as np

from drupe.boxes.detections import Detections, FloatArray, IndexArray
from drupe.boxes.iou import find_overlapping_pairs


def assign_nms_clusters(xyxy: FloatArray, iou_threshold: float) -> IndexArray:
    """Run greedy NMS, and record which kept box suppresses each other box.

    Args:
        xyxy: Boxes sorted by descending score, shape (N, 4).
        iou_threshold: A kept box suppresses the lower-scoring boxes whose IoU with it exceeds this.

    Returns:
        For each box, the index of the best kept box that suppresses it, or its own index if it is kept. Shape (N,).
    """
    higher, lower = find_overlapping_pairs(xyxy, iou_threshold)  # the higher- and lower-scoring box of each pair
    pending_higher, pending_lower = higher, lower
    is_suppressed = np.zeros(len(xyxy), bool)
    # In each round, a box with no pending higher-scoring overlap is kept, and suppresses its own overlaps.
    while len(pending_higher):
        has_higher_scoring_overlap = np.zeros(len(xyxy), bool)
        has_higher_scoring_overlap[pending_lower] = True
        is_suppressed[pending_lower[~has_higher_scoring_overlap[pending_higher]]] = True
        is_pending = ~(is_suppressed[pending_higher] | is_suppressed[pending_lower])
        pending_higher, pending_lower = pending_higher[is_pending], pending_lower[is_pending]
    cluster_index = np.arange(len(xyxy))
    is_higher_kept = ~is_suppressed[higher]
    np.minimum.at(cluster_index, lower[is_higher_kept], higher[is_higher_kept])
    return cluster_index


def merge_clusters(detections: Detections, cluster_index: IndexArray, vote_weight: FloatArray) -> Detections:
    """Return each cluster's kept box, with its corners replaced by the cluster's weighted mean (box voting).

    Args:
        detections: All boxes, kept and suppressed.
        cluster_index: The result of `assign_nms_clusters`, shape (N,).
        vote_weight: Each box's weight, shape (N,). A cluster whose weights are all 0 keeps its box unchanged.
    """
    is_kept = cluster_index == np.arange(len(detections))
    (kept,) = is_kept.nonzero()
    vote_weight = vote_weight + 1e-9 * is_kept
    total_weight = np.bincount(cluster_index, vote_weight)[kept]
    xyxy = np.empty((len(kept), 4), np.float32)
    for coordinate in range(4):
        weighted_sum = np.bincount(cluster_index, vote_weight * detections.xyxy[:, coordinate])[kept]
        xyxy[:, coordinate] = weighted_sum / total_weight
    return Detections(xyxy, detections.confidence[kept], detections.class_id[kept], detections.class_names)


def apply_nms(detections: Detections, iou_threshold: float, min_vote_confidence: float = np.inf) -> Detections:
    """Apply NMS across classes, so that a fruit counts once.

    Args:
        detections: Candidate boxes, in any order.
        iou_threshold: A kept box suppresses the lower-scoring boxes whose IoU with it exceeds this.
        min_vote_confidence: Boxes of at least this confidence vote on their cluster's corners, weighted by their
            squared confidence. The default disables box voting.

    Returns:
        The kept boxes, sorted by descending confidence.
    """
    ranked = detections.sort_by_confidence()
    vote_weight = np.where(ranked.confidence >= min_vote_confidence, ranked.confidence**2, 0)
    return merge_clusters(ranked, assign_nms_clusters(ranked.xyxy, iou_threshold), vote_weight)
