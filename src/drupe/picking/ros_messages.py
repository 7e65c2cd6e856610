"""Convert ROS `sensor_msgs` messages, from a bag or from `rclpy`, to arrays, `Intrinsics` and frames."""

import io
import math
import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from drupe.boxes.detections import FloatArray
from drupe.camera.calibration_reader import read_intrinsics
from drupe.camera.depth_reader import DepthArray, decode_depth
from drupe.camera.frame import Frame
from drupe.camera.intrinsics import Intrinsics, infer_is_rectified
from drupe.errors import DrupeError
from drupe.media.image import ImageArray, ImageFile

# The channel count of each encoding, and OpenCV's code for converting it to RGB.
_COLOR_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
_BAYER_CONVERSIONS = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
}
_BAYER_ENCODING_PATTERN = re.compile(rf"bayer_({'|'.join(_BAYER_CONVERSIONS)})(8|16)")
_SENSOR_BIT_DEPTHS = 8, 10, 12, 14, 16
_ROI_FIELDS = "x_offset", "y_offset", "width", "height"
_DEPTH_DTYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
# A compressedDepth message has an int32 format and two float32 quantization parameters before its PNG.
_COMPRESSED_DEPTH_HEADER_BYTES = 12


@dataclass(frozen=True)
class BagFrame(Frame):
    """A frame with the exact timestamp and the coordinate frame from its color message's header."""

    stamp_ns: int = 0
    frame_id: str = ""


def create_frame(
    color_message: Any, depth_message: Any, camera_info: Any, color_topic: str, pose: FloatArray | None
) -> BagFrame:
    """Decode the messages of one frame.

    Args:
        color_message: An `Image` or `CompressedImage`.
        depth_message: Likewise, aligned to color.
        camera_info: A `CameraInfo` message, or `Intrinsics` to use instead.
        color_topic: The images are rectified if this name says so, as `image_rect_color` does.
        pose: The camera's 4×4 pose from TF, which is always in meters, or None.

    Raises:
        DrupeError: If a message is corrupt or unsupported.
    """
    is_rectified = bool(infer_is_rectified(color_topic))
    if isinstance(camera_info, Intrinsics):
        intrinsics = camera_info.select_variant(is_rectified=is_rectified)
    else:
        intrinsics = intrinsics_of(camera_info, is_rectified=is_rectified)
    return BagFrame(
        color=color_of(color_message),
        depth=depth_of(depth_message),
        intrinsics=intrinsics,
        seconds=stamp_ns(color_message) / 1e9,
        depth_seconds=stamp_ns(depth_message) / 1e9,
        transform=pose,
        max_translation_m=math.inf,
        stamp_ns=stamp_ns(color_message),
        frame_id=color_message.header.frame_id,
    )


def validate_frame_ids(color_message: Any, depth_message: Any) -> None:
    """Raise `DrupeError` unless both images are in the same coordinate frame."""
    color_frame_id, depth_frame_id = color_message.header.frame_id, depth_message.header.frame_id
    if color_frame_id.lstrip("/") != depth_frame_id.lstrip("/"):
        raise DrupeError(
            f"depth has frame_id {depth_frame_id!r}, but color has {color_frame_id!r}; "
            "use depth that is aligned to color"
        )


def stamp_ns(message: Any) -> int:
    """Return the timestamp in a message's header, in nanoseconds."""
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def color_of(message: Any) -> ImageArray:
    """Decode an `Image` or `CompressedImage` message to an RGB uint8 array of shape (height, width, 3).

    Raises:
        DrupeError: If the encoding is unsupported, or the data is corrupt.
    """
    if _is_compressed(message):
        image = ImageFile.open("the color message", lambda: bytes(message.data)).decode()[0]
        # compressed_image_transport stores a Bayer image as a grayscale mosaic.
        bayer = _BAYER_ENCODING_PATTERN.match(message.format.lower())
        return _demosaic_image(image[..., 0], bayer[1]) if bayer and (image == image[..., :1]).all() else image
    encoding = message.encoding.lower()
    if bayer := _BAYER_ENCODING_PATTERN.fullmatch(encoding):
        return _demosaic_image(_unpack_raw_image(message, "u1" if bayer[2] == "8" else "u2", 1)[..., 0], bayer[1])
    if encoding not in _COLOR_ENCODINGS:
        encodings = ", ".join(_COLOR_ENCODINGS)
        raise DrupeError(f"the color encoding must be Bayer or one of {encodings}, got {message.encoding!r}")
    num_channels, conversion_code = _COLOR_ENCODINGS[encoding]
    image = _unpack_raw_image(message, "u1", num_channels)
    return np.asarray(image if conversion_code is None else cv2.cvtColor(image, conversion_code), np.uint8)


def depth_of(message: Any) -> DepthArray:
    """Decode an `Image` or `CompressedImage` message to a depth array of shape (height, width).

    By ROS convention, integer depth is in millimeters and float depth is in meters.

    Raises:
        DrupeError: If the encoding is unsupported, or the data is corrupt.
    """
    if _is_compressed(message):
        return _decode_compressed_depth(message)
    encoding = message.encoding.lower()
    if encoding not in _DEPTH_DTYPES:
        raise DrupeError(f"the depth encoding must be 16UC1 or 32FC1, got {message.encoding!r}")
    return _unpack_raw_image(message, _DEPTH_DTYPES[encoding], 1)[..., 0]


def intrinsics_of(message: Any, *, is_rectified: bool = False) -> Intrinsics:
    """Convert a `CameraInfo` message, applying its binning and region of interest.

    Args:
        message: The message, from ROS 1 (fields K, D and P) or ROS 2 (fields k, d and p).
        is_rectified: Whether the images are rectified. If so, the projection matrix is used, without distortion.
    """
    fields = {name.lower(): getattr(message, name) for name in "kdpKDP" if hasattr(message, name)}
    fields |= {name: getattr(message, name) for name in ("width", "height", "distortion_model")}
    fields |= {name: getattr(message, name, 0) for name in ("binning_x", "binning_y")}
    roi = {name: getattr(getattr(message, "roi", None), name, 0) for name in _ROI_FIELDS}
    return read_intrinsics(fields | {"roi": roi, "rectified": is_rectified})


def _demosaic_image(mosaic: NDArray[Any], pattern: str) -> ImageArray:
    # Drivers put 10-bit and 12-bit samples in 16-bit encodings without scaling them.
    used_bit_count = int(mosaic.max()).bit_length()
    bit_depth = next(bit_count for bit_count in _SENSOR_BIT_DEPTHS if bit_count >= used_bit_count)
    return np.asarray(cv2.cvtColor((mosaic >> (bit_depth - 8)).astype(np.uint8), _BAYER_CONVERSIONS[pattern]), np.uint8)


def _is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _decode_compressed_depth(message: Any) -> DepthArray:
    message_format, data = message.format.lower(), bytes(message.data)
    if "compresseddepth" not in message_format:
        return decode_depth(io.BytesIO(data), "the depth message")
    values = decode_depth(io.BytesIO(data[_COMPRESSED_DEPTH_HEADER_BYTES:]), f"the depth message ({message.format})")
    if "32fc1" not in message_format:
        return values
    # Float depth is stored as quantized inverse depth.
    scale, offset = np.frombuffer(data, "<f4", count=2, offset=4)
    return np.divide(scale, values - offset, np.zeros(values.shape, np.float32), where=values > 0)


def _unpack_raw_image(message: Any, dtype: str, num_channels: int) -> NDArray[Any]:
    """Return the data as (height, width, num_channels), without the padding at the end of each row."""
    data = np.frombuffer(message.data, np.uint8)
    row_bytes = message.width * num_channels * np.dtype(dtype).itemsize
    if len(data) != message.height * message.step or not 0 < row_bytes <= message.step or not len(data):
        raise DrupeError(
            f"the image message has {len(data):,} bytes, which does not match "
            f"{message.width}×{message.height} pixels with step {message.step}"
        )
    rows = np.ascontiguousarray(data.reshape(message.height, -1)[:, :row_bytes])
    return rows.view((">" if message.is_bigendian else "<") + dtype).reshape(
        message.height, message.width, num_channels
    )
