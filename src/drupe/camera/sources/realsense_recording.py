"""Frames from a RealSense Viewer recording, with depth aligned to color by the SDK."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event
from typing import Any

import cv2
import numpy as np
import pyrealsense2 as rs

from drupe.camera.frame import MAX_SKEW_SECONDS, Frame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.sources.realsense import read_factory_intrinsics
from drupe.errors import DrupeError

# OpenCV's code for converting each of the SDK's formats to RGB.
_COLOR_CONVERSIONS = {
    "rgb8": None,
    "bgr8": cv2.COLOR_BGR2RGB,
    "rgba8": cv2.COLOR_RGBA2RGB,
    "bgra8": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
}
_POLL_TIMEOUT_SECONDS = 0.1
_MAX_PENDING_FRAMES = 30
# Two depth frames this close in time, which agree within these limits, show a static scene.
_MAX_STATIC_INTERVAL_MS = 250
_MAX_STATIC_RELATIVE_CHANGE = 0.05
_MAX_STATIC_CHANGED_FRACTION = 0.02
_MAX_STATIC_MEDIAN_SHIFT_M = 0.003


def read_recorded_frames(path: Path, intrinsics: Intrinsics | None = None) -> Iterator[Frame]:
    """Yield every color frame of a recording with the depth frame that is nearest in time.

    Args:
        path: A file that the RealSense Viewer or `rs.recorder` wrote.
        intrinsics: Replaces the recorded calibration of the color camera.

    Raises:
        DrupeError: If the SDK cannot play the file, or it lacks color or depth.
    """
    aligner, recorded_frames = _DepthAligner(), _play_frames(path)
    try:
        for color_frame, depth_frames in _pair_frames(recorded_frames):
            profile, (nearest_frame, *other_frames) = color_frame.get_profile(), depth_frames
            calibration = intrinsics or read_factory_intrinsics(profile)
            frame = Frame(
                color=_convert_color(color_frame),
                depth=aligner.align_depth(nearest_frame, color_frame),
                intrinsics=replace(calibration, depth_unit_m=nearest_frame.get_units(), rectified_variant=None),
                seconds=color_frame.get_timestamp() / 1000,
                depth_seconds=nearest_frame.get_timestamp() / 1000,
            )
            # The two sensors are not triggered together, so at low frame rates the skew is often above the limit.
            skew_ms = abs(nearest_frame.get_timestamp() - color_frame.get_timestamp())
            if skew_ms > 1000 * MAX_SKEW_SECONDS and other_frames:
                interval_ms = abs(nearest_frame.get_timestamp() - other_frames[0].get_timestamp())
                if skew_ms <= interval_ms <= _MAX_STATIC_INTERVAL_MS:
                    frame = _synchronize_static_depth(frame, aligner.align_depth(other_frames[0], color_frame))
            yield frame
    except RuntimeError as error:
        raise DrupeError(f"the RealSense SDK cannot play it: {error}") from error
    finally:
        recorded_frames.close()


class _DepthAligner:
    """Applies `rs.align`, which only accepts framesets, to frames that were paired outside the SDK."""

    def __init__(self) -> None:
        self._aligner = rs.align(rs.stream.color)

    def align_depth(self, depth_frame: Any, color_frame: Any) -> Any:
        frames, queue = [depth_frame, color_frame], rs.frame_queue(1)
        composer = rs.processing_block(lambda _, source: source.frame_ready(source.allocate_composite_frame(frames)))
        composer.start(queue.enqueue)
        composer.invoke(depth_frame)
        return np.array(self._aligner.process(queue.wait_for_frame().as_frameset()).get_depth_frame().get_data())


def _play_frames(path: Path) -> Generator[Any, None, None]:
    """Yield the color and depth frames in recorded order. `rs.pipeline` would drop some, and mismatch others."""
    context = rs.context({"device-mask": 0x100})  # software devices only
    playback = context.load_device(str(path))
    playback.set_real_time(False)
    sensors, stream_types = [], {rs.stream.color, rs.stream.depth}
    for sensor in playback.query_sensors():
        if profiles := [profile for profile in sensor.get_stream_profiles() if profile.stream_type() in stream_types]:
            sensor.open(profiles)
            sensors.append(sensor)
    recorded_types = {profile.stream_type() for sensor in sensors for profile in sensor.get_stream_profiles()}
    if missing_types := stream_types - recorded_types:
        raise DrupeError(f"has no {missing_types.pop().name} stream; enable both color and depth when recording")

    # A full `rs.frame_queue` would block the playback thread while it holds the GIL.
    queue: Queue[Any] = Queue(_MAX_PENDING_FRAMES)
    stop_event = Event()

    def enqueue_frame(frame: Any) -> None:
        frame.keep()
        while not stop_event.is_set():
            with suppress(Full):
                return queue.put(frame, timeout=_POLL_TIMEOUT_SECONDS)

    playback.pause()
    for sensor in sensors:
        sensor.start(enqueue_frame)
    playback.resume()
    try:
        is_stopped = False
        while True:
            try:
                yield queue.get(timeout=_POLL_TIMEOUT_SECONDS)
            except Empty:
                if is_stopped:
                    return
                is_stopped = playback.current_status() == rs.playback_status.stopped
    finally:
        stop_event.set()
        for sensor in sensors:
            sensor.stop()


def _pair_frames(frames: Iterator[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each color frame with up to two depth frames, nearest in time first."""
    color_frames: deque[Any] = deque()
    depth_frames: deque[Any] = deque(maxlen=2 * _MAX_PENDING_FRAMES)

    def pop_pair() -> tuple[Any, list[Any]]:
        if not depth_frames:
            raise DrupeError("has color frames but no depth frames")
        color_frame = color_frames.popleft()
        return color_frame, sorted(depth_frames, key=lambda frame: abs(frame.timestamp - color_frame.timestamp))[:2]

    for frame in frames:
        if frame.is_depth_frame():
            depth_frames.append(frame.as_depth_frame())
        else:
            color_frames.append(frame.as_video_frame())
        while len(color_frames) > _MAX_PENDING_FRAMES or (
            color_frames and len(depth_frames) > 1 and depth_frames[-1].timestamp >= color_frames[0].timestamp
        ):
            yield pop_pair()
    while color_frames:
        yield pop_pair()


def _convert_color(color_frame: Any) -> Any:
    format_name = color_frame.get_profile().format().name
    if format_name not in _COLOR_CONVERSIONS:
        raise DrupeError(f"the color format must be one of {', '.join(_COLOR_CONVERSIONS)}, got {format_name}")
    image = np.array(color_frame.get_data()).view(np.uint8).reshape(color_frame.height, color_frame.width, -1)
    conversion_code = _COLOR_CONVERSIONS[format_name]
    return image if conversion_code is None else cv2.cvtColor(image, conversion_code)


def _synchronize_static_depth(frame: Frame, other_depth: Any) -> Frame:
    """If the depth matches an adjacent frame's, give it the color's timestamp, and clear the pixels that differ."""
    assert frame.depth is not None and frame.intrinsics and frame.intrinsics.depth_unit_m
    is_valid = (frame.depth > 0) & (other_depth > 0)
    change = other_depth.astype(np.float32) - frame.depth
    is_static = is_valid & (np.abs(change) <= _MAX_STATIC_RELATIVE_CHANGE * frame.depth)
    if is_static.sum() <= (1 - _MAX_STATIC_CHANGED_FRACTION) * is_valid.sum():
        return frame
    if abs(np.median(change[is_valid])) * frame.intrinsics.depth_unit_m > _MAX_STATIC_MEDIAN_SHIFT_M:
        return frame
    return replace(frame, depth=frame.depth * is_static, depth_seconds=frame.seconds)
