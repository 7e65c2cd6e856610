"""Coarse-to-fine search for the scale at which the network resolves an image's fruit."""

import math
from collections.abc import Callable

from drupe.boxes.detections import Detections
from drupe.detection.config import PostprocessConfig
from drupe.detection.multiscale_fusion import ScaleResult, fuse_multiscale_detections

RunPass = Callable[[float, bool], Detections]  # (scale, mirrored) to detections in pixels of the original image

_SCALE_STEP = 2**0.5  # the ratio between adjacent scales of the grid
_MAX_SCALE = 2.0
_MAX_SCALE_JUMP = 2.0  # the largest ratio between consecutive passes
_EXTRA_PASS_SCALE_RATIO = 1.25  # to the scale of the search's last pass
_EXTRA_PASS_MAX_SIZE_RATIO = 1.2  # to fruit_px; fruit that the last pass shows larger gains nothing from another


def search_coarse_to_fine(
    run_pass: RunPass, size_wh: tuple[int, int], fruit_px: float, config: PostprocessConfig
) -> Detections:
    """Run passes at increasing scales until the smaller fruit is large enough, and fuse them all.

    Every second pass is mirrored, which decorrelates their errors.

    Args:
        run_pass: Runs one inference pass.
        size_wh: The image's size in pixels.
        fruit_px: The box size, in network input pixels, at which the network is most accurate.
        config: The search and fusion parameters.

    Returns:
        The fused boxes, in pixels of the original image, before calibration and thresholding.
    """
    long_side = max(size_wh)
    max_upscale = _SCALE_STEP ** math.floor(math.log2(config.max_upscaled_pixels / math.prod(size_wh)))
    max_scale = quantize_scale(min(max(max_upscale, 1), _MAX_SCALE))
    min_size_px = max(config.min_final_size_px, min(config.min_final_scale * long_side, config.max_forced_size_px))
    results: list[ScaleResult] = []

    def add_pass(scale: float) -> Detections:
        results.append(ScaleResult(scale, run_pass(scale, len(results) % 2 == 0)))
        return fuse_multiscale_detections(results, fruit_px, config)

    scale, next_scale = 0.0, min(1.0, 2.0 ** round(math.log2(config.min_final_size_px / 2 / long_side)))
    while next_scale > scale:
        detections = add_pass(scale := next_scale)
        nominal_scale = _estimate_nominal_scale(detections, fruit_px, config)
        target_scale = max(config.target_size_ratio * nominal_scale, min_size_px / long_side)
        next_scale = quantize_scale(min(target_scale, scale * _MAX_SCALE_JUMP, max_scale))
    extra_scale = scale * _EXTRA_PASS_SCALE_RATIO
    is_affordable = extra_scale <= _MAX_SCALE and extra_scale**2 * math.prod(size_wh) <= config.max_extra_pass_pixels
    if is_affordable and scale < _EXTRA_PASS_MAX_SIZE_RATIO * nominal_scale:
        detections = add_pass(extra_scale)
    return detections


def _estimate_nominal_scale(detections: Detections, fruit_px: float, config: PostprocessConfig) -> float:
    """Return the scale that brings `config.size_quantile` of the boxes to `fruit_px`, or infinity with too few."""
    order = (sizes := detections.side).argsort()
    confidence = detections.confidence[order]
    cumulative_weight = (confidence**2 * (confidence >= config.min_probe_confidence)).cumsum()
    if not len(order) or cumulative_weight[-1] < config.min_evidence:
        return math.inf
    return fruit_px / float(sizes[order[cumulative_weight.searchsorted(config.size_quantile * cumulative_weight[-1])]])


def quantize_scale(scale: float) -> float:
    """Round `scale` to half octaves, which limits the number of input shapes: each new one is slow in a runtime."""
    return 2.0 ** (round(2 * math.log2(scale)) / 2)
