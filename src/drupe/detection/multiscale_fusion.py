"""Fusion of the detections from inference passes at several scales."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drupe.boxes.detections import Detections
from drupe.boxes.nms import assign_nms_clusters, merge_clusters
from drupe.detection.config import PostprocessConfig


class ScaleResult(NamedTuple):
    """The result of one inference pass."""

    scale: float
    detections: Detections  # in pixels of the original image


def fuse_multiscale_detections(
    results: Sequence[ScaleResult], fruit_px: float, config: PostprocessConfig
) -> Detections:
    """Average each fruit's confidence over the passes, weighted by how near to `fruit_px` each one scales it.

    A pass without a box for the fruit contributes zero. Finer passes therefore suppress a false positive of a coarse
    pass, such as one box around a distant bunch.

    Args:
        results: One or more passes over the same image, each after NMS.
        fruit_px: The box size, in network input pixels, at which the network is most accurate.
        config: Supplies `fusion_std_octaves`, `min_fusion_confidence` and `nms_iou`.

    Returns:
        One box for each cluster of overlapping boxes, at the cluster's weighted mean.
    """
    if len(results) == 1:
        return results[0].detections
    boxes = Detections.concatenate([result.detections for result in results])
    pass_index = np.repeat(np.arange(len(results)), [len(result.detections) for result in results])
    # Shape (num_boxes, num_passes): each box's size in each pass, relative to fruit_px.
    size_error_octaves = np.log2(boxes.side[:, None] / fruit_px) + np.log2([result.scale for result in results])
    scale_weight = np.exp(-0.5 * (size_error_octaves / config.fusion_std_octaves) ** 2) + 1e-30
    contribution = boxes.confidence * scale_weight[np.arange(len(boxes)), pass_index] / scale_weight.sum(1)
    is_strong = boxes.confidence >= config.min_fusion_confidence

    order = np.argsort(-(contribution + is_strong), kind="stable")
    boxes, contribution, is_strong, pass_index = boxes[order], contribution[order], is_strong[order], pass_index[order]
    cluster_index = assign_nms_clusters(boxes.xyxy, config.nms_iou)
    # Each pass votes once in a cluster, and a weak box does not vote in a strong box's cluster.
    rank, vote_key = np.arange(len(boxes)), cluster_index * len(results) + pass_index
    best_rank = np.full(len(boxes) * len(results), len(boxes))
    np.minimum.at(best_rank, vote_key, rank)
    vote_weight = contribution * ((best_rank[vote_key] == rank) & (is_strong | ~is_strong[cluster_index]))
    confidence = np.minimum(np.bincount(cluster_index, vote_weight, len(boxes)), 1).astype(np.float32)
    return merge_clusters(replace(boxes, confidence=confidence), cluster_index, vote_weight)
