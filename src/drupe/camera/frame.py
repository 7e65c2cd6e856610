"""An RGB-D frame with its intrinsics, timestamps and camera pose."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from PIL import ExifTags, Image

from drupe.boxes.detections import FloatArray
from drupe.camera.calibration_reader import IntrinsicsSource, read_intrinsics
from drupe.camera.depth_reader import DepthArray, DepthSource, read_depth
from drupe.camera.filename_timestamps import parse_filename_timestamp, validate_frame_pair
from drupe.camera.intrinsics import Intrinsics, infer_is_rectified
from drupe.camera.transforms import MAX_TRANSLATION_M, read_pose
from drupe.errors import DrupeError
from drupe.media.image import ImageArray, ImageFile
from drupe.media.pyramid import ChannelOrder, ImagePyramid, ImageSource, create_pyramid

MAX_FRAME_SIZE_PX = 16_000  # of the long side
MAX_SKEW_SECONDS = 0.02  # between half a frame and one frame at 30 fps

_ROTATED_EXIF_ORIENTATIONS = range(2, 9)


class InvalidFrameError(DrupeError):
    """One frame is unusable, but later frames of the same source may be valid."""


@dataclass(frozen=True)
class InvalidFrame:
    """What a source yields instead of an unusable frame: its timestamp, if known, and an error message."""

    seconds: float | None
    reason: str


@dataclass(frozen=True)
class Frame:
    """A color image, with optional aligned depth. PIL images are accepted for both, and converted to arrays.

    Attributes:
        color: RGB uint8, shape (height, width, 3).
        depth: Aligned to `color`: uint16 or float32 in the camera's unit, shape (height, width).
        intrinsics: Those of the color camera. Required to use `depth`.
        seconds: The capture time of `color`.
        depth_seconds: The capture time of `depth`, on the same clock.
        transform: The 4×4 camera-to-robot transform at capture time, for a moving camera.
        max_translation_m: A larger translation in `transform` is rejected as being in millimeters. Raise it for poses
            in a world frame.
    """

    color: ImageArray
    depth: DepthArray | None = None
    intrinsics: Intrinsics | None = None
    seconds: float | None = None
    depth_seconds: float | None = None
    transform: FloatArray | None = None
    max_translation_m: float = field(default=MAX_TRANSLATION_M, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "color", read_color(self.color).resize(1))
        object.__setattr__(self, "depth", None if self.depth is None else read_depth(self.depth))
        if self.transform is not None:
            object.__setattr__(self, "transform", read_pose(self.transform, self.max_translation_m))

    @property
    def size_wh(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.color.shape[1], self.color.shape[0]

    def validate(self, max_skew_seconds: float) -> None:
        """Validate that color, depth and intrinsics are consistent.

        Raises:
            InvalidFrameError: If the color and depth timestamps differ by more than `max_skew_seconds`.
            DrupeError: If the resolutions differ, or there is depth without intrinsics.
        """
        _validate_resolutions(self.size_wh, self.depth, self.intrinsics)
        if self.seconds is not None and self.depth_seconds is not None:
            skew_seconds = abs(self.seconds - self.depth_seconds)
            if not skew_seconds <= max_skew_seconds:
                raise InvalidFrameError(
                    f"color and depth were captured at different moments, {1000 * skew_seconds:,.0f} ms apart; "
                    f"the maximum skew is {1000 * max_skew_seconds:g} ms"
                )


def read_frame(
    color: ImageSource,
    depth: DepthSource | None,
    intrinsics: IntrinsicsSource,
    seconds: float | None = None,
    depth_seconds: float | None = None,
    *,
    channel_order: ChannelOrder = "rgb",
) -> Frame:
    """Create a frame from files or in-memory values.

    Args:
        color: A path, a PIL image, or a uint8 array of shape (height, width, 3).
        depth: Depth aligned to `color`, as `read_depth` accepts it, or None.
        intrinsics: The color camera's intrinsics, as `read_intrinsics` accepts them.
        seconds: The capture time of `color`. If it is None and both images are files, both timestamps are parsed
            from the file names.
        depth_seconds: The capture time of `depth`.
        channel_order: The channel order of a `color` array.

    Raises:
        DrupeError: If an input is unreadable, the resolutions differ, or the file names have different frame numbers.
    """
    intrinsics = read_intrinsics(intrinsics)
    if isinstance(color, str | os.PathLike):
        intrinsics = intrinsics.select_variant(is_rectified=infer_is_rectified(Path(color).name))
    if seconds is None and isinstance(color, str | os.PathLike) and isinstance(depth, str | os.PathLike):
        validate_frame_pair(Path(color), Path(depth))
        seconds, depth_seconds = parse_filename_timestamp(Path(color)), parse_filename_timestamp(Path(depth))
    pyramid = read_color(color, channel_order)
    depth_array = None if depth is None else read_depth(depth)
    _validate_resolutions(pyramid.size_wh, depth_array, intrinsics)  # before decoding a possibly huge image
    return Frame(pyramid.resize(1), depth_array, intrinsics, seconds, depth_seconds)


def read_color(color: ImageSource, channel_order: ChannelOrder = "rgb") -> ImagePyramid:
    """Open a frame's color image like `create_pyramid`, but raise `DrupeError` if it has an EXIF rotation."""
    source = ImageFile.open(color) if isinstance(color, str | os.PathLike) else color
    pyramid = create_pyramid(source, channel_order)
    if _get_exif_orientation(source) in _ROTATED_EXIF_ORIENTATIONS:
        source_name = color if isinstance(color, str | os.PathLike) else "color"
        raise DrupeError(f"{source_name}: has an EXIF rotation, which does not apply to its depth and intrinsics")
    return pyramid


def _get_exif_orientation(source: ImageSource) -> int | None:
    if isinstance(source, Image.Image):
        return source.getexif().get(ExifTags.Base.Orientation)
    return source.orientation if isinstance(source, ImageFile) else None


def _validate_resolutions(size_wh: tuple[int, int], depth: DepthArray | None, intrinsics: Intrinsics | None) -> None:
    width, height = size_wh
    if max(size_wh) > MAX_FRAME_SIZE_PX:
        raise DrupeError(f"the frame is {width}×{height}, larger than the limit of {MAX_FRAME_SIZE_PX:,} pixels a side")
    if depth is not None and depth.shape != (height, width):
        raise DrupeError(
            f"depth is {depth.shape[1]}×{depth.shape[0]}, but color is {width}×{height}; "
            "align the depth to the color image first"
        )
    if intrinsics:
        intrinsics.validate_resolution(size_wh)
    elif depth is not None:
        raise DrupeError("depth cannot be used without the color camera's intrinsics")
