"""Image encoding, the counterpart of the decoding in `drupe.media.image`."""

import io

import numpy as np
from PIL import Image

from drupe.media.image import OVERLAY_COMMENT, ImageArray


def encode_jpeg(image: ImageArray, *, is_overlay: bool = False, quality: int = 90) -> bytes:
    """Encode an image as JPEG.

    Args:
        image: RGB, shape (height, width, 3), or (height, width, 4) with a fourth channel that is ignored.
        is_overlay: Store `OVERLAY_COMMENT` in the file, which excludes it from counting even after it is moved.
        quality: The JPEG quality, from 0 to 100.
    """
    height, width, channel_count = image.shape
    mode = "RGBX"[:channel_count]
    pil_image = Image.frombuffer(mode, (width, height), np.ascontiguousarray(image), "raw", mode, 0, 1)
    buffer = io.BytesIO()
    pil_image.save(buffer, "JPEG", quality=quality, comment=OVERLAY_COMMENT if is_overlay else None)
    return buffer.getvalue()
