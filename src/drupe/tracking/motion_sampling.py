"""Measuring the camera motion on as few frames as its speed allows, and interpolating it for the others."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from drupe.media.video import VideoFrame
from drupe.tracking.camera_motion import CameraMotion, CameraMotionEstimator, DepthCues, FlowStatus
from drupe.tracking.config import TrackerConfig

_MIN_POINTS = 40  # with fewer corners, neither the speed nor a longer step is measured reliably
_MAX_FRAME_STRIDE = 4  # bounds the number of decoded frames in memory


class FrameMotion(NamedTuple):
    """A frame, and the camera motion that leads to it.

    Attributes:
        frame: The frame.
        motion: The motion since the previous frame.
        depth_cues: None if the motion is interpolated, which is too inexact for a keyframe.
        is_last: Whether the frame is one of the last `TrackerConfig.min_hits`.
    """

    frame: VideoFrame
    motion: CameraMotion
    depth_cues: DepthCues | None
    is_last: bool


def estimate_motion(frames: Iterable[VideoFrame], config: TrackerConfig) -> Iterator[FrameMotion]:
    """Yield a result for each of `frames`. The first and the last `config.min_hits` frames are always measured."""
    pending_frames: list[VideoFrame] = []
    frame_stride, measured_seconds = 1, -math.inf
    for frame_index, (frame, is_last) in enumerate(_mark_last_frames(frames, config.min_hits)):
        if frame_index == 0:
            estimator = CameraMotionEstimator(frame.size_wh, max_lost_frames=config.max_lost_frames)
        pending_frames.append(frame)
        frame_count = len(pending_frames)
        if frame_count < frame_stride and not is_last:
            continue
        motion = estimator.update(frame.to_array(estimator.working_wh, "gray"), frame_count).divide(frame_count)
        for skipped_frame in pending_frames[:-1]:
            yield FrameMotion(skipped_frame, motion, None, False)
        yield FrameMotion(frame, motion, estimator.get_depth_cues(), is_last)
        if (
            frame_index < config.min_hits
            or motion.status is not FlowStatus.TRACKED
            or estimator.point_count < _MIN_POINTS
        ):
            frame_stride = 1
        else:
            interval_seconds = (frame.seconds - measured_seconds) / frame_count
            frame_stride = _select_frame_stride(motion, interval_seconds, max(frame.size_wh), config)
        pending_frames, measured_seconds = [], frame.seconds


def _select_frame_stride(motion: CameraMotion, interval_seconds: float, length_px: int, config: TrackerConfig) -> int:
    """Return the number of frames until the next measurement, if each has this `motion` and `interval_seconds`."""
    step = math.hypot(*motion.translation_xy) / length_px + math.hypot(motion.zoom, motion.roll) / 2
    rate = max(step / config.max_flow_step, interval_seconds / config.max_flow_interval_seconds, 1 / _MAX_FRAME_STRIDE)
    return max(1, int(1 / rate))


def _mark_last_frames(frames: Iterable[VideoFrame], last_count: int) -> Iterator[tuple[VideoFrame, bool]]:
    """Yield each frame, and whether it is one of the last `last_count`."""
    buffered_frames: deque[VideoFrame] = deque()
    for frame in frames:
        buffered_frames.append(frame)
        if len(buffered_frames) > last_count:
            yield buffered_frames.popleft(), False
    yield from ((frame, True) for frame in buffered_frames)
