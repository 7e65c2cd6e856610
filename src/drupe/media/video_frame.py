"""A decoded video frame, and its conversion to an upright SDR image with square pixels."""

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from drupe.media.image import ImageArray
from drupe.media.video_color import convert_to_sdr, needs_color_conversion

_ROTATE_CODE_BY_DEGREES = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


class VideoFrame:
    """A decoded frame, which is converted to an array only on request, and at the requested size.

    Attributes:
        seconds: The time since the first frame.
        size_wh: Width and height, in square pixels and after display rotation.
    """

    def __init__(
        self,
        frame: av.VideoFrame,
        seconds: float,
        size_wh: tuple[int, int] | None,
        reformatter_by_format: dict[str, VideoReformatter],
        sample_aspect_ratio: float = 1,
    ) -> None:
        self._frame = frame
        self._reformatter_by_format = reformatter_by_format
        self._rotation_degrees = round(frame.rotation / 90) * 90 % 360
        self.seconds = seconds
        display_width = max(1, round(frame.width * sample_aspect_ratio))
        self.size_wh = size_wh or self._swap_axes_if_rotated(display_width, frame.height)

    def to_array(
        self, size_wh: tuple[int, int] | None = None, pixel_format: str = "rgb24", interpolation: str = "AREA"
    ) -> ImageArray:
        """Convert to an array with the display rotation applied.

        Args:
            size_wh: The output size in pixels; by default `self.size_wh`.
            pixel_format: "rgb24" gives SDR color of shape (height, width, 3), and "gray" luma of (height, width).
            interpolation: An FFmpeg interpolation method, such as "AREA" or "FAST_BILINEAR".
        """
        width, height = self._swap_axes_if_rotated(*(size_wh or self.size_wh))
        frame = self._frame
        converts_color = pixel_format == "rgb24" and needs_color_conversion(frame)
        scaler_format = "rgb48le" if converts_color else pixel_format
        reformatter = self._reformatter_by_format.setdefault(scaler_format, VideoReformatter())
        image = reformatter.reformat(frame, width, height, scaler_format, interpolation=interpolation).to_ndarray()
        if converts_color:
            image = convert_to_sdr(np.asarray(image, np.uint16), frame.color_trc, frame.color_primaries)
        rotate_code = _ROTATE_CODE_BY_DEGREES.get(self._rotation_degrees)
        return np.ascontiguousarray(image if rotate_code is None else cv2.rotate(image, rotate_code), np.uint8)

    def _swap_axes_if_rotated(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self._rotation_degrees % 180 else (width, height)
