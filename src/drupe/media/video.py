"""Decoding a recording of one or more video files, and H.264 encoding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from drupe.errors import DrupeError, UsageError
from drupe.i18n import Message
from drupe.io.prefetch import prefetch
from drupe.media.image import OVERLAY_COMMENT, ImageArray
from drupe.media.interlacing import deinterlace_frames
from drupe.media.video_frame import VideoFrame

__all__ = ["MAX_FRAME_PIXELS", "VideoFrame", "VideoReader", "open_video_writer", "write_video"]

MAX_FRAME_PIXELS = 8192 * 4352

_CONTAINER_OPTIONS = {
    # Self-contained formats only: a playlist could refer to other files or to URLs.
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,mxf,ogg,dv",
    "protocol_whitelist": "none",
}
_DURATION_TOLERANCE_SECONDS = 1.0  # a file that ends earlier than its declared duration by more is truncated
_DEFAULT_FPS = 30
_TIME_BASE_SECONDS = Fraction(1, 90_000)


class VideoReader:
    """Reads the first video stream of a file, or of several files that are consecutive parts of one recording.

    Attributes:
        paths: The files, in order.
        path: The first file.
        is_overlay: Whether a file holds `OVERLAY_COMMENT`.
        declared_duration_seconds: The sum of the durations in the headers, where a missing duration is 0.
        damage_warning: Set when `read_frames` ends, if a file is truncated or partly corrupt.
    """

    def __init__(
        self, path: Path | Sequence[Path], threads: int | None = None, stop_event: Event | None = None
    ) -> None:
        """Read the headers.

        Args:
            path: The video file, or the files of one recording in order, such as GoPro chapters.
            threads: The number of decoder threads; by default FFmpeg chooses.
            stop_event: When it is set, `read_frames` raises `DrupeError`.

        Raises:
            DrupeError: If a file is not a readable video, or its frames exceed `MAX_FRAME_PIXELS`.
            UsageError: If `path` is an empty sequence.
        """
        self.paths = (path,) if isinstance(path, Path) else tuple(path)
        if not self.paths:
            raise UsageError("a video needs at least one path, got an empty sequence")
        self.path = self.paths[0]
        self._files = [_VideoFile(file_path, threads, stop_event or Event()) for file_path in self.paths]
        self.is_overlay = any(file.is_overlay for file in self._files)
        self.declared_duration_seconds = sum(file.declared_duration_seconds for file in self._files)
        self.damage_warning: str | None = None

    def read_frames(self) -> Iterator[VideoFrame]:
        """Yield every decodable frame, deinterlaced, with strictly increasing timestamps and the first frame's size.

        Raises:
            DrupeError: If a file has no frame that can be decoded.
        """
        reformatter_by_format: dict[str, VideoReformatter] = {}
        size_wh, seconds, next_seconds = None, -math.inf, 0.0
        for file in self._files:
            offset_seconds = None
            for av_frame in file.decode_frames():
                if offset_seconds is None:
                    offset_seconds = next_seconds - (av_frame.time or 0.0)
                declared_seconds = (av_frame.time or 0.0) + offset_seconds
                seconds = declared_seconds if declared_seconds > seconds else next_seconds
                next_seconds = seconds + file.frame_interval_seconds
                frame = VideoFrame(av_frame, seconds, size_wh, reformatter_by_format, file.sample_aspect_ratio)
                size_wh = frame.size_wh
                yield frame
            if offset_seconds is None:
                raise DrupeError(Message("{path}: has no frame that can be decoded", path=file.path))
            if file.is_damaged:
                self.damage_warning = Message(
                    "{path}: is cut off or damaged; what could be read, up to {seconds:.1f} s, was counted",
                    path=file.path,
                    seconds=seconds,
                )


class _VideoFile:
    """The header and the decoder of one file. `is_damaged` is valid once `decode_frames` has ended."""

    def __init__(self, path: Path, threads: int | None, stop_event: Event) -> None:
        self.path = path
        self.is_damaged = False
        self._threads = threads
        self._stop_event = stop_event
        with _open_container(path) as container:
            stream = container.streams.video[0]
            codec = stream.codec_context
            self.sample_aspect_ratio = float(stream.sample_aspect_ratio or codec.sample_aspect_ratio or 1)
            if codec.width * codec.height * max(self.sample_aspect_ratio, 1) > MAX_FRAME_PIXELS:
                raise DrupeError(Message("{path}: frames are larger than the limit of 8K", path=path))
            self.is_overlay = container.metadata.get("comment") == OVERLAY_COMMENT
            self.declared_duration_seconds = (
                float((stream.duration or 0) * (stream.time_base or 0)) or (container.duration or 0) / av.time_base
            )
            self.frame_interval_seconds = 1 / float(stream.average_rate or _DEFAULT_FPS)

    def decode_frames(self) -> Iterator[av.VideoFrame]:
        with _open_container(self.path) as container:
            yield from deinterlace_frames(self._decode_packets(container))

    def _decode_packets(self, container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        stream = container.streams.video[0]
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", self._threads or 0
        for packet in chain(self._demux_packets(container), [None]):  # None flushes the decoder
            if self._stop_event.is_set():
                raise DrupeError(f"{self.path}: stopped")
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                self.is_damaged = True

    def _demux_packets(self, container: av.container.InputContainer) -> Iterator["av.Packet[Any]"]:
        """Yield the video packets. Audio is demuxed too, since some formats declare only the longest stream's end."""
        video_stream = container.streams.video[0]
        start_seconds = end_seconds = (container.start_time or 0) / av.time_base
        try:
            for packet in container.demux(video_stream, *container.streams.audio):
                end_ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                end_seconds = max(end_seconds, end_ticks * float(packet.time_base or 0))
                if packet.stream_index == video_stream.index and packet.size:
                    self.is_damaged |= packet.is_corrupt
                    yield packet
        except av.FFmpegError:
            self.is_damaged = True
        self.is_damaged |= end_seconds - start_seconds < self.declared_duration_seconds - _DURATION_TOLERANCE_SECONDS


@contextmanager
def _open_container(path: Path) -> Iterator[av.container.InputContainer]:
    if not path.is_file():
        raise DrupeError(f"{path}: not a file")
    try:
        file = path.open("rb")
    except OSError as error:
        raise DrupeError(Message("{path}: cannot be read: {reason}", path=path, reason=error.strerror)) from error
    with file:
        try:
            container = av.open(file, "r", container_options=_CONTAINER_OPTIONS)
        except (av.FFmpegError, OSError) as error:
            raise DrupeError(
                Message("{path}: not a readable video; was the recording cut off before it was saved?", path=path)
            ) from error
        with container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise DrupeError(Message("{path}: has no video that can be decoded", path=path))
            yield container


def write_video(
    path: Path, frames: Iterator[tuple[float, ImageArray]], *, is_overlay: bool = False, crf: int = 26
) -> None:
    """Encode `frames`, which are (seconds, RGB image) pairs. See `open_video_writer` for the other arguments."""
    with open_video_writer(path, is_overlay=is_overlay, crf=crf) as write_frame:
        for seconds, image in prefetch(frames):
            write_frame(seconds, image)


@contextmanager
def open_video_writer(
    path: Path, *, is_overlay: bool = False, crf: int = 26
) -> Iterator[Callable[[float, ImageArray], None]]:
    """Open an MP4 file for H.264 video with a variable frame rate.

    Args:
        path: The output file.
        is_overlay: Store `OVERLAY_COMMENT` in the file, which excludes it from counting.
        crf: x264's constant rate factor, from 0 (lossless) to 51.

    Yields:
        A function `write_frame(seconds, image)`. Images are RGB, with an even width and height.
    """

    def write_frame(seconds: float, image: ImageArray) -> None:
        if not stream.codec_context.is_open:
            stream.codec_context.height, stream.codec_context.width = image.shape[:2]
        yuv_planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420), np.uint8)
        frame = av.VideoFrame.from_ndarray(yuv_planes, "yuv420p")
        frame.pts, frame.time_base = round(seconds / _TIME_BASE_SECONDS), _TIME_BASE_SECONDS
        container.mux(stream.encode(frame))

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        if is_overlay:
            container.metadata["comment"] = OVERLAY_COMMENT
        stream = container.add_stream("libx264", _DEFAULT_FPS, {"preset": "ultrafast", "crf": str(crf)})
        stream.codec_context.time_base, stream.codec_context.thread_type = _TIME_BASE_SECONDS, "AUTO"
        yield write_frame
        container.mux(stream.encode())
