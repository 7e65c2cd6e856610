"""Color-only frames from a webcam, a network stream or a video file."""

import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np

from drupe.camera.frame import Frame, InvalidFrame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.sources.latest_frame import FRAME_TIMEOUT_SECONDS
from drupe.errors import DrupeError, UsageError
from drupe.media.video import VideoReader

_URL_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "srt", "udp", "tcp")
_OPEN_TIMEOUT_MS = 10_000


def read_webcam_frames(device: int | str, intrinsics: Intrinsics | None) -> Iterator[Frame]:
    """Yield frames, timestamped with the system clock, until the webcam is disconnected.

    Args:
        device: OpenCV's device index, or a device path.
        intrinsics: Attached to each frame. Its `size_wh` is requested as the capture resolution.

    Raises:
        DrupeError: If the first frame cannot be read.
    """
    capture = cv2.VideoCapture(device)
    if intrinsics and intrinsics.size_wh:
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, intrinsics.size_wh[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, intrinsics.size_wh[1])
    raw_intrinsics = intrinsics and intrinsics.select_variant(is_rectified=False)
    yield from _read_capture_frames(capture, f"webcam {device}", raw_intrinsics)


def read_stream_frames(url: str, intrinsics: Intrinsics | None) -> Iterator[Frame]:
    """Yield frames, timestamped with the system clock, until the network stream ends or times out.

    Raises:
        UsageError: If `url` is malformed, or its scheme is not a streaming protocol.
        DrupeError: If the first frame cannot be read.
    """
    try:
        url_parts = urlsplit(url)
    except ValueError as error:
        raise UsageError(f"invalid stream URL: {error}") from error
    if url_parts.scheme not in _URL_SCHEMES:
        raise UsageError(f"the stream URL's scheme must be one of {', '.join(_URL_SCHEMES)}, got {url_parts.scheme!r}")
    parameters = [
        *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _OPEN_TIMEOUT_MS),
        *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, int(1000 * FRAME_TIMEOUT_SECONDS)),
        *(cv2.CAP_PROP_N_THREADS, 1),  # each additional decoding thread adds a frame of latency
    ]
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, parameters)
    # Errors name only the host, because the rest of the URL may contain a password.
    yield from _read_capture_frames(capture, f"the stream from {url_parts.hostname}", intrinsics)


def read_video_frames(path: Path, intrinsics: Intrinsics | None) -> Iterator[Frame | InvalidFrame]:
    """Yield every frame of a video file, followed by one `InvalidFrame` if the file is truncated or corrupt."""
    reader = VideoReader(path)
    for video_frame in reader.read_frames():
        yield Frame(video_frame.to_array(), None, intrinsics, video_frame.seconds)
    if reader.damage_warning:
        yield InvalidFrame(None, f"{path}: is truncated or corrupt")


def _read_capture_frames(capture: cv2.VideoCapture, source_name: str, intrinsics: Intrinsics | None) -> Iterator[Frame]:
    try:
        has_frame, bgr_image = capture.read()
        if not has_frame:
            raise DrupeError(f"{source_name} gives no frames; is it connected, and not in use by another program?")
        while has_frame:
            yield Frame(np.asarray(cv2.cvtColor(bgr_image, cv2.COLOR_BGR2RGB), np.uint8), None, intrinsics, time.time())
            has_frame, bgr_image = capture.read()
    finally:
        capture.release()
