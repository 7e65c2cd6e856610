"""TIFF files with 16-bit, floating-point or more than four bands, as photogrammetry software and GIS write them."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageFile

from drupe.media.bit_depth import reduce_to_8_bits
from drupe.media.integrity import DamagedImageError
from drupe.media.tiff_segments import decode_page

MAX_DECODED_BYTES = 2_000_000_000

_BIGTIFF_VERSION = 43
_MAX_BANDS_AS_PAGES = 12
_COLOR_NAMES = ("red", "green", "blue")
_ALPHA_SAMPLES = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_GDAL_BAND_NAME = re.compile(r'<Item name="(?:DESCRIPTION|COLORINTERP)" sample="(\d+)"[^>]*>([^<]*)<')
_SPECTRAL_BAND_NAME = re.compile("red|green|blue|nir")


class TiffBands(ImageFile.ImageFile):
    """The header of a TIFF file as a PIL image, whose pixels `read_pixels` decodes.

    Attributes:
        has_bands_as_pages: Whether the bands are stored as separate pages.
    """

    format = "TIFF"
    fp: IO[bytes]

    def _open(self) -> None:
        with self._open_series() as series:
            page, shape = series.keyframe, series.shape
            self.has_bands_as_pages = len(shape) > len(page.shape)
            self._band_axis = series.axes.index("S") if "S" in series.axes else int(np.argmin(shape))
            band_count = shape[self._band_axis] if len(shape) > 2 else 1
            if len(shape) > 3 or (self.has_bands_as_pages and not 3 <= band_count <= _MAX_BANDS_AS_PAGES):
                raise ValueError(f"the TIFF file holds {len(series)} images; save each as a file of its own")
            if max(series.nbytes, math.prod(page.chunks) * series.dtype.itemsize) > MAX_DECODED_BYTES:
                raise ValueError(f"its bands exceed the limit of {MAX_DECODED_BYTES // 10**9} GB")
            height, width = (size for axis, size in enumerate(shape) if len(shape) == 2 or axis != self._band_axis)
            self._size, self._mode = (width, height), "RGB" if band_count >= 3 else "L"
            self._color_indices = _select_color_bands(page.tags.valueof("GDAL_METADATA", ""), band_count)
            first_extra_index = band_count - len(page.extrasamples)
            self._alpha_indices = [
                index for index, kind in enumerate(page.extrasamples, first_extra_index) if kind in _ALPHA_SAMPLES
            ]
            self._nodata = float(page.tags.valueof("GDAL_NODATA", math.nan))
            self.info["icc_profile"] = page.iccprofile

    def getexif(self) -> Image.Exif:
        """Return the tags of the first page."""
        exif = Image.Exif()
        self.fp.seek(0)
        exif.bigtiff = _BIGTIFF_VERSION in self.fp.read(4)
        self.fp.seek(0)
        if not exif.bigtiff:  # Pillow reads only the 8 header bytes of a classic TIFF here
            exif.load_from_fp(self.fp)
        return exif

    def read_pixels(self) -> Image.Image:
        """Decode the color bands, and any alpha band, to 8 bits. Samples that are marked as missing become black."""
        with self._open_series() as series:
            plane_count, _, *plane_shape = series.keyframe.shaped
            samples: NDArray[Any] = np.empty((len(series), plane_count, *plane_shape), series.dtype)
            for page, page_samples in zip(series, samples, strict=True):
                decode_page(page, page_samples)
            samples = samples.reshape(series.shape)
        bands = samples[..., None] if samples.ndim == 2 else np.moveaxis(samples, self._band_axis, 2)
        color = bands[..., :3] if self._color_indices == [0, 1, 2] else bands[..., self._color_indices]
        if not math.isnan(self._nodata):
            color[(color == self._nodata).all(2)] = 0
        reduced = reduce_to_8_bits(color)
        image = Image.fromarray(reduced if self.mode == "RGB" else reduced[..., 0])
        if self._alpha_indices:
            image.putalpha(Image.fromarray(reduce_to_8_bits(bands[..., self._alpha_indices[0]])))
        return image

    @contextmanager
    def _open_series(self) -> Iterator[Any]:
        self.fp.seek(0)
        try:
            with tifffile.TiffFile(self.fp) as tiff_file:
                yield tiff_file.series[0]
        except (LookupError, ArithmeticError, AttributeError, AssertionError, tifffile.TiffFileError) as error:
            raise DamagedImageError("the TIFF directory is missing or invalid") from error


def _select_color_bands(gdal_metadata: str, band_count: int) -> list[int]:
    """Return the indices of the red, green and blue bands: by their names if they have any, or else the first three."""
    if band_count < 3:
        return [0]
    index_by_name = {name.strip().lower(): int(index) for index, name in _GDAL_BAND_NAME.findall(gdal_metadata)}
    if not any(map(_SPECTRAL_BAND_NAME.fullmatch, index_by_name)):
        return [0, 1, 2]
    if not index_by_name.keys() >= set(_COLOR_NAMES):
        raise ValueError(f"red, green and blue bands are required, got {', '.join(index_by_name)}")
    return [index_by_name[name] for name in _COLOR_NAMES]
