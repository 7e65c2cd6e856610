"""The parameters of multi-scale inference and post-processing."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class PostprocessConfig:
    """Controls the steps from the network's raw boxes to the final detections. Each model card stores one.

    Raises:
        ValueError: If a field is out of range.
    """

    # Merging
    nms_iou: float = 0.5  # the IoU threshold of NMS, WBF and multi-scale fusion
    min_fusion_confidence: float = 0.1  # weaker boxes are reported on request, but never affect a stronger box
    fusion_std_octaves: float = 1.1  # of a pass's weight, around the scale that brings a box to the card's fruit_px
    # Scale search
    min_probe_confidence: float = 0.2  # of the boxes that estimate the fruit size
    min_evidence: float = 0.5  # the sum of their squared confidences, below which the size is unknown
    size_quantile: float = 0.3  # of those boxes' sizes, weighted by squared confidence
    target_size_ratio: float = 0.68  # the search ends when that quantile reaches this fraction of fruit_px
    min_final_size_px: int = 320  # the long side of the last pass; the first pass has about half of it
    min_final_scale: float = 0.25  # so that large fruit cannot end the search before small fruit is resolved
    max_forced_size_px: int = 2000  # min_final_scale applies up to a pass of this long side
    max_upscaled_pixels: int = 720 * 720  # the largest pass above the image's own resolution
    max_extra_pass_pixels: int = 512 * 512  # one more pass follows for small fruit, if it is no larger
    # Calibration
    small_box_penalty: float = 1.0  # logits per octave below the image's mean box size

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, int | float) and 0 <= value < float("inf")):
                raise ValueError(f"{field.name} must be a number of at least 0, got {value!r}")
        for name in ("nms_iou", "min_fusion_confidence", "size_quantile", "min_final_scale"):
            if not 0 < getattr(self, name) <= 1:
                raise ValueError(f"{name} must be in (0, 1], got {getattr(self, name)}")
        for name in ("fusion_std_octaves", "min_evidence", "min_final_size_px", "max_upscaled_pixels"):
            if not getattr(self, name):
                raise ValueError(f"{name} must be above 0, got 0")
