"""Decoding of image files and PIL images to EXIF-oriented sRGB arrays."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from drupe.errors import DrupeError
from drupe.i18n import Message
from drupe.media.bit_depth import reduce_to_8_bits
from drupe.media.color import convert_to_srgb, read_color_space
from drupe.media.exif import MALFORMED_TAG_ERRORS, CaptureMetadata, read_capture_metadata
from drupe.media.integrity import (
    DamagedImageError,
    validate_container,
    validate_tiff_segment,
    validate_uncompressed_rows,
)
from drupe.media.jpeg import decode_jpeg

ImageArray = NDArray[np.uint8]  # RGB, shape (height, width, 3), unless stated otherwise

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1_000_000_000
OVERLAY_COMMENT = "Drupe overlay"  # stored in the metadata of each image or video that Drupe draws results on

_SUFFIX_BY_FORMAT = {
    "JPEG": ".jpg",
    "PNG": ".png",
    "WEBP": ".webp",
    "TIFF": ".tif",
    "BMP": ".bmp",
    "AVIF": ".avif",
    "HEIF": ".heic",
}
_COMMON_FORMATS = ("JPEG", "PNG")
_OTHER_FORMATS = tuple(name for name in _SUFFIX_BY_FORMAT if name not in (*_COMMON_FORMATS, "TIFF"))
_DECODER_ERRORS = (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError, OverflowError, struct.error)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"ftyphei", b"ftypmif", b"ftypavi")
_TIFF_GRAY, _TIFF_RGB = 1, 2  # values of PhotometricInterpretation
# For each EXIF orientation: whether to transpose, and then OpenCV's flip code.
_OPERATIONS_BY_ORIENTATION = {
    1: (False, None),
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}

# Pillow's default limit warns at a 100 MP drone image. Pillow raises an error at twice this setting.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True)
class ImageFile:
    """The header of an image file, whose pixel data is decoded on demand.

    Attributes:
        path: The file's path, or only a name for messages if `read_content` is set.
        size_wh: Width and height in pixels, after EXIF orientation.
        orientation: The EXIF orientation, from 1 to 8, that `decode` applies.
        is_overlay: Whether the file holds `OVERLAY_COMMENT`.
        suffix: The standard suffix of the detected format, which may differ from that of `path`.
        metadata: Capture time and GPS position.
        is_single_band: Whether the image is grayscale.
        read_content: Returns the encoded bytes of an image that is stored inside another file or in memory.
    """

    path: Path
    size_wh: tuple[int, int]
    orientation: int
    is_overlay: bool
    suffix: str
    metadata: CaptureMetadata
    is_single_band: bool = False
    read_content: Callable[[], bytes] | None = field(default=None, repr=False)

    @classmethod
    def open(cls, path: str | os.PathLike[str], read_content: Callable[[], bytes] | None = None) -> Self:
        """Read the header. The format is detected from the content.

        Raises:
            DrupeError: If the file is unreadable, has an unknown format, or exceeds `MAX_PIXELS` or `MAX_FILE_BYTES`.
        """
        path = Path(path)
        with _open_image(path, read_content) as (image, _):
            # For a PNG, `getexif` would decode the whole image to look for a trailing EXIF chunk.
            exif = Image.Exif() if image.format == "PNG" and "exif" not in image.info else image.getexif()
            orientation = 1 if hasattr(image, "tag_v2") else _get_orientation(exif)  # Pillow orients its TIFFs itself
            width, height = image.size
            return cls(
                path=path,
                size_wh=(height, width) if orientation >= 5 else (width, height),
                orientation=orientation,
                is_overlay=image.info.get("comment") in (OVERLAY_COMMENT, OVERLAY_COMMENT.encode()),
                suffix=_SUFFIX_BY_FORMAT.get(str(image.format), ".jpg"),
                metadata=read_capture_metadata(exif),
                is_single_band=len(image.getbands()) == 1 and image.mode != "P",
                read_content=read_content,
            )

    def read_bytes(self) -> bytes:
        """Return the encoded file content."""
        return self.read_content() if self.read_content else self.path.read_bytes()

    def decode(self, min_scale: float = 1.0) -> tuple[ImageArray, float]:
        """Decode to an EXIF-oriented 8-bit sRGB array.

        Args:
            min_scale: Allows a reduced decoding, such as JPEG's 1/2, 1/4 or 1/8, of at least this scale.

        Returns:
            The array, and its scale relative to `size_wh`.

        Raises:
            DrupeError: If the file is truncated or corrupt.
        """
        with _open_image(self.path, self.read_content) as (image, file):
            width, height = image.size
            draft = image.draft("RGB", (max(1, int(width * min_scale)), max(1, int(height * min_scale))))
            scale = draft[1][2] / width if draft else 1.0
            array = _decode_pixels(image, file)
            image.close()  # frees Pillow's buffer before the rotated array is allocated
            return _apply_orientation(array, self.orientation), scale


def convert_pil_image(image: Image.Image) -> ImageArray:
    """Convert a PIL image of any mode to the array that `ImageFile.decode` gives for its file.

    Raises:
        DrupeError: If the image is lazily loaded, and its file is closed, truncated or corrupt.
    """
    name = getattr(image, "filename", None) or "the PIL image"
    with _wrap_decoder_errors(name):
        if content := _read_unloaded_content(image):
            return ImageFile.open(os.fsdecode(name), lambda: content).decode()[0]
        image.load()  # also orients a TIFF, and removes its orientation tag
        return _apply_orientation(convert_to_srgb(image, read_color_space(image)), _get_orientation(image.getexif()))


def _read_unloaded_content(image: Image.Image) -> bytes | None:
    """Return the file of an image that is still as `Image.open` returned it, since Pillow would ignore its damage."""
    file = getattr(image, "fp", None)
    is_unloaded = image._im is None and image.tell() == 0 and not getattr(image, "decoderconfig", None)
    if file is None or not is_unloaded or image.format not in (*_SUFFIX_BY_FORMAT, "MPO"):
        return None
    file.seek(0)
    return file.read()


def _decode_pixels(image: Image.Image, file: IO[bytes]) -> ImageArray:
    """Validate and decode `file`, whose header is `image`, to sRGB in its stored orientation."""
    if hasattr(image, "read_pixels"):  # a `TiffBands`
        return convert_to_srgb(image.read_pixels(), read_color_space(image))
    file.seek(0)
    content = file.read()
    validate_container(content, image.format)
    color_space = read_color_space(image, content)
    if image.format in ("JPEG", "MPO"):
        is_cmyk = image.mode == "CMYK"
        if (array := decode_jpeg(content, image.size, "CMYK" if is_cmyk else "RGB")) is not None:
            return convert_to_srgb(Image.fromarray(~array, "CMYK") if is_cmyk else array, color_space)
    elif image.format == "PNG" and content[24] == 16 and image.mode in ("RGB", "RGBA"):
        return convert_to_srgb(_decode_16_bit_png(content), color_space)
    elif tags := getattr(image, "tag_v2", None):
        offsets = tags.get(ExifTags.Base.TileOffsets) or tags.get(ExifTags.Base.StripOffsets, ())
        byte_counts = tags.get(ExifTags.Base.TileByteCounts) or tags.get(ExifTags.Base.StripByteCounts, ())
        for offset, byte_count in zip(offsets, byte_counts, strict=False):
            validate_tiff_segment(
                memoryview(content)[offset : offset + byte_count], tags.get(ExifTags.Base.Compression)
            )
    array = convert_to_srgb(image, color_space)
    if image.format in ("BMP", "TIFF"):
        validate_uncompressed_rows(content, array[::-1] if image.format == "BMP" else array)
    return array


def _decode_16_bit_png(content: bytes) -> Image.Image:
    """Decode with OpenCV, since Pillow would keep only the high byte, even if 12 bits are used."""
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise DamagedImageError("its image data cannot be decompressed")
    bands = [reduce_to_8_bits(band) for band in (samples[..., 2::-1], samples[..., 3:]) if band.size]
    return Image.fromarray(np.dstack(bands))


def _apply_orientation(image: ImageArray, orientation: int) -> ImageArray:
    is_transposed, flip_code = _OPERATIONS_BY_ORIENTATION[orientation]
    oriented = cv2.transpose(image) if is_transposed else image
    return cast(ImageArray, oriented if flip_code is None else cv2.flip(oriented, flip_code, dst=oriented))


@contextmanager
def _open_image(path: Path, read_content: Callable[[], bytes] | None) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    with _wrap_decoder_errors(path):
        if not read_content and path.stat().st_size > MAX_FILE_BYTES:
            raise DrupeError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 10**9} GB")
        if not read_content and not path.is_file():
            raise DrupeError(f"{path}: not a file")
        with io.BytesIO(read_content()) if read_content else path.open("rb") as file, _read_header(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image, file


@contextmanager
def _wrap_decoder_errors(path: Path | str) -> Iterator[None]:
    """Re-raise the exceptions of Pillow's decoders as a `DrupeError` that names `path`."""
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        limit = MAX_PIXELS // 10**6
        raise DrupeError(
            Message("{path}: larger than the limit of {limit} megapixels", path=path, limit=limit)
        ) from error
    except UnidentifiedImageError as error:
        formats = ", ".join(_SUFFIX_BY_FORMAT)
        raise DrupeError(
            Message("{path}: not a photo in a known format ({formats})", path=path, formats=formats)
        ) from error
    except DamagedImageError as error:
        raise DrupeError(
            Message("{path}: cannot be read: it is cut off or damaged ({reason})", path=path, reason=str(error))
        ) from error
    except _DECODER_ERRORS as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise DrupeError(Message("{path}: cannot be read: {reason}", path=path, reason=reason)) from error


def _read_header(file: IO[bytes]) -> Image.Image:
    signature = file.read(12)
    if signature.startswith(_TIFF_SIGNATURES):
        return _read_tiff_header(file)
    try:
        return Image.open(file, formats=_COMMON_FORMATS)
    except UnidentifiedImageError:
        import pillow_heif  # imported lazily, since the other decoders are slow to load

        pillow_heif.register_heif_opener()
    try:
        return Image.open(file, formats=_OTHER_FORMATS)
    except UnidentifiedImageError as error:
        if signature[4:].startswith(_HEIF_BRANDS):
            raise DamagedImageError("its header is incomplete or invalid") from error
        raise


def _read_tiff_header(file: IO[bytes]) -> Image.Image:
    """Use Pillow for a single image of up to 8 bits a sample, and tifffile for the rest."""
    from PIL.TiffImagePlugin import TiffImageFile

    try:
        image = cast(TiffImageFile, Image.open(file, formats=["TIFF"]))
    except UnidentifiedImageError:
        image = None
    if image:
        tags = image.tag_v2
        if ExifTags.Base.DNGVersion in tags or tags.get(ExifTags.Base.NewSubfileType) == 1:
            raise ValueError("it is a raw file, of which only a preview can be decoded; export it as JPEG")
        photometric = tags.get(ExifTags.Base.PhotometricInterpretation)
        is_deep = max(tags.get(ExifTags.Base.BitsPerSample, [1])) > 8 and photometric == _TIFF_RGB
        is_multiband = tags.get(ExifTags.Base.SamplesPerPixel, 1) > 2 and photometric == _TIFF_GRAY
        if is_deep or is_multiband:
            image = None
        elif not image.is_animated:
            return image
    from drupe.media.tiff_bands import TiffBands

    bands = TiffBands(file)
    return bands if image is None or bands.has_bands_as_pages else image


def _get_orientation(exif: Image.Exif) -> int:
    """Return the EXIF orientation, or 1 if the tag is missing or malformed."""
    try:
        orientation = exif.get(ExifTags.Base.Orientation)
    except MALFORMED_TAG_ERRORS:
        return 1
    return int(orientation) if orientation in _OPERATIONS_BY_ORIENTATION else 1
