"""Detection of truncated and zero-filled files that their decoders accept without an error."""

import io
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

# An interrupted copy leaves runs of zeros, which entropy-coded data does not contain.
_ZERO_RUN = bytes(1024)
_ZERO_RUN_REASON = "part of the image data is filled with zeros"
_TRUNCATION_REASON = "the file ends before its image data does"
_MIN_CUT_ROW_PIXELS = 16
_TIFF_DEFLATE_COMPRESSIONS = (8, 32946)


class DamagedImageError(ValueError):
    """The encoded image is truncated or corrupt."""


def validate_container(content: bytes, image_format: str | None) -> None:
    """Raise `DamagedImageError` if the compressed data of a PNG, WebP, HEIF or AVIF file is incomplete."""
    if image_format == "PNG":
        _validate_png(content)
    elif image_format == "WEBP":
        _validate_webp(content)
    elif image_format in ("HEIF", "AVIF"):
        _validate_heif(content)


def validate_tiff_segment(segment: bytes | memoryview, compression: int) -> None:
    """Raise `DamagedImageError` if a Deflate strip or tile ends in zeros instead of a checksum, which libtiff skips."""
    if compression in _TIFF_DEFLATE_COMPRESSIONS and segment[-8:] == bytes(8):
        raise DamagedImageError(_ZERO_RUN_REASON)


def validate_uncompressed_rows(content: bytes, rows: NDArray[np.uint8]) -> None:
    """Raise `DamagedImageError` if a file ends in zeros, and its pixels turn black from the middle of a row on.

    A black border starts at a row boundary, or is black in the previous row too.

    Args:
        content: The encoded file.
        rows: Its RGB pixels, with the rows in their stored order.
    """
    if not content.endswith(_ZERO_RUN):
        return
    is_nonzero = rows.any(2)
    last_row = np.flatnonzero(is_nonzero.any(1)).max(initial=0)
    if last_row > 0:
        previous_row_tail = is_nonzero[last_row - 1, np.flatnonzero(is_nonzero[last_row])[-1] + 1 :]
        if len(previous_row_tail) >= _MIN_CUT_ROW_PIXELS and previous_row_tail.mean() > 0.9:
            raise DamagedImageError(_ZERO_RUN_REASON)


def _validate_png(content: bytes) -> None:
    """Pillow does not verify the checksums of the pixel data."""
    view, offset = memoryview(content), 8
    while offset + 8 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return
        end = offset + 8 + length
        if chunk_type == b"IDAT" and zlib.crc32(view[offset + 4 : end]).to_bytes(4) != content[end : end + 4]:
            raise DamagedImageError(_TRUNCATION_REASON if end + 4 > len(content) else "a checksum does not match")
        offset = end + 4


def _validate_webp(content: bytes) -> None:
    offset = 12
    while offset + 8 <= len(content):
        chunk_type, length = struct.unpack_from("<4sI", content, offset)
        if chunk_type in (b"VP8 ", b"VP8L"):
            if content.find(_ZERO_RUN, offset, offset + 8 + length) >= 0:
                raise DamagedImageError(_ZERO_RUN_REASON)
            return
        offset += 8 + length + length % 2


def _validate_heif(content: bytes) -> None:
    """The decoder leaves missing tiles blank, and decodes zeros as image data."""
    for box_type, start, end in _iter_boxes(content):
        if box_type != b"mdat":
            continue
        if end > len(content):
            raise DamagedImageError(_TRUNCATION_REASON)
        if content.find(_ZERO_RUN, start, end) >= 0 and any(_ZERO_RUN in item for item in _read_coded_items(content)):
            raise DamagedImageError(_ZERO_RUN_REASON)


def _iter_boxes(content: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and end offset of each top-level box of an ISO base media file."""
    offset = 0
    while offset + 16 <= len(content):
        size, box_type, large_size = struct.unpack_from(">I4sQ", content, offset)
        end = offset + ((large_size if size == 1 else size) or len(content) - offset)
        yield box_type, offset, end
        offset = end


def _read_coded_items(content: bytes) -> list[bytes]:
    """Return the coded images and tiles, without the metadata and padding between them, which may hold zeros."""
    import av

    try:
        with av.open(io.BytesIO(content), "r", format="mov") as container:
            return [bytes(packet) for packet in container.demux(*container.streams.video)]
    except av.FFmpegError as error:
        raise DamagedImageError(_ZERO_RUN_REASON) from error
