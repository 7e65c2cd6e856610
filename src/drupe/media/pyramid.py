"""A lazily decoded image pyramid, and its creation from any supported image source."""

import math
import os
from typing import Literal, cast, get_args

import cv2
import numpy as np
from PIL import Image

from drupe.errors import UsageError
from drupe.media.image import ImageArray, ImageFile, convert_pil_image

ChannelOrder = Literal["rgb", "bgr"]

# Of the long side. A smaller first decoding saves little time, and more often needs a second one.
_MIN_DECODE_SIZE_PX = 1500
_MAX_KEPT_LEVEL_BYTES = 30_000_000  # a larger level is freed before a finer one is decoded


class ImagePyramid:
    """Caches an image at power-of-two scales. A file is decoded only at the resolution that is requested.

    Threads may share the pyramid of an array.

    Attributes:
        size_wh: Width and height in pixels at scale 1.
    """

    def __init__(self, source: str | os.PathLike[str] | ImageFile | ImageArray) -> None:
        """Wrap an image file or an RGB array. `create_pyramid` also accepts PIL images and BGR arrays."""
        self._level_by_scale: dict[float, ImageArray] = {}
        if isinstance(source, str | os.PathLike | ImageFile):
            self._file = source if isinstance(source, ImageFile) else ImageFile.open(source)
            self.size_wh = self._file.size_wh
        else:
            self._level_by_scale[1.0] = _validate_array(source)
            self.size_wh = source.shape[1], source.shape[0]

    @property
    def nbytes(self) -> int:
        """The memory that the cached levels use."""
        return sum(level.nbytes for level in self._level_by_scale.values())

    def get_level(self, scale: float) -> tuple[ImageArray, float]:
        """Return the smallest level of at least `min(scale, 1)`, and its scale. The array must not be modified."""
        levels = self._level_by_scale
        target_scale = min(1.0, 2.0 ** math.ceil(math.log2(scale) - 1e-6))
        if max(levels, default=0) < target_scale:
            for cached_scale in [key for key, level in levels.items() if level.nbytes > _MAX_KEPT_LEVEL_BYTES]:
                del levels[cached_scale]
            image, decoded_scale = self._file.decode(max(target_scale, min(1, _MIN_DECODE_SIZE_PX / max(self.size_wh))))
            levels[decoded_scale] = image
        level_scale = min(cached_scale for cached_scale in list(levels) if cached_scale >= target_scale)
        while level_scale > target_scale and min(levels[level_scale].shape[:2]) >= 2:
            downsampled = cv2.resize(levels[level_scale], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            level_scale /= 2
            levels[level_scale] = cast(ImageArray, downsampled)
        return levels[level_scale], level_scale

    def resize(self, scale: float) -> ImageArray:
        """Return the image at `scale`, interpolated bilinearly from `get_level`. The array must not be modified."""
        level, level_scale = self.get_level(scale)
        if math.isclose(scale, level_scale):
            return level
        height, width = level.shape[:2]
        fx, fy = max(scale / level_scale, 1 / width), max(scale / level_scale, 1 / height)
        return cast(ImageArray, cv2.resize(level, None, fx=fx, fy=fy))


ImageSource = str | os.PathLike[str] | Image.Image | ImageArray | ImageFile | ImagePyramid


def create_pyramid(image: ImageSource, channel_order: ChannelOrder = "rgb") -> ImagePyramid:
    """Create the RGB pyramid of any image source. `create_pyramid(image).resize(1)` is its full-size array.

    Args:
        image: A path, a PIL image of any mode, or a uint8 array of shape (height, width, 3). Files and PIL images are
            EXIF-oriented. A pyramid is returned unchanged.
        channel_order: The channel order of an array: "bgr" for OpenCV's. It does not apply to other sources.

    Raises:
        UsageError: If `image` has another type, dtype or shape, or `channel_order` is invalid.
        DrupeError: If a file cannot be read.
    """
    if channel_order not in get_args(ChannelOrder):
        raise UsageError(f"channel_order must be 'rgb' or 'bgr', got {channel_order!r}")
    if isinstance(image, ImagePyramid):
        return image
    if isinstance(image, Image.Image):
        return ImagePyramid(convert_pil_image(image))
    if isinstance(image, np.ndarray) and channel_order == "bgr":
        return ImagePyramid(cast(ImageArray, cv2.cvtColor(_validate_array(image), cv2.COLOR_BGR2RGB)))
    return ImagePyramid(image)


def _validate_array(image: object) -> ImageArray:
    if not isinstance(image, np.ndarray):
        raise UsageError(f"image must be a path, a PIL image or an RGB array, got {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise UsageError(
            f"image must be a non-empty RGB uint8 array of shape (height, width, 3), got {image.dtype} {image.shape}"
        )
    return np.ascontiguousarray(image)
