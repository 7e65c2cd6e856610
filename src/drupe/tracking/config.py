"""The parameters of tracking."""

import math
from dataclasses import dataclass, fields

from drupe.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class TrackerConfig:
    """Parameters of keyframe scheduling, the Kalman filter, association and track selection. All must be positive.

    A frame length is the long side of a frame. Inverse depth is relative: the near foliage has about 1.

    Attributes:
        detection_threshold_ratio: Detections are tracked from this fraction of the confidence threshold.
        target_box_size_ratio: Keyframes are downscaled until a typical fruit is this fraction of the card's `fruit_px`.
        min_keyframe_long_side_px: Keyframes are not downscaled further than about this.
        full_resolution_interval: Every Nth keyframe is not downscaled, so that smaller fruit is noticed.
        initial_keyframe_spacing: Camera translation between the first `min_hits` keyframes, in frame lengths. It is
            small, because some fruit of the first frame is about to leave it.
        keyframe_spacing: Camera translation between later keyframes, in frame lengths.
        max_keyframe_spacing: The spacing while inference would exceed `max_pixels_per_second`, as a fraction of the
            frame's width or height, whichever the camera moves along.
        max_pixels_per_second: Inference budget, in keyframe pixels per second of video.
        max_keyframe_interval_seconds: Longest time between keyframes, for a camera that stands still.
        max_flow_step: Optical flow skips frames while the camera translates less than this, in frame lengths.
        max_flow_interval_seconds: Longest time between two frames on which optical flow runs, if it skips any.
        initial_inverse_depth_std: Standard deviation of a new track's inverse depth.
        measurement_noise: Standard deviation of a detection's center, as a fraction of its box size.
        position_process_noise: Variance in px² that a pixel of camera translation adds, at a frame length of 1000 px.
        inverse_depth_process_noise: Variance that a frame length of camera translation adds.
        size_smoothing: Weight of a new detection in the exponential moving average of the box size.
        gating_threshold: Squared Mahalanobis distance from which a detection cannot match a track.
        neighbor_count: Number of nearest detections that are candidates for each track.
        log_size_std: Standard deviation of the log ratio of a matching detection's size to its track's.
        min_match_fraction: If fewer of the visible tracks match, association is retried with more motion uncertainty.
        translation_error_std: That uncertainty, as a fraction of the camera translation since a track's last hit.
        min_drift_matches: Number of matches from which their median residual is applied to all tracks.
        min_hits: Number of detections that confirm a track.
        confirmation_margin_logits: A track this near to the model's own threshold counts as a fraction of a fruit.
        max_missed_keyframes: An unconfirmed track is deleted after more consecutive misses than this.
        max_offscreen_distance: An offscreen track is retired this many frame lengths after its last hit. If the camera
            returns from further, the fruit gets a new track, and the two are merged.
        min_parallax_baseline: A track's parallax is used once its baseline exceeds this fraction of its box size.
        max_far_row_ratio: The far row has at most this fraction of the near row's inverse depth.
        max_lost_frames: Optical flow may skip this many consecutive frames, such as blurred or covered ones.
        max_step: Limit of the camera translation between two frames, as a fraction of the frame's width or height.
        max_scale_change: Limit of the magnification within half a frame length of camera translation.
        max_roll_degrees: Limit of the image's rotation within the same distance.
        max_affected_fraction: A video is rejected if motion beyond a limit affects a larger fraction of its fruit.
    """

    detection_threshold_ratio: float = 0.6
    target_box_size_ratio: float = 0.75
    min_keyframe_long_side_px: int = 640
    full_resolution_interval: int = 40
    initial_keyframe_spacing: float = 0.01
    keyframe_spacing: float = 0.033
    max_keyframe_spacing: float = 0.075
    max_pixels_per_second: float = 1_500_000
    max_keyframe_interval_seconds: float = 0.5
    max_flow_step: float = 0.04
    max_flow_interval_seconds: float = 0.105

    initial_inverse_depth_std: float = 0.3
    measurement_noise: float = 0.1
    position_process_noise: float = 0.02
    inverse_depth_process_noise: float = 0.01
    size_smoothing: float = 0.4

    gating_threshold: float = 11.0
    neighbor_count: int = 6
    log_size_std: float = 0.25
    min_match_fraction: float = 0.7
    translation_error_std: float = 0.2
    min_drift_matches: int = 5

    min_hits: int = 3
    confirmation_margin_logits: float = 0.5
    max_missed_keyframes: int = 3
    max_offscreen_distance: float = 1.0
    min_parallax_baseline: float = 0.7
    max_far_row_ratio: float = 0.7

    max_lost_frames: int = 12
    max_step: float = 0.15
    max_scale_change: float = 1.45
    max_roll_degrees: float = 30
    max_affected_fraction: float = 0.1

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int and not isinstance(value, int):
                raise UsageError(f"{field.name} must be an integer, got {value!r}")
            if not 0 < value < math.inf:
                raise UsageError(f"{field.name} must be positive and finite, got {value}")
        for name in ("detection_threshold_ratio", "size_smoothing", "min_match_fraction", "max_far_row_ratio"):
            if getattr(self, name) > 1:
                raise UsageError(f"{name} must be at most 1, got {getattr(self, name)}")


DEFAULT_TRACKER_CONFIG = TrackerConfig()
