"""Deinterlacing of video frames that are flagged as interlaced, or that show combing."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby
from typing import Any

import av
import av.filter
import cv2
import numpy as np
from numpy.typing import NDArray

_DEFAULT_TIME_BASE_SECONDS = Fraction(1, 90_000)
_SAMPLED_ROW_COUNT = 24
# Adjacent rows differ less than alternate rows do in a progressive image, and equally in white noise.
_MIN_COMBING_RATIO = 1.15
_MIN_COMBING_LEVELS = 2  # of 255; a smaller mean difference is dithering or noise
_MIN_SAMPLE_COUNT = 1000


def deinterlace_frames(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Yield a progressive frame for each of `frames`.

    A transcoder can drop the interlacing flag. Such a stream is deinterlaced from its first combed frame on.
    """
    has_combing = False

    def get_interlaced_format(frame: av.VideoFrame) -> tuple[int, int, str] | None:
        nonlocal has_combing
        has_combing = has_combing or (not frame.interlaced_frame and _is_combed(frame))
        return (frame.width, frame.height, frame.format.name) if frame.interlaced_frame or has_combing else None

    # A filter graph accepts only one frame size and pixel format.
    for interlaced_format, group in groupby(frames, get_interlaced_format):
        yield from _filter_frames(group) if interlaced_format else group  # noqa: B031


def _is_combed(frame: av.VideoFrame) -> bool:
    """Compare a sample of luma rows with the next two. FFmpeg's `idet` filter would read every pixel."""
    luma, plane = frame.format.components[0], frame.planes[0]
    if not (frame.format.is_planar and luma.is_luma and plane.line_size > 0):
        return False
    samples: NDArray[Any] = np.frombuffer(plane, np.uint8 if luma.bits <= 8 else np.uint16).reshape(frame.height, -1)
    row_step = 1 + frame.height // _SAMPLED_ROW_COUNT
    rows, next_rows, alternate_rows = (
        samples[offset : frame.height - 2 + offset : row_step, : frame.width] for offset in range(3)
    )
    if rows.size < _MIN_SAMPLE_COUNT:
        return False
    adjacent, alternate = (cv2.norm(rows, other, cv2.NORM_L1) / rows.size for other in (next_rows, alternate_rows))
    return bool(adjacent > max(_MIN_COMBING_RATIO * alternate, _MIN_COMBING_LEVELS * 2 ** (luma.bits - 8)))


def _filter_frames(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    graph = av.filter.Graph()
    for frame in chain(frames, [None]):  # None flushes the filter
        if frame and not graph.configured:
            source = graph.add(
                "buffer",
                video_size=f"{frame.width}x{frame.height}",
                pix_fmt=frame.format.name,
                time_base=str(frame.time_base or _DEFAULT_TIME_BASE_SECONDS),
                colorspace=str(frame.colorspace),
                range=str(frame.color_range),
            )
            graph.link_nodes(source, graph.add("bwdif", mode="send_frame"), graph.add("buffersink")).configure()
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull()
