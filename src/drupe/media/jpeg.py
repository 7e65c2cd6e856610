"""Strict JPEG decoding, which rejects damaged pixel data and accepts the harmless deviations of real cameras."""

import re

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from drupe.media.integrity import DamagedImageError

_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _APP0, _APP2 = 0xDA, 0xE0, 0xE2
_SEQUENTIAL_FRAME_MARKERS = (0xC0, 0xC1)
_SEQUENTIAL_SCAN_PARAMETERS = b"\x00\x3f\x00"  # the only valid ones; Samsung phones write zeros
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # not a restart marker
_DAMAGE_WARNING = re.compile("Corrupt JPEG data|Premature end|Inconsistent progression")
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MAX_EXTRANEOUS_BYTES = 16  # of alignment after a scan; more means that the decoder lost synchronization
_MAX_FINAL_ZERO_BYTES = 2  # that can be the end of a scan's data


def decode_jpeg(content: bytes, size_wh: tuple[int, int], colorspace: str) -> NDArray[np.uint8] | None:
    """Decode a JPEG file, and treat libjpeg's warnings about its pixel data as errors.

    Args:
        content: The encoded file.
        size_wh: The output size, which is the stored size divided by 1, 2, 4 or 8, and rounded up.
        colorspace: "RGB", or "CMYK" for a file with four components, whose values are then inverted.

    Returns:
        The pixels, or None if the file is complete but of a variant that TurboJPEG does not decode.

    Raises:
        DamagedImageError: If the pixel data is truncated or corrupt.
    """

    def decode(data: bytes, *, strict: bool = True) -> NDArray[np.uint8]:
        return simplejpeg.decode_jpeg(data, colorspace, min_width=size_wh[0], min_height=size_wh[1], strict=strict)

    try:
        return decode(content)
    except ValueError:
        # Decoding stops at the first warning, so a harmless one must be removed before damage can be seen.
        content, has_end_marker = _normalize_segments(content)
    try:
        return decode(content)
    except ValueError as error:
        match = _EXTRANEOUS_BYTES_WARNING.search(str(error))
        if match and int(match[1]) <= _MAX_EXTRANEOUS_BYTES and (has_end_marker or match[2] == "d9"):
            return decode(content, strict=False)
        if _DAMAGE_WARNING.search(str(error)) or not has_end_marker:
            raise DamagedImageError(str(error)) from error
        return None


def _normalize_segments(content: bytes) -> tuple[bytes, bool]:
    """Return the first image with an end marker and without padding, and whether it had an end marker."""
    parts, is_sequential = [_START_OF_IMAGE], False
    match = _SEGMENT_MARKER.search(content)
    while match and match[0] != _END_OF_IMAGE:
        marker, start = match[0][1], match.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        segment = content[start:end]
        match = _SEGMENT_MARKER.search(content, end)
        is_sequential = is_sequential or marker in _SEQUENTIAL_FRAME_MARKERS
        if marker == _START_OF_SCAN:
            scan = content[end : match.start() if match else None]
            parts.append(segment[:-3] + _SEQUENTIAL_SCAN_PARAMETERS if is_sequential else segment)
            parts.append(scan[: len(scan.rstrip(b"\0")) + _MAX_FINAL_ZERO_BYTES])
        elif marker == _APP0 and segment[4:9] == b"JFIF\0":
            parts.append(segment[:9] + b"\x01" + segment[10:])  # the only known major version
        elif marker != _APP2:  # the ICC profile, which is read elsewhere
            parts.append(segment)
    return b"".join([*parts, _END_OF_IMAGE]), match is not None
