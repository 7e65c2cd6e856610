"""Cached transforms from ICC profiles to sRGB."""

import io
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_MODE_BY_COLOR_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_MAX_SRGB_DIFFERENCE = 2  # of 255, between the many variants of the sRGB profile
_MAX_MEAN_MATRIX_ERROR = 0.5  # of 255
_MAX_BLUE_CROSSTALK = 1e-4  # into linear red and green; what the rounding of a profile's colorants leaves
_LINEAR_WHITE = 2**16 - 1
_PROBE_COLORS = (np.indices((6, 6, 6)).T.reshape(1, -1, 3) * 51).astype(np.uint8)
_ADOBE_RGB_GAMMA = 563 / 256
_ADOBE_RGB_XYZ_BY_TAG = {  # the colorants, adapted to D50
    b"rXYZ": (0.60974, 0.31111, 0.01947),
    b"gXYZ": (0.20528, 0.62567, 0.06087),
    b"bXYZ": (0.14919, 0.06322, 0.74457),
}
_ICC_HEADER_BYTES = 128
_BLUE_SHIFT = 16  # bits, in a packed RGBA pixel

_Conversion = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]


class IccTransform(NamedTuple):
    """A conversion to sRGB.

    Attributes:
        mode: The PIL mode of its input: "RGB", "L" or "CMYK".
        apply: Converts an array of that mode.
    """

    mode: str
    apply: _Conversion


@lru_cache(maxsize=16)
def build_icc_transform(icc_profile: bytes) -> IccTransform | None:
    """Return the transform to sRGB, or None if the profile is equivalent to sRGB. An invalid profile is ignored."""
    mode = _MODE_BY_COLOR_SPACE.get(icc_profile[16:20])
    if mode is None:
        return None
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    try:
        profile = ImageCms.getOpenProfile(io.BytesIO(icc_profile))
        transform = ImageCms.buildTransform(profile, srgb_profile, mode, "RGB")
    except ImageCms.PyCMSError:
        return None

    def convert_with_littlecms(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return np.array(transform.apply(Image.fromarray(image, mode)))

    probe = Image.fromarray(_PROBE_COLORS).convert(mode)
    expected = convert_with_littlecms(np.asarray(probe)).astype(int)
    if np.abs(expected - np.asarray(probe.convert("RGB"))).max() <= _MAX_SRGB_DIFFERENCE:
        return None
    if mode == "RGB" and profile.profile.is_matrix_shaper:
        matrix = np.linalg.solve(_get_colorants(srgb_profile), _get_colorants(profile))
        convert_with_tables = _build_matrix_conversion(matrix, convert_with_littlecms)
        if np.abs(expected - convert_with_tables(_PROBE_COLORS)).mean() <= _MAX_MEAN_MATRIX_ERROR:
            return IccTransform(mode, convert_with_tables)
    return IccTransform(mode, convert_with_littlecms)


def create_adobe_rgb_profile() -> bytes:
    """Return a minimal version 2 ICC profile of Adobe RGB (1998)."""
    curve = struct.pack(">4s4xIH2x", b"curv", 1, round(_ADOBE_RGB_GAMMA * 2**8))
    data_by_tag = dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    for tag, xyz in _ADOBE_RGB_XYZ_BY_TAG.items():
        data_by_tag[tag] = struct.pack(">4s4x3i", b"XYZ ", *(round(value * 2**16) for value in xyz))
    tag_table = struct.pack(">I", len(data_by_tag))
    offset = _ICC_HEADER_BYTES + len(tag_table) + struct.calcsize(">4sII") * len(data_by_tag)
    for tag, data in data_by_tag.items():
        tag_table += struct.pack(">4sII", tag, offset, len(data))
        offset += len(data)
    header = struct.pack(">I4xI12s12x4s", offset, 0x02100000, b"mntrRGB XYZ ", b"acsp").ljust(_ICC_HEADER_BYTES, b"\0")
    return b"".join([header, tag_table, *data_by_tag.values()])


def _get_colorants(profile: ImageCms.ImageCmsProfile) -> NDArray[np.float64]:
    """Return the matrix from linear RGB to XYZ."""
    colorants: list[Any] = [profile.profile.red_colorant, profile.profile.green_colorant, profile.profile.blue_colorant]
    return np.array([xyz for xyz, _ in colorants]).T


def _build_matrix_conversion(matrix: NDArray[Any], convert_with_littlecms: _Conversion) -> _Conversion:
    """Evaluate a profile of one tone curve and a matrix with OpenCV, which is several times faster than LittleCMS.

    Most phones tag every photo with such a profile. The tone curve is sampled along the gray axis.
    """
    gray_ramp = np.arange(256, dtype=np.uint8).reshape(1, -1, 1).repeat(3, 2)
    signal = convert_with_littlecms(gray_ramp)[0, :, 1] / 255
    linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    decoding_table = (linear * _LINEAR_WHITE).round().astype(np.uint16)
    linear = np.linspace(0, 1, _LINEAR_WHITE + 1)
    signal = np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    encoding_table = (signal * 255).round().astype(np.uint8)

    def convert_with_matrix(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return np.asarray(cv2.LUT(cv2.transform(cv2.LUT(image, decoding_table), matrix), encoding_table))

    if np.abs(matrix[:2, 2]).max() > _MAX_BLUE_CROSSTALK:
        return convert_with_matrix
    return _build_pair_conversion(matrix, decoding_table, convert_with_matrix)


def _build_pair_conversion(
    matrix: NDArray[Any], decoding_table: NDArray[np.uint16], convert_with_matrix: _Conversion
) -> _Conversion:
    """Tabulate a profile that has the blue primary of sRGB, as Display P3 and Adobe RGB do, for two lookups a pixel.

    Red and green then depend only on each other. Blue depends on itself, and on a weighted mean of the other two.
    """
    first, second = cv2.split(np.arange(2**16, dtype=np.uint16).view(np.uint8).reshape(256, 256, 2))
    red, green, _ = cv2.split(convert_with_matrix(np.dstack([first, second, second])))
    weights = np.abs(matrix[2, :2]) + 1e-9
    linear_mean = cv2.LUT(np.dstack([first, second]), decoding_table) @ (weights / weights.sum())
    mean = np.interp(linear_mean, decoding_table, np.arange(256)).round().astype(np.uint8)
    # A pixel is a little-endian int32. The first table gives the bytes (red, green, 0, mean), into which the input's
    # blue is copied. The second is indexed by the upper two bytes, and gives the bits that turn that into the output's.
    red_green_table = np.dstack([red, green, 0 * mean, mean]).view(np.int32).ravel()
    blue = convert_with_matrix(np.dstack([second, second, first]))[..., 2]
    blue_change_table = np.bitwise_xor(blue, first).astype(np.int32).ravel() << _BLUE_SHIFT

    def convert_with_pairs(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        pixels = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).view(np.int32)[..., 0]
        converted = np.asarray(cv2.LUT(pixels.astype(np.uint16), red_green_table), np.int32)
        converted |= np.bitwise_and(pixels, 0xFF << _BLUE_SHIFT, out=pixels)
        upper_bytes = np.right_shift(converted, _BLUE_SHIFT, out=pixels).astype(np.uint16)
        converted ^= np.asarray(cv2.LUT(upper_bytes, blue_change_table), np.int32)
        return np.asarray(cv2.cvtColor(converted[..., None].view(np.uint8), cv2.COLOR_RGBA2RGB))

    return convert_with_pairs
