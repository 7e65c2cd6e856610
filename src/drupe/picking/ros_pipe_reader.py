"""Read the frames that the ROS 2 node (ros2/drupe_ros) writes to a pipe.

Each frame is one line of JSON, then the bytes of its color message, then those of its depth message. docs/ros.md
specifies the line.
"""

import json
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, BinaryIO

from drupe.camera.frame import Frame, InvalidFrame
from drupe.camera.intrinsics import Intrinsics
from drupe.camera.transforms import read_pose
from drupe.errors import DrupeError
from drupe.picking.ros_messages import create_frame, stamp_ns, validate_frame_ids

PROTOCOL_VERSION = 1

_MAX_HEADER_BYTES = 65_536
_MAX_IMAGE_BYTES = 128 * 2**20


def read_pipe_frames(file_descriptor: int, intrinsics: Intrinsics | None = None) -> Iterator[Frame | InvalidFrame]:
    """Yield one item for each frame in the pipe, until its writer closes it.

    Args:
        file_descriptor: The read end of the pipe. It is left open.
        intrinsics: Replaces each frame's `camera_info`.

    Raises:
        DrupeError: If the pipe is unreadable, or its data does not follow the protocol.
    """
    try:
        with open(file_descriptor, "rb", closefd=False) as pipe:
            while line := pipe.readline(_MAX_HEADER_BYTES):
                header = json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields))
                if header.version != PROTOCOL_VERSION:
                    raise ValueError(f"version must be {PROTOCOL_VERSION}, got {header.version!r}")
                for message in (header.color, header.depth):
                    message.data = _read_image_data(pipe, message.byte_count)
                yield _convert_messages(header, intrinsics)
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise DrupeError(f"pipe:{file_descriptor}: cannot be read as frames: {error}") from error


def _read_image_data(pipe: BinaryIO, byte_count: int) -> bytes:
    if not 0 <= byte_count <= _MAX_IMAGE_BYTES:
        raise ValueError(f"byte_count must be in [0, {_MAX_IMAGE_BYTES:,}], got {byte_count}")
    data = pipe.read(byte_count)
    if len(data) != byte_count:
        raise ValueError(f"the pipe closed after {len(data):,} of an image's {byte_count:,} bytes")
    return data


def _convert_messages(header: Any, intrinsics: Intrinsics | None) -> Frame | InvalidFrame:
    try:
        validate_frame_ids(header.color, header.depth)
        pose = header.transform and read_pose(
            {"translation": vars(header.transform.translation), "rotation": vars(header.transform.rotation)}, math.inf
        )
        return create_frame(header.color, header.depth, intrinsics or header.camera_info, header.color_topic, pose)
    except DrupeError as error:
        return InvalidFrame(stamp_ns(header.color) / 1e9, str(error))
