"""Decoding of the strips or tiles of a TIFF page with any sample type and number of bands.

tifffile needs the large imagecodecs package for LZW, the floating-point predictor and packed integers. Pillow's libtiff
has the codecs, but Pillow has no mode for such pixels, so it is given each segment as an 8-bit grayscale image.
"""

import io
import math
import struct
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base
from tifffile import COMPRESSION, PREDICTOR

from drupe.media.integrity import DamagedImageError, validate_tiff_segment

_BYTE_STREAM_COMPRESSIONS = (
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
)
_HEADER_BYTES = 8
_LONG_TYPE = 4


def decode_page(page: Any, output: NDArray[Any]) -> None:
    """Decode the tifffile `page` into `output`, of shape (planes, height, width, interleaved samples).

    Raises:
        DamagedImageError: If a segment is missing, truncated or corrupt.
        ValueError: If the compression is not supported.
    """
    layout, file = page.keyframe, page.parent.filehandle
    if layout.compression not in _BYTE_STREAM_COMPRESSIONS:
        name = getattr(layout.compression, "name", layout.compression)
        raise ValueError(f"{name} compression is not supported for these bands; save the file with LZW or Deflate")
    plane_count, height, width, sample_count = output.shape
    segment_height, segment_width = layout.tile[-2:] if layout.is_tiled else (layout.rowsperstrip, width)
    tops, lefts = range(0, height, segment_height), range(0, width, segment_width)
    if len(page.dataoffsets) < plane_count * len(tops) * len(lefts):
        raise DamagedImageError("the TIFF directory lists too few strips or tiles")
    row_bytes = math.ceil(segment_width * sample_count * layout.bitspersample / 8)
    origins = product(range(plane_count), tops, lefts)
    for (plane, top, left), offset, byte_count in zip(origins, page.dataoffsets, page.databytecounts, strict=False):
        target = output[plane, top : top + segment_height, left : left + segment_width]
        if not offset or not byte_count:  # a tile that a sparse file omits
            target[:] = layout.nodata
            continue
        if offset + byte_count > file.size:
            raise DamagedImageError("the file ends before its image data does")
        file.seek(offset)
        segment = file.read(byte_count)
        validate_tiff_segment(segment, layout.compression)
        rows = _decompress_rows(segment, layout.compression, len(target), row_bytes)
        target[:] = _unpack_samples(rows, layout, segment_width, sample_count)[:, : target.shape[1]]


def _decompress_rows(segment: bytes, compression: int, row_count: int, row_bytes: int) -> NDArray[np.uint8]:
    """Return the first `row_count` rows of `segment`, of shape (row_count, row_bytes)."""
    if compression == COMPRESSION.NONE:
        return np.frombuffer(segment, np.uint8, row_count * row_bytes).reshape(row_count, row_bytes)
    value_by_tag = {
        Base.ImageWidth: row_bytes,
        Base.ImageLength: row_count,
        Base.BitsPerSample: 8,
        Base.Compression: compression,
        Base.PhotometricInterpretation: 1,
        Base.StripOffsets: _HEADER_BYTES,
        Base.StripByteCounts: len(segment),
    }
    header = struct.pack("<4sI", b"II*\0", _HEADER_BYTES + len(segment))
    entries = [struct.pack("<HHII", tag, _LONG_TYPE, 1, value) for tag, value in value_by_tag.items()]
    content = b"".join([header, segment, struct.pack("<H", len(entries)), *entries, bytes(4)])
    try:
        with Image.open(io.BytesIO(content), formats=["TIFF"]) as image:
            return np.asarray(image)
    except OSError as error:
        raise DamagedImageError("a strip or tile cannot be decompressed") from error


def _unpack_samples(rows: NDArray[np.uint8], layout: Any, width: int, sample_count: int) -> NDArray[Any]:
    """Undo the bit packing, byte order and predictor of the page `layout`. Return shape (rows, width, sample_count)."""
    dtype, shape = layout.dtype, (len(rows), width, sample_count)
    if layout.predictor == PREDICTOR.FLOATINGPOINT:  # differences of the bytes, in planes from the most significant
        byte_planes = rows.reshape(len(rows), -1, sample_count).cumsum(1, np.uint8)
        sample_bytes = byte_planes.reshape(len(rows), dtype.itemsize, -1).swapaxes(1, 2)
        return np.ascontiguousarray(sample_bytes).view(dtype.newbyteorder(">")).reshape(shape)
    if layout.bitspersample == 8 * dtype.itemsize:
        samples = rows.view(dtype.newbyteorder(layout.parent.byteorder)).reshape(shape).astype(dtype, copy=False)
    elif dtype.kind == "u":
        bits = np.unpackbits(rows, 1, width * sample_count * layout.bitspersample).reshape(*shape, -1)
        samples = bits @ (2 ** np.arange(layout.bitspersample, dtype=dtype))[::-1]
    else:
        raise ValueError(f"{layout.bitspersample}-bit samples of type {dtype} are not supported")
    if layout.predictor == PREDICTOR.HORIZONTAL:  # differences of the bit patterns, also of floats
        integers = samples.view(f"u{dtype.itemsize}")
        return np.asarray(integers.cumsum(1, integers.dtype).view(dtype))
    if layout.predictor != PREDICTOR.NONE:
        raise ValueError(f"TIFF predictor {int(layout.predictor)} is not supported")
    return np.asarray(samples)
