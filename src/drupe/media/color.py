"""Conversion of decoded images to 8-bit sRGB, by their mode, ICC profile or H.273 color code points."""

import re
import struct
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from drupe.media.bit_depth import reduce_to_8_bits
from drupe.media.exif import MALFORMED_TAG_ERRORS

_STRIP_PIXELS = 128_000
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_WIDE_GAMUT_PRIMARIES = (9, 12)  # BT.2020 and Display P3
_MAX_HEADER_BYTES = 2**16
_CODE_POINT_PATTERNS = {  # Pillow exposes neither
    "AVIF": (re.compile(rb"colrnclx(....)", re.DOTALL), ">HH"),
    "PNG": (re.compile(rb"cICP(?<=\0\0\0\x04cICP)(..)", re.DOTALL), "BB"),
}


class ColorSpace(NamedTuple):
    """How an image's values are to be interpreted. The default is sRGB.

    Attributes:
        icc_profile: An ICC profile.
        code_points: The H.273 color primaries and transfer characteristics, if they take precedence.
    """

    icc_profile: bytes | None = None
    code_points: tuple[int, int] | None = None


def read_color_space(image: Image.Image, content: bytes = b"") -> ColorSpace:
    """Return the color space that `image`, or its encoded `content`, declares."""
    icc_profile = image.info.get("icc_profile")
    icc_profile = icc_profile if isinstance(icc_profile, bytes) else None
    primaries = transfer = 0
    if nclx := image.info.get("nclx_profile"):
        primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
    elif image.format in _CODE_POINT_PATTERNS:
        pattern, layout = _CODE_POINT_PATTERNS[image.format]
        if match := pattern.search(content, 0, _MAX_HEADER_BYTES):
            primaries, transfer = struct.unpack(layout, match[1])
    if transfer in _HDR_TRANSFERS or (primaries in _WIDE_GAMUT_PRIMARIES and not icc_profile):
        return ColorSpace(code_points=(primaries, transfer))
    if not icc_profile and image.format in ("JPEG", "MPO") and _has_adobe_rgb_tag(image):
        from drupe.media.icc import create_adobe_rgb_profile

        return ColorSpace(create_adobe_rgb_profile())
    return ColorSpace(icc_profile)


def convert_to_srgb(image: Image.Image | NDArray[np.uint8], color_space: ColorSpace) -> NDArray[np.uint8]:
    """Convert a PIL image of any mode, or an RGB array in place, to sRGB. Transparency is composited over white."""
    transform = None
    if color_space.icc_profile:
        from drupe.media.icc import build_icc_transform

        transform = build_icc_transform(color_space.icc_profile)
    if isinstance(image, Image.Image):
        if transform and transform.mode == image.mode == "CMYK":
            return transform.apply(np.asarray(image))
        image = _copy_to_array(_convert_to_rgb_mode(image))
    strip_height = _get_strip_height(image)
    strips = (image[top : top + strip_height] for top in range(0, len(image), strip_height))
    if color_space.code_points:
        from drupe.media.video_color import convert_to_sdr

        primaries, transfer = color_space.code_points
        for strip in strips:
            strip[:] = convert_to_sdr(strip * np.uint16(257), transfer, primaries)
    elif transform and (transform.mode == "RGB" or (transform.mode == "L" and _is_gray(image))):
        for strip in strips:
            strip[:] = transform.apply(strip if transform.mode == "RGB" else strip[..., 0])
    return image


def _has_adobe_rgb_tag(image: Image.Image) -> bool:
    """Cameras that are set to Adobe RGB embed no profile; they write the interoperability index R03."""
    try:
        return image.getexif().get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    except MALFORMED_TAG_ERRORS:
        return False


def _is_gray(image: NDArray[np.uint8]) -> bool:
    """A gray profile can be left over in the metadata of a color image."""
    return bool((image[..., 0] == image[..., 1]).all())


def _convert_to_rgb_mode(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # 16- or 32-bit grayscale, which `convert` would clip at 255
        image = Image.fromarray(reduce_to_8_bits(np.asarray(image)))
    elif image.mode == "La":  # premultiplied alpha, which Pillow converts only to LA
        image = image.convert("LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _copy_to_array(image: Image.Image) -> NDArray[np.uint8]:
    """Copy in horizontal strips through Pillow's own layout of four bytes a pixel, which OpenCV packs faster.

    `np.array(image)` also holds two temporary copies of the whole image.
    """
    image.load()
    array = np.empty((image.height, image.width, 3), np.uint8)
    if not array.size:
        return array
    buffer = np.empty((_get_strip_height(array), image.width, 4), np.uint8)
    buffer_image = Image.frombuffer("RGBX", (image.width, len(buffer)), buffer, "raw", "RGBX", 0, 1)
    for top in range(0, image.height, len(buffer)):
        buffer_image.im.paste(image.im, (0, -top, image.width, image.height - top))  # `Image.paste` would copy both
        strip = array[top : top + len(buffer)]
        cv2.cvtColor(buffer[: len(strip)], cv2.COLOR_RGBA2RGB, strip)
    return array


def _get_strip_height(image: NDArray[np.uint8]) -> int:
    return 1 + _STRIP_PIXELS // max(1, image.shape[1])
