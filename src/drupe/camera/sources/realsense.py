"""Color and aligned depth frames from an Intel RealSense camera."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyrealsense2 as rs

from drupe.camera.calibration_reader import read_intrinsics
from drupe.camera.frame import Frame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.sources.latest_frame import FRAME_TIMEOUT_SECONDS
from drupe.errors import DrupeError

_DEFAULT_SIZE_WH = 640, 480
_FRAME_RATES = 30, 60, 25, 15, 10, 6, 5, 90  # in order of preference
_FIRST_FRAME_TIMEOUT_MS = 10_000
_INTRINSICS_ATTRIBUTES = ("width", "height", "fx", "fy", "ppx", "ppy", "model", "coeffs")


def read_realsense_frames(
    serial: str = "", intrinsics: Intrinsics | None = None, context: Any = None
) -> Iterator[Frame]:
    """Yield frames until the camera is disconnected.

    Args:
        serial: The camera's serial number, or "" for any camera.
        intrinsics: Replaces the factory calibration, and sets the color resolution.
        context: An `rs.context` to use instead of the SDK's default.

    Raises:
        DrupeError: If no camera is connected, or it cannot be started or delivers no frames.
    """
    pipeline, profile = _start_pipeline(serial, (intrinsics and intrinsics.size_wh) or _DEFAULT_SIZE_WH, context)
    try:
        color_profile = profile.get_stream(rs.stream.color)
        intrinsics = (
            intrinsics.select_variant(is_rectified=False) if intrinsics else read_factory_intrinsics(color_profile)
        )
        aligner = rs.align(rs.stream.color)
        frameset = _wait_for_frameset(pipeline, _FIRST_FRAME_TIMEOUT_MS)
        if frameset is None:
            raise DrupeError("the RealSense gives no frames; is it on a USB 3 port?")
        while frameset is not None:
            depth_timestamp_ms = frameset.get_depth_frame().get_timestamp()
            aligned_frameset = aligner.process(frameset)
            color_frame, depth_frame = aligned_frameset.get_color_frame(), aligned_frameset.get_depth_frame()
            # The arrays are copied, because the SDK reuses a small pool of buffers.
            yield Frame(
                color=np.array(color_frame.get_data()),
                depth=np.array(depth_frame.get_data()),
                intrinsics=replace(intrinsics, depth_unit_m=depth_frame.get_units()),
                seconds=color_frame.get_timestamp() / 1000,
                depth_seconds=depth_timestamp_ms / 1000,
            )
            frameset = _wait_for_frameset(pipeline, int(1000 * FRAME_TIMEOUT_SECONDS))
    finally:
        with suppress(RuntimeError):  # raised if the camera was unplugged
            pipeline.stop()


def _start_pipeline(serial: str, size_wh: tuple[int, int], context: Any) -> tuple[Any, Any]:
    """Return the running pipeline and its profile."""
    try:
        context = context or rs.context()
        if not len(context.query_devices()):
            raise DrupeError("no RealSense is connected")
        pipeline = rs.pipeline(context)
        configs = (_create_config(serial, size_wh, frame_rate) for frame_rate in _FRAME_RATES)
        if (config := next((config for config in configs if config.can_resolve(pipeline)), None)) is None:
            raise DrupeError(
                f"no connected RealSense{serial and f' with serial number {serial}'} offers "
                f"{size_wh[0]}×{size_wh[1]} color and depth at one frame rate"
            )
        return pipeline, pipeline.start(config)
    except RuntimeError as error:
        raise DrupeError(f"the RealSense cannot be started: {error}") from error


def _create_config(serial: str, size_wh: tuple[int, int], frame_rate: int) -> Any:
    """Request one frame rate for both streams: at different rates, most frames would have no simultaneous depth."""
    config = rs.config()
    if serial:
        config.enable_device(serial)
    config.enable_stream(rs.stream.color, *size_wh, rs.format.rgb8, frame_rate)
    config.enable_stream(rs.stream.depth, rs.format.z16, frame_rate)
    return config


def read_factory_intrinsics(stream_profile: Any) -> Intrinsics:
    """Return the calibration that the SDK holds for an `rs.stream_profile`."""
    sdk_intrinsics = stream_profile.as_video_stream_profile().get_intrinsics()
    return read_intrinsics({name: getattr(sdk_intrinsics, name) for name in _INTRINSICS_ATTRIBUTES})


def _wait_for_frameset(pipeline: Any, timeout_ms: int) -> Any:
    """Return the next frameset, or None after a timeout or disconnection."""
    try:
        return pipeline.wait_for_frames(timeout_ms)
    except RuntimeError:
        return None
